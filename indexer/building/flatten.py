"""Turning a reader's sequences into table rows. This defines `valid`, `present` and `visible`."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from indexer.columns import Sequences, owners, starts
from indexer.errors import FramedexError, Problem
from indexer.own_values import typed
from indexer.schema import ARRAYS, OWN, TABLES, Slot


def _table(schema: pa.Schema, dataset: str, columns: dict[str, Any]) -> pa.Table:
    """Return the columns as rows of a table. Those that are left out are null."""
    rows = len(columns["sequence"])
    columns = {"dataset": pa.repeat(dataset, rows), **columns}
    return pa.table([columns[f.name] if f.name in columns else pa.nulls(rows, f.type) for f in schema], schema=schema)


def record_table(name: str, dataset: str, records: Iterable[Any]) -> pa.Table:
    """Return dataclass instances as rows of a core table."""
    schema, rows = TABLES[name], list(records)
    return _table(schema, dataset, {column: list(map(attrgetter(column), rows)) for column in schema.names[1:]})


def overlaps_image(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return whether each of the boxes (n, 4) overlaps its image.

    `sizes` (n, 2) is width and height, with 0 where unknown.
    """
    return ((boxes[:, 2:] > 0) & ((boxes[:, :2] < sizes) | (sizes == 0))).all(axis=1)


class Flattened:
    """The table rows, slots and common faults of many sequences at once."""

    def __init__(self, dataset: str, batch: Sequences) -> None:
        self._dataset, self._sequences, self._frames = dataset, batch.sequences, batch.frames
        self._tracks, self._marks = batch.tracks, batch.boxes
        self._own = {"boxes": batch.columns, "frames": batch.frame_columns}
        self._names = pa.array(batch.sequences["name"], pa.string())
        self._frame_counts, self._box_counts = batch.sequences["num_frames"], batch.tracks["num_boxes"]
        self._frame_sequence = owners(self._frame_counts)
        self._track_sequence = owners(batch.sequences["num_tracks"])
        self._box_track = owners(self._box_counts)
        self._box_sequence = self._track_sequence[self._box_track]

        self._exists, self._sizes = batch.frames["exists"], batch.frames["size"]
        self._frame, self._boxes = batch.boxes["frame"], batch.boxes["corners"]
        self._frame_row = starts(self._frame_counts)[self._box_sequence] + self._frame
        self._first_frame, self._last_frame = batch.track_bounds()
        self._spans = (self._last_frame - self._first_frame + 1).astype(np.int64)
        self._slot = (starts(self._spans) - self._first_frame)[self._box_track] + self._frame
        self._box_track_id = batch.tracks["id"][self._box_track]
        self._masked = np.flatnonzero(batch.boxes["mask"])
        self._masks = batch.boxes["mask"][self._masked]
        self._classify_boxes()

    def _classify_boxes(self) -> None:
        low, high = self._boxes[:, :2], self._boxes[:, 2:]
        self._valid = np.isfinite(self._boxes).all(axis=1) & (high > low).all(axis=1)
        self._present = self._valid & (self._marks["absent"] != 1)
        self._visible = self._present & (self._marks["obscured"] != 1)
        self._visible_counts = np.bincount(self._box_track[self._visible], minlength=len(self._box_counts))
        self._in_image = overlaps_image(self._boxes, self._sizes[self._frame_row])

    def tables(self, schemas: dict[str, pa.Schema]) -> dict[str, pa.Table]:
        """Return the rows of each table. `schemas` has the tables that the reader may add rows to."""
        columns = {
            "sequences": {"sequence": self._names, **self._sequences},
            "frames": self._frame_columns(),
            "tracks": self._track_columns(),
            "boxes": self._box_columns(),
            "masks": self._mask_columns(),
            "splits": {
                "sequence": self._names.take(owners(np.fromiter(map(len, self._sequences["lists"]), np.int64))),
                "split": [name for lists in self._sequences["lists"] for name in lists],
            },
        }
        parts = {name: [_table(TABLES[name], self._dataset, values)] for name, values in columns.items()}
        for name in {name for rows in filter(None, self._sequences["rows"]) for name in rows}:
            if name not in schemas:
                remedy = "Declare it in the reader's FACTS."
                raise FramedexError(f"The reader of {self._dataset} gives rows to an unknown table {name!r}. {remedy}")
            try:
                parts.setdefault(name, []).append(self._further_rows(name, schemas[name]))
            except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
                fault = f"The reader of {self._dataset} gives rows that do not fit the table {name} ({error})."
                raise FramedexError(f"{fault} Give each declared column a list of its type.") from error
        for name, own in self._own.items():
            parts[OWN[name]] = [pa.table({column: typed(values) for column, values in own.items()})]
        return {name: pa.concat_tables(tables) for name, tables in parts.items()}

    def slots(self) -> pa.Table:
        spans, slot = self._spans, self._slot
        slot_track = owners(spans)
        first_row = starts(self._frame_counts)[self._track_sequence] + self._first_frame
        frame_row = (first_row - starts(spans))[slot_track] + np.arange(len(slot_track))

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
        names, paths = self._sequences["name"], self._frames["path"]
        for owner, first, count in _groups(self._frame_sequence, ~self._exists):
            message = f"{count} of {self._frame_counts[owner]} frames are missing, from this one on; restore them"
            yield Problem(names[owner], paths[first], None, "missing_frames", "error", message)
        for owner, first, count in _groups(self._box_sequence, self._present & ~self._in_image):
            message = f"{count} boxes lie wholly outside the image, from this frame on, and are never drawn"
            yield Problem(names[owner], paths[self._frame_row[first]], None, "box_outside_image", "warning", message)
        for owner, first, count in _groups(self._track_sequence, self._visible_counts == 0):
            others = f" and {count - 1} more have" if count > 1 else " has"
            message = f"track {self._tracks['id'][first]}{others} no visible frame; check the labels"
            yield Problem(names[owner], None, None, "never_visible", "warning", message)

    def _frame_columns(self) -> dict[str, Any]:
        position = np.arange(len(self._frame_sequence)) - starts(self._frame_counts)[self._frame_sequence]
        spans = self._frames["zip_span"]
        return {
            "sequence": self._names.take(self._frame_sequence),
            "frame": position,
            **{name: self._frames[name] for name in ("number", "path", "exists", "mask_path")},
            "annotated": self._annotated(),
            "width": pa.array(self._sizes[:, 0], mask=self._sizes[:, 0] == 0),
            "height": pa.array(self._sizes[:, 1], mask=self._sizes[:, 1] == 0),
            "zip_offset": pa.array(spans[:, 0], mask=spans[:, 1] == 0),
            "zip_length": pa.array(spans[:, 1], mask=spans[:, 1] == 0),
        }

    def _annotated(self) -> np.ndarray:
        stated, is_labelled = self._frames["annotated"], self._frames["mask_path"].astype(bool)
        is_labelled[self._frame_row] = True
        annotated = np.where(np.isnan(stated), is_labelled, stated == 1)
        annotated[self._frame_row[self._valid]] = True
        return annotated

    def _track_columns(self) -> dict[str, Any]:
        return {
            "sequence": self._names.take(self._track_sequence),
            "track": self._tracks["id"],
            "category": self._tracks["category"],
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
            **{name: [getattr(mask, name) for mask in self._masks] for name in ("width", "height", "counts")},
        }

    def _further_rows(self, name: str, schema: pa.Schema) -> pa.Table:
        """Return what the sequences' `rows` hold for one table."""
        names: list[str] = []
        columns: dict[str, list[Any]] = {column: [] for column in schema.names[2:]}
        for sequence, frames, rows in zip(
            *(self._sequences[key] for key in ("name", "num_frames", "rows")), strict=True
        ):
            given = (rows or {}).get(name, {})
            if unknown := given.keys() - columns.keys():
                raise ValueError(f"{sequence} has an undeclared column {min(unknown)!r}")
            count, *others = set(map(len, given.values())) or {0}
            if others:
                raise ValueError(f"the columns of {sequence} differ in length")
            if any(frame is not None and not 0 <= frame < frames for frame in given.get("frame", ())):
                raise ValueError(f"a frame lies outside the {frames} frames of {sequence}")
            names += [sequence] * count
            for column, values in columns.items():
                values.extend(given.get(column, [None] * count))
        return _table(schema, self._dataset, {"sequence": names, **columns})


def _groups(owner_of: np.ndarray, chosen: np.ndarray) -> Iterable[tuple[int, int, int]]:
    """Yield (owner, first chosen row, number of chosen rows) for each owner that has any."""
    rows = np.flatnonzero(chosen)
    found, first, counts = np.unique(owner_of[rows], return_index=True, return_counts=True)
    return zip(found.tolist(), rows[first].tolist(), counts.tolist(), strict=True)
