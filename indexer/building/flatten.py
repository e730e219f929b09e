"""Turning a reader's sequences into table rows. This defines `valid`, `present` and `visible`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from indexer.errors import FramedexError, Problem
from indexer.records import PER_BOX, Sequence
from indexer.schema import ARRAYS, TABLES, Slot


def _table(schema: pa.Schema, dataset: str, columns: dict[str, Any]) -> pa.Table:
    """Return the columns as rows of a table. Those that are left out are null."""
    rows = len(columns["sequence"])
    columns = {"dataset": pa.repeat(dataset, rows), **columns}
    return pa.table([columns.get(field.name, pa.nulls(rows, field.type)) for field in schema], schema=schema)


def record_table(name: str, dataset: str, records: Iterable[Any]) -> pa.Table:
    """Return dataclass instances as rows of a core table."""
    return pa.Table.from_pylist([{"dataset": dataset, **vars(record)} for record in records], TABLES[name])


def overlaps_image(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return whether each of the boxes (n, 4) overlaps its image.

    `sizes` (n, 2) is width and height, with 0 where unknown.
    """
    return ((boxes[:, 2:] > 0) & ((boxes[:, :2] < sizes) | (sizes == 0))).all(axis=1)


class Flattened:
    """The columns of many sequences at once, so that a million stills cost no more than a few long videos."""

    def __init__(self, dataset: str, sequences: list[Sequence]) -> None:
        self._dataset, self._sequences = dataset, sequences
        self._tracks = [track for sequence in sequences for track in sequence.tracks]
        self._names = pa.array([sequence.name for sequence in sequences], pa.string())
        self._frame_counts = np.array([len(sequence.frames) for sequence in sequences], np.int64)
        self._track_counts = np.array([len(sequence.tracks) for sequence in sequences], np.int64)
        self._box_counts = np.array([len(track.boxes) for track in self._tracks], np.int64)
        self._frame_sequence = _owners(self._frame_counts)
        self._track_sequence = _owners(self._track_counts)
        self._box_track = _owners(self._box_counts)
        self._box_sequence = self._track_sequence[self._box_track]

        self._exists = _spread([s.frames.exists for s in sequences], self._frame_counts, False, bool)
        self._sizes = _spread([s.frames.size for s in sequences], self._frame_counts, 0, np.int32, 2)
        self._frame = _spread([t.positions for t in self._tracks], self._box_counts, 0, np.int32)
        self._boxes = _spread([t.boxes for t in self._tracks], self._box_counts, 0, np.float32, 4)
        self._marks = {
            name: _spread([getattr(t, name) for t in self._tracks], self._box_counts, np.nan, np.float32)
            for name in PER_BOX
        }
        self._first_frame = self._frame[_starts(self._box_counts)]
        self._last_frame = self._frame[np.cumsum(self._box_counts) - 1]
        self._spans = (self._last_frame - self._first_frame + 1).astype(np.int64)
        self._slot = (_starts(self._spans) - self._first_frame)[self._box_track] + self._frame
        self._box_track_id = np.array([track.id for track in self._tracks], np.int64)[self._box_track]
        self._masks = {
            row: mask
            for track, start in zip(self._tracks, _starts(self._box_counts).tolist(), strict=True)
            for row, mask in enumerate(track.masks or (), start)
            if mask
        }
        self._masked = np.fromiter(self._masks, np.int64)
        self._classify_boxes()

    def _classify_boxes(self) -> None:
        low, high = self._boxes[:, :2], self._boxes[:, 2:]
        self._valid = np.isfinite(self._boxes).all(axis=1) & (high > low).all(axis=1)
        self._present = self._valid & (self._marks["absent"] != 1)
        self._visible = self._present & (self._marks["obscured"] != 1)
        self._visible_counts = np.bincount(self._box_track[self._visible], minlength=len(self._tracks))
        frame_row = _starts(self._frame_counts)[self._box_sequence] + self._frame
        self._in_image = overlaps_image(self._boxes, self._sizes[frame_row])

    def tables(self, schemas: dict[str, pa.Schema]) -> dict[str, pa.Table]:
        """Return the rows of each table. `schemas` has the tables that the reader may add rows to."""
        columns = {
            "sequences": self._sequence_columns(),
            "frames": self._frame_columns(),
            "tracks": self._track_columns(),
            "boxes": self._box_columns(),
            "masks": self._mask_columns(),
            "splits": {
                "sequence": [sequence.name for sequence in self._sequences for _ in sequence.lists],
                "split": [name for sequence in self._sequences for name in sequence.lists],
            },
        }
        parts = {name: [_table(TABLES[name], self._dataset, values)] for name, values in columns.items()}
        for name in {name for sequence in self._sequences for name in sequence.rows}:
            if name not in schemas:
                remedy = "Declare it in the reader's FACTS."
                raise FramedexError(f"The reader of {self._dataset} gives rows to an unknown table {name!r}. {remedy}")
            try:
                parts.setdefault(name, []).append(self._further_rows(name, schemas[name]))
            except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
                fault = f"The reader of {self._dataset} gives rows that do not fit the table {name} ({error})."
                raise FramedexError(f"{fault} Give each declared column a list of its type.") from error
        return {name: pa.concat_tables(tables) for name, tables in parts.items()}

    def slots(self) -> pa.Table:
        spans, slot = self._spans, self._slot
        slot_track = _owners(spans)
        first_row = _starts(self._frame_counts)[self._track_sequence] + self._first_frame
        frame_row = (first_row - _starts(spans))[slot_track] + np.arange(len(slot_track))

        flags = self._exists[frame_row] * np.uint8(Slot.ON_DISK)
        for bit, holds in (
            (Slot.ANNOTATED, True),
            (Slot.VALID, self._valid),
            (Slot.PRESENT, self._present),
            (Slot.VISIBLE, self._visible),
            (Slot.CROWD, self._marks["is_crowd"] == 1),
            (Slot.IN_IMAGE, self._in_image),
        ):
            flags[slot] |= holds * np.uint8(bit)
        boxes, ratios = np.zeros((len(flags), 4), np.float32), np.full(len(flags), np.nan, np.float32)
        boxes[slot], ratios[slot] = self._boxes, self._marks["visible_ratio"]
        return pa.table([flags, pa.FixedSizeListArray.from_arrays(boxes.ravel(), 4), ratios], ARRAYS["slots"])

    def mask_slots(self) -> np.ndarray:
        """Return the slot of each row of `masks`."""
        return self._slot[self._masked]

    def problems(self) -> Iterable[Problem]:
        """Return the faults that look the same in every format."""
        for owner, first, count in _groups(self._frame_sequence, ~self._exists):
            sequence = self._sequences[owner]
            path = sequence.frames.paths[first - np.searchsorted(self._frame_sequence, owner)]
            message = f"{count} of {len(sequence.frames)} frames are missing, from this one on; restore them"
            yield Problem(sequence.name, path, None, "missing_frames", "error", message)
        for owner, first, count in _groups(self._box_sequence, self._present & ~self._in_image):
            sequence = self._sequences[owner]
            path = sequence.frames.paths[self._frame[first]]
            message = f"{count} boxes lie wholly outside the image, from this frame on, and are never drawn"
            yield Problem(sequence.name, path, None, "box_outside_image", "warning", message)
        for owner, first, count in _groups(self._track_sequence, self._visible_counts == 0):
            others = f" and {count - 1} more have" if count > 1 else " has"
            message = f"track {self._tracks[first].id}{others} no visible frame; check the labels"
            yield Problem(self._sequences[owner].name, None, None, "never_visible", "warning", message)

    def _sequence_columns(self) -> dict[str, Any]:
        columns = {
            name: [getattr(sequence, name) for sequence in self._sequences]
            for name in ("split", "category", "is_video", "description", "label")
        }
        return {
            "sequence": self._names,
            "num_frames": self._frame_counts,
            "num_tracks": self._track_counts,
            **columns,
        }

    def _frame_columns(self) -> dict[str, Any]:
        frames = [sequence.frames for sequence in self._sequences]
        position = np.arange(len(self._frame_sequence)) - _starts(self._frame_counts)[self._frame_sequence]
        numbers = [np.arange(len(each)) if each.numbers is None else each.numbers for each in frames]
        spans = _spread([each.zip_spans for each in frames], self._frame_counts, 0, np.int64, 2)
        return {
            "sequence": self._names.take(self._frame_sequence),
            "frame": position,
            "number": _spread(numbers, self._frame_counts, 0, np.int64),
            "path": [path for each in frames for path in each.paths],
            "width": pa.array(self._sizes[:, 0], mask=self._sizes[:, 0] == 0),
            "height": pa.array(self._sizes[:, 1], mask=self._sizes[:, 1] == 0),
            "exists": self._exists,
            "mask_path": [path for each in frames for path in each.mask_paths or [None] * len(each)],
            "zip_offset": pa.array(spans[:, 0], mask=spans[:, 1] == 0),
            "zip_length": pa.array(spans[:, 1], mask=spans[:, 1] == 0),
        }

    def _track_columns(self) -> dict[str, Any]:
        return {
            "sequence": self._names.take(self._track_sequence),
            "track": [track.id for track in self._tracks],
            "category": [t.category or s.category for s in self._sequences for t in s.tracks],
            "num_boxes": self._box_counts,
            "num_visible": self._visible_counts,
            "first_frame": self._first_frame,
            "last_frame": self._last_frame,
        }

    def _box_columns(self) -> dict[str, Any]:
        flags = {name: self._marks[name] for name in ("occluded", "out_of_view", "truncated", "is_crowd")}
        return {
            "sequence": self._names.take(self._box_sequence),
            "track": self._box_track_id,
            "frame": self._frame,
            **dict(zip(("x1", "y1", "x2", "y2"), self._boxes.T, strict=True)),
            "valid": self._valid,
            "present": self._present,
            "visible": self._visible,
            "visible_ratio": pa.array(self._marks["visible_ratio"], mask=np.isnan(self._marks["visible_ratio"])),
            **{name: pa.array(values == 1, mask=np.isnan(values)) for name, values in flags.items()},
        }

    def _mask_columns(self) -> dict[str, Any]:
        return {
            "sequence": self._names.take(self._box_sequence[self._masked]),
            "track": self._box_track_id[self._masked],
            "frame": self._frame[self._masked],
            **{name: [getattr(mask, name) for mask in self._masks.values()] for name in ("width", "height", "counts")},
        }

    def _further_rows(self, name: str, schema: pa.Schema) -> pa.Table:
        """Return what the sequences' `rows` hold for one table."""
        names: list[str] = []
        columns: dict[str, list[Any]] = {column: [] for column in schema.names[2:]}
        for sequence in self._sequences:
            given = sequence.rows.get(name, {})
            if unknown := given.keys() - columns.keys():
                raise ValueError(f"{sequence.name} has an undeclared column {min(unknown)!r}")
            count, *others = set(map(len, given.values())) or {0}
            if others:
                raise ValueError(f"the columns of {sequence.name} differ in length")
            if any(frame is not None and not 0 <= frame < len(sequence.frames) for frame in given.get("frame", ())):
                raise ValueError(f"a frame lies outside the {len(sequence.frames)} frames of {sequence.name}")
            names += [sequence.name] * count
            for column, values in columns.items():
                values.extend(given.get(column, [None] * count))
        return _table(schema, self._dataset, {"sequence": names, **columns})


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts) - counts


def _owners(counts: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(counts)), counts)


def _spread(values: list[Any], counts: np.ndarray, default: float, dtype: type, *shape: int) -> np.ndarray:
    """Join each owner's values, where one may be a single value for all its rows, or None for `default`."""
    joined = np.full((counts.sum(), *shape), default, dtype)
    with np.errstate(over="ignore"):  # A number too large for float32 becomes infinite, and so not valid.
        for value, end, count in zip(values, np.cumsum(counts).tolist(), counts.tolist(), strict=True):
            if value is not None:
                joined[end - count : end] = value
    return joined


def _groups(owners: np.ndarray, chosen: np.ndarray) -> Iterable[tuple[int, int, int]]:
    """Yield (owner, first chosen row, number of chosen rows) for each owner that has any."""
    rows = np.flatnonzero(chosen)
    found, first, counts = np.unique(owners[rows], return_index=True, return_counts=True)
    return zip(found.tolist(), rows[first].tolist(), counts.tolist(), strict=True)
