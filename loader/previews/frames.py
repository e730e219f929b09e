"""A sample's frames, crops or views as tiles, each under the labels that the batch has for it."""

import math
from collections.abc import Mapping

import numpy as np

from loader.batches import ROLES, Kind
from loader.previews.drawing import ANCHOR, BOX, CANDIDATE, MAP, MASK, NEGATIVE, Drawing, depth_tile, object_ink
from loader.previews.layout import Tile
from loader.previews.origins import Origin, Place
from loader.previews.shapes import OF_ROLES
from loader.previews.tensors import Values, pixels_of

_DRAWN_ELSEWHERE = ("reference_images", "target_images", "hard_negative_images", "hard_positive_images", "image_rgb")
_CLIP_LENGTH, _SCALE_IN_CLIPS = 12, 0.6
_LAST_CELL = 22  # of KeepTrack's score map, on the search area's far edge


def frame_tiles(values: Values, origin: Origin | None, anchors: np.ndarray, height: int) -> list[Tile]:
    """Return the tiles of the references and the targets. `anchors` (n, 4) are drawn on the first target."""
    if "opencv_K" in values and "frame_number" in values:
        return _camera_tiles(values, origin, height)
    images = {role: pixels_of(values[f"{role}_images"]) for role in ROLES if f"{role}_images" in values}
    if sum(map(len, images.values())) > _CLIP_LENGTH:
        height = round(height * _SCALE_IN_CLIPS)
    tiles = [
        _tracking_tile(values, origin, anchors, role, slot, pixels, height)
        for role in images
        for slot, pixels in enumerate(images[role])
    ]
    return tiles + ([depth_tile(values["depth"], height, " m")] if "depth" in values else [])


def declared_tiles(values: Values, kinds: Mapping[str, Kind], origin: Origin | None, height: int) -> list[Tile]:
    """Return the tiles of any further images. Those named `<name>images` go under `<name>boxes` and `<name>masks`."""
    tiles = []
    for key in (key for key in values if kinds.get(key) == "images" and not key.startswith(_DRAWN_ELSEWHERE)):
        images = pixels_of(values[key])
        images = images.reshape(-1, *images.shape[-3:])
        labels = {kind: key.removesuffix("images") + kind for kind in ("boxes", "masks")}
        own = {kind: values[name] for kind, name in labels.items() if kinds.get(name) == kind and name in values}
        masks, boxes = _by_image(own.get("masks"), len(images), 2), _by_image(own.get("boxes"), len(images), 1)
        for number, pixels in enumerate(images):
            drawing = Drawing(pixels, height)
            for mask in masks[number]:
                drawing.mask(mask, MASK)
            for box in boxes[number]:
                drawing.box(box, BOX)
            name = f"label {values['labels']}" if "labels" in values else f"{key.removesuffix('s')} {number}"
            tiles.append(drawing.tile(_caption(name, origin)))
    return tiles


def _by_image(labels: np.ndarray | None, images: int, axes: int) -> np.ndarray:
    """Share labels of `axes` axes each among the images. There are none unless all get as many."""
    if labels is None or not labels.size or math.prod(labels.shape[:-axes]) % max(images, 1):
        return np.zeros((images, 0))
    return labels.reshape(max(images, 1), -1, *labels.shape[-axes:])


def _caption(name: str, origin: Origin | None) -> str:
    return name if origin is None else f"{name}, frame {origin.first.frame}"


def _tracking_tile(
    values: Values, origin: Origin | None, anchors: np.ndarray, role: str, slot: int, pixels: np.ndarray, height: int
) -> Tile:
    own = {name: values[f"{role}_{name}"][slot] for name in OF_ROLES if f"{role}_{name}" in values}
    is_negative = role == "target" and "is_positive" in values and not values["is_positive"][slot]
    drawing = Drawing(pixels, height)
    drawing.hatch(_padding(own, pixels.shape[:2]))
    if "masks" in own and own["masks"].ndim == 3:
        for column, mask in enumerate(own["masks"]):
            drawing.mask(mask, object_ink(column))
    elif "masks" in own:
        drawing.mask(own["masks"], MASK)
    if "maps" in own:
        drawing.glow(_flattened(own["maps"]), MAP)
    for anchor in anchors if (role, slot) == ("target", 0) else ():
        drawing.box(anchor, ANCHOR, width=1)
    if "boxes" in own and own["boxes"].ndim == 2:
        names = dict(enumerate(values.get("object_ids", ())))
        for column, box in enumerate(own["boxes"]):
            drawing.box(box, object_ink(column), str(names.get(column, "")))
    elif "boxes" in own:
        drawing.box(own["boxes"], NEGATIVE if is_negative else BOX)
    if role == "reference" and values.keys() >= {"instance_ids", "num_instances", "masks", "boxes"}:
        _draw_instances(drawing, values)
    if values.keys() >= {"candidate_valid", "candidate_coords", "candidate_scores"}:
        _draw_candidates(drawing, values, ROLES.index(role), len(pixels))
    place = origin.places.get((role, slot)) if origin else None
    frame = place.frame if place else values["frames"][ROLES.index(role)] if "frames" in values else None
    return drawing.tile(_tracking_caption(own, _name(role, is_negative, place), frame))


def _flattened(layers: np.ndarray) -> np.ndarray:
    """Return the highest of the layers (..., h, w) at each pixel."""
    return layers.max(axis=tuple(range(layers.ndim - 2)), initial=0)


def _name(role: str, is_negative: bool, place: Place | None) -> str:
    return role if not is_negative else f"negative: {place.sequence}" if place else "negative"


def _tracking_caption(own: Values, name: str, frame: int | None) -> str:
    if not own.get("is_frame", True):
        return "no frame"
    if not np.any(own.get("visible", True)):
        name = "hidden"
    return name if frame is None else f"{name}, frame {frame}"


def _padding(own: Values, size: tuple[int, ...]) -> np.ndarray:
    if "padding" in own:
        return own["padding"]
    padding, (height, width) = np.ones(size, bool), own.get("sizes", size)
    padding[: int(height), : int(width)] = False
    return padding


def _draw_instances(drawing: Drawing, values: Values) -> None:
    for number in range(min(int(values["num_instances"]), len(values["boxes"]))):
        drawing.mask(values["masks"][number], object_ink(number))
        drawing.box(values["boxes"][number], object_ink(number), width=1)


def _draw_candidates(drawing: Drawing, values: Values, place: int, side: int) -> None:
    valid = values["candidate_valid"][place].astype(bool)
    points = values["candidate_coords"][place][valid] * (side / _LAST_CELL)
    for (y, x), score in zip(points, values["candidate_scores"][place][valid], strict=True):
        drawing.point(x, y, CANDIDATE, f"{score:.2f}")


def _camera_tiles(values: Values, origin: Origin | None, height: int) -> list[Tile]:
    keys = values.keys() & {"image_rgb", "mask_crop", "fg_probability", "depth_map", "depth_mask"}
    numbers = np.atleast_1d(values["frame_number"])
    views = {key: np.broadcast_to(values[key], (len(numbers), *values[key].shape[-3:])) for key in keys}
    frames = dict(enumerate(f"frame {place.frame}, " for place in origin.places.values())) if origin else {}
    tiles = []
    for view, number in enumerate(numbers):
        own = {key: value[view] for key, value in views.items()}
        if "image_rgb" in own or "fg_probability" in own:
            tiles.append(_camera_image(own, height).tile(f"{frames.get(view, '')}number {number}"))
        if "depth_map" in own:
            tiles.append(depth_tile((own["depth_map"] * own.get("depth_mask", 1))[0], height))
    return tiles


def _camera_image(own: Values, height: int) -> Drawing:
    if "image_rgb" in own:
        drawing = Drawing(pixels_of(own["image_rgb"]), height)
        if "mask_crop" in own:
            drawing.hatch(own["mask_crop"][0] == 0)
    else:
        drawing = Drawing(np.zeros((*own["fg_probability"].shape[1:], 3), np.uint8), height)
    if "fg_probability" in own:
        drawing.mask(own["fg_probability"][0], MASK)
    return drawing
