// A part of a frame, and where it lands in the output.
#pragma once

#include <cmath>
#include <optional>
#include <utility>

#include "affine.hpp"
#include "frame.hpp"

namespace framedex {

// One entry of `loader.place.windows.Windows`, which says what the fields mean. One without a frame is padding.
struct Window {
    const Frame* frame = nullptr;
    Affine to_output;
    int width = 0, height = 0;
    Box clip{};
    bool grey = false;
    int blur_width = 0;
    double brightness = 1;
    std::optional<Colour> fill = Colour{};  // or else the frame's mean
    bool antialias = false;

    Box frame_box() const { return {0, 0, double(frame->width()), double(frame->height())}; }

    // The frame's pixels that the output shows, or at least the nearest one.
    Region region() const {
        const auto [x1, y1, x2, y2] = overlap(to_output.inverse().moved({0, 0, double(width), double(height)}), clip);
        const int left = limited(x1, 0, frame->width() - 1), top = limited(y1, 0, frame->height() - 1);
        return {left, top, limited(std::ceil(x2), left + 1, frame->width()),
                limited(std::ceil(y2), top + 1, frame->height())};
    }

    bool shows_fill() const {
        const Box centres = to_output.inverse().moved({0.25, 0.25, width - 0.25, height - 0.25});
        return overlap(centres, clip) != centres;
    }

    // How many of the frame's pixels an output pixel is averaged over, along the axis that shrinks most.
    double shrinkage() const { return antialias ? 1 / std::min(to_output.x_scale(), to_output.y_scale()) : 0; }

    // Set the pixels of `out` whose centres lie outside `kept`, which is a box in the frame's pixels.
    template <typename Value>
    void fill_outside(const Box& kept, const Pixels& out, const Value& value) const {
        const auto [x1, y1, x2, y2] = to_output.moved(kept);
        const bool is_empty = kept[2] <= kept[0] || kept[3] <= kept[1];
        const int top = first_centre_from(y1, height), bottom = is_empty ? 0 : first_centre_from(y2, height);
        const Affine to_frame = to_output.inverse();
        for (int y = 0; y < height; ++y) {
            const auto [low, high] = to_output.is_turned() ? turned_span(kept, to_frame, y + 0.5) : std::pair(x1, x2);
            const int first = top <= y && y < bottom ? first_centre_from(low, width) : width;
            out.fill(y, 0, first, value);
            out.fill(y, std::max(first_centre_from(high, width), first), width, value);
        }
    }

  private:
    static int first_centre_from(double position, int limit) { return limited(std::ceil(position - 0.5), 0, limit); }

    // Where the output's line at `y` enters and leaves `kept`.
    static std::pair<double, double> turned_span(const Box& kept, const Affine& to_frame, double y) {
        // Along each of the frame's axes, low <= slope·x + start < high. A slope of 0 gives infinities, which hold too.
        const auto between = [](double slope, double start, double low, double high) -> std::pair<double, double> {
            return std::minmax({(low - start) / slope, (high - start) / slope});
        };
        const auto [left, right] = between(to_frame.a, to_frame.b * y + to_frame.c, kept[0], kept[2]);
        const auto [top, bottom] = between(to_frame.d, to_frame.e * y + to_frame.f, kept[1], kept[3]);
        return {std::max(left, top), std::min(right, bottom)};
    }
};

}  // namespace framedex
