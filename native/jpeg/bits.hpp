// A scan's coded data as plain bits. In a file, each byte 0xFF is followed by a stuffed zero, or begins a marker.
#pragma once

#include <string>

#include "header.hpp"

namespace framedex::jpeg {

inline std::uint64_t big_endian(std::uint64_t word) {
    return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? word : __builtin_bswap64(word);
}

// At least 57 bits from `position` on, with the first as the highest. It touches eight bytes.
inline std::uint64_t bits_at(const char* bytes, std::size_t position) {
    std::uint64_t word;
    std::memcpy(&word, bytes + position / 8, sizeof word);
    return big_endian(word) << position % 8;
}

// Call `keep(from, count)` for each stretch of data and `restart(marker)` for each restart marker. Return the rest,
// which begins with any other marker.
template <typename Keep, typename Restart>
std::string_view split_scan(std::string_view scan, Keep&& keep, Restart&& restart) {
    for (std::size_t from = 0;;) {
        const std::size_t to = std::min(scan.find('\xff', from), scan.size());
        const int next = to + 1 < scan.size() ? byte_at(scan, to + 1) : end_of_image;
        keep(from, to - from + (next == 0));
        if (next != 0 && (next & ~7) != first_restart) return scan.substr(to);
        if (next != 0) restart(next);
        from = to + 2;
    }
}

// Coded data without its stuffing and its markers.
struct Unstuffed {
    std::string bytes;
    std::size_t bits = 0;
    std::vector<std::size_t> restarts;  // the bit at which each restart marker stood
    bool is_whole = false;              // The markers count from 0 to 7 in turn, and the last ends the image.

    void assign(std::string_view scan) {
        bytes.clear();
        restarts.clear();
        is_whole = true;
        const std::string_view rest = split_scan(
            scan, [&](std::size_t from, std::size_t count) { bytes.append(scan.data() + from, count); },
            [&](int marker) {
                is_whole &= marker == int(first_restart + restarts.size() % 8);
                restarts.push_back(8 * bytes.size());
            });
        is_whole &= rest.substr(0, 2) == "\xff\xd9"sv;
        bits = 8 * bytes.size();
        bytes.append(sizeof(std::uint64_t), 0);  // so that `bits_at` can read up to the end
#ifdef __SANITIZE_ADDRESS__
        bytes.shrink_to_fit();  // Spare room would hide a read past the end.
#endif
    }
};

class BitWriter {
  public:
    static constexpr int most_bits = 56;

    explicit BitWriter(std::string& scratch) : bytes_(scratch) {}

    // Add the lowest `count` bits of `value`, from 1 to `most_bits`.
    void put(std::uint64_t value, int count) {
        if (bytes_.size() < size_ + 8) bytes_.resize(2 * size_ + 8);
        waiting_ |= value << (64 - count) >> waiting_bits_;
        waiting_bits_ += count;
        const std::uint64_t word = big_endian(waiting_);
        std::memcpy(&bytes_[size_], &word, sizeof word);
        size_ += waiting_bits_ / 8;
        waiting_ <<= waiting_bits_ & ~7;
        waiting_bits_ %= 8;
    }

    void copy(const Unstuffed& data, std::size_t from, std::size_t to) {
        for (; from < to; from += most_bits) {
            const int count = int(std::min<std::size_t>(to - from, most_bits));
            put(bits_at(data.bytes.data(), from) >> (64 - count), count);
        }
    }

    // Fill the last byte with ones, and append all to a file, stuffed.
    void finish(std::string& file) {
        if (waiting_bits_) put(0xFF, 8 - waiting_bits_);
        std::string_view rest(bytes_.data(), size_);
        for (std::size_t at; (at = rest.find('\xff')) != rest.npos; rest.remove_prefix(at + 1)) {
            file.append(rest.data(), at + 1).push_back(0);
        }
        file.append(rest);
    }

  private:
    std::string& bytes_;
    std::size_t size_ = 0;
    std::uint64_t waiting_ = 0;
    int waiting_bits_ = 0;
};

}  // namespace framedex::jpeg
