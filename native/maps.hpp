// Painting a stored map, such as a soft mask or a depth image, as floats.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <vector>

namespace framedex {

// Rows of values, `stride` values apart, in memory that something else owns.
template <typename Value>
struct Map {
    Value* data;
    std::ptrdiff_t height, width, stride;

    Value* row(std::ptrdiff_t y) const { return data + y * stride; }
};

// Where each of `count` outputs lies among `stored` values. torch's `nearest` finds that in float32 too.
inline std::vector<std::ptrdiff_t> nearest_places(std::ptrdiff_t stored, std::ptrdiff_t count) {
    std::vector<std::ptrdiff_t> places(count);
    for (std::ptrdiff_t at = 0; at < count; ++at) {
        const auto place = static_cast<std::ptrdiff_t>(float(at) * (float(stored) / float(count)));
        places[at] = stored == count ? at : std::min(place, stored - 1);
    }
    return places;
}

// Stretch `codes` over the top left `height` by `width` of `out`, as `table[code] * factor`. Zeros fill the rest,
// and replace a product that is not finite.
template <typename Code>
void paint_nearest(Map<const Code> codes, const float* table, float factor, std::ptrdiff_t height, std::ptrdiff_t width,
                   Map<float> out) {
    thread_local std::vector<float> scratch(std::size_t{1} << 8 * sizeof(Code));
    float* const values = scratch.data();
    std::transform(table, table + scratch.size(), values, [factor](float value) {
        const float product = value * factor;
        return std::abs(product) <= FLT_MAX ? product : 0;
    });
    const auto rows = nearest_places(codes.height, height), columns = nearest_places(codes.width, width);
    for (std::ptrdiff_t y = 0; y < height; ++y) {
        float* const own = out.row(y);
        if (y && rows[y] == rows[y - 1]) {
            std::copy_n(out.row(y - 1), out.width, own);
            continue;
        }
        const Code* const source = codes.row(rows[y]);
        if (width == codes.width) {
#pragma GCC unroll 8
            for (std::ptrdiff_t x = 0; x < width; ++x) own[x] = values[source[x]];
        } else {
#pragma GCC unroll 8
            for (std::ptrdiff_t x = 0; x < width; ++x) own[x] = values[source[columns[x]]];
        }
        std::fill(own + width, own + out.width, 0.f);
    }
    for (std::ptrdiff_t y = height; y < out.height; ++y) std::fill_n(out.row(y), out.width, 0.f);
}

}  // namespace framedex
