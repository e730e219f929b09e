"""Single images: every frame of the chosen sequences, whether a still or part of a video."""

import numpy as np
import polars as pl

from indexer import FramedexError
from indexer.schema import Slot
from loader.catalog import Catalog
from loader.draws import Draws
from loader.plan import NONE, Plan
from loader.samplers.co3d_lists import in_splits
from loader.samplers.passes import MixedPasses, Passes
from loader.samplers.visible import VisibleFrames


class Images:
    """In shuffled passes, or else once in order. With `where`, a frame needs a present box that passes it."""

    def __init__(self, catalog: Catalog, *, shuffle: bool) -> None:
        self._sequences, self._labels = catalog.sequences, _labels(catalog)
        self._rows = _usable_rows(catalog)
        first_sequences = np.searchsorted(self._sequences.dataset, np.arange(1, len(catalog.datasets)))
        by_dataset = np.split(self._rows, np.searchsorted(self._rows, self._sequences.first_row[first_sequences]))
        for name, rows in zip(catalog.datasets, by_dataset, strict=True):
            if not len(rows):
                cause = "a box that passes `where`" if catalog.is_filtered else "its file on disk"
                raise FramedexError(f"No chosen frame of {name} has {cause}. Loosen the choice, or leave {name} out.")
        self._passes: Passes | MixedPasses | None = None
        if shuffle:
            self._passes = Passes(self._rows) if catalog.weights is None else MixedPasses(by_dataset, catalog.weights)
        self.length = len(self._rows)

    def plan(self, draws: Draws) -> Plan:
        row = (self._rows[draws.samples] if self._passes is None else self._passes.draw(draws))[:, None]
        sequence = np.searchsorted(self._sequences.first_row, row, side="right") - 1
        frame = row - self._sequences.first_row[sequence]
        return Plan(0, sequence, np.full_like(frame, NONE), frame, {"label": self._labels[sequence[:, 0]]})


def _usable_rows(catalog: Catalog) -> np.ndarray:
    usable = catalog.frames.table.whole("exists") & np.repeat(catalog.sequences.chosen, catalog.sequences.num_frames)
    rows = np.flatnonzero(usable & in_splits(catalog))
    if catalog.is_filtered:
        rows = rows[VisibleFrames.of_sequences(catalog, catalog.drawable(Slot.PRESENT)).members.holds(rows)]
    return rows.astype(np.uint32) if len(usable) < 2**32 else rows


def _labels(catalog: Catalog) -> np.ndarray:
    """A dataset without class numbers gets its categories' sorted positions. An image without a class gets -1."""
    position = pl.col("category").rank("dense").cast(pl.Int64) - 1
    label = pl.when(pl.col("label").count() > 0).then("label").otherwise(position).fill_null(NONE)
    labels = pl.concat(catalog.index.table("sequences", name).select(label) for name in catalog.datasets)
    return labels.collect().to_series().to_numpy()
