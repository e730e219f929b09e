// The Python module `_framedex`, whose types are in `_framedex.pyi`.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "colour.hpp"
#include "jpeg/damage.hpp"
#include "maps.hpp"
#include "painter.hpp"
#include "png.hpp"
#include "png_values.hpp"
#include "polygons.hpp"
#include "pool.hpp"
#include "rle.hpp"

using namespace framedex;
using namespace pybind11::literals;

namespace {

py::object png_image_data(const py::bytes& file) {
    const auto png = static_cast<std::string_view>(file);
    py::array_t<std::uint8_t> joined(static_cast<py::ssize_t>(png.size()));
    std::uint8_t* const out = joined.mutable_data();
    return joined[py::slice(0, without_gil([&] { return join_image_data(png, out); }), 1)];
}

std::optional<py::array> png_values(const py::buffer& inflated, int height, int width, int bits) {
    require(bits == 1 || bits == 8 || bits == 16 || bits == 24, "a pixel must have 1, 8, 16 or 24 bits");
    require(height > 0 && width > 0 && width < 1 << 29, "a PNG must have pixels, in rows that are not too long");
    const int row_bytes = bits == 1 ? divided_up(width, 8) : width * (bits / 8);
    const py::buffer_info stored = inflated.request(true);
    if (stored.size != height * (py::ssize_t{row_bytes} + 1)) return {};

    // Each row moves back over the filters' numbers. Fresh memory would have to be faulted in.
    const Pixels rows{static_cast<std::uint8_t*>(stored.ptr), height, row_bytes, 1, row_bytes};
    py::array values = bits == 1    ? py::array(py::array_t<std::uint8_t>({height, width}))
                       : bits == 8  ? py::array(py::dtype::of<std::uint8_t>(), {height, width}, rows.data, inflated)
                       : bits == 16 ? py::array(py::dtype::of<std::uint16_t>(), {height, width}, rows.data, inflated)
                                    : py::array(py::dtype::of<std::uint8_t>(), {height, width, 3}, rows.data, inflated);
    auto* const out = static_cast<std::uint8_t*>(values.mutable_data());
    const bool is_sound = without_gil([&] {
        if (!(bits == 24 ? unfilter<3> : bits == 16 ? unfilter<2> : unfilter<1>)(rows.data, rows)) return false;
        if (bits == 1) unpack_bits(rows, {out, height, width, 1, width});
        if (bits == 16) to_native_order(out, height * rows.row_bytes);
        return true;
    });
    if (!is_sound) return {};
    return values;
}

py::tuple seek_table(const py::bytes& data, std::size_t most_bytes) {
    const auto file = static_cast<std::string_view>(data);
    const py::object crc32 = py::module_::import("deflate").attr("crc32");
    const auto checksum = [&](std::string_view bytes, std::uint32_t before) {
        return crc32(py::memoryview::from_memory(bytes), before).cast<std::uint32_t>();
    };
    const auto header = jpeg::Header::of(file);
    const std::string table = header ? jpeg::SeekTable::make(*header, file, most_bytes, checksum) : "";
    return py::make_tuple(py::bytes(table), table.empty() ? 0 : header->length);
}

const char* jpeg_damage(const py::bytes& data) {
    const auto file = static_cast<std::string_view>(data);
    return without_gil([&] { return jpeg::DamageFinder::find(file); });
}

Files files(const std::vector<std::string>& paths, const Integers& numbers) {
    const auto number = numbers.unchecked<2>();
    require(number.shape(0) == py::ssize_t(paths.size()) && number.shape(1) == 6, "each path needs six numbers");
    Files made;
    for (py::ssize_t at = 0; at < number.shape(0); ++at) {
        File& file = *made.emplace_back(std::make_shared<File>());
        file.source = {paths[at], number(at, 0), number(at, 1), number(at, 2), number(at, 3)};
        std::tie(file.width, file.height) = std::pair(number(at, 4), number(at, 5));
    }
    return made;
}

py::object take(File& file) {
    auto contents = without_gil([&] { return file.take(); });
    if (!contents || contents->table) return py::none();
    const py::bytes bytes(nullptr, contents->bytes.size());  // A depth map takes too long to copy with the GIL.
    char* const out = PyBytes_AS_STRING(bytes.ptr());
    without_gil([&] {
        contents->bytes.copy(out, contents->bytes.size());
        contents.reset();
    });
    return bytes;
}

void add(Readers& readers, const Files& files, const py::array_t<double, py::array::c_style>& rows) {
    require(rows.size() == py::ssize_t(2 * files.size()), "each file needs a top and a bottom");
    readers.add(files, rows.data());
}

template <typename Value>
using Contiguous = py::array_t<Value, py::array::c_style>;

void recolour(Contiguous<std::uint8_t> images, const Contiguous<std::int8_t>& kinds,
              const Contiguous<double>& amounts) {
    require(images.ndim() == 4 && images.shape(3) == 3, "images must be (n, height, width, 3)");
    require(kinds.ndim() == 2 && kinds.shape(0) == images.shape(0) && amounts.size() == kinds.size(),
            "each image must have as many changes as amounts");
    const auto* const kind = reinterpret_cast<const colour::Change*>(kinds.data());
    const double* const amount = amounts.data();
    for (py::ssize_t at = 0; at < kinds.size(); ++at) {
        require(amount[at] >= 0 && amount[at] <= (kind[at] == colour::Change::hue ? 360 : 2),
                "a factor must be from 0 to 2, and a turn from 0 to 360");
    }
    const py::ssize_t count = images.shape(0), size = images.shape(1) * images.shape(2), each = kinds.shape(1);
    std::uint8_t* const pixels = images.mutable_data();
    without_gil([&] {
        for (py::ssize_t at = 0; at < count; ++at) {
            colour::apply(pixels + 3 * size * at, size, {kind + each * at, amount + each * at, each});
        }
    });
}

template <typename Code>
void paint_map(const py::array_t<Code, 0>& codes, const Contiguous<float>& table, float factor, py::ssize_t height,
               py::ssize_t width, Contiguous<float> out) {
    constexpr py::ssize_t bytes = sizeof(Code);
    require(codes.ndim() == 2 && codes.size() && (codes.strides(1) == bytes || codes.shape(1) == 1) &&
                codes.strides(0) % bytes == 0,
            "a map must have pixels, in rows without gaps");
    require(table.size() == 1 << 8 * bytes, "the table must have a value for every code");
    require(out.ndim() == 2 && height >= 0 && height <= out.shape(0) && width >= 0 && width <= out.shape(1),
            "a map must fit its array");
    const Map<const Code> source{codes.data(), codes.shape(0), codes.shape(1), codes.strides(0) / bytes};
    const Map<float> target{out.mutable_data(), out.shape(0), out.shape(1), out.shape(1)};
    without_gil([&] { paint_nearest(source, table.data(), factor, height, width, target); });
}

template <typename Code>
void define_paint_map(py::module_& module) {
    module.def("paint_map", &paint_map<Code>, "codes"_a.noconvert(), "table"_a, "factor"_a, "height"_a, "width"_a,
               "out"_a.noconvert());
}

}  // namespace

PYBIND11_MODULE(_framedex, module) {
    module.def("png_image_data", &png_image_data);
    module.def("png_values", &png_values);
    module.def("jpeg_damage", &jpeg_damage);
    module.def("seek_table", &seek_table);
    module.def("encode_polygons", &polygons::encode);
    module.def("compress_runs", &polygons::compressed);
    module.def("rle_columns", &rle::columns);
    module.def("effort",
               [] { return std::tuple(effort.reading_s, effort.decoding_s, effort.bytes_read, effort.files_opened); });

    py::class_<File, std::shared_ptr<File>>(module, "File").def("take", &take);
    module.def("files", &files);
    py::class_<Readers, std::shared_ptr<Readers>>(module, "Readers")
        .def(py::init<int, std::size_t>())
        .def("add", &add)
        .def("close", &Readers::close);

    module.def("recolour", &recolour, "images"_a.noconvert(), "kinds"_a, "amounts"_a);
    define_paint_map<std::uint8_t>(module);
    define_paint_map<std::uint16_t>(module);

    py::class_<Pool, std::shared_ptr<Pool>>(module, "Pool").def(py::init<py::function>()).def("array", &Pool::array);

    py::class_<Frames>(module, "Frames")
        .def(py::init<const Integers&, const Files&, const py::object&>())
        .def_property_readonly("sizes", &Frames::sizes);

    py::class_<Painter>(module, "Painter")
        .def(py::init<const Frames&, const py::handle&>(), py::keep_alive<1, 2>())
        .def("images", &Painter::images, "out"_a, "exact"_a)
        .def("padding", &Painter::padding)
        .def("masks", &Painter::masks);
}
