"""Single images: every frame of the chosen sequences, whether a still or part of a video."""

import numpy as np
import polars as pl

from indexer.schema import Slot
from loader.catalog import Catalog
from loader.draws import Draws
from loader.plan import NONE, Plan
from loader.samplers.frames import Conditions, chosen_and_on_disk, meeting
from loader.samplers.passes import InOrder, shuffled_passes
from loader.samplers.visible import VisibleFrames


class Images:
    """In shuffled passes, or else once in order. With `where`, a frame needs a present box that passes it."""

    def __init__(self, catalog: Catalog, *, shuffle: bool) -> None:
        self._sequences, self._labels = catalog.sequences, _labels(catalog)
        kept = meeting(catalog, _conditions(catalog))
        rows = np.flatnonzero(kept).astype(np.uint32 if len(kept) < 2**32 else np.int64)
        dataset = np.repeat(self._sequences.dataset, self._sequences.num_frames)[kept]
        self._passes = shuffled_passes(rows, dataset, catalog.weights) if shuffle else InOrder(rows)
        self.length = len(rows)

    def plan(self, draws: Draws) -> Plan:
        plan = Plan.of_rows(self._sequences, self._passes.draw(draws)[:, None])
        plan.extras["label"] = self._labels[plan.sequence[:, 0]]
        return plan


def _conditions(catalog: Catalog) -> Conditions:
    conditions = chosen_and_on_disk(catalog)
    if catalog.is_filtered:
        shown = VisibleFrames.of_sequences(catalog, catalog.drawable(Slot.PRESENT)).members
        conditions["no present box passes `where`"] = shown.holds(np.arange(len(catalog.frames.table)))
    return conditions


def _labels(catalog: Catalog) -> np.ndarray:
    """A dataset without class numbers gets its categories' sorted positions. An image without a class gets -1."""
    position = pl.col("category").rank("dense").cast(pl.Int64) - 1
    label = pl.when(pl.col("label").count() > 0).then("label").otherwise(position).fill_null(NONE)
    labels = pl.concat(catalog.index.table("sequences", name).select(label) for name in catalog.datasets)
    return labels.collect().to_series().to_numpy()
