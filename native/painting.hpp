// Painting one sample's windows, decoding no more of a frame than they need.
#pragma once

#include <vector>

#include "resampling.hpp"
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
        double scale = 0;
        for (const Layer& layer : layers) {
            shown = shown.joined(layer.window->region());
            scale = std::max(scale, layer.window->to_output.largest_scale());
        }
        const int step = exact ? 1 : layers[0].window->frame->coarsest_step(1 / scale);
        // Bilinear sampling reaches one pixel further.
        return {{std::max(shown.left / step - 1, 0), std::max(shown.top / step - 1, 0),
                 divided_up(shown.right, step) + 1, divided_up(shown.bottom, step) + 1},
                step};
    }

    Affine to_frame() const { return Affine::shift(region.left, region.top).then(Affine::scaling(step, step)); }
};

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
    if (is_copy) {
        without_gil([&] { under.copy_to(painted); });
    } else if (!to_output.is_turned()) {
        without_gil([&] { resample_upright(source, to_output, window.brightness, painted); });
    } else {
        libraries.warp(source, to_output, painted);
        if (window.brightness != 1) libraries.brighten(painted, window.brightness);
    }
    if (window.blur_width) libraries.blur_rows(painted, window.blur_width);
    if (window.grey) libraries.grey_to_rgb(painted, out);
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
        if (!last.frame) continue;

        const Need need = Need::of(alike, exact);
        const Decoded source = last.frame->decode(need.region, need.step, last.grey);
        for (const Layer& layer : alike) paint_window(*layer.window, source.pixels, need.to_frame(), layer.shown());
    }
}

// Blacken whatever shows no frame. It needs no GIL.
inline void finish(const Layer& layer) {
    layer.fill_padding(0);
    layer.window->fill_outside(layer.window->clip, layer.shown(), 0);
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
