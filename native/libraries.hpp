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
        warp(array(source), to_output, out, linear_, repeat_edge_);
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
    static py::array array(const Pixels& pixels) {
        const py::ssize_t channels = pixels.channels;
        return py::array_t<std::uint8_t>({pixels.height, pixels.width, pixels.channels},
                                         {py::ssize_t{pixels.row_bytes}, channels, py::ssize_t{1}}, pixels.data,
                                         py::none());  // With a base, even this one, nothing is copied.
    }

    void warp(const py::array& source, const Affine& to_output, const Pixels& out, const py::object& interpolation,
              const py::object& edge) const {
        // OpenCV puts whole numbers at the centres of pixels.
        const auto [a, b, c, d, e, f] = to_output;
        const double matrix[] = {a, b, c + (a + b - 1) / 2, d, e, f + (d + e - 1) / 2};
        warp_(source, py::array_t<double>({2, 3}, matrix, py::none()), py::make_tuple(out.width, out.height),
              array(out), interpolation, edge);
    }

    const py::object decode_jpeg_ = py::module_::import("simplejpeg").attr("decode_jpeg");
    const py::object crc32_ = py::module_::import("deflate").attr("crc32");
    const py::str rgb_{"RGB"}, grey_{"GRAY"};
    const py::module_ cv2_ = py::module_::import("cv2");
    const py::object warp_ = cv2_.attr("warpAffine"), blur_ = cv2_.attr("blur"), convert_ = cv2_.attr("cvtColor"),
                     scale_ = cv2_.attr("convertScaleAbs"), grey_to_rgb_ = cv2_.attr("COLOR_GRAY2RGB"),
                     linear_ = cv2_.attr("INTER_LINEAR"), nearest_ = cv2_.attr("INTER_NEAREST"),
                     repeat_edge_ = cv2_.attr("BORDER_REPLICATE"), zero_edge_ = cv2_.attr("BORDER_CONSTANT");
};

}  // namespace framedex
