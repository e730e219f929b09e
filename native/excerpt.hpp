// A JPEG that shows only a part of another, and so decodes sooner.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "pixels.hpp"

namespace framedex {

// Colour is interpolated between samples, so the outermost pixels of a cut differ from those of the whole.
constexpr int cut_margin = 2;
constexpr int smallest_reduced = 16;  // Below it, several scales round to one size.

struct Excerpt {
    std::string_view jpeg;
    Region region;         // of the picture
    bool has_unread_rows;  // The data goes on past the height that the header states.
};

// Height and width, as a JPEG's frame header holds them.
inline std::string size_field(int height, int width) {
    return {static_cast<char>(height >> 8), static_cast<char>(height), static_cast<char>(width >> 8),
            static_cast<char>(width)};
}

// Where an ordinary colour JPEG without restart markers holds its size. A search is far quicker than parsing.
inline std::optional<std::size_t> find_size_field(std::string_view jpeg, int height, int width) {
    using namespace std::literals;
    constexpr auto usual_frame = "\xff\xc0\x00\x11\x08"sv, restart_interval = "\xff\xdd\x00\x04"sv;
    constexpr std::size_t longest_usual_header = 1 << 14, tables_bytes = 640;

    const auto start = jpeg.substr(0, longest_usual_header).find(std::string(usual_frame) + size_field(height, width));
    if (start == jpeg.npos || jpeg.substr(0, start + tables_bytes).find(restart_interval) != jpeg.npos) return {};
    return start + usual_frame.size();
}

// The JPEG with a header that says it ends after about `rows`, so that libjpeg stops there. It may lie in `buffer`.
inline Excerpt top_rows(std::string_view jpeg, int height, int width, int rows, std::string& buffer) {
    constexpr int tallest_block = 32;
    const int kept = divided_up(rows, tallest_block) * tallest_block;
    const auto size_at = kept < height ? find_size_field(jpeg, height, width) : std::nullopt;
    if (!size_at) return {jpeg, {0, 0, width, height}, false};
    buffer.assign(jpeg).replace(*size_at, 4, size_field(kept, width));
    return {buffer, {0, 0, width, kept}, true};
}

}  // namespace framedex
