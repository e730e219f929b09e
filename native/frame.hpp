// An open frame, of which any region can be decoded.
//
// Only the common case is handled here, which is a sound JPEG. Every other file, and every fault, goes to the frame's
// `indexer.media.pictures.Picture`, which decodes it whole or raises an error that names the cause.
#pragma once

#include <memory>
#include <optional>
#include <stdexcept>

#include "libraries.hpp"
#include "tiles.hpp"

namespace framedex {

// `pixels` last until the thread decodes again, and no longer than `owner`.
struct Decoded {
    Pixels pixels;
    py::object owner;
};

// Its size and `coarsest_step` are free to use without the GIL. Everything else needs it, freeing included.
class Frame {
  public:
    // `read(row)` gives the Picture. It is called at once unless there are tiles.
    Frame(py::object read, std::int64_t row, std::optional<Tiles> tiles)
        : read_(std::move(read)), row_(row), tiles_(std::move(tiles)) {
        if (tiles_) {
            width_ = tiles_->width();
            height_ = tiles_->height();
            return;
        }
        picture_ = read_(row_);
        width_ = picture_.attr("width").cast<int>();
        height_ = picture_.attr("height").cast<int>();
        if (picture_.attr("is_plain_jpeg").cast<bool>()) jpeg_ = py::bytes(picture_.attr("data"));
    }

    int width() const { return width_; }
    int height() const { return height_; }

    // The largest `step`, up to `most`, that `decode` takes. `Picture.coarsest_step` has the same rule.
    int coarsest_step(double most) const {
        if (!(tiles_ || jpeg_) || std::min(width_, height_) < smallest_reduced) return 1;
        return most >= 8 ? 8 : most >= 4 ? 4 : most >= 2 ? 2 : 1;
    }

    // RGB, or one channel if `grey`. Each pixel covers `step` by `step` of the frame's, and `region` counts in those.
    Decoded decode(const Region& region, int step, bool grey) const {
        thread_local Bytes scratch;  // Faulting in fresh pages can cost as much as decoding into them.
        if (const auto excerpt = cut(region, step)) {
            const Region shown = excerpt->region;
            const auto out = Pixels::within(scratch, divided_up(shown.height(), step), divided_up(shown.width(), step),
                                            grey ? 1 : 3);
            if (Libraries::get().decode(*excerpt, step, out)) {
                const int x = shown.left / step, y = shown.top / step;
                return {out.part({region.left - x, region.top - y, region.right - x, region.bottom - y}), {}};
            }
        }
        Decoded whole = decode_in_python(step, grey);
        return {whole.pixels.part(region), std::move(whole.owner)};
    }

  private:
    std::optional<Excerpt> cut(const Region& region, int step) const {
        thread_local std::string scratch;
        if (tiles_) return without_gil([&] { return tiles_->cut(region, step, scratch); });
        if (!jpeg_) return {};
        const auto jpeg = static_cast<std::string_view>(*jpeg_);
        return without_gil(
            [&] { return top_rows(jpeg, height_, width_, (region.bottom + cut_margin) * step, scratch); });
    }

    Decoded decode_in_python(int step, bool grey) const {
        const py::object picture = tiles_ ? read_(row_) : picture_;
        const py::array_t<std::uint8_t, py::array::c_style> whole =
            picture.attr("decode")(py::arg("step") = step, py::arg("grey") = grey);
        const int height = divided_up(height_, step), width = divided_up(width_, step), channels = grey ? 1 : 3;
        if (whole.shape(0) != height || whole.shape(1) != width || whole.shape(2) != channels) {
            throw std::runtime_error(picture.attr("path").cast<std::string>() + ": it changed while it was being read");
        }
        return {{const_cast<std::uint8_t*>(whole.data()), height, width, channels, whole.strides(0)}, whole};
    }

    py::object read_;
    std::int64_t row_;
    std::optional<Tiles> tiles_;
    py::object picture_;
    std::optional<py::bytes> jpeg_;
    int width_, height_;
};

// A batch's frames by sample and place. Padding has none, and a sample's places that show one frame share it.
struct Frames {
    using Integers = py::array_t<std::int64_t, py::array::c_style>;

    BySample<std::shared_ptr<Frame>> all;

    // `rows` is (samples, places) and negative for padding. `entries` has a TiledEntry for each.
    Frames(const Integers& rows, const Integers& entries, const py::object& read) {
        const auto row = rows.unchecked<2>();
        const auto entry = entries.unchecked<3>();
        const py::ssize_t samples = row.shape(0), places = row.shape(1);
        require(entry.shape(0) == samples && entry.shape(1) == places && entry.shape(2) == 4,
                "entries must have four numbers for each row");
        const auto first_showing = [&](py::ssize_t sample, py::ssize_t place) {
            const std::int64_t* const own = row.data(sample, 0);
            return std::find(own, own + place, own[place]) - own;
        };

        std::vector<std::optional<Tiles>> tiles(samples * places);
        without_gil([&] {
            for (py::ssize_t at = 0; at < samples * places; ++at) {
                const std::int64_t* const own = entry.data(at / places, at % places, 0);
                if (first_showing(at / places, at % places) == at % places) {
                    tiles[at] = Tiles::open({own[0], own[1], own[2], own[3]});
                }
            }
        });
        all.assign(samples, std::vector<std::shared_ptr<Frame>>(places));
        for (py::ssize_t at = 0; at < samples * places; ++at) {
            const py::ssize_t sample = at / places, place = at % places, first = first_showing(sample, place);
            if (row(sample, place) < 0) continue;
            all[sample][place] = first < place
                                     ? all[sample][first]
                                     : std::make_shared<Frame>(read, row(sample, place), std::move(tiles[at]));
        }
    }
};

}  // namespace framedex
