// An open frame, of which any region can be decoded.
//
// Only the common case is handled here, which is a sound JPEG. Every other file, and every fault, goes to the frame's
// `indexer.media.pictures.Picture`, which decodes it whole or raises an error that names the cause.
#pragma once

#include <stdexcept>

#include "libraries.hpp"
#include "read_ahead.hpp"

namespace framedex {

// `pixels` last until the thread decodes again, and no longer than `owner`.
struct Decoded {
    Pixels pixels;
    py::object owner;
};

// Its size and `coarsest_step` are free to use without the GIL. Everything else needs it, freeing included.
class Frame {
  public:
    // `read(row, stored)` gives the Picture, from the bytes that were read here or else from None.
    Frame(py::object read, std::int64_t row, std::shared_ptr<File> file, std::unique_ptr<Contents> contents)
        : read_(std::move(read)), row_(row), file_(std::move(file)), contents_(std::move(contents)) {
        if (is_ordinary()) {
            header_ = contents_->header;
            if (!contents_->table) whole_ = contents_->bytes;
            std::tie(width_, height_) = std::pair(header_->width, header_->height);
            return;
        }
        picture_ = picture();
        contents_.reset();
        width_ = picture_.attr("width").cast<int>();
        height_ = picture_.attr("height").cast<int>();
        if (!picture_.attr("is_plain_jpeg").cast<bool>()) return;
        data_ = picture_.attr("data");
        whole_ = static_cast<std::string_view>(data_);
        header_ = jpeg::Header::of(whole_);
    }

    int width() const { return width_; }
    int height() const { return height_; }

    // The largest `step`, up to `most`, that `decode` takes. `Picture.coarsest_step` has the same rule.
    int coarsest_step(double most) const {
        if ((!header_ && whole_.empty()) || std::min(width_, height_) < jpeg::smallest_reduced) return 1;
        return most >= 8 ? 8 : most >= 4 ? 4 : most >= 2 ? 2 : 1;
    }

    // RGB, or one channel if `grey`. Each pixel covers `step` by `step` of the frame's, and `region` counts in those.
    Decoded decode(const Region& region, int step, bool grey) const {
        thread_local Bytes scratch;  // Faulting in fresh pages can cost as much as decoding into them.
        if (const auto excerpt = cut(region, step)) {
            const Region shown = excerpt->region;
            const int channels = grey ? 1 : 3;
            scratch.resize(std::max(scratch.size(), std::size_t(shown.height()) * shown.width() * channels + 1));
            auto out =
                Pixels::within(scratch, divided_up(shown.height(), step), divided_up(shown.width(), step), channels);
            ++out.data;  // libjpeg-turbo writes aligned rows past the processor's cache, and these are read at once.
            if (Libraries::get().decode(excerpt->file, step, out)) {
                const int x = shown.left / step, y = shown.top / step;
                return {out.part({region.left - x, region.top - y, region.right - x, region.bottom - y}), {}};
            }
        }
        Decoded whole = decode_in_python(step, grey);
        return {whole.pixels.part(region), std::move(whole.owner)};
    }

  private:
    static constexpr double most_pixels = 1 << 26;
    static constexpr double most_worth_walking = 0.7;  // For a larger share of a file, the walk costs what it saves.

    // Python decides what to make of a frame that has another size, is very large, or may have to be turned.
    bool is_ordinary() const {
        if (!contents_ || !contents_->header) return false;
        const jpeg::Header& header = *contents_->header;
        const bool fits = !file_->width || (header.width == file_->width && header.height == file_->height);
        if (!fits || double(header.width) * header.height > most_pixels) return false;
        if (!contents_->table) return !header.has_exif;
        return Libraries::get().checksum(contents_->checked_head(), 0) == contents_->head_checksum();
    }

    py::object picture() const {
        if (picture_) return picture_;
        return contents_ && !contents_->table ? read_(row_, py::bytes(contents_->bytes)) : read_(row_, py::none());
    }

    std::optional<jpeg::Excerpt> cut(const Region& region, int step) const {
        thread_local std::string scratch;
        const jpeg::Excerpt all{whole_, {0, 0, width_, height_}};
        if (!header_) return whole_.empty() ? std::nullopt : std::optional(all);
        const Region mcus = jpeg::mcus_under(*header_, region, step);
        const double share = double(mcus.width()) * mcus.height() / header_->columns() / header_->rows();
        if (whole_.empty() && !read_checked_band(mcus)) return {};
        return without_gil([&]() -> std::optional<jpeg::Excerpt> {
            Timer timer(effort.decoding_s);
            if (!whole_.empty()) return share > most_worth_walking ? all : jpeg::cut(*header_, whole_, mcus, scratch);
            if (share < 1) return contents_->table->cut(*contents_->band, contents_->band_bytes, mcus, scratch);
            return jpeg::Excerpt{scratch.assign(contents_->jpeg_header()).append(contents_->band_bytes), all.region};
        });
    }

    bool read_checked_band(const Region& mcus) const {
        if (!contents_->band || !contents_->band->holds(mcus)) {
            Timer timer(effort.reading_s);
            if (!without_gil([&] { return contents_->read_band(file_->source, mcus.top, mcus.bottom); })) return false;
            effort.bytes_read += contents_->band_bytes.size();
        }
        const jpeg::Band& band = *contents_->band;
        return Libraries::get().checksum(contents_->band_bytes, band.checksum_before) == band.checksum_after;
    }

    Decoded decode_in_python(int step, bool grey) const {
        const py::object found = picture();
        const py::array_t<std::uint8_t, py::array::c_style> whole =
            found.attr("decode")(py::arg("step") = step, py::arg("grey") = grey);
        const int height = divided_up(height_, step), width = divided_up(width_, step), channels = grey ? 1 : 3;
        if (whole.shape(0) != height || whole.shape(1) != width || whole.shape(2) != channels) {
            throw std::runtime_error(found.attr("path").cast<std::string>() + ": it changed while it was being read");
        }
        return {{const_cast<std::uint8_t*>(whole.data()), height, width, channels, whole.strides(0)}, whole};
    }

    py::object read_;
    std::int64_t row_;
    std::shared_ptr<File> file_;
    std::unique_ptr<Contents> contents_;
    py::object picture_;
    py::bytes data_;
    std::optional<jpeg::Header> header_;  // of a baseline JPEG
    std::string_view whole_;              // any JPEG that simplejpeg decodes, unless only a part of it was read
    int width_, height_;
};

using Integers = py::array_t<std::int64_t, py::array::c_style>;
using Files = std::vector<std::shared_ptr<File>>;

// A batch's frames by sample and place. Padding has none, and a sample's places that have one file share a frame.
struct Frames {
    BySample<std::shared_ptr<Frame>> all;

    // `rows` is (samples, places), and `files` has a file for each, or null for padding.
    Frames(const Integers& rows, const Files& files, const py::object& read) {
        const auto row = rows.unchecked<2>();
        const py::ssize_t samples = row.shape(0), places = row.shape(1);
        require(py::ssize_t(files.size()) == samples * places, "there must be a file for each row");
        const auto first_showing = [&](py::ssize_t at) {
            const auto own = files.begin() + at / places * places;
            return std::find(own, own + places, files[at]) - own;
        };

        std::vector<std::unique_ptr<Contents>> contents(files.size());
        without_gil([&] {
            for (py::ssize_t at = 0; at < samples * places; ++at) {
                if (files[at] && first_showing(at) == at % places) contents[at] = files[at]->take();
            }
        });
        all.assign(samples, std::vector<std::shared_ptr<Frame>>(places));
        for (py::ssize_t at = 0; at < samples * places; ++at) {
            const py::ssize_t sample = at / places, place = at % places, first = first_showing(at);
            if (!files[at]) continue;
            all[sample][place] =
                first < place ? all[sample][first]
                              : std::make_shared<Frame>(read, row(sample, place), files[at], std::move(contents[at]));
        }
    }

    // int64 (samples, places, 2) as height and width, and zeros for padding.
    py::array sizes() const {
        py::array_t<std::int64_t> sizes({all.size(), all.empty() ? 0 : all[0].size(), std::size_t{2}});
        std::int64_t* side = sizes.mutable_data();
        for (const auto& own : all) {
            for (const auto& frame : own) {
                *side++ = frame ? frame->height() : 0;
                *side++ = frame ? frame->width() : 0;
            }
        }
        return sizes;
    }
};

}  // namespace framedex
