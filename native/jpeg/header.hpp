// The header of a baseline JPEG: 8 bits, Huffman codes, and one scan with all components.
//
// Everything in this folder reads untrusted bytes and is free of Python, so that `tests/native/fuzz.cpp` can run it.
// Whatever is unusual or damaged gives an empty result, and the caller then decodes the whole file.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "../pixels.hpp"

namespace framedex::jpeg {

using namespace std::literals;

enum Marker {
    baseline_frame = 0xC0,
    extended_frame = 0xC1,
    huffman_tables = 0xC4,
    first_restart = 0xD0,
    end_of_image = 0xD9,
    start_of_scan = 0xDA,
    quantisation_tables = 0xDB,
    restart_interval = 0xDD,
    jfif = 0xE0,
    exif = 0xE1,
    adobe = 0xEE,
    last_application = 0xEF,
    comment = 0xFE,
};

constexpr int most_components = 3, longest_code = 16;

inline int byte_at(std::string_view bytes, std::size_t at) { return static_cast<std::uint8_t>(bytes[at]); }
inline int pair_at(std::string_view bytes, std::size_t at) { return byte_at(bytes, at) << 8 | byte_at(bytes, at + 1); }

// Huffman tables, four for DC and four for AC. Each has the counts by length, and then the symbols.
using Tables = std::array<std::string_view, 8>;

inline bool read_tables(std::string_view body, Tables& tables) {
    while (body.size() > longest_code) {
        std::size_t size = longest_code;
        for (int length = 1; length <= longest_code; ++length) size += byte_at(body, length);
        const int is_ac = byte_at(body, 0) >> 4, number = byte_at(body, 0) & 15;
        if (is_ac > 1 || number > 3 || size > longest_code + 256 || size >= body.size()) return false;
        tables[4 * is_ac + number] = body.substr(1, size);
        body.remove_prefix(1 + size);
    }
    return body.empty();
}

struct Component {
    int id, blocks;          // `blocks` of 8 by 8 samples in each MCU
    int dc_table, ac_table;  // as positions in `Header::tables`
};

// An MCU, or minimum coded unit, is a rectangle of pixels with all their components. The views point into the file.
struct Header {
    int width = 0, height = 0, mcu_width = 8, mcu_height = 8;
    int mcus_per_restart = 0;  // or 0 without restart markers
    bool has_exif = false;
    std::size_t length = 0;  // The scan's coded data begins here.
    std::vector<Component> components;
    Tables tables;
    std::string_view frame, scan;          // whole segments, with their markers
    std::vector<std::string_view> needed;  // the other segments that decoding needs

    int columns() const { return divided_up(width, mcu_width); }
    int rows() const { return divided_up(height, mcu_height); }

    static std::optional<Header> of(std::string_view file) {
        if (file.substr(0, 2) != "\xff\xd8"sv) return {};
        Header header;
        for (header.length = 2; header.scan.empty();) {
            const std::string_view rest = file.substr(header.length);
            if (rest.size() < 4 || byte_at(rest, 0) != 0xFF) return {};
            const std::size_t size = 2 + pair_at(rest, 2);
            if (size < 4 || size > rest.size() || !header.add(rest.substr(0, size))) return {};
            header.length += size;
        }
        return header;
    }

  private:
    static constexpr int longest_side = 65500;  // libjpeg's limit

    bool add(std::string_view segment) {
        const std::string_view body = segment.substr(4);
        switch (const int marker = byte_at(segment, 1)) {
            case baseline_frame:
            case extended_frame:
                frame = segment;
                return components.empty() && read_frame(body);
            case start_of_scan:
                scan = segment;
                return read_scan(body);
            case huffman_tables:
                return read_tables(body, tables);
            case restart_interval:
                if (body.size() == 2) mcus_per_restart = pair_at(body, 0);
                return body.size() == 2;
            case quantisation_tables:
            case jfif:  // This and the next say how the colours are stored.
            case adobe:
                needed.push_back(segment);
                return true;
            default:
                has_exif |= marker == exif && body.substr(0, 4) == "Exif"sv;
                return marker == comment || (jfif < marker && marker <= last_application);
        }
    }

    bool read_frame(std::string_view body) {
        const std::size_t count = body.size() < 6 ? 0 : byte_at(body, 5);
        if ((count != 1 && count != most_components) || body.size() != 6 + 3 * count) return false;
        height = pair_at(body, 1);
        width = pair_at(body, 3);
        for (std::size_t at = 6; at < body.size(); at += 3) {
            // A lone component is coded block by block, whatever its sampling factors say.
            const int sampling = count == 1 ? 0x11 : byte_at(body, at + 1), across = sampling >> 4,
                      down = sampling & 15;
            // These are 4:4:4, 4:2:2, 4:4:0, 4:2:0 and 4:1:1. simplejpeg does not take every other layout.
            const std::string_view usual = components.empty() ? "\x11\x21\x12\x22\x41" : "\x11";
            if (usual.find(char(sampling)) == usual.npos) return false;
            components.push_back({byte_at(body, at), across * down, 0, 0});
            mcu_width = std::max(mcu_width, 8 * across);
            mcu_height = std::max(mcu_height, 8 * down);
        }
        return byte_at(body, 0) == 8 && std::min(width, height) > 0 && std::max(width, height) <= longest_side;
    }

    bool read_scan(std::string_view body) {
        const std::size_t count = components.size();
        if (!count || body.size() != 4 + 2 * count || byte_at(body, 0) != int(count)) return false;
        for (std::size_t at = 0; at < count; ++at) {
            Component& component = components[at];
            const int dc = byte_at(body, 2 + 2 * at) >> 4, ac = byte_at(body, 2 + 2 * at) & 15;
            if (byte_at(body, 1 + 2 * at) != component.id || dc > 3 || ac > 3) return false;
            component.dc_table = dc;
            component.ac_table = 4 + ac;
        }
        return body.substr(body.size() - 3) == "\x00\x3f\x00"sv;  // all 64 coefficients, at full precision
    }
};

}  // namespace framedex::jpeg
