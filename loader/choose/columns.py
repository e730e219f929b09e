"""The loader's `columns`: values from the tables for each frame of a batch."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from indexer import FramedexError
from indexer.filtering import column_tables
from indexer.schema import ARRAYS, Slot
from loader.batches import Batch
from loader.choose.slot_set import SlotSet
from loader.record import NONE, Record


class Columns:
    """Looks up `<role>_<column>` for each of `names`. `example` is any record of the recipe's sampler.

    Where there is no value, as in a clip's padding, it is NaN, None, -1 or False. `objects` is the paint step that puts
    all of a frame's objects in slots, if there is one. A box's or a track's column then has a value for each slot.
    """

    def __init__(self, names: tuple[str, ...], example: Record, objects: Any = None) -> None:
        catalog, has_tracks = example.catalog, objects is not None or (example.track != NONE).any()
        tables = column_tables(catalog.table, *("boxes", "frames", "tracks") if has_tracks else ["frames"], "sequences")
        # These are in several tables. The smallest one has them even for a frame without a box.
        tables |= {"dataset": "sequences", "sequence": "sequences", "frame": "frames"}
        tables |= {"track": "tracks"} if has_tracks else {}
        if unknown := [name for name in names if name not in tables]:
            hint = "" if has_tracks else " This recipe's frames are about no one object, so they have no box or track."
            raise FramedexError(f"There is no column {unknown[0]!r}.{hint} columns can name: {', '.join(tables)}.")
        self._tables, self._values = {name: tables[name] for name in names}, {}
        self._objects = objects
        self._by_slot = [name for name in names if objects and tables[name] in ("boxes", "tracks")]
        for name, table in self._tables.items():
            _refuse_nulls(example, table, name)
            if table != "frames" or name not in ARRAYS["frames"].names:  # Those are mapped, and shared between ranks.
                self._values[name] = catalog.table(table).select(name).collect().to_series().rechunk().to_arrow()
        if "boxes" in self._tables.values():
            self._annotated = SlotSet(catalog.slots.holds(lambda flags: flags & np.uint8(Slot.ANNOTATED) > 0, "flags"))

    def __call__(self, record: Record) -> Batch:
        """Return the columns that have one value for each frame, (n, K)."""
        result: Batch = {}
        for name in (name for name in self._tables if name not in self._by_slot):
            rows = np.where(record.frame == NONE, NONE, self._rows(record, name, record.track, record.frame))
            result |= record.split(name, self._cells(record, name, rows))
        return {key: values.tolist() if values.dtype == object else values for key, values in result.items()}

    def of_slots(self, record: Record) -> Batch:
        """Return the others, (n, T, N). An empty slot holds 0, as joining samples pads, and lists end before it."""
        result: Batch = {}
        if self._by_slot:
            track, frame = np.broadcast_arrays(self._objects.slots(record).tracks[:, None], record.frame[..., None])
            is_filled = track != NONE
            for name in self._by_slot:
                values = self._cells(record, name, self._rows(record, name, track, frame))
                values[~is_filled] = 0
                as_lists = (own[:, filled[0]].tolist() for own, filled in zip(values, is_filled, strict=True))
                result[f"target_{name}"] = list(as_lists) if values.dtype == object else values
        return result

    def _cells(self, record: Record, name: str, rows: np.ndarray) -> np.ndarray:
        found, is_mapped = rows[rows != NONE], name not in self._values
        cells = record.catalog.frames.table.take(name, found) if is_mapped else self._values[name].take(found)
        values = _blank(cells.type, rows.shape)
        values[rows != NONE] = cells.to_pylist() if values.dtype == object else cells.to_numpy(zero_copy_only=False)
        return values

    def _rows(self, record: Record, name: str, track: np.ndarray, frame: np.ndarray) -> np.ndarray:
        if (table := self._tables[name]) != "boxes":
            return {"sequences": record.sequence, "tracks": track, "frames": record.rows}[table]
        tracks = record.catalog.tracks
        if not len(tracks.id):
            return track
        slots = tracks.slot(track, frame)
        has_box = (track != NONE) & tracks.reaches(track, frame) & self._annotated.holds(slots)
        return np.where(has_box, self._annotated.rank(slots), NONE)


def _blank(type: pa.DataType, shape: tuple[int, ...]) -> np.ndarray:
    if pa.types.is_floating(type):
        return np.full(shape, np.nan, f"float{type.bit_width}")
    if pa.types.is_integer(type):
        return np.full(shape, NONE, np.int64)
    return np.zeros(shape, bool) if pa.types.is_boolean(type) else np.full(shape, None)


def _refuse_nulls(example: Record, table: str, name: str) -> None:
    """A tensor of whole numbers or flags cannot hold a null, and any stand-in would be misread."""
    catalog, keys = example.catalog, ["dataset", "sequence"]
    rows = catalog.table(table)
    if not (dtype := rows.collect_schema()[name]).is_integer() and dtype != pl.Boolean:
        return
    chosen = catalog.table("sequences").select(keys).collect().filter(catalog.sequences.chosen)
    for dataset, sequence in (
        rows.filter(pl.col(name).is_null()).join(chosen.lazy(), keys, "semi").select(keys).head(1).collect().rows()
    ):
        raise FramedexError(
            f"The column {name!r} is null in {dataset}, as in {sequence}, and a tensor of {dtype} cannot hold that. "
            "Leave out the column or the dataset, or join batches.plan() to the index's table."
        )
