// Splicing a rectangle of a JPEG's MCUs into a small JPEG of its own, which decodes to the same pixels.
//
// The MCUs' bits are copied as they are. Only where a run of them follows another one than it did are its first DC
// differences written anew.
#pragma once

#include <cstdlib>

#include "walker.hpp"

namespace framedex::jpeg {

constexpr int smallest_reduced = 16;  // Below it, several scales round to one size.

// A JPEG that shows a `region` of a picture.
struct Excerpt {
    std::string_view file;
    Region region;
};

// The MCUs that a region needs, when each of its pixels covers `step` by `step` of the picture's.
inline Region mcus_under(const Header& header, const Region& region, int step) {
    const auto covering = [step](int low, int high, int mcu, int limit) {
        // Subsampled colour is interpolated across a cut, and libjpeg treats very narrow pictures differently.
        const int margin = mcu > 8 ? 2 : 0;
        high = std::min(std::max((high + margin) * step, smallest_reduced), limit);
        low = std::max(std::min((low - margin) * step, high - std::max(smallest_reduced, 6 * step)), 0);
        return std::pair(low / mcu, divided_up(high, mcu));
    };
    const auto [left, right] = covering(region.left, region.right, header.mcu_width, header.width);
    const auto [top, bottom] = covering(region.top, region.bottom, header.mcu_height, header.height);
    return {left, top, right, bottom};
}

class Splicer {
  public:
    Splicer(const Header& header, const Unstuffed& data, Walker& walker)
        : header_(header), data_(data), walker_(walker), writer_(scratch()) {}

    // The result lies in `file`. `skip_towards(mcu)` may move the walker forwards, as far as that MCU.
    template <typename Skip>
    std::optional<Excerpt> cut(const Region& mcus, std::string& file, Skip&& skip_towards) {
        for (const Component& each : header_.components) {
            if (!encoders_[each.dc_table].complete(header_.tables[each.dc_table])) return {};
        }
        for (std::int64_t row = mcus.top; row < mcus.bottom; ++row) {
            const std::int64_t start = row * header_.columns() + mcus.left, end = start + mcus.width();
            skip_towards(start);
            if (!walker_.walk_to(start)) return {};
            while (walker_.place.mcu < end) {
                const std::int64_t stop = std::min(end, walker_.next_restart());
                if (!copy_first_mcu()) return {};
                const std::size_t from = walker_.place.bit;
                skip_towards(stop);
                if (!walker_.walk_to(stop)) return {};
                writer_.copy(data_, from, walker_.place.bit);
                written_dc_ = walker_.place.dc;
            }
        }
        const Region shown{mcus.left * header_.mcu_width, mcus.top * header_.mcu_height,
                           std::min(mcus.right * header_.mcu_width, header_.width),
                           std::min(mcus.bottom * header_.mcu_height, header_.height)};
        write_header(shown, file);
        writer_.finish(file);
        return Excerpt{file.append("\xff\xd9").append(room_to_read_ahead, 0), shown};
    }

  private:
    // libjpeg-turbo decodes an MCU in a slower way unless 512 bytes for each of its blocks are left.
    static constexpr std::size_t room_to_read_ahead = 6 * 512;

    static std::string& scratch() {
        thread_local std::string bytes;
        return bytes;
    }

    static std::string pair_of(std::size_t number) { return {char(number >> 8), char(number)}; }

    bool copy_first_mcu() {
        bool fits = true;
        const auto copy = [&](std::size_t component, std::int64_t dc, std::size_t from, std::size_t to) {
            fits &= put_dc(encoders_[header_.components[component].dc_table], dc - written_dc_[component]);
            written_dc_[component] = dc;
            writer_.copy(data_, from, to);
        };
        return walker_.visit_mcu(copy) && fits;
    }

    bool put_dc(const DcEncoder& encoder, std::int64_t difference) {
        const int size = difference ? 64 - __builtin_clzll(std::llabs(difference)) : 0;
        if (size >= dc_sizes) return false;
        writer_.put(encoder.codes[size], encoder.lengths[size]);
        if (size) writer_.put(difference - (difference < 0), size);
        return true;
    }

    void write_header(const Region& shown, std::string& file) const {
        constexpr std::size_t size_in_frame = 5;
        file = "\xff\xd8";
        for (const std::string_view segment : header_.needed) file += segment;
        const std::size_t size_at = file.size() + size_in_frame;
        file.append(header_.frame).replace(size_at, 4, pair_of(shown.height()) + pair_of(shown.width()));
        for (std::size_t number = 0; number < header_.tables.size(); ++number) {
            const std::string_view table = number < encoders_.size() ? encoders_[number].table : header_.tables[number];
            if (table.empty()) continue;
            file.append("\xff\xc4").append(pair_of(table.size() + 3)).append(1, char(number / 4 * 16 + number % 4));
            file += table;
        }
        file += header_.scan;
    }

    const Header& header_;
    const Unstuffed& data_;
    Walker& walker_;
    BitWriter writer_;
    std::array<DcEncoder, 4> encoders_;
    DcValues written_dc_{};
};

inline Unstuffed& unstuffed(std::string_view scan) {
    thread_local Unstuffed data;
    data.assign(scan);
    return data;
}

// Cut from a whole file. It walks on to the end, so that damage shows wherever the window lies.
inline std::optional<Excerpt> cut(const Header& header, std::string_view whole, const Region& mcus, std::string& file) {
    const Unstuffed& data = unstuffed(whole.substr(header.length));
    auto walker = Walker::over(header, data);
    if (!walker) return {};
    const auto excerpt = Splicer(header, data, *walker).cut(mcus, file, [](std::int64_t) {});
    return excerpt && walker->ends_with_the_data() ? excerpt : std::nullopt;
}

}  // namespace framedex::jpeg
