"""Hard negatives and positives from the mined neighbour table, within the loader's choice of data."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from indexer import FramedexError
from indexer.mining.store import Mined
from indexer.schema import Slot
from loader.catalog import Catalog
from loader.draws import Draws, hashed
from loader.plan import NONE, Plan, Sampler

# A negative is one of its track's few nearest items, out of those around the one that the table holds.
_ITEMS_COMPARED, _NEAR_ITEMS = 16, 3
_EMBEDDINGS_PROBED = 64  # Another embedder changes them all, so a few tell.


@dataclass(frozen=True)
class NegativeRule:
    """Negatives come from the `nearest_tracks`. `exclude_own_dataset` holds for all references, or for those of
    the named datasets."""

    nearest_tracks: int
    exclude_own_dataset: bool | tuple[str, ...]
    exclude_own_video: bool


class MinedItems:
    """`track` and `frame` place each mined item in the catalog; `track` is NONE outside the chosen datasets."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self.mined = catalog, Mined(catalog.index, catalog.datasets)
        tracks = catalog.table("tracks").with_row_index("row")
        items = self.mined.items().lazy().join(tracks, ["dataset", "sequence", "track"], "left", maintain_order="left")
        placed = items.select(pl.col("row").cast(pl.Int64).fill_null(NONE), "frame").collect()
        self.track, self.frame = placed["row"].to_numpy(), placed["frame"].to_numpy()
        probe = self.mined.embeddings[:: max(len(self.track) // _EMBEDDINGS_PROBED, 1)]
        content = self.track.tobytes() + self.frame.tobytes() + probe.tobytes()
        catalog.further_digests["mining"] = hashlib.sha256(content).hexdigest()[:32]

        chosen = np.flatnonzero(self.track != NONE)
        self._every = _ByTrack(chosen, self.track, len(catalog.tracks.id))
        slots = catalog.tracks.slot(self.track[chosen], self.frame[chosen])
        self._allowed = _ByTrack(
            chosen[catalog.drawable(Slot.PRESENT).holds(slots)], self.track, len(catalog.tracks.id)
        )
        with_items = catalog.sequences.dataset[catalog.tracks.sequence[self._allowed.count > 0]]
        if without := sorted(set(catalog.datasets) - {catalog.datasets[each] for each in np.unique(with_items)}):
            raise FramedexError(
                f"No mined item of {', '.join(without)} is in the chosen split and passes the filter. "
                f"Run `framedex mine {catalog.index.path}` with that split."
            )

    def frame_rows(self, items: np.ndarray | int) -> np.ndarray:
        catalog = self._catalog
        return catalog.sequences.first_row[catalog.tracks.sequence[self.track[items]]] + self.frame[items]

    def positives(self, track: int, count: int, key: int) -> np.ndarray:
        """Up to `count` different items of the track."""
        return _some(self._allowed.of(track), count, key)

    def negatives(self, track: int, frame: int, count: int, rule: NegativeRule, key: int) -> np.ndarray:
        """Up to `count` items near that box, each of another track. A track without items has none."""
        own = self._every.of(track)
        if not len(own):
            return own
        query = own[np.abs(self.frame[own] - frame).argmin()]
        found = self.mined.neighbours[query]
        usable = np.flatnonzero((found != NONE) & self._may_serve(self.track[found], track, rule))
        nearest = usable[np.argsort(self.mined.distances[query][usable], kind="stable")[: rule.nearest_tracks]]
        return self._near_items(query, _some(found[nearest], count, key), key + 1)

    def _may_serve(self, others: np.ndarray, track: int, rule: NegativeRule) -> np.ndarray:
        sequence_of, dataset_of = self._catalog.tracks.sequence, self._catalog.sequences.dataset
        dataset, crossing = dataset_of[sequence_of[track]], rule.exclude_own_dataset
        serves = (others != NONE) & (self._allowed.count[others] > 0)
        if crossing if isinstance(crossing, bool) else self._catalog.datasets[dataset] in crossing:
            serves &= dataset_of[sequence_of[others]] != dataset
        if rule.exclude_own_video:
            serves &= sequence_of[others] != sequence_of[track]
        return serves

    def _near_items(self, query: int, nearest: np.ndarray, key: int) -> np.ndarray:
        allowed, tracks, place = self._allowed, self.track[nearest], np.arange(_ITEMS_COMPARED)
        start, count = allowed.start[tracks], allowed.count[tracks]
        centred = np.searchsorted(allowed.items, nearest) - _ITEMS_COMPARED // 2
        first = np.maximum(np.minimum(centred, start + count - _ITEMS_COMPARED), start)
        items = allowed.items[first[:, None] + np.minimum(place, count[:, None] - 1)]
        offsets = self.mined.embeddings[items] - self.mined.embeddings[query]
        distances = np.where(place < count[:, None], np.einsum("ijk,ijk->ij", offsets, offsets), np.inf)
        rank = hashed(key, np.arange(len(items))) % np.minimum(count, _NEAR_ITEMS).astype(np.uint64)
        rows = np.arange(len(items))
        return items[rows, np.argsort(distances, axis=1, kind="stable")[rows, rank]]


class _ByTrack:
    """Some items, in rising order. Those of one track are consecutive."""

    def __init__(self, items: np.ndarray, track_of: np.ndarray, tracks: int) -> None:
        self.items, self.start = items, np.zeros(tracks, np.int64)
        self.count = np.bincount(track_of[items], minlength=tracks)
        owners, firsts = np.unique(track_of[items], return_index=True)
        self.start[owners] = firsts

    def of(self, track: int) -> np.ndarray:
        return self.items[self.start[track] : self.start[track] + self.count[track]]


def _some(values: np.ndarray, count: int, key: int) -> np.ndarray:
    return values[np.argsort(hashed(key, np.arange(len(values))))[:count]]


def check_mined(rule: NegativeRule, catalog: Catalog) -> None:
    catalog.shared(MinedItems)
    named = () if isinstance(rule.exclude_own_dataset, bool) else rule.exclude_own_dataset
    if unknown := set(named) - set(catalog.index.datasets):
        raise FramedexError(f"exclude_own_dataset names {min(unknown)!r}; the index has {catalog.index.datasets}.")
    if len(catalog.datasets) == 1 and (rule.exclude_own_dataset is True or catalog.datasets[0] in named):
        raise FramedexError("exclude_own_dataset leaves no negatives, since one dataset is chosen. Choose more.")


class NegativeTargets:
    """Another sampler's plan, with a `share` of its targets replaced by hard negatives of the first reference."""

    def __init__(
        self, catalog: Catalog, sampler: Callable[[Catalog], Sampler], share: float, rule: NegativeRule
    ) -> None:
        check_mined(rule, catalog)
        self._catalog, self._sampler, self._share, self._rule = catalog, sampler(catalog), share, rule
        self.length = self._sampler.length

    def plan(self, draws: Draws) -> Plan:
        plan, items = self._sampler.plan(draws), self._catalog.shared(MinedItems)
        track, frame, first = plan.track.copy(), plan.frame.copy(), plan.references
        wanted = (draws.uniform("negative", frame.shape[1] - first) < self._share) & (frame[:, first:] != NONE)
        replaced, keys = np.zeros(frame.shape, bool), (draws.bits("negatives") >> 1).tolist()
        for row in np.flatnonzero(wanted.any(axis=1)).tolist():
            places = first + np.flatnonzero(wanted[row])
            found = items.negatives(track[row, 0], frame[row, 0], len(places), self._rule, keys[row])
            chosen = row, places[: len(found)]
            track[chosen], frame[chosen], replaced[chosen] = items.track[found], items.frame[found], True
        sequence = np.where(replaced, self._catalog.tracks.sequence[track], plan.sequence)
        extras = _with_replaced_frames(plan.extras, replaced, first) | {"is_positive": ~replaced[:, first:]}
        return replace(plan, sequence=sequence, track=track, frame=frame, extras=extras)


def _with_replaced_frames(extras: dict[str, np.ndarray], replaced: np.ndarray, first: int) -> dict[str, np.ndarray]:
    """A clip's flags now describe the negative's box, and its frame shows none of the sample's objects."""
    changed = dict(extras)
    for key in extras.keys() & {"target_valid", "target_visible", "target_visible_ratio"}:
        changed[key] = np.where(replaced[:, first:], True, extras[key])
    if "object_visible" in extras:
        changed["object_visible"] = extras["object_visible"] & ~replaced[..., None]
    return changed
