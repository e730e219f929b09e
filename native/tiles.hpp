// Cutting a rectangle of tiles out of a packed JPEG. `indexer/packing/tiles.py` writes these entries.
//
// Nothing here trusts the pack. On any fault the result is empty, and Python reads the entry and names the cause.
#pragma once

#include <unistd.h>

#include <optional>
#include <string>
#include <string_view>

#include "effort.hpp"
#include "excerpt.hpp"

namespace framedex {

// Where a frame lies in an open shard. `head` is the bytes before its first tile, and 0 for any other frame.
struct TiledEntry {
    std::int64_t descriptor, offset, length, head;

    // Append `count` of its bytes, from `start` on.
    bool read(std::int64_t start, std::int64_t count, std::string& bytes) const {
        if (offset < 0 || count < 0 || start + count > length) return false;
        Timer timer(effort.reading_s);
        bytes.resize(bytes.size() + count);
        const auto position = static_cast<off_t>(static_cast<std::uint64_t>(offset) + start);
        const auto arrived = pread(static_cast<int>(descriptor), &bytes[bytes.size() - count], count, position);
        effort.bytes_read += std::max<std::int64_t>(arrived, 0);
        return arrived == count;
    }
};

class Tiles {
  public:
    static std::optional<Tiles> open(const TiledEntry& entry) {
        Tiles tiles(entry);
        if (entry.head < prefix_words * 4 || !entry.read(0, entry.head, tiles.head_) || !tiles.is_sound()) return {};
        return tiles;
    }

    int width() const { return word(0); }
    int height() const { return word(1); }

    // The tiles that a region needs when each of its pixels covers `step` by `step`. The JPEG lies in `buffer`.
    std::optional<Excerpt> cut(const Region& region, int step, std::string& buffer) const {
        const auto [left, right] = covering(region.left, region.right, step, tile_width(), width());
        const auto [top, bottom] = covering(region.top, region.bottom, step, tile_height(), height());
        const Region shown{left * tile_width(), top * tile_height(), std::min(right * tile_width(), width()),
                           std::min(bottom * tile_height(), height())};

        buffer.assign(header()).replace(size_at(), 4, size_field(shown.height(), shown.width()));
        const std::int64_t first = offset(top, left), stop = offset(bottom - 1, right);
        char* const band = entry_.read(jpeg_start() + first, stop - first, buffer) ? &buffer[header().size()] : nullptr;
        if (!band) return {};

        // Close the gaps between the rows. Each tile ends in a restart marker, and these must count on from 0 to 7.
        char* end = band;
        std::int64_t taken = first;
        int markers = 0;
        for (int row = top; row < bottom; ++row) {
            for (int column = left; column < right; ++column) {
                const std::int64_t from = offset(row, column), to = offset(row, column + 1);
                if (from < taken || to < from + 2 || to > stop) return {};
                std::memmove(end, band + (from - first), to - from);
                end += to - from;
                end[-1] = static_cast<char>(first_restart + markers++ % 8);
                taken = to;
            }
        }
        end[-1] = static_cast<char>(end_of_image);
        return Excerpt{std::string_view(buffer.data(), end - buffer.data()), shown, false};
    }

  private:
    static constexpr int prefix_words = 6, first_restart = 0xD0, end_of_image = 0xD9;
    static constexpr std::uint32_t longest_side = 1 << 16;

    explicit Tiles(const TiledEntry& entry) : entry_(entry) {}

    // The first tile and the one past the last, along one axis. libjpeg treats very narrow pictures differently.
    static std::pair<int, int> covering(int low, int high, int step, int tile, int limit) {
        high = std::min(std::max((high + cut_margin) * step, smallest_reduced), limit);
        low = std::max(std::min((low - cut_margin) * step, high - std::max(smallest_reduced, 6 * step)), 0);
        return {low / tile, divided_up(high, tile)};
    }

    bool is_sound() const {
        for (int side = 0; side < 4; ++side) {
            if (word(side) == 0 || word(side) > longest_side) return false;
        }
        return columns() == divided_up(width(), tile_width()) && jpeg_start() + size_at() + 4 <= entry_.head &&
               header().substr(size_at(), 4) == size_field(height(), width());
    }

    std::uint32_t word(std::int64_t number) const {
        const auto* bytes = reinterpret_cast<const std::uint8_t*>(&head_[4 * number]);
        return bytes[0] | bytes[1] << 8 | bytes[2] << 16 | std::uint32_t{bytes[3]} << 24;
    }

    int tile_width() const { return word(2); }
    int tile_height() const { return word(3); }
    std::int64_t columns() const { return word(4); }
    std::int64_t size_at() const { return word(5); }
    std::int64_t offset(int row, int column) const { return word(prefix_words + row * (columns() + 1) + column); }
    std::int64_t jpeg_start() const {
        return 4 * (prefix_words + divided_up(height(), tile_height()) * (columns() + 1));
    }
    std::string_view header() const { return std::string_view(head_).substr(jpeg_start()); }

    TiledEntry entry_;
    std::string head_;
};

}  // namespace framedex
