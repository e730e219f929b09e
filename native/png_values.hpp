// Turning a PNG's unfiltered rows into the values that NumPy holds.
#pragma once

#include <array>

#include "pixels.hpp"

namespace framedex {

// 16-bit values in place, from big-endian to this machine's order.
inline void to_native_order(std::uint8_t* bytes, std::ptrdiff_t count) {
    if (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__) return;
    for (std::ptrdiff_t at = 0; at < count / 2; ++at) {
        std::uint16_t value;
        std::memcpy(&value, bytes + 2 * at, sizeof value);
        value = value << 8 | value >> 8;
        std::memcpy(bytes + 2 * at, &value, sizeof value);
    }
}

// Each bit of `rows` as 0 or 255 in `out`, the highest first.
inline void unpack_bits(const Pixels& rows, const Pixels& out) {
    static constexpr auto levels = [] {
        std::array<std::array<std::uint8_t, 8>, 256> all{};
        for (int at = 0; at < 256 * 8; ++at) all[at / 8][at % 8] = (at / 8 << at % 8) & 0x80 ? 255 : 0;
        return all;
    }();
    const int whole = out.width / 8, rest = out.width % 8;
    for (int y = 0; y < out.height; ++y) {
        const std::uint8_t* const bits = rows.at(y, 0);
        std::uint8_t* const row = out.at(y, 0);
        for (int at = 0; at < whole; ++at) std::memcpy(row + 8 * at, levels[bits[at]].data(), 8);
        if (rest) std::memcpy(row + 8 * whole, levels[bits[whole]].data(), rest);
    }
}

}  // namespace framedex
