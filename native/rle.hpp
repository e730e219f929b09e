// Decoding a mask from COCO's text, which `indexer/media/rle.py` describes. NumPy would hold the GIL too long for it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "python.hpp"

namespace framedex::rle {

// Fill `size` pixels with 0 and 1. False if the text is garbled, or its runs do not add up to that.
inline bool decode(std::string_view text, std::uint8_t* pixels, std::int64_t size) {
    constexpr int most_bits = 30;
    std::int64_t filled = 0, latest[2] = {}, number = 0, runs = 0;
    int bits = 0;
    for (const char letter : text) {
        const int code = letter - '0';
        if (code < 0 || code >= 64 || bits == most_bits) return false;
        // Groups of five bits, lowest first. Bit 32 says that more follow, and the last group is signed.
        number += (code & 32 ? code & 31 : (code ^ 16) - 16) * (std::int64_t{1} << bits);
        bits += 5;
        if (code & 32) continue;

        std::int64_t& length = latest[runs % 2];
        length = number + (runs > 2 ? length : 0);
        if (length < 0 || length > size - filled) return false;
        std::fill_n(pixels + filled, length, std::uint8_t(runs++ % 2));
        filled += length;
        number = bits = 0;
    }
    return runs && !bits && filled == size;
}

// The mask's columns, (width, height), or nothing if the text is damaged.
inline std::optional<py::array> columns(std::string_view text, py::ssize_t width, py::ssize_t height) {
    py::array_t<std::uint8_t> out({width, height});
    std::uint8_t* const pixels = out.mutable_data();
    if (!without_gil([&] { return decode(text, pixels, width * height); })) return {};
    return out;
}

}  // namespace framedex::rle
