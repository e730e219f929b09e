"""One pass over CO3D's chosen frames: alone, with further views, or in given batches."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from indexer import FramedexError
from indexer.readers.co3d.lists import Entry
from loader.catalog import Catalog
from loader.draws import Draws
from loader.plan import Plan
from loader.samplers.co3d_choice import Filters, choose
from loader.samplers.co3d_lists import Subsets, among, locate, stored_batches
from loader.samplers.passes import InOrder, Passes


class Items(NamedTuple):
    """One pass: frames' `rows` in order and, for evaluation batches, each one's `batch`."""

    rows: np.ndarray
    batch: np.ndarray | None
    subsets: Subsets


@dataclass(frozen=True, eq=False)
class Listing:
    """Makes a catalog's items, for `catalog.shared`. `known_only` keeps each frame of a known type, once."""

    filters: Filters
    eval_batches: bool | str | list[list[Entry]]
    frames: list[Entry] | None
    remove_missing: bool
    known_only: bool = False

    def __call__(self, catalog: Catalog) -> Items:
        if catalog.weights is not None:
            raise FramedexError("co3d makes one pass, so datasets cannot have weights. Give a list of names.")
        rows, subsets = choose(catalog, self.filters)
        batch = None
        if self.frames is not None:
            entries = among(locate(catalog, [self.frames]), np.arange(len(subsets.code)), not self.remove_missing)
            rows = among(entries, rows, required=False)["row"].to_numpy()
        if self.known_only:
            rows = _known(catalog, rows, subsets)
        elif self.eval_batches is not False:
            entries = among(self._batches(catalog), rows, not self.remove_missing)
            rows, batch = entries["row"].to_numpy(), entries["batch"].rle_id().to_numpy().astype(np.int64)
        rows = rows.astype(np.int64)
        catalog.further_digests["choice"] = hashlib.sha256(rows.data).hexdigest()[:32]
        return Items(rows, batch, subsets)

    def _batches(self, catalog: Catalog) -> pl.DataFrame:
        if isinstance(self.eval_batches, list):
            return locate(catalog, self.eval_batches)
        name = self.eval_batches if isinstance(self.eval_batches, str) else self.filters.subset_list
        return stored_batches(catalog, name, self.remove_missing)


def _known(catalog: Catalog, rows: np.ndarray, subsets: Subsets) -> np.ndarray:
    """v1 says so in the set list, and v2 in the annotation."""
    is_known = pl.col("frame_type").str.ends_with("known").fill_null(False)
    annotated = catalog.table("co3d_frames").select(is_known).collect().to_series().to_numpy()
    listed = np.array([*(name.endswith("known") for name in subsets.names), False])[subsets.code]
    if not (known := (annotated | listed)[rows]).any():
        raise FramedexError('No chosen frame has a type that ends in "known". Choose other subsets.')
    return rows[known]


class Co3dFrames:
    """With `views`, each frame comes first in one sample, and the others are drawn from its sequence."""

    def __init__(self, catalog: Catalog, listing: Listing, shuffle: bool, views: int | None) -> None:
        self._sequences, self._views = catalog.sequences, views or 1
        self._rows, self._batch, _ = catalog.shared(listing)
        if self._views > 1:
            self._keep_long_sequences()
        self.length = len(self._rows)
        self._passes = (Passes if shuffle else InOrder)(np.arange(self.length))
        self.batch_bounds = None if self._batch is None else np.flatnonzero(np.diff(self._batch, prepend=-1, append=-1))

    def _keep_long_sequences(self) -> None:
        self._pool = np.unique(self._rows)
        self._counts = np.bincount(self._sequences.owning(self._pool))
        self._rows = self._rows[self._counts[self._sequences.owning(self._rows)] >= self._views]
        if not len(self._rows):
            raise FramedexError(f"views={self._views}, but no sequence has over {self._counts.max()} chosen frames.")

    def plan(self, draws: Draws) -> Plan:
        item = self._passes.draw(draws)
        rows = self._with_others(self._rows[item], draws) if self._views > 1 else self._rows[item, None]
        plan = Plan.of_rows(self._sequences, rows)
        if self._batch is not None:
            plan.extras["eval_batch"] = self._batch[item]
        return plan

    def _with_others(self, first: np.ndarray, draws: Draws) -> np.ndarray:
        sequence = self._sequences.owning(first)
        start = np.searchsorted(self._pool, self._sequences.first_row[sequence])
        taken = np.searchsorted(self._pool, first)[:, None]
        for view in range(1, self._views):
            drawn = start + draws.below(f"view {view}", self._counts[sequence] - view)
            for earlier in np.sort(taken, axis=1).T:  # Step over the places already taken.
                drawn += drawn >= earlier
            taken = np.column_stack([taken, drawn])
        return self._pool[taken]
