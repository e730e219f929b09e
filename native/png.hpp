// The two steps of reading a PNG that lie before and after inflating it. See `indexer/media/png.py`.
#pragma once

#include <cstdlib>
#include <functional>
#include <string_view>

#include "pixels.hpp"

namespace framedex {

// Join the data of the IDAT chunks in `out`, which is as long as the file. Their length, or 0 if the file is cut off.
inline std::size_t join_image_data(std::string_view png, std::uint8_t* out) {
    constexpr std::size_t signature = 8, length_and_type = 8, checksum = 4;
    std::size_t joined = 0;
    for (png.remove_prefix(std::min(signature, png.size())); png.size() >= length_and_type + checksum;) {
        std::size_t length = 0;
        for (const std::uint8_t byte : png.substr(0, 4)) length = length << 8 | byte;
        const std::string_view type = png.substr(4, 4);
        if (length > png.size() - length_and_type - checksum) break;
        if (type == "IEND") return joined;
        if (type == "IDAT") joined += png.copy(reinterpret_cast<char*>(out + joined), length, length_and_type);
        png.remove_prefix(length_and_type + length + checksum);
    }
    return 0;
}

// Whichever neighbour is nearest to left + above - corner.
inline int paeth(int left, int above, int corner) {
    const int to_left = std::abs(above - corner), to_above = std::abs(left - corner);
    const int to_corner = std::abs(left + above - 2 * corner);
    const int other = to_above <= to_corner ? above : corner;
    return to_left <= std::min(to_above, to_corner) ? left : other;
}

// Each byte of a row is stored as its difference from a prediction by the same byte of the neighbouring pixels.
template <int pixel_bytes, typename Predict>
void add_predictions(const std::uint8_t* stored, const std::uint8_t* above, std::uint8_t* out, int count,
                     Predict predict) {
    int left[pixel_bytes] = {}, corner[pixel_bytes] = {};
    for (int at = 0; at + pixel_bytes <= count; at += pixel_bytes) {
        for (int byte = 0; byte < pixel_bytes; ++byte) {
            const int up = above[at + byte];
            left[byte] = (stored[at + byte] + predict(left[byte], up, corner[byte])) & 0xFF;
            out[at + byte] = static_cast<std::uint8_t>(left[byte]);
            corner[byte] = up;
        }
    }
}

// Fill `out` from its stored rows, which each begin with their filter's number. False if there is no such filter.
template <int pixel_bytes>
bool unfilter(const std::uint8_t* stored, const Pixels& out) {
    const Bytes zeros(out.width);
    for (int y = 0; y < out.height; ++y, stored += 1 + out.width) {
        const std::uint8_t* const above = y ? out.at(y - 1, 0) : zeros.data();
        const auto add = [&](auto predict) {
            add_predictions<pixel_bytes>(stored + 1, above, out.at(y, 0), out.width, predict);
        };
        switch (*stored) {
            case 0:
                std::copy_n(stored + 1, out.width, out.at(y, 0));
                break;
            case 1:
                add([](int left, int, int) { return left; });
                break;
            case 2:
                std::transform(above, above + out.width, stored + 1, out.at(y, 0), std::plus<std::uint8_t>());
                break;
            case 3:
                add([](int left, int up, int) { return (left + up) / 2; });
                break;
            case 4:
                // Masks are flat almost everywhere, so that this branch is predicted. In photographs it would not be.
                add([](int left, int up, int corner) {
                    return pixel_bytes < 3 && up == corner ? left : paeth(left, up, corner);
                });
                break;
            default:
                return false;
        }
    }
    return true;
}

}  // namespace framedex
