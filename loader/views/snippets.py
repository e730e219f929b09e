"""Cityscapes' annotated frames, whole and at their own size."""

from typing import Any

import numpy as np

from indexer.parsing.cityscapes import CLASS_NUMBERS, decode_16_bit, depth_of
from loader.batching import Canvas
from loader.views.painter import Painter
from loader.views.sample import Sample, as_boxes
from loader.views.whole_frames import sizes_of
from loader.views.windows import Window


def annotated_frame(sample: Sample) -> dict[str, Any]:
    extras, result = sample.extras, {"sequence": sample.sequence_name(0), **_images(sample)}
    if "instances" in extras["parts"]:
        result |= _instances(sample)
    if "depth" in extras["parts"]:
        result["depth"] = depth_of(_values(sample, "disparity_path"), extras["baseline"], extras["focal_length"])
    if "intrinsics" in extras["parts"]:
        result["intrinsics"] = np.array([extras["focal_length"], extras["cx"], extras["cy"]], np.float32)
    if "motion" in extras["parts"]:
        result |= {name: float(extras[name]) for name in ("interval", "yaw", "translation")}
    return result


def _images(sample: Sample) -> dict[str, Any]:
    windows = [Window.whole(sample.picture(place)) for place in range(len(sample.frames))]
    painter, result = Painter(windows, sample.scratch, exact=True), dict[str, Any]()
    for role, window in zip(sample.roles, windows, strict=False):
        result[f"{role}_images"] = painter.images([window], (window.height, window.width))
        result[f"{role}_sizes"] = sizes_of([window])
    return result


def _instances(sample: Sample) -> dict[str, Any]:
    tracks, pixels = sample.extras["tracks"], _values(sample, "mask_path")
    ids, categories = sample.catalog.tracks.id[tracks], sample.catalog.tracks.category.take(tracks).to_pylist()
    height, width = pixels.shape

    def paint_masks(out: np.ndarray) -> None:
        out[len(ids) :] = out[:, height:] = out[:, :, width:] = 0
        np.equal(pixels, ids.astype(pixels.dtype)[:, None, None], out=out[: len(ids), :height, :width].view(bool))

    return {
        "num_instances": len(ids),
        "instance_ids": ids,
        "classes": np.array([CLASS_NUMBERS[name] for name in categories], np.int64),
        "boxes": as_boxes([sample.box(0, track) for track in tracks.tolist()]),
        "masks": Canvas((len(ids), height, width), paint_masks),
    }


def _values(sample: Sample, column: str) -> np.ndarray:
    frames, row, path, picture = sample.catalog.frames, sample.frame_row(0), sample.extras[column], sample.picture(0)
    return decode_16_bit(frames.read(row, path), frames.absolute(row, path), (picture.width, picture.height))
