"""One pass over CO3D's chosen frames: alone, with further views, or in given batches."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from loader.parts import Catalog, Draws, FramedexError, Passes, Record, Sampler, checks
from loader.recipes.co3d import lists
from loader.recipes.co3d.filters import Filters, choose, frame_values
from loader.recipes.co3d.lists import Batches, Frames, Subsets


@dataclass(frozen=True, kw_only=True)
class Order:
    """These options say how the chosen frames become samples.

    Attributes:
        shuffle: Train on them. It needs `subsets` or a split, and gives all ranks as many batches.
        views: Each sample has this many frames of one sequence.
        frames: Load only the frames in this list.
        eval_batches: Yield the dataset's evaluation batches, or the given ones, whatever the loader's `batch_size`.
            A given batch lists frames, or their positions among the chosen frames.
        eval_batch_index: PyTorch3D's name for `eval_batches` that list frames.
        remove_missing_indices: Drop the listed frames that are missing, instead of raising.
    """

    shuffle: bool = False
    views: int | None = None
    frames: Frames | None = None
    eval_batches: bool | str | Batches | None = False
    eval_batch_index: Iterable[Frames] | None = None
    remove_missing_indices: bool = False

    def __post_init__(self) -> None:
        checks.check_whole(1, views=1 if self.views is None else self.views)
        batches = False if self.eval_batches is None else self.eval_batches
        if self.eval_batch_index is not None:
            if batches is not False:
                raise ValueError("eval_batches and eval_batch_index both give the batches, so leave out one of them")
            batches = self.eval_batch_index
        object.__setattr__(
            self, "eval_batches", batches if isinstance(batches, bool | str) else lists.batches_of(batches)
        )
        object.__setattr__(self, "eval_batch_index", None)
        if batches is not False and (self.shuffle or self.views or self.frames is not None):
            raise ValueError("eval_batches fixes the frames and their order, so leave out shuffle, views and frames")
        if self.frames is not None:
            object.__setattr__(self, "frames", lists.entries_of(self.frames))

    def unused(self) -> dict[str, str]:
        is_listed = self.frames is not None or self.eval_batches is not False
        return {} if is_listed else {"remove_missing_indices": "without frames or eval_batches"}


class Listed(NamedTuple):
    """One pass: frames' `rows` in order and, for evaluation batches, each one's `batch`."""

    rows: np.ndarray
    batch: np.ndarray | None
    subsets: Subsets


@dataclass(frozen=True, eq=False)
class Listing:
    """Lists a catalog's frames, for `catalog.shared`. `known_only` keeps each frame of a known type, once."""

    filters: Filters
    order: Order
    known_only: bool = False

    def __call__(self, catalog: Catalog) -> Listed:
        if catalog.weights is not None:
            raise FramedexError("co3d makes one pass, so datasets cannot have weights. Give a list of names.")
        rows, subsets = choose(catalog, self.filters, lists_frames=self.order.frames is not None)
        batch = None
        if self.order.frames is not None:
            entries = lists.locate(catalog, [lists.entries_of(self.order.frames)])
            entries = lists.among(entries, np.arange(len(subsets.code)), not self.order.remove_missing_indices)
            rows = lists.among(entries, rows, required=False)["row"].to_numpy()
        if self.known_only:
            rows = _known(catalog, rows, subsets)
        elif self.order.eval_batches is not False:
            rows, batch = self.batches(catalog, rows)
        rows = rows.astype(np.int64)
        catalog.further_settings["choice"] = hashlib.sha256(rows.data).hexdigest()[:32]
        return Listed(rows, batch, subsets)

    def batches(self, catalog: Catalog, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the evaluation batches' frames, which are among the `chosen`, and each one's batch."""
        given, required = self.order.eval_batches, not self.order.remove_missing_indices
        if not isinstance(given, list):
            name = given if isinstance(given, str) else self.filters.subset_list
            entries = lists.stored_batches(catalog, None if name is None else str(name), required)
        elif any(isinstance(each, int) for batch in given for each in batch):
            entries = lists.at_positions(given, chosen, required)
        else:
            entries = lists.locate(catalog, given)
        entries = lists.among(entries, chosen, required)
        return entries["row"].to_numpy(), entries["batch"].rle_id().to_numpy().astype(np.int64)


def _known(catalog: Catalog, rows: np.ndarray, subsets: Subsets) -> np.ndarray:
    """v1 says so in the set list, and v2 in the annotation."""
    annotated = frame_values(catalog, pl.col("frame_type").str.ends_with("known"))
    listed = np.array([*(name.endswith("known") for name in subsets.names), False])[subsets.code]
    if not (known := (annotated | listed)[rows]).any():
        raise FramedexError('No chosen frame has a type that ends in "known". Choose other subsets.')
    return rows[known]


@dataclass
class Co3dFrames(Sampler):
    """With `views`, each frame comes first in one sample, and the others are drawn from its sequence."""

    listing: Listing

    def prepare(self, catalog: Catalog) -> None:
        self._catalog, self._sequences, self._views = catalog, catalog.sequences, self.listing.order.views or 1
        self._rows, self._batch, _ = catalog.shared(self.listing)
        if self._views > 1:
            self._keep_long_sequences()
        self.length = len(self._rows)
        self._passes = Passes(np.arange(self.length)) if self.listing.order.shuffle else None
        self.batch_bounds = None if self._batch is None else np.flatnonzero(np.diff(self._batch, prepend=-1, append=-1))

    def _keep_long_sequences(self) -> None:
        self._pool = np.unique(self._rows)
        self._counts = np.bincount(self._sequences.owning(self._pool))
        self._rows = self._rows[self._counts[self._sequences.owning(self._rows)] >= self._views]
        if not len(self._rows):
            raise FramedexError(f"views={self._views}, but no sequence has over {self._counts.max()} chosen frames.")

    def __call__(self, draws: Draws) -> Record:
        item = draws.samples if self._passes is None else self._passes.draw(draws)
        rows = self._with_others(self._rows[item], draws) if self._views > 1 else self._rows[item, None]
        record = Record.of_rows(self._catalog, rows)
        if self._batch is not None:
            record.batch["eval_batch"] = self._batch[item]
        return record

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
