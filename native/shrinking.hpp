// Antialiased resampling for a window that is not turned, with the triangle filter that PIL calls bilinear.
#pragma once

#include <cmath>

#include "affine.hpp"
#include "pixels.hpp"

namespace framedex {

// Along one axis, result `at` is a weighted sum of `count` pixels from `first[at]` on.
struct Taps {
    int count;
    std::vector<int> first;
    std::vector<float> weights;  // (results, count)

    // Position p of the output is at `slope` * p + `start` on an axis of `size` pixels, whose edges repeat.
    Taps(double slope, double start, int results, int size) : first(results) {
        const double reach = std::clamp(std::abs(slope), 1.0, double(size));
        count = std::min(int(std::ceil(2 * reach)), size);
        weights.resize(std::size_t(results) * count);
        for (int at = 0; at < results; ++at) {
            const double centre = std::clamp(slope * (at + 0.5) + start, 0.5, size - 0.5) - 0.5;
            first[at] = limited(centre - reach + 1, 0, size - count);
            float *const own = &weights[std::size_t(at) * count], sum = 0;
            for (int tap = 0; tap < count; ++tap)
                sum += own[tap] = float(std::max(reach - std::abs(first[at] + tap - centre), 0.0));
            for (int tap = 0; tap < count; ++tap) own[tap] /= sum;
        }
    }
};

// Call `work` with a small `count` as a constant, so that its loops unroll.
template <int most = 6, typename Work>
[[gnu::always_inline]] inline void unrolled(int count, const Work& work) {
    if constexpr (most == 1) {
        work(count);
    } else {
        count == most ? work(std::integral_constant<int, most>()) : unrolled<most - 1>(count, work);
    }
}

// Fill `out`, and multiply it by a `brightness` from 0 to 2.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
__attribute__((target_clones("avx2", "default"), flatten))
#endif
inline void shrink_upright(const Pixels& source, const Affine& to_output, double brightness, const Pixels& out) {
    using Pixel [[gnu::vector_size(16)]] = float;  // The lanes past its channels are overwritten by the next.
    const Affine to_source = to_output.inverse();
    const Taps columns(to_source.a, to_source.c, out.width, source.width);
    const Taps rows(to_source.e, to_source.f, out.height, source.height);
    const std::size_t channels = out.channels, width = out.width, stride = source.row_bytes;
    const std::size_t first = std::min(columns.first.front(), columns.first.back()) * channels;
    const std::size_t stop = (std::max(columns.first.front(), columns.first.back()) + columns.count) * channels;
    const float factor = float(brightness);

    std::vector<float> blended(stop + 4), summed(width * channels + 4);
    for (int y = 0; y < out.height; ++y) {
        float* __restrict const blend = blended.data(), * __restrict const sums = summed.data();
        unrolled(rows.count, [&](auto taps) {
            const std::uint8_t* const top = source.at(rows.first[y], 0);
            const float* const weight = &rows.weights[std::size_t(y) * taps];
#pragma GCC ivdep
            for (std::size_t at = first; at < stop; ++at) {
                float sum = top[at] * weight[0];
                for (int tap = 1; tap < taps; ++tap) sum += top[at + tap * stride] * weight[tap];
                blend[at] = sum;
            }
        });
        unrolled(columns.count, [&](auto taps) {
            const int* const starts = columns.first.data();
            const float* weight = columns.weights.data();
            for (std::size_t x = 0; x < width; ++x, weight += taps) {
                Pixel sum{}, pixel;
                for (int tap = 0; tap < taps; ++tap) {
                    std::memcpy(&pixel, blend + (starts[x] + tap) * channels, sizeof pixel);
                    sum = tap ? sum + pixel * weight[tap] : pixel * weight[0];
                }
                std::memcpy(sums + x * channels, &sum, sizeof sum);
            }
        });
        std::uint8_t* const result = out.at(y, 0);
        for (std::size_t at = 0; at < width * channels; ++at) result[at] = std::min(int(sums[at] * factor + 0.5f), 255);
    }
}

}  // namespace framedex
