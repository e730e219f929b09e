// The Python module `_framedex`, whose types are in `_framedex.pyi`.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "png.hpp"
#include "pool.hpp"
#include "windows.hpp"

using namespace framedex;
using namespace pybind11::literals;

namespace {

Framing framing_of(const py::handle& settings) {
    const auto [height, width] = settings.attr("size").cast<std::pair<int, int>>();
    const auto [shift_x, shift_y] = settings.attr("shift").cast<std::pair<double, double>>();
    const auto number = [&](const char* name) { return settings.attr(name).cast<double>(); };
    const auto name = settings.attr("outside").cast<std::string>();
    const Outside outside = name == "zeros" ? Outside::zeros : name == "edge" ? Outside::edge : Outside::inside;
    return {height, width, number("factor"), shift_x, shift_y, number("scale"), outside, number("max_shrink")};
}

Cropper cropper_of(const py::handle& reference, const py::handle& target, const py::handle& augmentation) {
    const auto number = [&](const char* name) { return augmentation.attr(name).cast<double>(); };
    return {framing_of(reference), framing_of(target), number("p_flip"),    number("p_crop_flip"),
            number("p_grey"),      number("rotation"), number("brightness")};
}

Window window_of(std::shared_ptr<Frame> frame, const Affine& to_output, int width, int height, bool zeros_outside,
                 bool grey, int blur_width) {
    require(width > 0 && height > 0, "a window must have pixels");
    return {std::move(frame), to_output, width, height, zeros_outside, grey, blur_width};
}

py::object png_image_data(const py::bytes& file) {
    const auto png = static_cast<std::string_view>(file);
    py::array_t<std::uint8_t> joined(static_cast<py::ssize_t>(png.size()));
    std::uint8_t* const out = joined.mutable_data();
    return joined[py::slice(0, without_gil([&] { return join_image_data(png, out); }), 1)];
}

std::optional<py::array> png_unfiltered(const py::buffer& inflated, int height, int row_bytes, int pixel_bytes) {
    require(pixel_bytes >= 1 && pixel_bytes <= 3 && row_bytes % pixel_bytes == 0, "a pixel must have 1 to 3 bytes");
    const py::buffer_info stored = inflated.request();
    if (stored.size != height * (py::ssize_t{row_bytes} + 1)) return {};
    py::array_t<std::uint8_t> rows({height, row_bytes});
    const Pixels out{rows.mutable_data(), height, row_bytes, 1, row_bytes};
    const auto fill = std::array{unfilter<1>, unfilter<2>, unfilter<3>}[pixel_bytes - 1];
    if (!without_gil([&] { return fill(static_cast<const std::uint8_t*>(stored.ptr), out); })) return {};
    return rows;
}

}  // namespace

PYBIND11_MODULE(_framedex, module) {
    module.def("png_image_data", &png_image_data);
    module.def("png_unfiltered", &png_unfiltered);
    module.def("effort", [] { return std::tuple(effort.reading_s, effort.decoding_s, effort.bytes_read); });

    py::class_<Pool, std::shared_ptr<Pool>>(module, "Pool").def(py::init<py::function>()).def("array", &Pool::array);

    py::class_<Affine>(module, "Affine")
        .def_static("scaling", &Affine::scaling)
        .def_static("shift", &Affine::shift)
        .def_static("mirror", &Affine::mirror)
        .def_static("onto_square", &Affine::onto_square)
        .def("then", &Affine::then);

    py::class_<Frame, std::shared_ptr<Frame>>(module, "Frame")
        .def_property_readonly("width", &Frame::width)
        .def_property_readonly("height", &Frame::height);

    py::class_<Frames>(module, "Frames")
        .def(py::init<const Frames::Integers&, const Frames::Integers&, const py::object&>())
        .def("__getitem__", [](const Frames& frames, std::size_t sample) { return frames.all.at(sample); })
        .def("__iter__", [](const Frames& frames) { return py::iter(py::cast(frames.all)); });

    py::class_<Window>(module, "Window")
        .def(py::init(&window_of), "frame"_a.none(false), "to_output"_a, "width"_a, "height"_a, py::kw_only(),
             "zeros_outside"_a = false, "grey"_a = false, "blur_width"_a = 0);

    py::class_<Cropper>(module, "Cropper").def(py::init(&cropper_of));

    py::class_<Windows>(module, "Windows")
        .def(py::init<BySample<Window>>())
        .def_static("whole", &Windows::whole)
        .def_static("cropped", &Windows::cropped)
        .def_readonly("seeds", &Windows::seeds)
        .def("sizes", &Windows::sizes)
        .def("moved", &Windows::moved)
        .def("paint", &Windows::paint, "images"_a, "exact"_a)
        .def("paint_padding", &Windows::paint_padding)
        .def("paint_masks", &Windows::paint_masks);
}
