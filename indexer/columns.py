"""Many sequences as columns. Objects for each of a million stills, or for each of their boxes, would cost too much."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from indexer import limits
from indexer.own_values import check_count
from indexer.records import PER_BOX, BadSequence, Sequence, check_extent

Columns = dict[str, np.ndarray]

_PER_SEQUENCE = ("name", "split", "lists", "category", "is_video", "description", "label", "rows")


@dataclass
class Sequences:
    """What a list of `Sequence` holds, as four tables. Rows are in order of sequence, then track, then frame.

    sequences   name, split, lists, is_video, num_frames, num_tracks, [category, description, label, rows]
    frames      path, exists, number, size (N, 2), [mask_path, zip_span (N, 2), annotated]
    tracks      id, category, num_boxes
    boxes       frame, corners (n, 4), [mask, and any of `PER_BOX`]

    The columns in brackets may be left out. Text is held as objects, and every track has a box. `annotated` and
    those of `PER_BOX` are NaN where the reader does not say. `columns` are the user's own, with one value per box, and
    `frame_columns` those with one per frame.
    """

    sequences: Columns
    frames: Columns
    tracks: Columns
    boxes: Columns
    columns: Columns = field(default_factory=dict)
    frame_columns: Columns = field(default_factory=dict)

    def __post_init__(self) -> None:
        frames, boxes = len(self.frames["path"]), len(self.boxes["frame"])
        for name in ("category", "description", "label", "rows"):
            self.sequences.setdefault(name, np.full(len(self), None))
        self.frames.setdefault("mask_path", np.full(frames, None))
        self.frames.setdefault("zip_span", np.zeros((frames, 2), np.int64))
        self.frames["annotated"] = np.asarray(self.frames.get("annotated", np.full(frames, np.nan)), "f4")
        self.boxes.setdefault("mask", np.full(boxes, None))
        with np.errstate(over="ignore"):  # A number too large for float32 becomes infinite, and so not valid.
            for name in ("corners", *PER_BOX):
                given = self.boxes.get(name)
                self.boxes[name] = np.full(boxes, np.nan, "f4") if given is None else np.asarray(given, "f4")

    def __len__(self) -> int:
        return len(self.sequences["name"])

    @classmethod
    def of(cls, sequences: list[Sequence]) -> Self:
        frames, tracks = [each.frames for each in sequences], [track for each in sequences for track in each.tracks]
        frame_counts, box_counts = _lengths(frames), _lengths(track.boxes for track in tracks)
        numbers = [np.arange(len(each)) if each.numbers is None else each.numbers for each in frames]
        return cls(
            {
                **{name: objects(getattr(each, name) for each in sequences) for name in _PER_SEQUENCE},
                "num_frames": frame_counts,
                "num_tracks": _lengths(each.tracks for each in sequences),
            },
            {
                "path": objects([path for each in frames for path in each.paths]),
                "exists": _spread([each.exists for each in frames], frame_counts, False, bool),
                "number": _spread(numbers, frame_counts, 0, np.int64),
                "size": _spread([each.size for each in frames], frame_counts, 0, np.int32, 2),
                "mask_path": _spread([each.mask_paths or None for each in frames], frame_counts, None, object),
                "annotated": _spread([each.annotated for each in frames], frame_counts, np.nan, "f4"),
            },
            {
                "id": np.array([track.id for track in tracks], np.int64),
                "category": objects(track.category or each.category for each in sequences for track in each.tracks),
                "num_boxes": box_counts,
            },
            {
                "frame": _spread([track.positions for track in tracks], box_counts, 0, np.int32),
                "corners": _spread([track.boxes for track in tracks], box_counts, 0, np.float32, 4),
                "mask": _spread([objects(t.masks) if t.masks else None for t in tracks], box_counts, None, object),
                **{name: _spread([getattr(t, name) for t in tracks], box_counts, np.nan, "f4") for name in PER_BOX},
            },
            _joined_own([track.columns for track in tracks], box_counts),
        )

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        if len(parts) < 2:
            return parts[0] if parts else cls.of([])
        levels = zip(*((part.sequences, part.frames, part.tracks, part.boxes) for part in parts), strict=True)
        sequences, frames, tracks, boxes = (
            {name: np.concatenate([own[name] for own in level]) for name in level[0]} for level in levels
        )
        return cls(
            sequences,
            frames,
            tracks,
            boxes,
            _joined_own([part.columns for part in parts], _lengths(part.boxes["frame"] for part in parts)),
            _joined_own([part.frame_columns for part in parts], _lengths(part.frames["path"] for part in parts)),
        )

    def only(self, is_kept: np.ndarray) -> Self:
        """Return the sequences for which `is_kept` is true."""
        if is_kept.all():
            return self
        frames, tracks = (np.repeat(is_kept, self.sequences[name]) for name in ("num_frames", "num_tracks"))
        boxes = np.repeat(tracks, self.tracks["num_boxes"])
        levels = (self.sequences, is_kept), (self.frames, frames), (self.tracks, tracks), (self.boxes, boxes)
        own = (self.columns, boxes), (self.frame_columns, frames)
        return type(self)(*({name: column[rows] for name, column in level.items()} for level, rows in (*levels, *own)))

    def track_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each track's first frame and its last."""
        counts = self.tracks["num_boxes"]
        return self.boxes["frame"][starts(counts)], self.boxes["frame"][np.cumsum(counts) - 1]

    def within_limits(self, report: Callable[[int, BadSequence], None]) -> Self:
        """Return those that `Sequence` would accept by their size. `report` gets each other one's row and fault."""
        frames, tracks, (first, last) = self.sequences["num_frames"], self.sequences["num_tracks"], self.track_bounds()
        tracked = _sums(last - first + 1, tracks)
        known = _sums(self.tracks["num_boxes"], tracks) + _sums(self.frames["exists"], frames)
        is_kept = np.ones(len(self), bool)
        for row in np.flatnonzero(np.maximum(frames, tracked) > limits.FRAMES_ON_TRUST).tolist():
            try:
                check_extent(int(frames[row]), int(tracked[row]), int(known[row]))
            except BadSequence as error:
                is_kept[row] = False
                report(row, error)
        return self.only(is_kept)


def objects(values: Iterable[Any]) -> np.ndarray:
    """Return the values as a column of objects. `np.array` would unpack any tuples among them."""
    return np.fromiter(values, object)


def starts(counts: np.ndarray) -> np.ndarray:
    """Return the first row of each group, for groups of `counts` rows."""
    return np.cumsum(counts) - counts


def owners(counts: np.ndarray) -> np.ndarray:
    """Return each row's group, for groups of `counts` rows."""
    return np.repeat(np.arange(len(counts)), counts)


def run_lengths(*keys: np.ndarray) -> np.ndarray:
    """Return the lengths of the stretches of rows that agree in all the keys."""
    is_last = np.ones(len(keys[0]), bool)
    is_last[:-1] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return np.diff(np.flatnonzero(is_last), prepend=-1)


def _lengths(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(map(len, values), np.int64)


def _sums(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.bincount(owners(counts), values, len(counts))


def _joined_own(parts: list[Any], counts: np.ndarray) -> Columns:
    """Join the own columns of several owners, which need not have the same ones. A value that one lacks is None."""
    names, joined = dict.fromkeys(name for part in parts for name in part), {}
    check_count(names)
    for name in names:
        given = [part.get(name) for part in parts]
        if all(isinstance(each, np.ndarray) and each.dtype == given[0].dtype for each in given):
            joined[name] = np.concatenate(given)
        else:
            joined[name] = _spread([each if each is None else objects(each) for each in given], counts, None, object)
    return joined


def _spread(values: list[Any], counts: np.ndarray, default: Any, dtype: Any, *shape: int) -> np.ndarray:
    """Join each owner's values, where one may be a single value for all its rows, or None for `default`."""
    joined = np.full((counts.sum(), *shape), default, dtype)
    with np.errstate(over="ignore"):
        for value, end, count in zip(values, np.cumsum(counts).tolist(), counts.tolist(), strict=True):
            if value is not None:
                joined[end - count : end] = value
    return joined
