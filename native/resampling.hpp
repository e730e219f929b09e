// Bilinear resampling for a window that is not turned, which nearly all are.
//
// OpenCV's warp looks up four pixels for each result, and its resize cannot start between two pixels. Blending whole
// rows first is quicker. Compilers turn each loop here, except the look-up, into vector instructions.
#pragma once

#include <cmath>

#include "affine.hpp"
#include "pixels.hpp"

namespace framedex {

// A place on an axis: `share` of the way from the centre of pixel `low` to the next. The edges repeat.
struct Between {
    int low;
    double share;

    Between(double position, int size) {
        const double centred = position > 0.5 ? std::min(position - 0.5, size - 1.0) : 0;
        low = int(centred);
        share = centred - low;
    }
};

// Fill `out`, and multiply it by a `brightness` from 0 to 2. Each value is within 1 of the rounded exact one.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
__attribute__((target_clones("avx2", "default")))
#endif
inline void resample_upright(const Pixels& source, const Affine& to_output, double brightness, const Pixels& out) {
    using Fixed = std::uint16_t;
    constexpr int copied = 4;  // values for each pixel, since a copy of three is slower
    const Affine to_source = to_output.inverse();
    const int channels = out.channels;
    const std::size_t count = std::size_t(out.width) * channels;

    std::vector<std::size_t> columns(out.width);
    std::vector<Fixed> left_weights(count), right_weights(count);  // in 32,767ths
    for (int x = 0; x < out.width; ++x) {
        const Between column(to_source.a * (x + 0.5) + to_source.c, source.width);
        columns[x] = std::size_t(column.low) * channels;
        std::fill_n(&left_weights[x * channels], channels, Fixed(32767 * brightness * (1 - column.share) + 0.5));
        std::fill_n(&right_weights[x * channels], channels, Fixed(32767 * brightness * column.share + 0.5));
    }
    const std::size_t row_values = std::size_t(source.width) * channels;
    const std::size_t first = std::min(columns.front(), columns.back());
    const std::size_t stop = std::min(std::max(columns.front(), columns.back()) + 2 * channels, row_values);

    // One side at a time, and unrolled. Doing both in one plain loop makes resampling a quarter slower.
    const auto look_up = [&](const Fixed* values, Fixed* found) {
#pragma GCC unroll 4
        for (std::size_t x = 0; x < columns.size(); ++x)
            std::memcpy(found + x * channels, values + columns[x], copied * sizeof(Fixed));
    };

    std::vector<Fixed> blend(row_values + 2 * copied), left(count + copied), right(count + copied);  // in 256ths
    for (int y = 0; y < out.height; ++y) {
        const Between row(to_source.e * (y + 0.5) + to_source.f, source.height);
        const std::uint8_t *above = source.at(row.low, 0), *below = source.at(row.low + (row.share > 0), 0);
        const Fixed lower = Fixed(256 * row.share + 0.5), upper = 256 - lower;
        for (std::size_t at = first; at < stop; ++at) blend[at] = above[at] * upper + below[at] * lower;

        look_up(blend.data(), left.data());
        look_up(blend.data() + channels, right.data());
        const auto weighted = [](Fixed value, Fixed weight) { return Fixed(std::uint32_t{value} * weight >> 16); };
        std::uint8_t* const result = out.at(y, 0);
        for (std::size_t at = 0; at < count; ++at) {
            const Fixed sum = weighted(left[at], left_weights[at]) + weighted(right[at], right_weights[at]) + 65;
            result[at] = std::uint8_t(std::min<std::int16_t>(sum >> 7, 255));
        }
    }
}

}  // namespace framedex
