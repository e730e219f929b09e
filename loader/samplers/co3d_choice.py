"""Which CO3D frames a loader keeps, and in which order. A frame is its row in the catalog."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

import numpy as np
import polars as pl

from indexer import FramedexError
from loader.catalog import Catalog
from loader.filtering import passing
from loader.samplers.co3d_lists import Subsets, subsets_of
from loader.samplers.frames import Conditions, chosen_and_on_disk, meeting


@dataclass(frozen=True)
class Filters:
    """The options of `recipes.co3d` of these names."""

    sort_frames: bool
    remove_empty_masks: bool
    subsets: tuple[str, ...] | None
    subset_list: str | None
    limit_category_to: tuple[str, ...]
    pick_sequence: tuple[str, ...]
    exclude_sequence: tuple[str, ...]
    limit_sequences_to: int
    n_frames_per_sequence: int
    limit_to: int
    seed: int


def choose(catalog: Catalog, filters: Filters) -> tuple[np.ndarray, Subsets]:
    """The rows that are kept, in order, and every row's subset."""
    subsets = subsets_of(catalog, filters.subset_list, filters.subsets)
    usable = _usable(catalog)
    conditions = dict(usable)
    if filters.remove_empty_masks:
        conditions["no mask mass above 1 (remove_empty_masks)"] = _column(catalog, pl.col("mask_mass") > 1)
    if filters.subsets is not None:
        conditions["outside `subsets`"] = subsets.code >= 0
    kept = meeting(catalog, conditions)

    # As in PyTorch3D, a sequence of empty masks counts towards `limit_sequences_to` unless there are `subsets`.
    counted = np.logical_and.reduce(list(usable.values())) if filters.subsets is None else kept
    has_frames = np.logical_or.reduceat(counted, catalog.sequences.first_row)
    kept &= np.repeat(_chosen_sequences(catalog, filters, has_frames), catalog.sequences.num_frames)
    rows = _in_order(catalog, np.flatnonzero(kept), filters.sort_frames)
    if not len(rows):
        raise FramedexError("limit_category_to, pick_sequence and exclude_sequence leave no frame. Check the names.")
    if filters.n_frames_per_sequence > 0:
        rows = np.concatenate(list(_thinned(catalog, rows, filters.n_frames_per_sequence, filters.seed)))
    return rows[: filters.limit_to if filters.limit_to > 0 else None], subsets


def _column(catalog: Catalog, values: pl.Expr) -> np.ndarray:
    return catalog.table("co3d_frames").select(values.fill_null(strategy="zero")).collect().to_series().to_numpy()


def _usable(catalog: Catalog) -> Conditions:
    """The loader's own choice, before the recipe's."""
    usable = chosen_and_on_disk(catalog)
    if (where := catalog.selection.where) is not None:
        keys = ["dataset", "sequence"]
        frames = pl.concat(
            [catalog.table("frames"), catalog.table("co3d_frames").drop(*keys, "frame")], how="horizontal"
        )
        for sequences in (catalog.table("sequences").select(*keys, "category"), catalog.table("co3d_sequences")):
            frames = frames.join(sequences, on=keys, how="left", maintain_order="left")
        usable["`where` is not true"] = passing(frames, where, "frame")
    return usable


def _chosen_sequences(catalog: Catalog, filters: Filters, has_frames: np.ndarray) -> np.ndarray:
    wanted = ~pl.col("sequence").is_in(pl.Series(filters.exclude_sequence, dtype=pl.String).implode())
    for column, names in (("category", filters.limit_category_to), ("sequence", filters.pick_sequence)):
        if names:
            wanted &= pl.col(column).is_in(names).fill_null(False)
    chosen = has_frames & catalog.table("sequences").select(wanted).collect().to_series().to_numpy()
    return chosen & (np.cumsum(chosen) <= filters.limit_sequences_to) if filters.limit_sequences_to > 0 else chosen


def _in_order(catalog: Catalog, rows: np.ndarray, sort_frames: bool) -> np.ndarray:
    sequence = catalog.sequences.owning(rows)
    file = catalog.table("co3d_sequences").select(pl.struct("dataset", "folder").rle_id()).collect().to_series()
    keys = [_column(catalog, pl.col("position"))[rows], file.to_numpy()[sequence]]
    if sort_frames:
        by_name = pl.Series(catalog.sequences.name).rank("ordinal").to_numpy()
        keys += [_column(catalog, pl.col("timestamp"))[rows], by_name[sequence]]
    return rows[np.lexsort(keys)]


def _thinned(catalog: Catalog, rows: np.ndarray, count: int, seed: int) -> Iterator[np.ndarray]:
    """PyTorch3D's draw, so that published evaluations keep their frames."""
    sequence = catalog.sequences.owning(rows)
    order = np.argsort(sequence, kind="stable")
    for places in sorted(np.split(order, np.flatnonzero(np.diff(sequence[order])) + 1), key=lambda places: places[0]):
        random = Random(name_seed(catalog.sequences.name[sequence[places[0]]].as_py()) + seed)
        yield rows[places[random.sample(range(len(places)), len(places))[:count]]]


def name_seed(name: str) -> int:
    return int.from_bytes(hashlib.sha1(name.encode(), usedforsecurity=False).digest())
