// A batch's windows, and their side of the arrays that Python passes. Every shape is checked here.
#pragma once

#include <vector>

#include "cropping.hpp"
#include "painting.hpp"

namespace framedex {

using Boxes = py::array_t<float, py::array::c_style>;  // NaN where there is none
using Keys = py::array_t<std::uint64_t, py::array::c_style>;

inline std::optional<Box> box_at(const float* corners) {
    if (std::isnan(corners[0])) return {};
    return Box{corners[0], corners[1], corners[2], corners[3]};
}

class Windows {
  public:
    // What each sample would have drawn next, as a seed for anything else. Only crops have them.
    std::vector<std::uint32_t> seeds;

    explicit Windows(BySample<Window> windows) : all_(std::move(windows)) {
        for (const auto& own : all_) require(own.size() == all_[0].size(), "every sample must have as many windows");
    }

    static Windows whole(const Frames& frames) {
        BySample<Window> windows;
        for (const auto& own : frames.all) {
            std::transform(own.begin(), own.end(), std::back_inserter(windows.emplace_back()), Window::whole);
        }
        return Windows(std::move(windows));
    }

    // `boxes` is (samples, places, 4), and `keys` (samples,) seed each sample's draws.
    static Windows cropped(const Frames& frames, const Cropper& cropper, const Boxes& boxes, std::size_t references,
                           const Keys& keys) {
        const auto samples = static_cast<py::ssize_t>(frames.all.size());
        const auto places = static_cast<py::ssize_t>(samples ? frames.all[0].size() : 0);
        require(boxes.size() == samples * places * 4 && keys.size() == samples, "give a box per frame and a key each");
        const float* corners = boxes.data();
        const std::uint64_t* key = keys.data();
        return without_gil([&] {
            Windows windows({});
            for (const auto& own : frames.all) {
                std::vector<std::optional<Box>> followed;
                for (py::ssize_t place = 0; place < places; ++place, corners += 4) followed.push_back(box_at(corners));
                Random random(*key++);
                windows.all_.push_back(cropper.draw(own, followed, references, random));
                windows.seeds.push_back(random.bits());
            }
            return windows;
        });
    }

    // int64 (samples, places, 2), as height and width.
    py::array sizes() const {
        py::array_t<std::int64_t> sizes({samples(), places(), py::ssize_t{2}});
        std::int64_t* side = sizes.mutable_data();
        for (const auto& own : all_) {
            for (const Window& window : own) {
                *side++ = window.height;
                *side++ = window.width;
            }
        }
        return sizes;
    }

    // Boxes (samples, places, ..., 4) in their windows' pixels, and zeros where there is no box or no window.
    Boxes moved(const Boxes& boxes) const {
        require(boxes.ndim() >= 3 && boxes.shape(0) == samples() && boxes.shape(1) == places() &&
                    boxes.shape(boxes.ndim() - 1) == 4,
                "boxes must be (samples, places, ..., 4)");
        Boxes moved(std::vector(boxes.shape(), boxes.shape() + boxes.ndim()));
        const py::ssize_t count = boxes.size() / 4;
        for (py::ssize_t at = 0; at < count; ++at) {
            const py::ssize_t cell = at / (count / samples() / places());
            const Window& window = all_[cell / places()][cell % places()];
            const auto box = box_at(boxes.data() + 4 * at);
            const Box result = box && window.frame ? window.to_output.moved(*box) : Box{};
            std::copy(result.begin(), result.end(), moved.mutable_data() + 4 * at);
        }
        return moved;
    }

    // `images` are uint8 (samples, some places, height, width, 3), and together have every place.
    void paint(const std::vector<py::array>& images, bool exact) const {
        for (const auto& own : layers_of(images, 3)) {
            paint_frames(own, exact);
            without_gil([&] { std::for_each(own.begin(), own.end(), finish); });
        }
    }

    // The same for bool (samples, some places, height, width), which is true wherever the output shows no frame.
    void paint_padding(const std::vector<py::array>& masks) const {
        const BySample<Layer> layers = layers_of(masks, 1);
        without_gil([&] {
            for (const auto& own : layers) std::for_each(own.begin(), own.end(), mark_padding);
        });
    }

    // The same for uint8 masks. `read(sample, place, frame)` gives one at the frame's size, or None for all zeros.
    void paint_masks(const std::vector<py::array>& masks, const py::function& read) const {
        const BySample<Layer> layers = layers_of(masks, 1);
        const Window nothing;
        for (py::ssize_t sample = 0; sample < samples(); ++sample) {
            for (py::ssize_t place = 0; place < places(); ++place) {
                Layer layer = layers[sample][place];
                const py::object mask = layer.window->frame ? read(sample, place, layer.window->frame) : py::none();
                if (mask.is_none()) {
                    layer.window = &nothing;
                } else {
                    Libraries::get().warp_mask(mask, layer.window->to_output, layer.shown());
                }
                layer.fill_padding(0);
            }
        }
    }

  private:
    py::ssize_t samples() const { return all_.size(); }
    py::ssize_t places() const { return all_.empty() ? 0 : all_[0].size(); }

    BySample<Layer> layers_of(std::vector<py::array> arrays, int channels) const {
        BySample<Layer> layers(samples());
        py::ssize_t place = 0;
        for (py::array& array : arrays) {
            require(array.itemsize() == 1 && (array.flags() & py::array::c_style), "arrays must be contiguous bytes");
            require((channels == 1 ? array.ndim() == 4 : array.ndim() == 5 && array.shape(4) == channels) &&
                        array.shape(0) == samples() && place + array.shape(1) <= places(),
                    "arrays must be (samples, some places, height, width), and images have 3 channels");
            const int height = int(array.shape(2)), width = int(array.shape(3));
            Pixels pixels{static_cast<std::uint8_t*>(array.mutable_data()), height, width, channels,
                          std::ptrdiff_t{width} * channels};
            for (py::ssize_t sample = 0; sample < samples(); ++sample) {
                for (py::ssize_t own = 0; own < array.shape(1); ++own, pixels.data += height * pixels.row_bytes) {
                    const Window& window = all_[sample][place + own];
                    require(window.height <= height && window.width <= width, "a window must fit its array");
                    layers[sample].push_back({&window, pixels});
                }
            }
            place += array.shape(1);
        }
        require(place == places(), "the arrays must together have every place");
        return layers;
    }

    BySample<Window> all_;
};

}  // namespace framedex
