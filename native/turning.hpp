// Bilinear resampling of RGB for a turned window, in under half of OpenCV's time. Positions are in 128ths of a pixel.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "affine.hpp"
#include "pixels.hpp"

namespace framedex::turning {

constexpr int longest = 1 << 14;  // Along a longer side, a float could not hold a position.

// For each pixel of a row: the offset of the top left of the four that it blends, and their weights. From the lowest,
// a weight's bytes are the left's share, the right's, zero, and the lower row's.
struct Row {
    std::vector<std::int32_t> offsets, weights;

    [[gnu::always_inline]] void locate(const Pixels& source, const Affine& to_source, int y) {
        const Affine fine = Affine::shift(0.5, y + 0.5).then(to_source).then({128, 0, -63.5, 0, 128, -63.5});
        const float a = float(fine.a), c = float(fine.c), d = float(fine.d), f = float(fine.f);
        const float right = 128.f * float(source.width - 1), bottom = 128.f * float(source.height - 1);
        const int stride = int(source.row_bytes), width = int(offsets.size());
        const auto within = [](float place, float last) { return int(std::min(last, std::max(0.f, place))); };
        for (int x = 0; x < width; ++x) {
            const int across = within(a * float(x) + c, right), down = within(d * float(x) + f, bottom);
            offsets[x] = (down >> 7) * stride + (across >> 7) * 3;
            weights[x] = 128 + 255 * (across & 127) + ((down & 127) << 24);
        }
    }

    void blend(const Pixels& source, std::size_t first, std::uint8_t* out) const {
        for (std::size_t x = first; x < offsets.size(); ++x) {
            const int right = weights[x] >> 8 & 127, lower = weights[x] >> 24;
            for (int channel = 0; channel < 3; ++channel) {
                const std::uint8_t *above = source.data + offsets[x] + channel, *below = above + source.row_bytes;
                const int top = above[0] * (128 - right) + above[3] * right;
                const int bottom = below[0] * (128 - right) + below[3] * right;
                out[3 * x + channel] = std::uint8_t((top + (((bottom - top) * lower + 64) >> 7) + 64) >> 7);
            }
        }
    }

#ifdef __x86_64__
    // Do both steps, and blend four pixels at a time with the same results. The levels are made signed for the
    // multiplication.
    [[gnu::target("avx2")]] void paint_with_avx2(const Pixels& source, const Affine& to_source, int y,
                                                 std::uint8_t* out) {
        locate(source, to_source, y);
        const __m256i pairs =
            _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 3, 1, 4, 2, 5, 0, 0, 8, 11, 9, 12, 10, 13, 0, 0));
        const __m256i shares =
            _mm256_setr_epi64x(0x0100010001000100, 0x0504050405040504, 0x0908090809080908, 0x0d0c0d0c0d0c0d0c);
        const __m256i lowers = _mm256_add_epi8(shares, _mm256_set1_epi8(2)), sign = _mm256_set1_epi8(-128);
        const __m256i without_gaps = _mm256_set1_epi64x(0x060504020100);
        const std::uint8_t* const rows[] = {source.data, source.data + source.row_bytes};
        const std::int32_t *const offset = offsets.data(), *const weight = weights.data();
        const std::size_t width = offsets.size();
        std::size_t x = 0;
        for (; x + 4 < width; x += 4) {
            const __m256i own =
                _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(weight + x)));
            __m256i sums[2];
            for (int row = 0; row < 2; ++row) {
                __m256i each[4];
                for (int at = 0; at < 4; ++at)
                    each[at] = _mm256_broadcastq_epi64(_mm_loadu_si64(rows[row] + offset[x + at]));
                const __m256i levels = _mm256_blend_epi32(_mm256_blend_epi32(each[0], each[1], 0x0c),
                                                          _mm256_blend_epi32(each[2], each[3], 0xc0), 0xf0);
                sums[row] = _mm256_maddubs_epi16(_mm256_shuffle_epi8(own, shares),
                                                 _mm256_xor_si256(_mm256_shuffle_epi8(levels, pairs), sign));
            }
            const __m256i step =
                _mm256_mulhrs_epi16(_mm256_sub_epi16(sums[1], sums[0]), _mm256_shuffle_epi8(own, lowers));
            const __m256i sum = _mm256_add_epi16(_mm256_add_epi16(sums[0], step), _mm256_set1_epi16(128 * 128 + 64));
            const __m256i levels = _mm256_srli_epi16(sum, 7);
            const __m256i bytes = _mm256_shuffle_epi8(_mm256_packus_epi16(levels, levels), without_gaps);
            _mm_storeu_si64(out + 3 * x, _mm256_castsi256_si128(bytes));
            _mm_storeu_si64(out + 3 * x + 6, _mm256_extracti128_si256(bytes, 1));
        }
        blend(source, x, out);
    }
#endif
};

// False if OpenCV has to do it. The edges repeat. A row and three pixels past the source's end must be readable.
inline bool resample([[maybe_unused]] const Pixels& source, [[maybe_unused]] const Affine& to_output,
                     [[maybe_unused]] const Pixels& out) {
#ifdef __x86_64__
    if (source.channels == 3 && std::max(source.width, source.height) <= longest && __builtin_cpu_supports("avx2")) {
        Row row{std::vector<std::int32_t>(out.width), std::vector<std::int32_t>(out.width)};
        for (int y = 0; y < out.height; ++y) row.paint_with_avx2(source, to_output.inverse(), y, out.at(y, 0));
        return true;
    }
#endif
    return false;
}

}  // namespace framedex::turning
