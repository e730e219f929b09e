"""From clips' annotation records to sequences. This part runs in parallel, since it parses and rasterises them."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from indexer.columns import Sequences, objects, owners, run_lengths, starts
from indexer.files import Files
from indexer.media.rle import Rle, from_segmentation
from indexer.readers.coco.fields import first, parsed, take_each, whole
from indexer.records import BadSequence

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


@dataclass(slots=True)
class Image:
    path: str
    size: tuple[int, int]  # width, height; 0 where unknown
    number: int = 0
    exists: bool = False
    annotations: list[str] = field(default_factory=list)  # as JSON, which takes a fifth of the room of objects


@dataclass(slots=True)
class Clip:
    name: str
    images: list[Image]
    is_video: bool
    split: str | None = None
    lists: list[str] = field(default_factory=list)


class _Box(NamedTuple):
    track: int
    frame: int
    corners: tuple[float, float, float, float]
    category: str | None
    marks: dict[str, float]
    mask: Rle | None


def read_clips(files: Files, path: str, categories: dict[Any, str], clips: list[Clip]) -> Sequences:
    def report(row: int, error: BadSequence) -> None:
        files.sequence = clips[row].name
        files.report(error.kind, error.reason, path)

    by_clip = []
    for clip in clips:
        files.sequence = clip.name
        by_clip.append(_ClipReader(files, path, categories, clip).boxes())
    return _as_columns(clips, by_clip).within_limits(report)


def _as_columns(clips: list[Clip], by_clip: list[list[_Box]]) -> Sequences:
    images, boxes = [image for clip in clips for image in clip.images], [box for own in by_clip for box in own]
    owner, track = owners(np.array(list(map(len, by_clip)))), np.array([box.track for box in boxes], np.int64)
    box_counts = run_lengths(owner, track)
    firsts, given = starts(box_counts), {name for box in boxes for name in box.marks}
    marks = {name: np.array([box.marks.get(name, np.nan) for box in boxes]) for name in given}
    if "visible_ratio" in marks:
        marks["obscured"] = (marks["visible_ratio"] <= 0) | np.equal(marks.get("obscured", 0), 1)
    return Sequences(
        {
            **{name: objects(getattr(clip, name) for clip in clips) for name in ("name", "split", "is_video")},
            "lists": objects(tuple(clip.lists) for clip in clips),
            "num_frames": np.array([len(clip.images) for clip in clips]),
            "num_tracks": np.bincount(owner[firsts], minlength=len(clips)),
        },
        {
            "path": objects(image.path for image in images),
            **{name: np.array([getattr(image, name) for image in images]) for name in ("exists", "number", "size")},
        },
        {"id": track[firsts], "category": objects(boxes[row].category for row in firsts), "num_boxes": box_counts},
        {
            "frame": np.array([box.frame for box in boxes], np.int32),
            "corners": np.array([box.corners for box in boxes]).reshape(-1, 4),
            "mask": objects(box.mask for box in boxes),
            **marks,
        },
    )


class _ClipReader:
    def __init__(self, files: Files, path: str, categories: dict[Any, str], clip: Clip) -> None:
        self._files, self._path, self._categories, self._clip = files, path, categories, clip
        self._boxes: dict[tuple[int, int], _Box] = {}  # by track and frame

    def boxes(self) -> list[_Box]:
        """Return the clip's boxes, in order of track and then frame."""
        for frame, image in enumerate(self._clip.images):
            records = parsed(self._files, self._path, image.annotations)
            take_each(self._files, self._path, "annotations", records, partial(self._add, frame))
        return [self._boxes[key] for key in sorted(self._boxes)]

    def _add(self, frame: int, record: dict[str, Any]) -> None:
        keys = ("track_id", "instance_id") if self._clip.is_video else ("id",)
        exported = record.get("source_track")  # An export's ids are unique in the file, so it keeps the old ones here.
        track = whole(first(record, *keys) if exported is None else exported)
        if (track, frame) in self._boxes:
            raise ValueError(f"object {track} has an earlier box in this image")
        if not isinstance(record["bbox"], list) or len(record["bbox"]) != 4:
            raise ValueError("its bbox is not four numbers")
        x, y, width, height = map(float, record["bbox"])
        corners = x, y, x + width, y + height
        marks = {name: float(record[key]) for key, name in _MARKS.items() if record.get(key) is not None}
        kind = record.get("category_id")
        category = None if kind is None else self._categories.get(kind) or f"class {kind!a:.30}"
        self._boxes[track, frame] = _Box(track, frame, corners, category, marks, self._mask(record, frame, corners))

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
