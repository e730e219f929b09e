// Painting one sample's windows, decoding no more of a frame than they need.
#pragma once

#include <vector>

#include "colour.hpp"
#include "resampling.hpp"
#include "shrinking.hpp"
#include "turning.hpp"
#include "window.hpp"

namespace framedex {

// A window, and the batch's memory for it. The window goes at the top left, and the rest is padding.
struct Layer {
    const Window* window;
    Pixels whole;

    Pixels shown() const { return whole.part({0, 0, window->width, window->height}); }

    void fill_padding(std::uint8_t value) const {
        for (int y = 0; y < whole.height; ++y)
            whole.fill(y, y < window->height ? window->width : 0, whole.width, value);
    }
};

// What a frame has to give to some windows: a region, in pixels that each cover `step` by `step` of its own.
struct Need {
    Region region;
    int step;

    // Unless `exact`, a frame that all the windows shrink by half or more is decoded at reduced scale.
    static Need of(const std::vector<Layer>& layers, bool exact) {
        Region shown = layers[0].window->region();
        double scale = 0, shrinkage = 0;
        for (const Layer& layer : layers) {
            shown = shown.joined(layer.window->region());
            scale = std::max({scale, layer.window->to_output.x_scale(), layer.window->to_output.y_scale()});
            shrinkage = std::max(shrinkage, layer.window->shrinkage());
        }
        const int step = exact ? 1 : layers[0].window->frame->coarsest_step(1 / scale);
        // Bilinear sampling reaches one pixel further, and antialiasing by what an output pixel covers.
        const int reach = 1 + limited(shrinkage / step, 0, 1 << 16);
        return {{std::max(shown.left / step - reach, 0), std::max(shown.top / step - reach, 0),
                 divided_up(shown.right, step) + reach, divided_up(shown.bottom, step) + reach},
                step};
    }

    Affine to_frame() const { return Affine::shift(region.left, region.top).then(Affine::scaling(step, step)); }
};

// Shrink `source` with antialiasing along each axis that the output shrinks, and turn the result.
inline void shrink_and_warp(const Pixels& source, const Affine& to_output, const Pixels& out) {
    thread_local Bytes scratch;
    const int width = limited(std::ceil(source.width * to_output.x_scale()), 1, source.width);
    const int height = limited(std::ceil(source.height * to_output.y_scale()), 1, source.height);
    const Affine to_small = Affine::scaling(double(width) / source.width, double(height) / source.height);
    const Affine from_small = to_small.inverse().then(to_output);
    const Pixels small = Pixels::within(scratch, height + 4, width, source.channels).part({0, 0, width, height});
    const bool is_done = without_gil([&] {
        to_small.is_identity() ? source.copy_to(small) : shrink_upright(source, to_small, 1, small);
        return turning::resample(small, from_small, out);
    });
    if (!is_done) Libraries::get().warp(small, from_small, out);
}

inline void paint_window(const Window& window, const Pixels& source, const Affine& to_frame, const Pixels& out) {
    thread_local Bytes scratch;
    const Libraries& libraries = Libraries::get();
    const Pixels painted = window.grey ? Pixels::within(scratch, out.height, out.width, 1) : out;
    Affine to_output = to_frame.then(window.to_output);
    // A blur of even width moves the picture half a pixel to the right.
    if (window.blur_width && window.blur_width % 2 == 0) to_output = to_output.then(Affine::shift(-0.5, 0));

    const int x = limited(-to_output.c, 0, source.width);
    const int y = limited(-to_output.f, 0, source.height);
    const Pixels under = source.part({x, y, x + out.width, y + out.height});
    const bool is_copy = to_output.then(Affine::shift(x, y)).is_identity() && window.brightness == 1 &&
                         under.width == out.width && under.height == out.height;
    const bool is_filtered = window.shrinkage() > 1.01 * to_frame.a;
    if (is_copy) {
        without_gil([&] { under.copy_to(painted); });
    } else if (!to_output.is_turned()) {
        without_gil(
            [&] { (is_filtered ? shrink_upright : resample_upright)(source, to_output, window.brightness, painted); });
    } else {
        window.antialias ? shrink_and_warp(source, to_output, painted) : libraries.warp(source, to_output, painted);
        if (window.brightness != 1) libraries.brighten(painted, window.brightness);
    }
    if (window.blur_width) libraries.blur_rows(painted, window.blur_width);
    if (window.grey) libraries.grey_to_rgb(painted, out);
}

inline Colour grey_of(const Colour& rgb) {
    const auto grey =
        std::uint8_t(colour::luma[0] * rgb[0] + colour::luma[1] * rgb[1] + colour::luma[2] * rgb[2] + 0.5);
    return {grey, grey, grey};
}

// Paint windows that all show one frame, and all in grey or all in colour.
inline void paint_frame(const std::vector<Layer>& layers, bool exact) {
    const Window& first = *layers[0].window;
    const Frame& frame = *first.frame;
    const Need need = Need::of(layers, exact);
    Colour fill = first.fill.value_or(Colour{});
    std::optional<Decoded> source;
    const auto shows_fill = [](const Layer& layer) { return layer.window->shows_fill(); };
    if (!first.fill && std::any_of(layers.begin(), layers.end(), shows_fill)) {
        const int step = frame.coarsest_step(8);  // At an eighth, libjpeg gives each block's mean.
        const Decoded whole =
            frame.decode({0, 0, divided_up(frame.width(), step), divided_up(frame.height(), step)}, step, first.grey);
        fill = without_gil([&] { return whole.pixels.mean({0, 0, frame.width(), frame.height()}, step); });
        if (step == need.step) source = {whole.pixels.part(need.region), whole.owner};
    }
    if (!source) source = frame.decode(need.region, need.step, first.grey);
    for (const Layer& layer : layers) paint_window(*layer.window, source->pixels, need.to_frame(), layer.shown());
    without_gil([&] {
        for (const Layer& layer : layers)
            layer.window->fill_outside(layer.window->clip, layer.shown(), first.grey ? grey_of(fill) : fill);
    });
}

// Paint what the frames show. A frame that several windows show is decoded once.
inline void paint_frames(std::vector<Layer> layers, bool exact) {
    while (!layers.empty()) {
        const Window& last = *layers.back().window;
        const auto others = std::partition(layers.begin(), layers.end(), [&](const Layer& layer) {
            return layer.window->frame != last.frame || layer.window->grey != last.grey;
        });
        const std::vector<Layer> alike(others, layers.end());
        layers.erase(others, layers.end());
        if (last.frame) paint_frame(alike, exact);
    }
}

// Resample a mask of zeros and ones bilinearly, and round it. Only the box around its ones takes any work.
inline void paint_smooth_mask(py::array mask, const Layer& layer) {
    const Window& window = *layer.window;
    Affine to_output = window.to_output;
    if (mask.strides(0) < mask.strides(1)) {  // OpenCV would copy a mask that is stored by columns.
        mask = mask.attr("T");
        to_output = Affine{0, 1, 0, 1, 0, 0}.then(to_output);
    }
    const Region ones = Libraries::get().nonzero(mask);
    const auto [x1, y1, x2, y2] =
        to_output.moved({ones.left - 1.0, ones.top - 1.0, ones.right + 1.0, ones.bottom + 1.0});
    const Region reached{limited(x1, 0, window.width), limited(y1, 0, window.height), limited(x2 + 1, 0, window.width),
                         limited(y2 + 1, 0, window.height)};
    without_gil([&] { std::memset(layer.whole.data, 0, layer.whole.height * layer.whole.row_bytes); });
    if (!ones.width() || !reached.width() || !reached.height()) return;
    Libraries::get().warp(mask, to_output.then(Affine::shift(-reached.left, -reached.top)), layer.whole.part(reached));
    without_gil([&] { window.fill_outside(overlap(window.clip, window.frame_box()), layer.shown(), 0); });
}

// Set a layer of one channel to 1 wherever it shows no frame, and to 0 elsewhere. It needs no GIL.
inline void mark_padding(const Layer& layer) {
    const Window& window = *layer.window;
    const Pixels shown = layer.shown();
    for (int y = 0; y < shown.height; ++y) shown.fill(y, 0, shown.width, 0);
    layer.fill_padding(1);
    if (window.frame) window.fill_outside(overlap(window.clip, window.frame_box()), shown, 1);
}

}  // namespace framedex
