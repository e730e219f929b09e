"""Hard negatives and positives from the mined neighbour table, within the loader's choice of data."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from indexer import FramedexError
from indexer.footage import footage_numbers
from indexer.mining.search import TRACKS_PER_GROUP, group_members
from indexer.mining.store import Mined
from indexer.schema import Slot
from indexer.store.mapped import MappedArray
from loader.arguments import Names, as_names, check_whole
from loader.choose.catalog import Catalog
from loader.choose.sampler import Sampler
from loader.draws import Draws, hashed
from loader.record import NONE, Record

# A negative is one of its track's few nearest items, out of those around the one that the table holds.
_ITEMS_COMPARED, _NEAR_ITEMS = 16, 3
_REFERENCES_PROBED = 500
_EMBEDDINGS_PROBED = 64  # for format 1, whose files have no checksums


class AtMost(int):
    """A default count, which a small mining may fall short of. One that the user gives must be possible."""


@dataclass(frozen=True)
class NegativeRule:
    """Says where negatives may come from. For None, the number of `nearest_tracks` grows with the mining.

    `exclude_own_dataset` holds for all references, or for those of the named datasets. `shown` takes boxes (..., 4)
    and returns the regions of their frames that negatives made from them would show.
    """

    nearest_tracks: int | None
    exclude_own_dataset: bool | Names
    exclude_own_video: bool
    shown: Callable[[np.ndarray], np.ndarray]

    def __post_init__(self) -> None:
        check_whole(1, nearest_tracks=1 if self.nearest_tracks is None else self.nearest_tracks)
        if not isinstance(self.exclude_own_dataset, bool):
            object.__setattr__(self, "exclude_own_dataset", as_names(self.exclude_own_dataset))

    def leaves_dataset(self, dataset: str) -> bool:
        crossing = self.exclude_own_dataset
        return crossing if isinstance(crossing, bool) else dataset in crossing


class MinedItems:
    """The mined boxes, each with its `track` and `frame` in the catalog. `track` is NONE in datasets not chosen."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self.mined = catalog, Mined(catalog.index, catalog.datasets)
        tracks = catalog.table("tracks").select("dataset", "sequence", "track").with_row_index("row")
        items = self.mined.items().lazy().join(tracks, ["dataset", "sequence", "track"], "left", maintain_order="left")
        placed = items.select(pl.col("row").cast(pl.Int64).fill_null(NONE), "frame").collect()
        self.track, self.frame = placed["row"].to_numpy(), placed["frame"].to_numpy()
        probe = self.mined.embeddings[:: max(len(self.track) // _EMBEDDINGS_PROBED, 1)]
        content = self.track.tobytes() + self.frame.tobytes() + probe.tobytes()
        catalog.further_settings["mining"] = hashlib.sha256(content).hexdigest()[:32]
        self.note_in_state("mined_neighbours", self.mined.embeddings, self.mined.neighbours)

        chosen = np.flatnonzero(self.track != NONE)
        self._every = _ByTrack(chosen, self.track, len(catalog.tracks.id))
        slots = catalog.tracks.slot(self.track[chosen], self.frame[chosen])
        self._allowed = _ByTrack(
            chosen[catalog.drawable(Slot.PRESENT).holds(slots)], self.track, len(catalog.tracks.id)
        )
        self._sequence, self._dataset = catalog.tracks.sequence, catalog.sequences.dataset[catalog.tracks.sequence]
        footage = footage_numbers(catalog.index)
        self._footage = np.concatenate([footage[name] for name in catalog.datasets])[self._sequence]
        # Each footage is named by its first track, since its number changes with the index's other datasets.
        _, first_track, group = np.unique(self._footage, return_index=True, return_inverse=True)
        catalog.further_settings["footage"] = hashlib.sha256(first_track[group].tobytes()).hexdigest()[:32]
        boxes = catalog.table("tracks").select("num_boxes").collect()["num_boxes"].to_numpy()
        self._is_dense = (boxes > 1) & (boxes == catalog.tracks.slot_stop - catalog.tracks.slot_start)
        self.tracks = np.flatnonzero(self._allowed.count)
        self._default_nearest = min(max(math.isqrt(max(len(self.tracks) - 1, 0)), 1), TRACKS_PER_GROUP)
        with_items = {catalog.datasets[each] for each in np.unique(self._dataset[self.tracks])}
        if without := sorted((self.mined.record.digests.keys() & catalog.datasets) - with_items):
            raise FramedexError(
                f"No mined item of {', '.join(without)} is in the chosen split and passes the filter. "
                f"Run `framedex mine {catalog.index.path}` with that split."
            )

    def note_in_state(self, name: str, *arrays: MappedArray | None) -> None:
        """Make saved states notice any change to these arrays of the mining, by their stored checksums."""
        files = [each.file for each in arrays if each is not None]
        if all(file.is_sealed for file in files):
            sums = b"".join(file.sums.tobytes() for file in files)
            self._catalog.further_settings[name] = hashlib.sha256(sums).hexdigest()[:32]

    def frame_rows(self, items: np.ndarray | int) -> np.ndarray:
        catalog = self._catalog
        return catalog.sequences.first_row[catalog.tracks.sequence[self.track[items]]] + self.frame[items]

    def positives(self, track: int, count: int, key: int) -> np.ndarray:
        """Return up to `count` different items of the track."""
        return _some(self._allowed.of(track), count, key)

    def negatives(
        self, track: int, frame: int, count: int, rule: NegativeRule, key: int, repeats: bool = False
    ) -> np.ndarray:
        """Return up to `count` items near that box, each of another track unless it `repeats` them to reach `count`.

        A track without items has none.
        """
        own = self._every.of(track)
        if not len(own):
            return own
        query = own[np.abs(self.frame[own] - frame).argmin()]
        found = self.mined.neighbours[query]
        usable = np.flatnonzero((found != NONE) & self._may_serve(self.track[found], track, rule))
        if (beside := self._sequence[self.track[found[usable]]] == self._sequence[track]).any():
            beside[beside] = ~self._compared(found[usable[beside]], track, rule)[1].any(axis=1)
            usable = usable[~beside]
        nearest = usable[np.argsort(self.mined.distances[query][usable], kind="stable")[: self.nearest_tracks(rule)]]
        chosen = _some(found[nearest], count, key)
        chosen = np.resize(chosen, count) if repeats and len(chosen) else chosen
        return self._near_items(query, *self._compared(chosen, track, rule), key + 1)

    def nearest_tracks(self, rule: NegativeRule) -> int:
        return self._default_nearest if rule.nearest_tracks is None else rule.nearest_tracks

    def most_positives(self) -> int:
        return int(self._allowed.count.max(initial=0))

    def most_negatives(self, rule: NegativeRule) -> int:
        """Return a bound on the number of other tracks that any one reference can draw from."""

        def sharing(groups: np.ndarray) -> np.ndarray:
            return np.bincount(groups[self.tracks])[groups[self.tracks]]

        others = len(self.tracks) - sharing(self._footage)
        others += 0 if rule.exclude_own_video else sharing(self._sequence) - 1
        leaves = np.array(list(map(rule.leaves_dataset, self._catalog.datasets)))[self._dataset[self.tracks]]
        others = np.where(leaves, np.minimum(others, len(self.tracks) - sharing(self._dataset)), others)
        # The table has a block of columns for each split of each dataset.
        groups = (np.unique(self.track[items]) for items in group_members(self._catalog.index, self.mined.items()))
        stored = sum(min(np.isin(tracks, self.tracks).sum(), TRACKS_PER_GROUP) for tracks in groups)
        return int(min(others.max(initial=0), stored, self.mined.neighbours.shape[1]))

    def _may_serve(self, others: np.ndarray, track: int, rule: NegativeRule) -> np.ndarray:
        """Return which tracks may be negatives. Another sequence of the same footage could show the object."""
        serves = (others != NONE) & (self._allowed.count[others] > 0)
        if rule.leaves_dataset(self._catalog.datasets[self._dataset[track]]):
            serves &= self._dataset[others] != self._dataset[track]
        is_beside = (self._sequence[others] == self._sequence[track]) & (not rule.exclude_own_video)
        return serves & (is_beside | (self._footage[others] != self._footage[track]))

    def _compared(self, nearest: np.ndarray, track: int, rule: NegativeRule) -> tuple[np.ndarray, np.ndarray]:
        """Return the items (n, compared) around each of these, and which are real and do not show `track`."""
        allowed, tracks, place = self._allowed, self.track[nearest], np.arange(_ITEMS_COMPARED)
        start, count = allowed.start[tracks], allowed.count[tracks]
        centred = np.searchsorted(allowed.items, nearest) - _ITEMS_COMPARED // 2
        first = np.maximum(np.minimum(centred, start + count - _ITEMS_COMPARED), start)
        items, serves = allowed.items[first[:, None] + np.minimum(place, count[:, None] - 1)], place < count[:, None]
        if (beside := self._sequence[tracks] == self._sequence[track]).any():
            own = self._catalog.boxes(np.array(track), self.frame[items[beside]])
            shown = rule.shown(self.mined.boxes[items[beside]])
            low, high = np.maximum(own[..., :2], shown[..., :2]), np.minimum(own[..., 2:], shown[..., 2:])
            serves[beside] &= ~(high > low).all(axis=-1) & self._is_known(track, self.frame[items[beside]])
        return items, serves

    def _is_known(self, track: int, frames: np.ndarray) -> np.ndarray:
        """Return in which frames the track has a row, or has left. With gaps in its rows, it may be in any other."""
        tracks, own = self._catalog.tracks, np.array(track)
        slots = np.minimum(tracks.slot(own, frames), tracks.slot_stop[track] - 1)
        flags = self._catalog.slots.take("flags", slots.ravel()).to_numpy().reshape(slots.shape)
        return np.where(tracks.reaches(own, frames), flags & Slot.ANNOTATED > 0, self._is_dense[track])

    def has_negatives(self, rule: NegativeRule) -> bool:
        """Return whether any of some evenly spread references finds one."""
        items = self._allowed.items[:: max(len(self._allowed.items) // _REFERENCES_PROBED, 1)]
        return any(len(self.negatives(self.track[item], self.frame[item], 1, rule, key=0)) for item in items)

    def _near_items(self, query: int, items: np.ndarray, serves: np.ndarray, key: int) -> np.ndarray:
        offsets = self.mined.embeddings[items] - self.mined.embeddings[query]
        distances = np.where(serves, np.einsum("ijk,ijk->ij", offsets, offsets), np.inf)
        rows = np.arange(len(items))
        rank = hashed(key, rows) % np.minimum(serves.sum(axis=1), _NEAR_ITEMS).astype(np.uint64)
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


def check_mined(rule: NegativeRule, catalog: Catalog, negatives: int, positives: int) -> None:
    """Raise if the mining cannot give any negative, or can never meet a count that the user gave."""
    items, path = catalog.shared(MinedItems), catalog.index.path
    named = () if isinstance(rule.exclude_own_dataset, bool) else rule.exclude_own_dataset
    if unknown := set(named) - set(catalog.index.datasets):
        raise FramedexError(f"exclude_own_dataset names {min(unknown)!r}; the index has {catalog.index.datasets}.")
    if len(catalog.datasets) == 1 and rule.leaves_dataset(catalog.datasets[0]):
        raise FramedexError("exclude_own_dataset leaves no negatives, since one dataset is chosen. Choose more.")
    if not len(items.tracks):  # An import that covers none of these formats.
        return
    most = items.most_negatives(rule)
    if negatives and not (most and items.has_negatives(rule)):
        raise FramedexError(
            f"{path}: there is no other track to take a negative from, without showing the reference's own object. "
            "Choose and mine more data, or ask for no negatives."
        )
    more_tracks = f"Lower it, or mine more tracks; a mining keeps {TRACKS_PER_GROUP} for each split of each dataset"
    for option, count, limit, remedy in (
        ("nearest_tracks", rule.nearest_tracks, most, more_tracks),
        ("hard_negatives", negatives, most, more_tracks),
        ("hard_negatives", negatives, items.nearest_tracks(rule), "Lower it, or raise nearest_tracks"),
        ("hard_positives", positives, items.most_positives(), "Lower it, or mine with a higher --per-track"),
    ):
        if count is not None and not isinstance(count, AtMost) and count > limit:
            raise FramedexError(f"{option} is {count}, but no sample can have more than {limit} here. {remedy}.")


@dataclass
class WithNegatives(Sampler):
    """Replaces a `share` of another sampler's targets with hard negatives of the first reference.

    The batch gains `is_positive` (n, T). The extra `avoided` (n, K, 4) has the reference's box in each negative's
    frame, and is NaN elsewhere.
    """

    sampler: Sampler
    share: float
    rule: NegativeRule

    def prepare(self, catalog: Catalog) -> None:
        self._catalog, self._sampler = catalog, catalog.prepared(self.sampler)
        has_several_objects = "objects" in self._sampler(Draws.of(0, 0, np.arange(1))).extras
        self._rule = replace(self.rule, exclude_own_video=True) if has_several_objects else self.rule
        check_mined(self._rule, catalog, negatives=AtMost(1), positives=0)
        catalog.further_settings["nearest_tracks"] = int(catalog.shared(MinedItems).nearest_tracks(self.rule))
        self.length = self._sampler.length

    def __call__(self, draws: Draws) -> Record:
        record, items = self._sampler(draws), self._catalog.shared(MinedItems)
        track, frame, first = record.track.copy(), record.frame.copy(), record.references
        wanted = (draws.uniform("negative", frame.shape[1] - first) < self.share) & (frame[:, first:] != NONE)
        replaced, keys = np.zeros(frame.shape, bool), (draws.bits("negatives") >> 1).tolist()
        for row in np.flatnonzero(wanted.any(axis=1)).tolist():
            places = first + np.flatnonzero(wanted[row])
            found = items.negatives(track[row, 0], frame[row, 0], len(places), self._rule, keys[row], repeats=True)
            chosen = row, places[: len(found)]
            track[chosen], frame[chosen], replaced[chosen] = items.track[found], items.frame[found], True
        sequence = np.where(replaced, self._catalog.tracks.sequence[track], record.sequence)
        avoided = self._catalog.boxes(np.where(replaced & (sequence == sequence[:, :1]), track[:, :1], NONE), frame)
        extras, batch, is_negative = record.extras | {"avoided": avoided}, record.batch, replaced[:, first:]
        if "objects" in extras:  # A negative's frame shows none of the sample's objects.
            extras["objects"] = np.where(replaced[..., None], NONE, extras["objects"])
            batch["target_valid"] = batch["target_valid"] & ~is_negative[..., None]
        else:  # A clip's flags now describe the negative's box.
            for key in batch.keys() & {"target_valid", "target_visible", "target_visible_ratio"}:
                batch[key] = np.where(is_negative, True, batch[key])
        return Record(first, sequence, track, frame, extras, batch | {"is_positive": ~is_negative})
