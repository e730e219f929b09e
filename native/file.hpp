// A frame's bytes on disk, and reading as few of them as a window needs. None of it needs the GIL.
//
// Reading here is only the quick way. After any failure Python reads the file again, retries, and names the fault.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <functional>

#include "effort.hpp"
#include "jpeg/seek_table.hpp"

namespace framedex {

// Where something is stored: a file's `path`, a span of that file, or a span of an open pack's `descriptor`.
struct Source {
    std::string path;
    std::int64_t descriptor = -1, offset = 0, length = -1;  // The length of a whole file is -1.
    std::int64_t head = 0;                                  // of a pack's entry; see `indexer/packing/entries.py`
    std::function<bool(std::size_t)> admits = nullptr;      // If set, it may refuse a read of so many bytes.

    bool is_whole_file() const { return length < 0; }

    // Read `count` of its bytes from `start` on.
    bool read(std::int64_t start, std::int64_t count, std::string& bytes) const {
        if (path.empty()) return start + count <= length && read_from(descriptor, start, count, bytes);
        const int opened = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);  // A pipe would otherwise block.
        struct stat status;
        const bool is_file = opened >= 0 && fstat(opened, &status) == 0 && S_ISREG(status.st_mode);
        const bool is_read = is_file && read_from(opened, start, is_whole_file() ? status.st_size : count, bytes);
        if (opened >= 0) close(opened);
        return is_read;
    }

  private:
    static constexpr std::int64_t most_bytes = 1 << 26, furthest = std::int64_t{1} << 60;

    bool read_from(std::int64_t from, std::int64_t start, std::int64_t count, std::string& bytes) const {
        if (count < 0 || count > most_bytes || offset < 0 || offset > furthest) return false;
        if (admits && !admits(count)) return false;
        bytes.resize(count);
        return pread(int(from), bytes.data(), count, offset + start) == count;
    }
};

// What was read of a source: either all its `bytes`, or a pack entry's head there and some rows in `band_bytes`.
// It never moves, since its parts point into one another.
struct Contents {
    std::string bytes, band_bytes;
    std::optional<jpeg::Header> header;  // of a loose baseline JPEG, or of one with a `table`
    std::optional<jpeg::SeekTable> table;
    std::optional<jpeg::Band> band;

    std::size_t size() const { return bytes.size() + band_bytes.size(); }

    // `top` and `bottom` are the rows of pixels that will be wanted, if that is known. It is null after a failure.
    static std::unique_ptr<Contents> read(const Source& source, double top, double bottom) {
        auto contents = std::make_unique<Contents>();
        if (source.head > std::int64_t{prefix_bytes} && source.read(0, source.head, contents->bytes) &&
            contents->parse_head()) {
            const jpeg::Header& header = *contents->header;
            const int first = limited(top / header.mcu_height, 0, header.rows() - 1);
            const int stop = limited(std::ceil(bottom / header.mcu_height), first + 1, header.rows());
            if (top < bottom) contents->read_band(source, first, stop);
            return contents;
        }
        if (!source.read(0, source.length, contents->bytes)) return nullptr;
        contents->header = source.is_whole_file() ? jpeg::Header::of(contents->bytes) : std::nullopt;
        return contents;
    }

    bool read_band(const Source& source, int top, int bottom) {
        band = table->band(top, bottom);
        if (!source.read(file_start() + band->start, band->stop - band->start, band_bytes)) band.reset();
        return band.has_value();
    }

    // These are for an entry with a table.
    std::uint32_t head_checksum() const { return word(1); }
    std::string_view checked_head() const { return std::string_view(bytes).substr(checked_from); }
    std::string_view jpeg_header() const { return std::string_view(bytes).substr(file_start()); }

  private:
    static constexpr std::size_t prefix_bytes = 16, checked_from = 8;
    static constexpr std::string_view mark = "FDX2";

    std::uint32_t word(int number) const { return std::uint32_t(jpeg::little_endian_at(bytes, 4 * number, 4)); }
    std::size_t file_start() const { return prefix_bytes + word(3); }

    bool parse_head() {
        if (bytes.compare(0, mark.size(), mark) || file_start() > bytes.size()) return false;
        header = jpeg::Header::of(jpeg_header());
        if (header) table = jpeg::SeekTable::of(*header, std::string_view(bytes).substr(prefix_bytes, word(3)));
        return table.has_value();
    }
};

}  // namespace framedex
