"""The labels of a snippet's annotated frame: instances, depth, intrinsics and the vehicle's motion."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from indexer.parsing.geometry import decode_16_bit, depth_of
from loader.batches import Batch
from loader.record import Record

_FILES = {"instances": "mask_path", "depth": "disparity_path"}


@dataclass(frozen=True)
class SnippetLabels:
    """Paints the labels of each part that the `Snippets` sampler chose, at the frames' own size."""

    unmoved = "instances, depth, intrinsics and motion"

    def files(self, record: Record) -> Iterator[tuple[int, int, str]]:
        for part in _FILES.keys() & record.extras["parts"][0]:
            yield from zip(range(len(record)), record.rows[:, 0].tolist(), record.extras[_FILES[part]], strict=True)

    def __call__(self, record: Record) -> Batch:
        extras, parts = record.extras, record.extras["parts"][0]
        result: Batch = {"sequence": record.catalog.sequences.name.take(record.sequence[:, 0]).to_pylist()}
        if "instances" in parts:
            result |= _instances(record)
        if "depth" in parts:
            stereo = zip(_read(record, "depth"), extras["baseline"], extras["focal_length"], strict=True)
            result["depth"] = record.stack([depth_of(*each) for each in stereo])
        if "intrinsics" in parts:
            result["intrinsics"] = np.stack(
                [extras[name] for name in ("focal_length", "cx", "cy")], 1, dtype=np.float32
            )
        if "motion" in parts:
            result |= {name: extras[name].astype(np.float32) for name in ("interval", "yaw", "translation")}
        return result


def _instances(record: Record) -> Batch:
    catalog, tracks = record.catalog, record.extras["tracks"]
    ids, counts = [catalog.tracks.id[own] for own in tracks], np.array(list(map(len, tracks)))
    masks = record.empty((len(record), counts.max(), *record.sizes[:, 0].max(axis=0)), np.uint8)
    for out, own, pixels in zip(masks, ids, _read(record, "instances"), strict=True):
        height, width = pixels.shape
        out[len(own) :] = out[:, height:] = out[:, :, width:] = 0
        np.equal(pixels, own.astype(pixels.dtype)[:, None, None], out=out[: len(own), :height, :width].view(bool))
    numbers = (catalog.facts[each].class_numbers for each in catalog.sequences.dataset[record.sequence[:, 0]])
    names = (catalog.tracks.category.take(own).to_pylist() for own in tracks)
    classes = [np.array([known[name] for name in own], np.int64) for known, own in zip(numbers, names, strict=True)]
    return {
        "num_instances": counts,
        "instance_ids": record.stack(ids),
        "classes": record.stack(classes),
        "boxes": record.stack(list(map(catalog.boxes, tracks, record.frame[:, 0]))),
        "masks": masks,
    }


def _read(record: Record, part: str) -> list[np.ndarray]:
    """Return the 16-bit image of this part for each annotated frame."""
    frames = zip(record.rows[:, 0].tolist(), record.extras[_FILES[part]], record.sizes[:, 0].tolist(), strict=True)
    return [decode_16_bit(*record.read(row, path), (width, height)) for row, path, (height, width) in frames]
