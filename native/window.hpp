// A part of a frame, and where it lands in the output.
#pragma once

#include <cmath>
#include <memory>
#include <utility>

#include "affine.hpp"
#include "frame.hpp"

namespace framedex {

// `value` as an int from `low` to `high`. Unlike a cast, it is defined for any number.
inline int limited(double value, int low, int high) { return value > low ? (value < high ? int(value) : high) : low; }

// An output of `width` by `height` pixels. One without a frame is padding, and has no pixels.
struct Window {
    std::shared_ptr<Frame> frame;
    Affine to_output;
    int width = 0, height = 0;
    bool zeros_outside = false;  // Otherwise the frame's edge is repeated.
    bool grey = false;
    int blur_width = 0;  // of a horizontal box blur, in output pixels
    double brightness = 1;

    static Window whole(const std::shared_ptr<Frame>& frame) {
        return frame ? Window{frame, {}, frame->width(), frame->height()} : Window{};
    }

    // The frame's pixels that the output shows, or at least the nearest one.
    Region region() const {
        const auto [x1, y1, x2, y2] = to_output.inverse().moved({0, 0, double(width), double(height)});
        const int left = limited(x1, 0, frame->width() - 1), top = limited(y1, 0, frame->height() - 1);
        return {left, top, limited(std::ceil(x2), left + 1, frame->width()),
                limited(std::ceil(y2), top + 1, frame->height())};
    }

    // Set the pixels of `out` whose centres lie outside the frame.
    void fill_outside(const Pixels& out, std::uint8_t value) const {
        const auto [x1, y1, x2, y2] = to_output.moved({0, 0, double(frame->width()), double(frame->height())});
        const int top = first_centre_from(y1, height), bottom = first_centre_from(y2, height);
        const Affine to_frame = to_output.inverse();
        for (int y = 0; y < height; ++y) {
            const auto [low, high] = to_output.is_turned() ? turned_span(to_frame, y + 0.5) : std::pair(x1, x2);
            const int first = top <= y && y < bottom ? first_centre_from(low, width) : width;
            out.fill(y, 0, first, value);
            out.fill(y, std::max(first_centre_from(high, width), first), width, value);
        }
    }

  private:
    static int first_centre_from(double position, int limit) { return limited(std::ceil(position - 0.5), 0, limit); }

    // Where the output's line at `y` enters and leaves the frame.
    std::pair<double, double> turned_span(const Affine& to_frame, double y) const {
        // Along each of the frame's axes, 0 <= slope·x + start < side. A slope of 0 gives infinities, which hold too.
        const auto between = [](double slope, double start, double side) -> std::pair<double, double> {
            return std::minmax({-start / slope, (side - start) / slope});
        };
        const auto [left, right] = between(to_frame.a, to_frame.b * y + to_frame.c, frame->width());
        const auto [top, bottom] = between(to_frame.d, to_frame.e * y + to_frame.f, frame->height());
        return {std::max(left, top), std::min(right, bottom)};
    }
};

}  // namespace framedex
