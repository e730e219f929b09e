"""What the pytracking family sees: a crop around the target in each frame, with its labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from indexer import FramedexError
from loader.batching import Sketch, Stroke
from loader.catalog import Catalog
from loader.plan import NONE
from loader.views.affine import Affine
from loader.views.framing import Framing
from loader.views.painter import Painter
from loader.views.sample import Box, Sample, as_boxes, mask_store
from loader.views.whole_frames import padded_size, sizes_of
from loader.views.windows import Size, Window, layered, padding_sketch

_NO_BOX = (0.0, 0.0, 0.0, 0.0)
_PASSED_ON = ("reference_", "target_", "is_positive")


@dataclass(frozen=True)
class Augmentation:
    """`p_flip` and `p_grey` hold for a whole sample and the rest for each crop. `rotation` is in degrees."""

    p_flip: float = 0.0
    p_crop_flip: float = 0.0
    p_grey: float = 0.0
    rotation: float = 0.0
    brightness: float = 0.0


@dataclass(frozen=True)
class Crops:
    """`framings` has one entry per role. Without it, frames come whole and unchanged.

    The sampler's extras that are named after a role pass into the batch. `<role>_valid` marks the frames that
    have a box; with `objects` and `object_visible`, boxes get an axis of objects.
    """

    framings: dict[str, Framing] | None
    augmentation: Augmentation
    masks: bool
    exact: bool
    pad_to: Size | None

    def __call__(self, sample: Sample) -> dict[str, Any]:
        boxes = _followed_boxes(sample)
        grey = self.framings is not None and sample.chance(self.augmentation.p_grey)
        windows = _whole(sample) if self.framings is None else self._crop(sample, self.framings, boxes)
        painter = Painter(windows, sample.scratch, grey=grey, exact=self.exact)

        result = {key: value for key, value in sample.extras.items() if key.startswith(_PASSED_ON)}
        for role, places in sample.roles.items():
            own = windows[places.start : places.stop]
            size = self.framings[role].size if self.framings else padded_size(own, self.pad_to)
            result[f"{role}_images"] = painter.images(own, size)
            result[f"{role}_boxes"] = as_boxes([_moved(windows[place], boxes[place]) for place in places])
            if self.framings:
                result[f"{role}_padding"] = padding_sketch(own, size)
            else:
                result[f"{role}_sizes"] = sizes_of(own)
            if self.masks:
                result[f"{role}_masks"] = _mask_sketch(sample, windows, boxes, places, size)
        if "objects" in sample.extras:
            result |= _every_object(sample, windows)
        return result | {"dataset": sample.dataset_name(0), "category": sample.category(0)}

    def _crop(self, sample: Sample, framings: dict[str, Framing], boxes: list[Box | None]) -> list[Window | None]:
        flip, random = sample.chance(self.augmentation.p_flip), sample.random
        windows: list[Window | None] = []
        box = next(filter(None, boxes))
        for role, places in sample.roles.items():
            framing, latest = framings[role], None
            for place in places:
                if sample.frames[place] == NONE:
                    windows.append(None)
                    continue
                picture, box = sample.picture(place), boxes[place] or box
                if boxes[place] or latest is None:  # A frame without a box keeps the last window.
                    latest = self._augmented(framing.draw(box, picture, random), framing.size, flip, sample)
                brightness = 1 + self.augmentation.brightness * random.uniform(-1, 1)
                windows.append(Window(picture, latest, *framing.size[::-1], framing.outside == "zeros", brightness))
        return windows

    def _augmented(self, to_crop: Affine, size: Size, flip: bool, sample: Sample) -> Affine:
        (height, width), rotation = size, self.augmentation.rotation
        if flip != sample.chance(self.augmentation.p_crop_flip):
            to_crop = to_crop.then(Affine.mirror(width))
        if rotation:
            to_crop = to_crop.then(Affine.turn(sample.random.uniform(-rotation, rotation), width / 2, height / 2))
        return to_crop


def check_masks(catalog: Catalog) -> None:
    if without := [name for name in catalog.datasets if not catalog.shared(mask_store).has_masks(name)]:
        raise FramedexError(
            f"This recipe needs masks, and there are none in {', '.join(without)}. "
            "Choose other datasets, or make the recipe with masks=False."
        )


def _followed_boxes(sample: Sample) -> list[Box | None]:
    boxes: list[Box | None] = []
    for role, places in sample.roles.items():
        valid = sample.extras.get(f"{role}_valid", [True] * len(places))
        boxes += [sample.box(place) if has_box else None for place, has_box in zip(places, valid, strict=True)]
    return boxes


def _whole(sample: Sample) -> list[Window | None]:
    return [None if frame == NONE else Window.whole(sample.picture(place)) for place, frame in enumerate(sample.frames)]


def _moved(window: Window | None, box: Box | None) -> Box:
    return window.to_output.box(box) if window and box else _NO_BOX


def _mask_sketch(
    sample: Sample, windows: list[Window | None], boxes: list[Box | None], places: range, size: Size
) -> Sketch:
    place_of = {id(windows[place]): place for place in places}

    def strokes(window: Window, out: np.ndarray) -> list[Stroke]:
        return [lambda: window.to_output.warp_mask(sample.mask(place_of[id(window)]), out)]

    return layered([windows[place] if boxes[place] else None for place in places], size, strokes, np.uint8)


def _every_object(sample: Sample, windows: list[Window | None]) -> dict[str, np.ndarray]:
    objects, visible = sample.extras["objects"], sample.extras["object_visible"]
    boxes = np.zeros((*visible.shape, 4), np.float32)
    for place, column in np.argwhere(visible).tolist():
        boxes[place, column] = _moved(windows[place], sample.box(place, int(objects[column])))
    result = {"object_ids": np.where(objects == NONE, NONE, sample.catalog.tracks.id[objects])}
    for role, places in sample.roles.items():
        result[f"{role}_boxes"], result[f"{role}_valid"] = boxes[places], visible[places]
    return result
