"""Cityscapes' annotated frames, whole and at their own size."""

from typing import Any

import numpy as np

from _framedex import Frame, Windows
from indexer.parsing.cityscapes import CLASS_NUMBERS, decode_16_bit, depth_of
from loader.batching import Canvas, Values
from loader.views.group import Group
from loader.views.sample import Sample
from loader.views.whole_frames import padded_sizes


def annotated_frames(group: Group) -> Values:
    frames = group.open_frames()
    windows = Windows.whole(frames)
    sizes = windows.sizes()
    images = group.images(windows, padded_sizes(group, sizes, None, divisor=1), exact=True)
    return {
        "sequence": [sample.sequence_name(0) for sample in group.samples],
        **group.named(images=images, sizes=group.split(sizes)),
        **group.each(lambda sample: _annotations(sample, frames[sample.row][0])),
    }


def _annotations(sample: Sample, frame: Frame) -> dict[str, Any]:
    extras, result = sample.extras, dict[str, Any]()
    if "instances" in extras["parts"]:
        result |= _instances(sample, frame)
    if "depth" in extras["parts"]:
        disparity = _values(sample, frame, "disparity_path")
        result["depth"] = depth_of(disparity, extras["baseline"], extras["focal_length"])
    if "intrinsics" in extras["parts"]:
        result["intrinsics"] = np.array([extras["focal_length"], extras["cx"], extras["cy"]], np.float32)
    if "motion" in extras["parts"]:
        result |= {name: float(extras[name]) for name in ("interval", "yaw", "translation")}
    return result


def _instances(sample: Sample, frame: Frame) -> dict[str, Any]:
    tracks, pixels = sample.extras["tracks"], _values(sample, frame, "mask_path")
    ids, categories = sample.catalog.tracks.id[tracks], sample.catalog.tracks.category.take(tracks).to_pylist()
    height, width = pixels.shape

    def paint_masks(out: np.ndarray) -> None:
        out[len(ids) :] = out[:, height:] = out[:, :, width:] = 0
        np.equal(pixels, ids.astype(pixels.dtype)[:, None, None], out=out[: len(ids), :height, :width].view(bool))

    return {
        "num_instances": len(ids),
        "instance_ids": ids,
        "classes": np.array([CLASS_NUMBERS[name] for name in categories], np.int64),
        "boxes": sample.catalog.boxes(tracks, np.array(sample.frames[0])),
        "masks": Canvas((len(ids), height, width), paint_masks),
    }


def _values(sample: Sample, frame: Frame, column: str) -> np.ndarray:
    file = sample.catalog.frames.file(sample.frame_rows[0], sample.extras[column])
    return decode_16_bit(*file, (frame.width, frame.height))
