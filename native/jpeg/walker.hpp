// Passing over a scan's MCUs without decoding them, which takes a sixth to a third of the time.
#pragma once

#include <memory>

#include "bits.hpp"
#include "huffman.hpp"

namespace framedex::jpeg {

// Each block's DC value is coded as its difference from that of the component's previous block.
using DcValues = std::array<std::int64_t, most_components>;

// All that is needed to go on from the end of the MCU before `mcu`.
struct Place {
    std::int64_t mcu = 0;
    std::size_t bit = 0;
    DcValues dc{};
};

// Once a method has returned false, the walker is of no more use.
class Walker {
  public:
    Place place;

    Walker(Walker&&) = default;  // A copy's blocks would point into the original's.

    // The tables are the thread's, so it can have only one walker at a time.
    static std::optional<Walker> over(const Header& header, const Unstuffed& data) {
        thread_local const auto decoders = std::make_unique<Decoder[]>(most_components);
        Walker walker(header, data);
        Decoder* decoder = decoders.get();
        for (std::size_t number = 0; number < header.components.size(); ++number) {
            const Component& component = header.components[number];
            const std::string_view dc = header.tables[component.dc_table], ac = header.tables[component.ac_table];
            decoder += number && !decoder->has(dc, ac);
            if (!decoder->use(dc, ac)) return {};
            for (int block = 0; block < component.blocks; ++block) walker.blocks_.push_back({decoder, number, 0, 0});
        }
        walker.link_blocks();
        return walker;
    }

    // The next MCU that a restart marker comes before, or else the number of MCUs.
    std::int64_t next_restart() const {
        const std::int64_t interval = header_.mcus_per_restart;
        return interval ? std::min((place.mcu / interval + 1) * interval, mcus()) : mcus();
    }

    bool walk_to(std::int64_t mcu) {
        while (place.mcu < mcu) {
            const std::int64_t stop = std::min(mcu, next_restart());
            if (!restart_if_due() || !pass(&blocks_[0], (stop - place.mcu) * blocks_.size())) return false;
            place.mcu = stop;
        }
        return place.bit <= data_.bits;
    }

    // Walk over one MCU. For each block, call `visit(component, dc, from, to)` with its DC value and the bits that
    // hold its AC coefficients.
    template <typename Visit>
    bool visit_mcu(Visit&& visit) {
        if (!restart_if_due()) return false;
        for (const Block& block : blocks_) {
            const std::size_t start = place.bit;
            if (!pass(&block, 1)) return false;
            const auto [length, size] = block.decoder->dc_code(bits_at(data_.bytes.data(), start));
            visit(block.component, place.dc[block.component], start + length + size, place.bit);
        }
        ++place.mcu;
        return true;
    }

    // Damage seldom gives an impossible code, but it nearly always shifts where the last MCU ends.
    bool ends_with_the_data() {
        return data_.is_whole && walk_to(mcus()) && data_.bits - place.bit < 8 &&
               data_.restarts.size() == std::size_t(restarts_before(mcus() - 1));
    }

    // For a part of a scan, whose checksum vouches for it.
    void ignore_markers() { checks_markers_ = false; }

  private:
    // One of an MCU's blocks, and the one that comes after it.
    struct Block {
        const Decoder* decoder;
        std::size_t component;
        const Block* next;
        const Leap* next_leaps;
    };

    Walker(const Header& header, const Unstuffed& data) : header_(header), data_(data) {}

    void link_blocks() {
        for (std::size_t at = 0; at < blocks_.size(); ++at) {
            blocks_[at].next = &blocks_[(at + 1) % blocks_.size()];
            blocks_[at].next_leaps = blocks_[at].next->decoder->first.data();
        }
    }

    std::int64_t mcus() const { return std::int64_t{header_.columns()} * header_.rows(); }
    std::int64_t restarts_before(std::int64_t mcu) const {
        return header_.mcus_per_restart ? mcu / header_.mcus_per_restart : 0;
    }

    bool restart_if_due() {
        const std::size_t count = restarts_before(place.mcu);
        if (!count || place.mcu % header_.mcus_per_restart) return true;
        place = {place.mcu, (place.bit + 7) / 8 * 8, {}};
        return !checks_markers_ || (count <= data_.restarts.size() && data_.restarts[count - 1] == place.bit);
    }

    // A processor cannot guess where a block ends, and a wrong guess costs more than a leap. So this chooses by a mask.
    template <typename Item>
    static const Item* chosen(std::uintptr_t mask, const Item* if_set, const Item* otherwise) {
        const auto one = reinterpret_cast<std::uintptr_t>(if_set), other = reinterpret_cast<std::uintptr_t>(otherwise);
        return reinterpret_cast<const Item*>(other ^ (mask & (one ^ other)));
    }

    // Pass over `count` blocks. This loop is where the time goes.
    bool pass(const Block* block, std::int64_t count) {
        const char* const bytes = data_.bytes.data();
        const std::size_t last_bit = data_.bits;
        std::size_t bit = place.bit;
        if (bit > last_bit) return false;
        std::uint64_t bits = bits_at(bytes, bit);
        const Leap* leaps = block->decoder->first.data();
        constexpr std::intptr_t last = block_coefficients - 1;
        for (std::intptr_t to_last = last; count;) {  // from the next coefficient to the block's last
            const Leap* leap = &leaps[bits >> (64 - Decoder::lookahead)];
            Leap single;
            if (__builtin_expect(leap->coefficients > to_last + 1, false)) {
                leap = &(single = one_code(*block, bits, to_last == last));
                if (!leap->bits || leap->coefficients > to_last + 1) return false;
            }
            bits = bits_at(bytes, bit) << leap->bits;  // This load need not wait for the table's.
            bit += leap->bits;
            if (bit > last_bit) return false;
            to_last -= leap->advance;
            const std::intptr_t is_done = -std::intptr_t(to_last < 0);
            place.dc[block->component] += leap->dc_difference;
            leaps = chosen(is_done, block->next_leaps, block->decoder->further.data());
            block = chosen(is_done, block->next, block);
            to_last = (to_last | is_done) & last;
            count += is_done;
        }
        place.bit = bit;
        return true;
    }

    // For a long code, or a block that ends within a leap. The result has no bits if there is no such code.
    Leap one_code(const Block& block, std::uint64_t bits, bool is_dc) {
        if (!is_dc) return Decoder::over_ac(block.decoder->ac_code(bits));
        const auto [length, size] = block.decoder->dc_code(bits);
        if (size >= dc_sizes) return {};
        place.dc[block.component] += Decoder::difference(bits << length, size);
        return {std::uint8_t(length + size), 1, 1, 0};
    }

    const Header& header_;
    const Unstuffed& data_;
    std::vector<Block> blocks_;
    bool checks_markers_ = true;
};

}  // namespace framedex::jpeg
