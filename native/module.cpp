// The Python module `_framedex`, whose types are in `_framedex.pyi`.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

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

}  // namespace

PYBIND11_MODULE(_framedex, module) {
    Libraries::get();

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
