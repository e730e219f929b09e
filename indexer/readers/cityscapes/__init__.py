"""Cityscapes: `<package>/<split>/<city>/`. A sequence is an annotated frame and the snippet around it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from indexer import limits
from indexer.errors import FramedexError, UnreadableFile
from indexer.facts import Facts
from indexer.files import Files
from indexer.jobs import Job
from indexer.parsing.cityscapes import CLASS_NUMBERS, FIRST_INSTANCE, class_of
from indexer.parsing.frames import first_size
from indexer.parsing.geometry import decode_16_bit
from indexer.parsing.masks import measure
from indexer.parsing.split_names import split_named
from indexer.readers.cityscapes.layout import Snippet, find_packages, find_snippets
from indexer.readers.cityscapes.sensors import sensor_rows
from indexer.records import Frames, Sequence, Track

_TABLES = {
    "snippets": {"frame": pa.int32(), "city": pa.string(), "disparity_path": pa.string(), "baseline": pa.float64()},
    "vehicle": {
        "frame": pa.int32(),
        "timestamp_ns": pa.int64(),
        **dict.fromkeys(("speed", "yaw_rate", "heading", "latitude", "longitude", "temperature"), pa.float64()),
    },
}

FACTS = Facts(
    is_snippet=True,
    has_16_bit_masks=True,
    class_numbers=CLASS_NUMBERS,
    frame_sized_files=("disparity_path",),
    tables=_TABLES,
)


def detect(files: Files) -> bool:
    return not {"leftImg8bit", "leftImg8bit_sequence", "gtFine", "gtCoarse"}.isdisjoint(find_packages(files))


def scan(files: Files, snippets: bool = True) -> Iterator[Job]:
    if snippets not in (True, False):
        raise FramedexError(f"The option snippets must be true or false, not {snippets!r}.")
    for split, snippet in find_snippets(files, whole=snippets):
        meaning = None if split == "train_extra" else split_named(split)  # Its coarse labels are no part of train.
        yield Job(snippet.name, partial(_read, snippet=snippet, split=meaning), meaning, (split,))


def _read(files: Files, snippet: Snippet, split: str | None) -> Sequence:
    numbers = list(snippet.images)
    exists = [number not in snippet.missing for number in numbers]
    frames = Frames(list(snippet.images.values()), exists, numbers)
    position = numbers.index(snippet.number)
    annotated = Frames([frames.paths[position]], exists[position])
    frames.size = size = first_size(files, annotated)
    if split == "test":  # Its published label files leave out every object.
        frames.annotated = False
    tracks = []
    if snippet.labels:
        try:
            ids = decode_16_bit(files.read(snippet.labels, limits.BYTES_PER_IMAGE), snippet.labels, size)
            tracks = _tracks(ids, position, snippet.labels)
            frames.size = ids.shape[::-1]
            frames.mask_paths = [snippet.labels if number == snippet.number else None for number in numbers]
        except UnreadableFile as error:
            files.report_unreadable(error)
    return Sequence(snippet.name, frames, tracks, is_video=len(frames) > 1, rows=sensor_rows(files, snippet))


def _tracks(ids: np.ndarray, position: int, path: str) -> list[Track]:
    values, boxes, _ = measure(ids)
    tracks = []
    for value, box in zip(values.tolist(), boxes, strict=True):
        if category := class_of(value):
            tracks.append(Track(box[None], np.array([position]), value, category, is_crowd=value < FIRST_INSTANCE))
        elif value >= FIRST_INSTANCE:
            reason = f"the value {value} is an instance of no class; restore the file, and resize it without blending"
            raise UnreadableFile(path, "damaged_file", reason)
    return tracks
