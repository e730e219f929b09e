"""Which single frames may be drawn."""

from functools import partial

import numpy as np
import polars as pl

from indexer import FramedexError
from indexer.filtering import column_tables, passing
from indexer.schema import Slot
from indexer.splits import lists_dividing_frames
from loader.choose.catalog import NOT_CHOSEN, WEIGHTLESS, Catalog, count_removed, explain_empty
from loader.choose.visible import object_counts


class EligibleFrames:
    """Collects the conditions that a frame must meet, starting with those of being chosen and on the disk.

    Some datasets hold out single frames, and have several lists that disagree on which. Training on one without a
    split is refused with the `remedy`, unless that is None.
    """

    def __init__(self, catalog: Catalog, remedy: str | None = "give the loader a split") -> None:
        for name in catalog.datasets if catalog.selection.training and remedy else ():
            if catalog.selection.splits[name] is None and (lists := lists_dividing_frames(catalog.index, name)):
                raise FramedexError(
                    f"{name} holds out some frames of its sequences, so {remedy} from: {', '.join(lists)}, all."
                )
        on_disk = catalog.frames.table.holds(np.asarray, "exists")
        self._catalog, self._conditions = catalog, {NOT_CHOSEN: _chosen(catalog), "missing from the disk": on_disk}

    def require(self, passes: np.ndarray, fault: str) -> None:
        """Add a condition, as one flag per row of `frames`. `fault` says what is wrong with those that fail it."""
        self._conditions[fault] = passes

    def require_where(self, frames: pl.LazyFrame) -> None:
        """Apply the loader's `where`, if it has one, to a table with one row per frame instead of to the boxes."""
        if (where := self._catalog.selection.choice.where) is not None:
            self.require(passing(frames, where, "frame"), "`where` is not true")

    def require_annotated(self, has_object: np.ndarray, needs_object: bool) -> np.ndarray:
        """Leave out the frames that would wrongly pass as empty, or else all empty ones. Return the annotated ones.

        `where` empties a frame by its boxes' and tracks' columns, but leaves it out by its own and its sequence's.
        """
        catalog = self._catalog
        self.require(annotated := catalog.frames.table.holds(np.asarray, "annotated"), "nobody annotated it")
        if needs_object:
            self.require(has_object, lacks_object(catalog))
        elif (where := catalog.selection.choice.where) is not None:
            could_pass = np.concatenate([_could_pass(catalog, name, where) for name in catalog.datasets])
            self.require(has_object | could_pass, "`where` is false")
        return annotated

    def flags(self) -> np.ndarray:
        """Return which frames meet every condition. A dataset without any is an error that counts each one's losses."""
        kept, sequences = np.logical_and.reduce(list(self._conditions.values())), self._catalog.sequences
        for number, name in enumerate(self._catalog.datasets):
            own = np.repeat(sequences.dataset == number, sequences.num_frames)
            if not (kept & own).any():
                removed = count_removed(own, self._faults())
                raise FramedexError(explain_empty(name, "frame", int(own.sum()), removed))
        return kept

    def _faults(self) -> list[tuple[str, np.ndarray]]:
        catalog, faults = self._catalog, [(fault, ~passes) for fault, passes in self._conditions.items()]
        if catalog.track_weights is not None:  # These would otherwise count as frames without an object.
            shown, left = (object_counts(catalog, catalog.drawable(Slot.PRESENT, each)) > 0 for each in (True, False))
            faults.insert(1, (WEIGHTLESS, shown & ~left))
        return faults


def lacks_object(catalog: Catalog, subject: str = "it") -> str:
    return f"{subject} has no object" + (" that passes `where`" if catalog.is_filtered else "")


def _could_pass(catalog: Catalog, dataset: str, where: pl.Expr) -> np.ndarray:
    """Return for each frame whether `where` is anything but false for a box of which nothing is known."""
    table = partial(catalog.index.table, dataset=dataset)
    tables = column_tables(table, "boxes", "frames", "tracks", "sequences")
    unknown = {
        column: pl.lit(None, table(name).collect_schema()[column])
        for column, name in tables.items()
        if name in ("boxes", "tracks") and column not in ("dataset", "sequence", "frame")
    }
    frames = table("frames").join(table("sequences"), ["dataset", "sequence"], "left", maintain_order="left")
    return passing(frames.with_columns(**unknown), where.fill_null(True), "frame")


def _chosen(catalog: Catalog) -> np.ndarray:
    chosen = np.repeat(catalog.sequences.chosen, catalog.sequences.num_frames)
    listed = chosen.copy()
    for number, name in enumerate(catalog.datasets):
        if (frames := catalog.selection.frames.get(name)) is not None:
            start = catalog.sequences.first_row[np.searchsorted(catalog.sequences.dataset, number)]
            listed[start : start + len(frames)] &= frames
    if not np.array_equal(listed, chosen):  # Two splits may hold other frames of the same sequences.
        catalog.chosen_frames = np.packbits(listed).tobytes()
    return listed
