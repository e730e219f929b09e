"""From a clip's annotation records to a sequence. This part runs in parallel, since polygons are rasterised here."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from indexer.files import Files
from indexer.media.rle import Rle, from_segmentation
from indexer.readers.coco.fields import first, take_each, whole
from indexer.records import BadSequence, Frames, Sequence, Track

# The optional keys of an annotation, and the fields of `Track` that they fill.
_MARKS = {
    "iscrowd": "is_crowd",
    "source_iscrowd": "is_crowd",  # An export marks every ignored box as a crowd, and keeps the truth here.
    "ignore": "absent",
    "occluded": "occluded",
    "obscured": "obscured",
    "out_of_view": "out_of_view",
    "truncated": "truncated",
    "visibility": "visible_ratio",
}


@dataclass
class Image:
    path: str
    size: tuple[int, int]  # width, height; 0 where unknown
    number: int = 0
    exists: bool = False
    annotations: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Clip:
    name: str
    images: list[Image]
    is_video: bool
    split: str | None = None
    lists: list[str] = field(default_factory=list)


class _Box(NamedTuple):
    corners: tuple[float, float, float, float]
    category: str | None
    marks: dict[str, float]
    mask: Rle | None


def read_clips(files: Files, path: str, categories: dict[Any, str], clips: list[Clip]) -> list[Sequence]:
    sequences = []
    for clip in clips:
        files.sequence = clip.name
        try:
            sequences.append(_ClipReader(files, path, categories, clip).sequence())
        except BadSequence as error:
            files.report(error.kind, error.reason, path)
    return sequences


class _ClipReader:
    def __init__(self, files: Files, path: str, categories: dict[Any, str], clip: Clip) -> None:
        self._files, self._path, self._categories, self._clip = files, path, categories, clip
        self._boxes: dict[int, dict[int, _Box]] = defaultdict(dict)  # By track, then by frame.

    def sequence(self) -> Sequence:
        clip, images = self._clip, self._clip.images
        for frame, image in enumerate(images):
            take_each(self._files, self._path, "annotations", image.annotations, partial(self._add, frame))
        frames = Frames(
            [image.path for image in images],
            exists=[image.exists for image in images],
            numbers=[image.number for image in images],
            size=[image.size for image in images],
        )
        tracks = [_track(track, boxes) for track, boxes in self._boxes.items()]
        return Sequence(clip.name, frames, tracks, split=clip.split, lists=tuple(clip.lists), is_video=clip.is_video)

    def _add(self, frame: int, record: dict[str, Any]) -> None:
        keys = ("track_id", "instance_id") if self._clip.is_video else ("id",)
        exported = record.get("source_track")  # An export's ids are unique in the file, so it keeps the old ones here.
        track = whole(first(record, *keys) if exported is None else exported)
        if frame in self._boxes.get(track, ()):
            raise ValueError(f"object {track} has an earlier box in this image")
        if not isinstance(record["bbox"], list) or len(record["bbox"]) != 4:
            raise ValueError("its bbox is not four numbers")
        x, y, width, height = map(float, record["bbox"])
        corners = x, y, x + width, y + height
        marks = {name: float(record[key]) for key, name in _MARKS.items() if record.get(key) is not None}
        kind = record.get("category_id")
        category = None if kind is None else self._categories.get(kind) or f"class {kind!a:.30}"
        self._boxes[track][frame] = _Box(corners, category, marks, self._mask(record, frame, corners))

    def _mask(self, record: dict[str, Any], frame: int, corners: tuple[float, ...]) -> Rle | None:
        segmentation = record.get("segmentation")
        if not segmentation or segmentation == [[]] or (self._clip.is_video and _is_box(segmentation, corners)):
            return None
        try:
            return from_segmentation(segmentation, *self._clip.images[frame].size)
        except ValueError as error:
            message = f"annotation {record.get('id')!a:.30} keeps its box but has no mask: {error}; correct it"
            self._files.report("bad_mask", message, self._path)
            return None


def _is_box(segmentation: Any, corners: tuple[float, ...]) -> bool:
    """Return whether a segmentation is only the box's corners, which TAO writes in place of masks."""
    x1, y1, x2, y2 = corners
    return segmentation == [[x1, y1, x2, y1, x2, y2, x1, y2]]


def _track(track: int, by_frame: dict[int, _Box]) -> Track:
    corners, categories, marks, masks = zip(*by_frame.values(), strict=True)
    columns: dict[str, Any] = {name: [own.get(name, np.nan) for own in marks] for name in set().union(*marks)}
    if "visible_ratio" in columns:
        columns["obscured"] = (np.array(columns["visible_ratio"]) <= 0) | np.equal(columns.get("obscured", 0), 1)
    return Track(np.array(corners), np.array(list(by_frame)), track, categories[0], masks=list(masks), **columns)
