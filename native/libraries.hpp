// The pixel work that simplejpeg and OpenCV do, and libdeflate's checksum.
// Their wheels have only a Python interface.
// So these need the GIL, but each call holds it for only a few microseconds.
#pragma once

#include <pybind11/gil_safe_call_once.h>

#include "affine.hpp"
#include "effort.hpp"
#include "pixels.hpp"
#include "python.hpp"

namespace framedex {

class Libraries {
  public:
    // They are imported on first use, since indexing needs neither.
    static const Libraries& get() {
        PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<Libraries> libraries;
        return libraries.call_once_and_store_result([] { return Libraries(); }).get_stored();
    }

    // Fill `out`, whose rows have no gaps. False if libjpeg has any complaint, or gives another size.
    // There must be room behind `out` for the file at full size, which libjpeg writes if it cannot scale it.
    bool decode(std::string_view jpeg, int step, const Pixels& out) const {
        Timer timer(effort.decoding_s);
        try {
            const py::array decoded = decode_jpeg_(py::memoryview::from_memory(jpeg), out.channels == 1 ? grey_ : rgb_,
                                                   false, false, step > 1 ? out.height : 0, step > 1 ? out.width : 0, 1,
                                                   py::memoryview::from_memory(out.data, out.height * out.row_bytes));
            return decoded.shape(0) == out.height && decoded.shape(1) == out.width;
        } catch (const py::error_already_set& error) {
            if (!error.matches(PyExc_ValueError)) throw;
            return false;
        }
    }

    // The CRC-32 of what came `before`, continued over `bytes`.
    std::uint32_t checksum(std::string_view bytes, std::uint32_t before) const {
        return crc32_(py::memoryview::from_memory(bytes), before).cast<std::uint32_t>();
    }

    // Bilinear, repeating the source's edge.
    void warp(const Pixels& source, const Affine& to_output, const Pixels& out) const {
        warp(array(source), to_output, out);
    }
    void warp(const py::array& source, const Affine& to_output, const Pixels& out) const {
        warp(source, to_output, out, linear_, repeat_edge_);
    }

    // The box around the pixels that are not zero.
    Region nonzero(const py::array& mask) const {
        const auto [x, y, width, height] = bounds_(mask).cast<std::tuple<int, int, int, int>>();
        return {x, y, x + width, y + height};
    }

    // The nearest pixels, and zeros beyond the source's edge.
    void warp_mask(const py::array& source, const Affine& to_output, const Pixels& out) const {
        warp(source, to_output, out, nearest_, zero_edge_);
    }

    void brighten(const Pixels& pixels, double factor) const {
        const py::array both = array(pixels);
        scale_(both, both, factor);
    }

    void blur_rows(const Pixels& pixels, int width) const {
        const py::array both = array(pixels);
        blur_(both, py::make_tuple(width, 1), both);
    }

    void grey_to_rgb(const Pixels& grey, const Pixels& out) const { convert_(array(grey), grey_to_rgb_, array(out)); }

  private:
    static constexpr int longest_warped = 32766;  // OpenCV 4 counts a source's pixels in 16 bits.

    static py::array array(const Pixels& pixels) {
        const py::ssize_t channels = pixels.channels;
        return py::array_t<std::uint8_t>({pixels.height, pixels.width, pixels.channels},
                                         {py::ssize_t{pixels.row_bytes}, channels, py::ssize_t{1}}, pixels.data,
                                         py::none());  // With a base, even this one, nothing is copied.
    }

    void warp(const py::array& source, const Affine& to_output, const Pixels& out, const py::object& interpolation,
              const py::object& edge) const {
        if (std::max(source.shape(0), source.shape(1)) > longest_warped) {
            return warp_in_parts(source, to_output, out, interpolation, edge);
        }
        // OpenCV puts whole numbers at the centres of pixels.
        const auto [a, b, c, d, e, f] = to_output;
        const double matrix[] = {a, b, c + (a + b - 1) / 2, d, e, f + (d + e - 1) / 2};
        warp_(source, py::array_t<double>({2, 3}, matrix, py::none()), py::make_tuple(out.width, out.height),
              array(out), interpolation, edge);
    }

    // Warp from the part of the source that `out` shows, and halve `out` for as long as that part is too large.
    void warp_in_parts(const py::array& source, const Affine& to_output, const Pixels& out,
                       const py::object& interpolation, const py::object& edge) const {
        const auto [x1, y1, x2, y2] = to_output.inverse().moved({0.5, 0.5, out.width - 0.5, out.height - 0.5});
        const int height = int(source.shape(0)), width = int(source.shape(1));
        const int left = limited(x1 - 2, 0, width - 1), right = limited(x2 + 3, left + 1, width);
        const int top = limited(y1 - 2, 0, height - 1), bottom = limited(y2 + 3, top + 1, height);
        if (std::max(right - left, bottom - top) <= longest_warped) {
            const py::array part = source[py::make_tuple(py::slice(top, bottom, 1), py::slice(left, right, 1))];
            return warp(part, Affine::shift(left, top).then(to_output), out, interpolation, edge);
        }
        const int x = out.width >= out.height ? out.width / 2 : 0, y = x ? 0 : out.height / 2;
        for (const Region& half :
             {Region{0, 0, x ? x : out.width, y ? y : out.height}, {x, y, out.width, out.height}}) {
            const Affine to_half = to_output.then(Affine::shift(-half.left, -half.top));
            warp_in_parts(source, to_half, out.part(half), interpolation, edge);
        }
    }

    const py::object decode_jpeg_ = py::module_::import("simplejpeg").attr("decode_jpeg");
    const py::object crc32_ = py::module_::import("deflate").attr("crc32");
    const py::str rgb_{"RGB"}, grey_{"GRAY"};
    const py::module_ cv2_ = py::module_::import("cv2");
    const py::object warp_ = cv2_.attr("warpAffine"), blur_ = cv2_.attr("blur"), convert_ = cv2_.attr("cvtColor"),
                     scale_ = cv2_.attr("convertScaleAbs"), bounds_ = cv2_.attr("boundingRect"),
                     grey_to_rgb_ = cv2_.attr("COLOR_GRAY2RGB"), linear_ = cv2_.attr("INTER_LINEAR"),
                     nearest_ = cv2_.attr("INTER_NEAREST"), repeat_edge_ = cv2_.attr("BORDER_REPLICATE"),
                     zero_edge_ = cv2_.attr("BORDER_CONSTANT");
};

}  // namespace framedex
