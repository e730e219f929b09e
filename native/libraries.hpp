// The pixel work itself, which simplejpeg and OpenCV do. Their wheels have only a Python interface.
//
// So these need the GIL, but each call holds it for a few microseconds and releases it while it works.
#pragma once

#include <pybind11/gil_safe_call_once.h>

#include "affine.hpp"
#include "effort.hpp"
#include "excerpt.hpp"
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
    bool decode(const Excerpt& excerpt, int step, const Pixels& out) const {
        Timer timer(effort.decoding_s);
        const auto arguments =
            py::make_tuple(py::memoryview::from_memory(excerpt.jpeg), out.channels == 1 ? grey_ : rgb_, false, false,
                           step > 1 ? out.height : 0, step > 1 ? out.width : 0, 1,
                           py::memoryview::from_memory(out.data, out.height * out.row_bytes));
        // Not through pybind11, since most loose crops end in a complaint and a C++ exception is slow.
        if (PyObject* const result = PyObject_CallObject(decode_jpeg_.ptr(), arguments.ptr())) {
            const auto decoded = py::reinterpret_steal<py::array>(result);
            return decoded.shape(0) == out.height && decoded.shape(1) == out.width;
        }
        if (!PyErr_ExceptionMatches(PyExc_ValueError)) throw py::error_already_set();
        // libjpeg gives its first complaint, and can only make this one after it has written the last row.
        const std::string complaint = py::str(py::error_already_set().value());
        return excerpt.has_unread_rows && complaint.find("extraneous bytes before marker 0xd9") != complaint.npos;
    }

    // Bilinear, repeating the source's edge.
    void warp(const Pixels& source, const Affine& to_output, const Pixels& out) const {
        warp(array(source), to_output, out, linear_, repeat_edge_);
    }

    // The nearest pixels, and zeros beyond the source's edge.
    void warp_mask(const py::array& source, const Affine& to_output, const Pixels& out) const {
        warp(source, to_output, out, nearest_, zero_edge_);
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
    const py::str rgb_{"RGB"}, grey_{"GRAY"};
    const py::module_ cv2_ = py::module_::import("cv2");
    const py::object warp_ = cv2_.attr("warpAffine"), blur_ = cv2_.attr("blur"), convert_ = cv2_.attr("cvtColor"),
                     grey_to_rgb_ = cv2_.attr("COLOR_GRAY2RGB"), linear_ = cv2_.attr("INTER_LINEAR"),
                     nearest_ = cv2_.attr("INTER_NEAREST"), repeat_edge_ = cv2_.attr("BORDER_REPLICATE"),
                     zero_edge_ = cv2_.attr("BORDER_CONSTANT");
};

}  // namespace framedex
