// Finding lost pixels in a JPEG of any kind: sequential, progressive or lossless, with any sampling and scans.
//
// libjpeg fills in what is lost. Pillow hides its warnings, and simplejpeg stops at the first, even a harmless one, and
// refuses unusual samplings. So this follows every Huffman code, and sees that each scan ends where its data does.
// Of arithmetic codes it checks only the markers.
#pragma once

#include "bits.hpp"
#include "huffman.hpp"

namespace framedex::jpeg {

struct Damage {
    const char* cause;
};

inline void expect(bool holds, const char* cause) {
    if (!holds) throw Damage{cause};
}

// Reads a file from marker to marker, and the bits that lie between two.
class MarkerReader {
  public:
    int marker = 0;  // It follows the bits at hand.

    explicit MarkerReader(std::string_view file) : rest_(file) {}

    bool is_at_restart() const { return (marker & ~7) == first_restart; }

    void read_to_marker() {
        bytes_.clear();
        do {
            const std::size_t at = rest_.find('\xff'), after = rest_.find_first_not_of('\xff', at);
            expect(after != rest_.npos, "it is cut off");
            marker = byte_at(rest_, after);
            bytes_.append(rest_.substr(0, at + (marker == 0)));
            rest_.remove_prefix(after + 1);
        } while (marker == 0);
        std::tie(bit_, size_) = std::pair(0, bytes_.size());
        bytes_.append(sizeof(std::uint64_t), 0);  // so that `bits_at` can read up to the end
    }

    // The body of the segment that `marker` begins.
    std::string_view segment() {
        expect(rest_.size() >= 2 && std::size_t(pair_at(rest_, 0)) <= rest_.size(), "it is cut off");
        const std::string_view body = rest_.substr(2, std::max(pair_at(rest_, 0), 2) - 2);
        rest_.remove_prefix(2 + body.size());
        return body;
    }

    void skip(int count) { expect((bit_ += count) <= 8 * size_, "a part of its data is missing"); }

    int number(int count) {
        const std::uint64_t bits = bits_at(bytes_.data(), bit_);
        skip(count);
        return int(bits >> 1 >> (63 - count));
    }

    int symbol(const Codes& codes) {
        const Code code = codes.code(bits_at(bytes_.data(), bit_));
        expect(code.length, "it has an impossible code");
        skip(code.length);
        return code.symbol;
    }

    // Cameras leave a few stray bytes, or pad with zeros, but only after filling the last byte evenly. Zeros that were
    // also read as blocks have replaced data.
    void expect_only_padding() const {
        const std::size_t used = (bit_ + 7) / 8, first_zero = bytes_.find_last_not_of('\0') + 1;
        if (used == size_) return;
        const int ones = (1 << (8 * used - bit_)) - 1, fill = byte_at(bytes_, bit_ / 8) & ones;
        const bool is_zeros = first_zero <= used && used - first_zero <= most_stray_bytes;
        expect((fill == ones || fill == 0) && (size_ - used <= most_stray_bytes || is_zeros),
               "data is left over after its last block");
    }

  private:
    static constexpr std::size_t most_stray_bytes = 7;  // libjpeg reads so many ahead, and passes over them.

    std::string_view rest_;
    std::string bytes_;
    std::size_t size_ = 0, bit_ = 0;
};

class DamageFinder {
  public:
    // The cause, or null if no pixel is known to be lost.
    static const char* find(std::string_view file) {
        try {
            DamageFinder(file).read_file();
            return nullptr;
        } catch (const Damage& damage) {
            return damage.cause;
        }
    }

  private:
    static constexpr const char *bad_header = "its header is impossible", *lost_scan = "one of its scans is missing",
                                *long_block = "a block has too many coefficients";

    // One component of the picture.
    struct Plane {
        int id, across, down;                 // `across` by `down` of its blocks make up its part of an MCU.
        std::vector<int> lowest_bits;         // for each coefficient, the last bit that a scan gave, or -1
        std::vector<std::uint64_t> nonzeros;  // for each block of a progressive file, a bit for each coefficient
        const Codes *dc, *ac;
    };

    // A scan holds the coefficients `first` to `last`, down to bit `low`. Unless `high` is 0, it only adds one bit.
    struct Scan {
        std::vector<Plane*> planes;
        int first, last, high, low;
    };

    explicit DamageFinder(std::string_view file) : reader_(file.substr(std::min<std::size_t>(file.size(), 2))) {}

    bool is_progressive() const { return frame_marker_ % 4 == 2; }
    bool is_lossless() const { return frame_marker_ % 4 == 3; }
    bool is_arithmetic() const { return frame_marker_ & 8; }

    void read_file() {
        constexpr int temporary = 0x01, arithmetic_tables = 0xCC;
        bool has_scan = false;
        for (reader_.read_to_marker(); reader_.marker != end_of_image;) {
            const int marker = reader_.marker;
            const std::string_view body = reader_.is_at_restart() || marker == temporary ? ""sv : reader_.segment();
            if (marker == start_of_scan) {
                pass_scan(read_scan(body));
                has_scan = true;
                continue;
            }
            if (marker == huffman_tables) {
                expect(read_tables(body, tables_), bad_header);
            } else if (marker == restart_interval) {
                expect(body.size() == 2, bad_header);
                mcus_per_restart_ = pair_at(body, 0);
            } else if (marker / 16 == baseline_frame / 16 && marker != arithmetic_tables) {
                read_frame(marker, body);
            }
            reader_.read_to_marker();
            if (has_scan) reader_.expect_only_padding();  // Stray bytes in the header cost no pixels.
        }
        expect(has_scan, lost_scan);
        for (const Plane& plane : planes_) expect(plane.lowest_bits[0] >= 0, lost_scan);
    }

    void read_frame(int marker, std::string_view body) {
        expect(!frame_marker_ && body.size() > 6 && body.size() == 6 + 3 * std::size_t(byte_at(body, 5)), bad_header);
        std::tie(frame_marker_, height_, width_) = std::tuple(marker, pair_at(body, 1), pair_at(body, 3));
        for (std::size_t at = 6; at < body.size(); at += 3) {
            const int across = byte_at(body, at + 1) >> 4, down = byte_at(body, at + 1) & 15;
            expect(across && down, bad_header);
            planes_.push_back({byte_at(body, at), across, down, std::vector(block_coefficients, -1), {}, {}, {}});
            most_across_ = std::max(most_across_, across);
            most_down_ = std::max(most_down_, down);
        }
    }

    Scan read_scan(std::string_view body) {
        expect(body.size() > 4 && body.size() == 4 + 2 * std::size_t(byte_at(body, 0)), bad_header);
        const std::size_t end = body.size() - 3;
        Scan scan{{}, 0, block_coefficients - 1, 0, 0};  // Some cameras put nonsense here in sequential files.
        if (is_progressive()) {
            const int bits = byte_at(body, end + 2);
            scan = {{}, byte_at(body, end), byte_at(body, end + 1), bits >> 4, bits & 15};
            const bool is_band = scan.first <= scan.last && scan.last < block_coefficients && byte_at(body, 0) == 1;
            expect(scan.first ? is_band : !scan.last, bad_header);
        }
        for (std::size_t at = 1; at < end; at += 2) {
            // Some encoders give all components one id.
            const auto plane = std::find_if(planes_.begin(), planes_.end(), [&](const Plane& each) {
                return each.id == byte_at(body, at) && !std::count(scan.planes.begin(), scan.planes.end(), &each);
            });
            expect(plane != planes_.end(), bad_header);
            scan.planes.push_back(&*plane);
            expect(!scan.first || plane->lowest_bits[0] >= 0, lost_scan);
            for (int number = scan.first; number <= scan.last; ++number) {
                expect(!scan.high || plane->lowest_bits[number] == scan.high, lost_scan);
                plane->lowest_bits[number] = scan.low;
            }
            if (is_arithmetic()) continue;
            if (!scan.first && !scan.high) plane->dc = codes(0, byte_at(body, at + 1) >> 4);
            if (scan.last && !is_lossless()) plane->ac = codes(4, byte_at(body, at + 1) & 15);
        }
        return scan;
    }

    const Codes* codes(int first, int number) {
        expect(number < 4 && codes_[first + number].assign(tables_[first + number]), bad_header);
        return &codes_[first + number];
    }

    // It stops at the marker after the scan.
    void pass_scan(const Scan& scan) {
        // A lone component is coded block by block. A lossless file's blocks are single samples.
        Plane& first = *scan.planes[0];
        const bool is_alone = scan.planes.size() == 1;
        const int side = is_lossless() ? 1 : 8;
        const std::size_t mcus = std::size_t(divided_up(width_ * (is_alone ? first.across : 1), side * most_across_)) *
                                 divided_up(height_ * (is_alone ? first.down : 1), side * most_down_);
        if (scan.first && !is_arithmetic()) first.nonzeros.resize(mcus);
        for (std::size_t mcu = 0, restarts = 0; mcu < mcus; ++restarts) {
            expect(!mcu || reader_.marker == int(first_restart + (restarts - 1) % 8), "a restart marker is missing");
            const std::size_t stop = mcus_per_restart_ ? std::min(mcu + mcus_per_restart_, mcus) : mcus;
            reader_.read_to_marker();
            if (!is_arithmetic()) {
                scan.first ? pass_bands(scan, mcu, stop) : pass_mcus(scan, stop - mcu);
                reader_.expect_only_padding();
            }
            mcu = stop;
        }
    }

    void pass_mcus(const Scan& scan, std::size_t count) {
        while (count--) {
            for (const Plane* plane : scan.planes) {
                for (int blocks = scan.planes.size() == 1 ? 1 : plane->across * plane->down; blocks--;) {
                    reader_.skip(scan.high ? 1 : reader_.symbol(*plane->dc) % 16);  // A size of 16 has no bits.
                    if (scan.last && !is_lossless()) pass_ac(*plane->ac);
                }
            }
        }
    }

    void pass_ac(const Codes& codes) {
        for (int at = 1; at < block_coefficients; ++at) {
            const auto [zeros, size] = zeros_and_size(codes);
            if (!size && zeros < 15) return;
            at += zeros;
            expect(!size || at < block_coefficients, long_block);
            reader_.skip(size);
        }
    }

    // A progressive scan's AC coefficients in the blocks from `block` up to `stop`. One code can end many blocks.
    // In a scan that adds a bit, each coefficient that is already nonzero takes that bit wherever it is passed.
    void pass_bands(const Scan& scan, std::size_t block, std::size_t stop) {
        const auto between = [](int from, int to) { return (~0ULL << from) & (~0ULL >> (63 - to)); };
        for (int ended_blocks = 0; block < stop; ++block) {
            std::uint64_t& nonzeros = scan.planes[0]->nonzeros[block];
            const std::uint64_t refined = scan.high ? nonzeros : 0;
            int at = scan.first;
            for (; !ended_blocks && at <= scan.last; ++at) {
                auto [zeros, size] = zeros_and_size(*scan.planes[0]->ac);
                if (!size && zeros < 15) {
                    ended_blocks = (1 << zeros) + reader_.number(zeros);
                    break;
                }
                expect(!scan.high || size <= 1, "it has an impossible code");
                for (; at <= scan.last && (refined >> at & 1 || zeros--); ++at) reader_.skip(refined >> at & 1);
                expect(!size || at <= scan.last, long_block);
                reader_.skip(size);
                if (size) nonzeros |= 1ULL << at;
            }
            if (!ended_blocks) continue;
            reader_.skip(__builtin_popcountll(refined & between(at, scan.last)));
            --ended_blocks;
        }
    }

    std::pair<int, int> zeros_and_size(const Codes& codes) {
        const int symbol = reader_.symbol(codes);
        return {symbol / 16, symbol % 16};
    }

    MarkerReader reader_;
    int frame_marker_ = 0, width_ = 0, height_ = 0, most_across_ = 1, most_down_ = 1, mcus_per_restart_ = 0;
    std::vector<Plane> planes_;
    Tables tables_;
    std::vector<Codes> codes_{tables_.size()};
};

}  // namespace framedex::jpeg
