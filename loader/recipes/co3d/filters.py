"""Which CO3D frames a loader keeps, and in which order. A frame is its row in the catalog."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
import polars as pl

from loader.parts import Catalog, EligibleFrames, FramedexError, checks
from loader.recipes.co3d.lists import Subsets, sequences_of, subsets_of


@dataclass(frozen=True, kw_only=True)
class Filters:
    """These options choose the frames, and mean what they do in PyTorch3D. `subset_list` is a name or a file."""

    sort_frames: bool = False
    remove_empty_masks: bool = True
    subsets: checks.Names | None = None
    subset_list: str | Path | None = None
    limit_category_to: checks.Names = ()
    pick_sequence: checks.Names = ()
    exclude_sequence: checks.Names = ()
    limit_sequences_to: int = 0
    n_frames_per_sequence: int = -1
    limit_to: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        limits = "limit_sequences_to", "n_frames_per_sequence", "limit_to"
        checks.check_whole(-1, **{name: getattr(self, name) for name in limits})
        checks.check_whole(-(2**63), seed=self.seed)
        if isinstance(self.subset_list, Path):
            object.__setattr__(self, "subset_list", self.subset_list.absolute())


def choose(catalog: Catalog, filters: Filters, lists_frames: bool) -> tuple[np.ndarray, Subsets]:
    """Return the rows that are kept, in order, and every row's subset. `lists_frames` says that the user names them."""
    wanted = None if filters.subsets is None else checks.as_names(filters.subsets) or None
    remedy = "give the recipe subsets=, or the loader a split" if wanted is None and not lists_frames else None
    eligible = EligibleFrames(catalog, remedy)
    subsets = subsets_of(catalog, None if filters.subset_list is None else str(filters.subset_list), wanted)
    eligible.require_where(_frames_with_sequences(catalog))
    usable = eligible.flags()
    if filters.remove_empty_masks:
        eligible.require(frame_values(catalog, pl.col("mask_mass") > 1), "no mask mass above 1 (remove_empty_masks)")
    if wanted is not None:
        eligible.require(subsets.code >= 0, "outside `subsets`")
    kept = eligible.flags()

    # As in PyTorch3D, a sequence of empty masks counts towards `limit_sequences_to` unless there are `subsets`.
    counted = usable if wanted is None else kept
    has_frames = np.logical_or.reduceat(counted, catalog.sequences.first_row)
    kept &= np.repeat(_chosen_sequences(catalog, filters, has_frames), catalog.sequences.num_frames)
    rows = _in_order(catalog, np.flatnonzero(kept), filters.sort_frames)
    if not len(rows):
        raise FramedexError("limit_category_to, pick_sequence and exclude_sequence leave no frame. Check the names.")
    if filters.n_frames_per_sequence > 0:
        rows = np.concatenate(list(_thinned(catalog, rows, filters.n_frames_per_sequence, filters.seed)))
    return rows[: filters.limit_to if filters.limit_to > 0 else None], subsets


def frame_values(catalog: Catalog, values: pl.Expr) -> np.ndarray:
    """Return an expression over `co3d_frames` for every row, with zero or false where it is null."""
    return catalog.table("co3d_frames").select(values.fill_null(strategy="zero")).collect().to_series().to_numpy()


def _frames_with_sequences(catalog: Catalog) -> pl.LazyFrame:
    """Return one row per frame, with all that `where` sees."""
    keys = ["dataset", "sequence"]
    frames = catalog.table("frames")
    further = catalog.table("co3d_frames").drop(frames.collect_schema().names(), strict=False)
    frames = pl.concat([frames, further], how="horizontal")
    for sequences in (catalog.table("sequences"), catalog.table("co3d_sequences")):
        frames = frames.join(sequences, on=keys, how="left", maintain_order="left")
    return frames


def _chosen_sequences(catalog: Catalog, filters: Filters, has_frames: np.ndarray) -> np.ndarray:
    wanted = ~pl.col("sequence").is_in(pl.Series(checks.as_names(filters.exclude_sequence), dtype=pl.String).implode())
    for column, names in (("category", filters.limit_category_to), ("sequence", filters.pick_sequence)):
        if names := checks.as_names(names):
            wanted &= pl.col(column).is_in(names).fill_null(False)
    chosen = has_frames & catalog.table("sequences").select(wanted).collect().to_series().to_numpy()
    return chosen & (np.cumsum(chosen) <= filters.limit_sequences_to) if filters.limit_sequences_to > 0 else chosen


def _in_order(catalog: Catalog, rows: np.ndarray, sort_frames: bool) -> np.ndarray:
    sequence = catalog.sequences.owning(rows)
    keys = [frame_values(catalog, pl.col("position"))[rows], sequences_of(catalog)["file"].to_numpy()[sequence]]
    if sort_frames:
        by_name = pl.Series(catalog.sequences.name).rank("ordinal").to_numpy()
        keys += [frame_values(catalog, pl.col("timestamp"))[rows], by_name[sequence]]
    return rows[np.lexsort(keys)]


def _thinned(catalog: Catalog, rows: np.ndarray, count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield each sequence's rows by PyTorch3D's own draw, so that published evaluations keep their frames."""
    sequence = catalog.sequences.owning(rows)
    order = np.argsort(sequence, kind="stable")
    for places in sorted(np.split(order, np.flatnonzero(np.diff(sequence[order])) + 1), key=lambda places: places[0]):
        random = Random(name_seed(catalog.sequences.name[sequence[places[0]]].as_py()) + seed)
        yield rows[places[random.sample(range(len(places)), len(places))[:count]]]


def name_seed(name: str) -> int:
    return int.from_bytes(hashlib.sha1(name.encode(), usedforsecurity=False).digest())
