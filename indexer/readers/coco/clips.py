"""From clips to sequences. This part runs in parallel, since it parses and rasterises their annotations."""

from typing import Any

import numpy as np

from indexer.columns import Sequences, objects, owners, run_lengths, starts
from indexer.files import Files
from indexer.parsing.box_formats import upright_around
from indexer.readers.coco.annotations import Box, BoxReader
from indexer.readers.coco.records import Clip
from indexer.records import BadSequence

_FRAME_COLUMNS = ("exists", "number", "size", "annotated")


def read_clips(files: Files, path: str, categories: dict[Any, str], clips: list[Clip]) -> Sequences:
    def report(row: int, error: BadSequence) -> None:
        files.sequence = clips[row].name
        files.report(error.kind, error.reason, path)

    by_clip = []
    for clip in clips:
        files.sequence = clip.name
        by_clip.append(BoxReader(files, path, categories, clip).boxes())
    return _as_columns(clips, by_clip).within_limits(report)


def _as_columns(clips: list[Clip], by_clip: list[list[Box]]) -> Sequences:
    images, boxes = [image for clip in clips for image in clip.images], [box for own in by_clip for box in own]
    owner, track = owners(np.array(list(map(len, by_clip)))), np.array([box.track for box in boxes], np.int64)
    box_counts = run_lengths(owner, track)
    firsts, given = starts(box_counts), {name for box in boxes for name in box.marks}
    marks = {name: np.array([box.marks.get(name, np.nan) for box in boxes]) for name in given}
    if "visible_ratio" in marks:
        marks["obscured"] = (marks["visible_ratio"] <= 0) | np.equal(marks.get("obscured", 0), 1)
    corners = np.array([box.corners for box in boxes], np.float64).reshape(-1, 4)
    if "rotation" in marks:
        corners = upright_around(corners, np.nan_to_num(marks.pop("rotation"), posinf=np.inf, neginf=-np.inf))
    own = dict.fromkeys(name for box in boxes if box.columns for name in box.columns)
    return Sequences(
        {
            **{name: objects(getattr(clip, name) for clip in clips) for name in ("name", "split", "is_video")},
            "lists": objects(tuple(clip.lists) for clip in clips),
            "num_frames": np.array([len(clip.images) for clip in clips]),
            "num_tracks": np.bincount(owner[firsts], minlength=len(clips)),
        },
        {
            "path": objects(image.path for image in images),
            **{name: np.array([getattr(image, name) for image in images]) for name in _FRAME_COLUMNS},
        },
        {"id": track[firsts], "category": objects(boxes[row].category for row in firsts), "num_boxes": box_counts},
        {
            "frame": np.array([box.frame for box in boxes], np.int32),
            "corners": corners,
            "mask": objects(box.mask for box in boxes),
            **marks,
        },
        {name: objects(box.columns.get(name) if box.columns else None for box in boxes) for name in own},
    )
