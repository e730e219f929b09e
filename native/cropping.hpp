// Where a tracker's crops lie: a jittered window around the box in each frame.
#pragma once

#include <optional>
#include <vector>

#include "random.hpp"
#include "window.hpp"

namespace framedex {

enum class Outside { zeros, edge, inside };

// `loader.views.crops.Framing` says what the settings mean.
struct Framing {
    int height, width;
    double factor, shift_x, shift_y, scale;
    Outside outside;
    double max_shrink;

    // The map from the frame to the crop. A window that misses the frame is drawn again.
    Affine draw(const Box& box, const Frame& frame, Random& random) const {
        const auto [x1, y1, x2, y2] = box;
        const Target target{(x1 + x2) / 2, (y1 + y2) / 2, std::sqrt((x2 - x1) * (y2 - y1))};
        for (int tries = 0; tries < jitters_tried; ++tries) {
            const Placement window = place(jittered(target, random), frame);
            const double right = window.left + width / window.zoom, bottom = window.top + height / window.zoom;
            if (right > 0 && bottom > 0 && window.left < frame.width() && window.top < frame.height()) {
                return window.to_crop();
            }
        }
        return place(target, frame).to_crop();
    }

  private:
    static constexpr int jitters_tried = 20;

    struct Target {
        double x, y, side;
    };

    struct Placement {
        double left, top, zoom;  // `zoom` is output pixels per frame pixel.

        Affine to_crop() const { return {zoom, 0, -left * zoom, 0, zoom, -top * zoom}; }
    };

    Target jittered(Target target, Random& random) const {
        const auto [wider, taller] = random.normal_pair(scale);
        target.side *= std::exp((wider + taller) / 2);
        target.x += target.side * shift_x * (random.uniform() - 0.5);
        target.y += target.side * shift_y * (random.uniform() - 0.5);
        return target;
    }

    Placement place(const Target& target, const Frame& frame) const {
        double zoom = std::sqrt(double(height) * width) / (target.side * factor);
        if (outside != Outside::inside) return {target.x - width / zoom / 2, target.y - height / zoom / 2, zoom};
        const double fitting = std::min(double(width) / frame.width(), double(height) / frame.height());
        zoom = std::min(std::max(zoom, fitting), zoom * max_shrink);
        return {moved_inside(target.x, width / zoom, frame.width()),
                moved_inside(target.y, height / zoom, frame.height()), zoom};
    }

    static double moved_inside(double centre, double length, int limit) {
        return length > limit ? (limit - length) / 2 : std::min(std::max(centre - length / 2, 0.0), limit - length);
    }
};

// `loader.views.crops.Augmentation` says what the settings mean.
struct Cropper {
    Framing reference, target;
    double p_flip, p_crop_flip, p_grey, rotation, brightness;

    // One sample's windows, the `references` first. The order of the draws is part of what a seed means.
    std::vector<Window> draw(const std::vector<std::shared_ptr<Frame>>& frames,
                             const std::vector<std::optional<Box>>& boxes, std::size_t references,
                             Random& random) const {
        const bool grey = random.chance(p_grey), flip = random.chance(p_flip);
        const auto known = std::find_if(boxes.begin(), boxes.end(), [](const auto& box) { return box.has_value(); });
        require(known != boxes.end(), "a sample needs a box in at least one frame");

        std::vector<Window> windows(frames.size());
        Box box = **known;
        const Window* latest = nullptr;
        for (std::size_t place = 0; place < frames.size(); ++place) {
            if (place == references) latest = nullptr;
            if (!frames[place]) continue;
            const Framing& framing = place < references ? reference : target;
            box = boxes[place].value_or(box);
            // A frame without a box keeps its role's last window.
            const Affine to_crop = latest && !boxes[place]
                                       ? latest->to_output
                                       : augmented(framing.draw(box, *frames[place], random), framing, flip, random);
            windows[place] = {frames[place], to_crop, framing.width, framing.height, framing.outside == Outside::zeros};
            windows[place].grey = grey;
            windows[place].brightness = 1 + brightness * random.within(1);
            latest = &windows[place];
        }
        return windows;
    }

  private:
    Affine augmented(Affine to_crop, const Framing& framing, bool flip, Random& random) const {
        if (flip != random.chance(p_crop_flip)) to_crop = to_crop.then(Affine::mirror(framing.width));
        if (rotation == 0) return to_crop;
        return to_crop.then(Affine::turn(random.within(rotation), framing.width / 2.0, framing.height / 2.0));
    }
};

}  // namespace framedex
