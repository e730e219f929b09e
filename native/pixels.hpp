// Rectangles of pixels, and the table with a row per sample that holds a batch's frames or windows.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

namespace framedex {

using Bytes = std::vector<std::uint8_t>;
using Colour = std::array<std::uint8_t, 3>;  // One channel has the same level three times.

constexpr int divided_up(int number, int divisor) { return (number + divisor - 1) / divisor; }

// `value` as an int from `low` to `high`. Unlike a cast, it is defined for any number.
inline int limited(double value, int low, int high) { return value > low ? (value < high ? int(value) : high) : low; }

// Whole pixels, without those at `right` and `bottom`.
struct Region {
    int left, top, right, bottom;

    int width() const { return right - left; }
    int height() const { return bottom - top; }

    Region joined(const Region& other) const {
        return {std::min(left, other.left), std::min(top, other.top), std::max(right, other.right),
                std::max(bottom, other.bottom)};
    }
};

// uint8 (height, width, channels), in memory that something else owns.
struct Pixels {
    std::uint8_t* data;
    int height, width, channels;
    std::ptrdiff_t row_bytes;

    // At the start of `buffer`, which grows to hold them.
    static Pixels within(Bytes& buffer, int height, int width, int channels) {
        const std::ptrdiff_t row_bytes = std::ptrdiff_t{width} * channels;
        buffer.resize(std::max<std::size_t>(buffer.size(), height * row_bytes));
        return {buffer.data(), height, width, channels, row_bytes};
    }

    std::uint8_t* at(int y, int x) const { return data + y * row_bytes + std::ptrdiff_t{x} * channels; }

    // A region is cut at the right and bottom edges.
    Pixels part(const Region& region) const {
        const int right = std::min(region.right, width), bottom = std::min(region.bottom, height);
        const int left = std::min(region.left, right), top = std::min(region.top, bottom);
        return {at(top, left), bottom - top, right - left, channels, row_bytes};
    }

    void fill(int y, int first, int stop, std::uint8_t value) const {
        std::memset(at(y, first), value, at(y, stop) - at(y, first));
    }

    void fill(int y, int first, int stop, const Colour& colour) const {
        if (colour[0] == colour[1] && colour[1] == colour[2]) return fill(y, first, stop, colour[0]);
        std::uint8_t* const start = at(y, first);
        const std::ptrdiff_t size = at(y, stop) - start;
        if (size) std::memcpy(start, colour.data(), 3);
        for (std::ptrdiff_t done = 3; done < size; done *= 2)
            std::memcpy(start + done, start, std::min(done, size - done));
    }

    // The mean of a `frame`, of which each of these pixels covers `step` by `step`, or less at the far edges.
    Colour mean(const Region& frame, int step) const {
        std::vector<std::uint32_t> columns(std::size_t(width) * channels);
        for (int y = 0; y < height; ++y) {
            const std::uint16_t covered = std::min(step, frame.bottom - y * step);
            std::transform(columns.begin(), columns.end(), at(y, 0), columns.begin(),
                           [=](std::uint32_t sum, std::uint8_t level) { return sum + std::uint16_t(level * covered); });
        }
        Colour colour;
        for (int channel = 0; channel < 3; ++channel) {
            double sum = 0;
            for (int x = 0; x < width; ++x)
                sum += double(columns[x * channels + channel % channels]) * std::min(step, frame.right - x * step);
            colour[channel] = std::uint8_t(sum / frame.right / frame.bottom + 0.5);
        }
        return colour;
    }

    void copy_to(const Pixels& out) const {
        for (int y = 0; y < height; ++y) std::copy(at(y, 0), at(y, width), out.at(y, 0));
    }
};

template <typename Cell>
using BySample = std::vector<std::vector<Cell>>;

}  // namespace framedex
