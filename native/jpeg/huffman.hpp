// Huffman tables: for passing over codes quickly, and for writing DC differences.
//
// A DC symbol is the number of value bits that follow it. An AC symbol has that number in its low four bits, and in its
// high four the zeros that come before the value.
#pragma once

#include <string>
#include <tuple>

#include "header.hpp"

namespace framedex::jpeg {

constexpr int dc_sizes = 12;  // With 8-bit samples, a difference has 0 to 11 bits.

// Call `visit(symbol, code, length)` for each code of a table. False if the table is impossible.
template <typename Visit>
bool for_each_code(std::string_view table, Visit&& visit) {
    if (table.empty()) return false;
    std::size_t at = longest_code;
    for (int length = 1, code = 0; length <= longest_code; ++length, code *= 2) {
        const int stop = code + byte_at(table, length - 1);
        if (stop >= 1 << length) return false;  // No code may be all ones.
        while (code < stop) visit(byte_at(table, at++), code++, length);
    }
    return true;
}

// `length` is 0 if the bits are no code.
struct Code {
    std::uint8_t length, symbol;
};

// One table. Its methods take bits with the first as the highest.
struct Codes {
    static constexpr int lookahead = 11;

    std::string table;
    std::array<Code, 1 << lookahead> short_codes;

    bool assign(std::string_view given) {
        table = given;
        short_codes.fill({});
        return for_each_code(table, [&](int symbol, int code, int length) {
            if (length > lookahead) return;
            const Code found{std::uint8_t(length), std::uint8_t(symbol)};
            std::fill_n(&short_codes[code << (lookahead - length)], 1 << (lookahead - length), found);
        });
    }

    Code short_code(std::uint64_t bits) const { return short_codes[bits >> (64 - lookahead)]; }

    Code code(std::uint64_t bits) const {
        if (const Code found = short_code(bits); found.length) return found;
        for (int length = 1, first = 0, at = longest_code; length <= longest_code; ++length) {
            const int count = byte_at(table, length - 1), rank = int(bits >> (64 - length)) - first;
            if (rank < count) return {std::uint8_t(length), std::uint8_t(byte_at(table, at + rank))};
            at += count;
            first = 2 * (first + count);
        }
        return {};
    }
};

constexpr int block_coefficients = 64;

// One or more codes with their values, as far as a walk cares about them.
struct Leap {
    std::uint8_t bits, coefficients;  // The end of a block counts as a coefficient, since it needs room for one.
    std::uint8_t advance;             // `coefficients`, or a whole block's if it ends the block
    std::int8_t dc_difference;
};

// A component's two tables. Its methods take bits with the first as the highest.
class Decoder {
  public:
    static constexpr int lookahead = Codes::lookahead;
    using Leaps = std::array<Leap, 1 << lookahead>;

    // By the next bits, all the codes that end within them: at the start of a block, and further on in it.
    // Where none does, the leap has more coefficients than a block.
    Leaps first, further;

    bool has(std::string_view dc, std::string_view ac) const { return dc == dc_.table && ac == ac_.table; }

    // False if a table is impossible. Most files have the same tables, so nothing is done for those in use.
    bool use(std::string_view dc, std::string_view ac) {
        if (has(dc, ac)) return is_possible_;
        is_possible_ = int(dc_.assign(dc)) & int(ac_.assign(ac));
        for (std::uint64_t number = 0; is_possible_ && number < first.size(); ++number) {
            const std::uint64_t bits = number << (64 - lookahead);
            const auto [length, size] = dc_.short_code(bits);
            const bool is_short = length && size < 8 && length + size <= lookahead;
            first[number] =
                is_short
                    ? extended({std::uint8_t(length + size), 1, 1, std::int8_t(difference(bits << length, size))}, bits)
                    : too_long;
            further[number] = ac_.short_code(bits).length ? extended({}, bits) : too_long;
        }
        return is_possible_;
    }

    Code dc_code(std::uint64_t bits) const { return dc_.code(bits); }
    Code ac_code(std::uint64_t bits) const { return ac_.code(bits); }

    // A value whose first bit is 0 stands for a negative one.
    static int difference(std::uint64_t bits, int size) {
        const int value = int(bits >> 1 >> (63 - size));
        return bits >> 63 ? value : value - ((1 << size) - 1);
    }

    static Leap over_ac(Code code) {
        const std::uint8_t bits = code.length + code.symbol % 16, coefficients = code.symbol / 16 + 1;
        const bool ends_block = code.symbol % 16 == 0 && code.symbol != 0xF0;
        return ends_block ? Leap{bits, 1, block_coefficients, 0} : Leap{bits, coefficients, coefficients, 0};
    }

  private:
    static constexpr Leap too_long{0, 255, 255, 0};

    Leap extended(Leap leap, std::uint64_t bits) const {
        while (leap.bits < lookahead && leap.advance < block_coefficients) {
            const Code code = ac_.short_code(bits << leap.bits);
            if (!code.length || leap.bits + code.length > lookahead) break;
            const Leap more = over_ac(code);
            leap.bits += more.bits;
            leap.coefficients += more.coefficients;
            leap.advance += more.advance;
        }
        return leap;
    }

    Codes dc_, ac_;
    bool is_possible_ = false;
};

// A DC table with a code for every size. An optimised table has only the sizes that its file uses, and a cut needs
// others. They go at the end, with the longest length, so that the file's own codes stay as they are.
struct DcEncoder {
    std::string table;
    std::array<int, dc_sizes> codes{}, lengths{};

    bool complete(std::string_view given) {
        table = given;
        if (table.size() > longest_code + dc_sizes) return false;
        for (char size = 0; size < dc_sizes; ++size) {
            if (table.find(size, longest_code) != table.npos) continue;
            table.push_back(size);
            ++table[longest_code - 1];
        }
        return for_each_code(table, [&](int size, int code, int length) {
            if (size < dc_sizes) std::tie(codes[size], lengths[size]) = std::pair(code, length);
        });
    }
};

}  // namespace framedex::jpeg
