// Places in a JPEG from which a walk can start, so that a cut reads only its rows and walks little beyond its MCUs.
//
// All numbers are little-endian. For a picture of R rows of MCUs, the table holds:
//
//   uint32         the number of MCUs from one seek point to the next in a row
//   uint32 (R, 4)  for each row, where its bytes start and stop in the file, and the file's running CRC-32 at both
//   uint64 (R, P)  the seek points: 28 bits for the place in the unstuffed data, and 12 for each DC value plus 2048
//
// Rows may share a byte. A running checksum lets any band of rows be checked in one call.
#pragma once

#include "splice.hpp"

namespace framedex::jpeg {

inline std::uint64_t little_endian_at(std::string_view bytes, std::size_t at, int size) {
    std::uint64_t number = 0;
    for (int place = 0; place < size; ++place) number |= std::uint64_t(byte_at(bytes, at + place)) << 8 * place;
    return number;
}

// Some rows' bytes in the file. Their CRC-32, begun with `checksum_before`, is `checksum_after`.
struct Band {
    int top, bottom;
    std::int64_t start, stop;
    std::uint32_t checksum_before, checksum_after;

    bool holds(const Region& mcus) const { return top <= mcus.top && mcus.bottom <= bottom; }
};

class SeekTable {
  public:
    // Empty if the file is unusual or damaged, or if no table fits in `most_bytes`.
    template <typename Checksum>
    static std::string make(const Header& header, std::string_view file, std::size_t most_bytes, Checksum&& checksum) {
        int spacing = closest_spacing;
        while (spacing < header.columns() && size_of(header, spacing) > most_bytes) ++spacing;
        const Unstuffed& data = unstuffed(file.substr(header.length));
        auto walker = Walker::over(header, data);
        if (!walker || size_of(header, spacing) > most_bytes || data.bits >> place_bits || file.size() >> 32) return {};

        std::string points, table;
        std::vector<std::size_t> starts;
        for (std::int64_t row = 0; row < header.rows(); ++row) {
            for (int column = 0; column < header.columns(); column += spacing) {
                if (!walker->walk_to(row * header.columns() + column) || !append(walker->place, points)) return {};
                if (column == 0) starts.push_back(walker->place.bit / 8);
            }
        }
        if (!walker->ends_with_the_data()) return {};
        find_in_file(header, file, starts);

        const auto running = [&, reached = std::size_t{0}, sum = std::uint32_t{0}](std::size_t to) mutable {
            sum = checksum(file.substr(reached, to - reached), sum);
            reached = to;
            return sum;
        };
        auto at_start = running, at_stop = running;
        append(spacing, 4, table);
        for (std::size_t row = 0; row < starts.size(); ++row) {
            // The next row's first byte may hold this one's last bits, and may be followed by a stuffed zero.
            const std::size_t stop = row + 1 < starts.size() ? starts[row + 1] + 2 : file.size();
            for (const std::size_t word : {starts[row], stop}) append(word, 4, table);
            for (const std::uint32_t word : {at_start(starts[row]), at_stop(stop)}) append(word, 4, table);
        }
        return table + points;
    }

    // Both arguments must outlive the result.
    static std::optional<SeekTable> of(const Header& header, std::string_view bytes) {
        const std::int64_t spacing = bytes.size() < 4 ? 0 : little_endian_at(bytes, 0, 4);
        if (spacing < 1 || spacing > 1 << 16 || bytes.size() != size_of(header, int(spacing))) return {};
        return SeekTable(header, bytes, int(spacing));
    }

    Band band(int top, int bottom) const {
        const auto word = [&](int row, int number) {
            return std::uint32_t(little_endian_at(bytes_, 4 + row_bytes * row + 4 * number, 4));
        };
        return {top, bottom, word(top, 0), word(bottom - 1, 1), word(top, 2), word(bottom - 1, 3)};
    }

    // Cut from the `bytes` of a band that holds the MCUs. The result lies in `file`.
    std::optional<Excerpt> cut(const Band& band, std::string_view bytes, const Region& mcus, std::string& file) const {
        const Unstuffed& data = unstuffed(bytes);
        auto walker = Walker::over(*header_, data);
        if (!walker) return {};
        walker->ignore_markers();
        walker->place.mcu = -1;
        const std::size_t first_bit = point(band.top, 0).bit / 8 * 8;
        return Splicer(*header_, data, *walker).cut(mcus, file, [&](std::int64_t mcu) {
            const int row = int(mcu / header_->columns());
            if (row == header_->rows()) return;
            Place nearest = point(row, int(mcu % header_->columns() / spacing_));
            nearest.bit -= first_bit;  // If a damaged table makes this wrap, the walker finds it out of bounds.
            if (nearest.mcu > walker->place.mcu) walker->place = nearest;
        });
    }

  private:
    static constexpr int closest_spacing = 4, place_bits = 28, dc_bits = 12, dc_offset = 1 << (dc_bits - 1);
    static constexpr std::size_t row_bytes = 16, point_bytes = 8;

    SeekTable(const Header& header, std::string_view bytes, int spacing)
        : header_(&header), bytes_(bytes), spacing_(spacing) {}

    static std::size_t size_of(const Header& header, int spacing) {
        return 4 + header.rows() * (row_bytes + point_bytes * divided_up(header.columns(), spacing));
    }

    static void append(std::uint64_t number, int size, std::string& bytes) {
        for (int place = 0; place < size; ++place) bytes.push_back(char(number >> 8 * place));
    }

    static bool append(const Place& place, std::string& points) {
        std::uint64_t packed = place.bit;
        for (int number = 0; number < most_components; ++number) {
            const std::uint64_t dc = place.dc[number] + dc_offset;
            if (dc >> dc_bits) return false;
            packed |= dc << (place_bits + dc_bits * number);
        }
        append(packed, point_bytes, points);
        return true;
    }

    // Turn rising positions in the unstuffed data into positions in the file.
    static void find_in_file(const Header& header, std::string_view file, std::vector<std::size_t>& positions) {
        auto next = positions.begin();
        std::size_t passed = 0;
        const auto find = [&](std::size_t from, std::size_t count) {
            for (; next != positions.end() && *next < passed + count; ++next) *next += header.length + from - passed;
            passed += count;
        };
        split_scan(file.substr(header.length), find, [](int) {});
    }

    Place point(int row, int number) const {
        const std::size_t position = std::size_t(row) * divided_up(header_->columns(), spacing_) + number;
        const std::uint64_t packed =
            little_endian_at(bytes_, 4 + row_bytes * header_->rows() + point_bytes * position, point_bytes);
        Place place{std::int64_t{row} * header_->columns() + number * spacing_, packed % (1 << place_bits), {}};
        for (int each = 0; each < most_components; ++each) {
            place.dc[each] = std::int64_t((packed >> (place_bits + dc_bits * each)) % (1 << dc_bits)) - dc_offset;
        }
        return place;
    }

    const Header* header_;
    std::string_view bytes_;
    int spacing_;
};

}  // namespace framedex::jpeg
