// Paints a batch's windows into the arrays that Python passes. Every shape is checked here.
#pragma once

#include <pybind11/stl.h>

#include <vector>

#include "painting.hpp"

namespace framedex {

// Each method takes arrays (samples, some windows, height, width), which together have every window.
class Painter {
  public:
    // `windows` is a `loader.place.windows.Windows`, and `frames` must outlive the painter.
    Painter(const Frames& frames, const py::handle& windows) : all_(frames.all.size()) {
        const Numbers shown(windows.attr("shown"));
        count_ = shown.size();
        const auto column = [&](const char* name, int numbers_each) {
            const Numbers values(windows.attr(name));
            require(values.size() == samples() * count_ * numbers_each, "every sample must have as many windows");
            return values;
        };
        const Numbers maps = column("maps", 6), sizes = column("sizes", 2), clips = column("clip", 4),
                      grey = column("grey", 1), blur = column("blur_width", 1), brightness = column("brightness", 1);
        const py::object fill = windows.attr("fill");
        const bool repeats_edge = fill.is_none() && windows.attr("border").cast<std::string>() == "edge";
        Window alike;
        if (!fill.is_none())
            alike.fill = py::isinstance<py::str>(fill) ? std::nullopt : std::optional(fill.cast<Colour>());
        alike.antialias = windows.attr("antialias").cast<bool>();
        smooth_masks_ = windows.attr("smooth_masks").cast<bool>();

        for (py::ssize_t at = 0; at < samples() * count_; ++at) {
            const auto& own = frames.all[at / count_];
            const double place = shown.data()[at % count_];
            require(place >= 0 && place < own.size(), "a window must show one of its sample's frames");
            Window& window = all_[at / count_].emplace_back(alike);
            window.frame = own[std::size_t(place)].get();
            if (!window.frame) continue;

            const double *map = maps.data() + 6 * at, *size = sizes.data() + 2 * at, *clip = clips.data() + 4 * at;
            window.to_output = {map[0], map[1], map[2], map[3], map[4], map[5]};
            const Affine back = window.to_output.inverse();
            require(std::isfinite(back.a + back.b + back.c + back.d + back.e + back.f) && size[0] >= 1 && size[1] >= 1,
                    "a window must be finite and have an area, in the frame and in the output");
            window.height = limited(size[0], 1, longest);
            window.width = limited(size[1], 1, longest);
            const Box border = repeats_edge ? Box{-far, -far, far, far} : window.frame_box();
            window.clip = overlap(border, {clip[0], clip[1], clip[2], clip[3]});
            window.grey = grey.data()[at] != 0;
            window.blur_width = limited(blur.data()[at], 0, longest);
            window.brightness = brightness.data()[at];
            require(window.brightness >= 0 && window.brightness <= 2, "a window's brightness must be from 0 to 2");
        }
    }

    // uint8 with a last axis of 3. Unless `exact`, a frame may be decoded at reduced scale.
    void images(const std::vector<py::array>& out, bool exact) const {
        for (const auto& own : layers_of(out, 3)) {
            paint_frames(own, exact);
            without_gil([&] {
                for (const Layer& layer : own) layer.fill_padding(0);
            });
        }
    }

    // bool, and true wherever the output shows no frame.
    void padding(const std::vector<py::array>& out) const {
        const BySample<Layer> layers = layers_of(out, 1);
        without_gil([&] {
            for (const auto& own : layers) std::for_each(own.begin(), own.end(), mark_padding);
        });
    }

    // uint8. `read(sample, window)` gives a mask at the frame's size, or None for all zeros.
    void masks(const std::vector<py::array>& out, const py::function& read) const {
        const BySample<Layer> layers = layers_of(out, 1);
        const Window nothing;
        for (py::ssize_t at = 0; at < samples() * count_; ++at) {
            Layer layer = layers[at / count_][at % count_];
            const py::object mask = layer.window->frame ? read(at / count_, at % count_) : py::none();
            if (mask.is_none()) {
                layer.window = &nothing;
            } else if (smooth_masks_) {
                paint_smooth_mask(mask, layer);
                continue;
            } else {
                Libraries::get().warp_mask(mask, layer.window->to_output, layer.shown());
            }
            without_gil([&] {
                layer.window->fill_outside(layer.window->clip, layer.shown(), 0);
                layer.fill_padding(0);
            });
        }
    }

  private:
    using Numbers = py::array_t<double, py::array::c_style | py::array::forcecast>;

    static constexpr int longest = 1 << 30;
    static constexpr double far = 1e30;  // It stands for infinity, which would turn to NaN when multiplied by 0.

    py::ssize_t samples() const { return all_.size(); }

    BySample<Layer> layers_of(std::vector<py::array> arrays, int channels) const {
        BySample<Layer> layers(samples());
        py::ssize_t first = 0;
        for (py::array& array : arrays) {
            require(array.itemsize() == 1 && (array.flags() & py::array::c_style), "arrays must be contiguous bytes");
            require((channels == 1 ? array.ndim() == 4 : array.ndim() == 5 && array.shape(4) == channels) &&
                        array.shape(0) == samples() && first + array.shape(1) <= count_,
                    "arrays must be (samples, some windows, height, width), and images have 3 channels");
            const int height = int(array.shape(2)), width = int(array.shape(3));
            Pixels pixels{static_cast<std::uint8_t*>(array.mutable_data()), height, width, channels,
                          std::ptrdiff_t{width} * channels};
            for (py::ssize_t sample = 0; sample < samples(); ++sample) {
                for (py::ssize_t own = 0; own < array.shape(1); ++own, pixels.data += height * pixels.row_bytes) {
                    const Window& window = all_[sample][first + own];
                    require(window.height <= height && window.width <= width, "a window must fit its array");
                    layers[sample].push_back({&window, pixels});
                }
            }
            first += array.shape(1);
        }
        require(first == count_, "the arrays must together have every window");
        return layers;
    }

    BySample<Window> all_;
    py::ssize_t count_;  // of windows in each sample
    bool smooth_masks_;
};

}  // namespace framedex
