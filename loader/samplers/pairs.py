"""Siam R-CNN's choice: two frames of one track, at any distance."""

from collections.abc import Sequence

import numpy as np

from indexer import FramedexError
from indexer.schema import Slot
from loader.catalog import Catalog
from loader.draws import Draws
from loader.plan import Plan
from loader.samplers.passes import MixedPasses, Passes, shuffled_passes


class RandomPairs:
    """Sequences come in shuffled passes. The reference is any present box, and the target any of its track."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, tracks = catalog, catalog.tracks
        self._present = catalog.drawable(Slot.PRESENT)
        self._first_rank = self._present.rank(tracks.slot_start)
        self._counts = self._present.rank(tracks.slot_stop) - self._first_rank
        self._two_frames = (np.array(catalog.formats) == "youtube-bb")[catalog.sequences.dataset[tracks.sequence]]
        too_short = {"only one frame, where YouTube-BB needs two": self._two_frames & (self._counts < 2)}
        eligible = catalog.eligible_tracks(Slot.PRESENT, self._present, too_short)

        # Boxes are counted over the eligible tracks alone, so that a draw among them cannot miss.
        usable = np.zeros_like(self._counts)
        usable[eligible] = self._counts[eligible]
        self._boxes_before = np.concatenate([[0], np.cumsum(usable)])
        self._passes = _sequence_passes(catalog, np.unique(tracks.sequence[eligible]))
        self.length = len(self._passes)

    def plan(self, draws: Draws) -> Plan:
        sequences, tracks = self._catalog.sequences, self._catalog.tracks
        sequence = self._passes.draw(draws)
        low, high = (self._boxes_before[bound[sequence]] for bound in (sequences.track_start, sequences.track_stop))
        box = low + draws.below("reference", high - low)
        track = np.searchsorted(self._boxes_before, box, side="right") - 1
        reference, two_frames = box - self._boxes_before[track], self._two_frames[track]
        target = draws.below("target", self._counts[track] - two_frames)
        target += two_frames & (target >= reference)
        slots = self._present.select(self._first_rank[track, None] + np.stack([reference, target], axis=1))
        frames = tracks.frame(track[:, None], slots)
        return Plan.along(self._catalog, track, frames[:, :1], frames[:, 1:])


def _sequence_passes(catalog: Catalog, sequences: np.ndarray) -> Passes | MixedPasses:
    dataset = catalog.sequences.dataset[sequences]
    if catalog.weights is not None:
        return shuffled_passes(sequences, dataset, catalog.weights)
    # The original repeats the smaller datasets so that these two do not drown them.
    formats, repeats = np.array(catalog.formats), np.ones(len(catalog.formats), np.int64)
    if "youtube-bb" in catalog.formats:
        repeats[~np.isin(formats, ["youtube-bb", "trackingnet"])] *= 60
    if "trackingnet" in catalog.formats:
        repeats[formats != "trackingnet"] *= 2
    return Passes(np.repeat(sequences, repeats[dataset] // repeats.min()))


class EvaluationPairs:
    """Each object's first frame against its later ones, short of the sequence's last, in order."""

    def __init__(self, catalog: Catalog, objects: Sequence[str] | None, shard: int, num_shards: int) -> None:
        self._catalog, tracks = catalog, catalog.tracks
        self._present = catalog.drawable(Slot.PRESENT)
        self._first_rank = self._present.rank(tracks.slot_start)
        last_frame = catalog.sequences.num_frames[tracks.sequence] - 1
        before_last = self._present.rank(tracks.slot(np.arange(len(last_frame)), last_frame))
        targets = np.maximum(before_last - self._first_rank - 1, 0)
        no_target = {"no box between its first and the sequence's last frame": targets == 0}
        self._tracks = catalog.eligible_tracks(Slot.PRESENT, self._present, no_target)
        if objects is not None:
            self._tracks = _named_tracks(catalog, objects)
        self._pairs_before = np.concatenate([[0], np.cumsum(targets[self._tracks])])
        total = int(self._pairs_before[-1])
        self._first_pair = shard * (total // num_shards)
        self.length = total - self._first_pair if shard == num_shards - 1 else total // num_shards

    def plan(self, draws: Draws) -> Plan:
        pair = self._first_pair + draws.samples
        entry = np.searchsorted(self._pairs_before, pair, side="right") - 1
        track, target = self._tracks[entry], pair - self._pairs_before[entry] + 1
        slots = self._present.select(self._first_rank[track, None] + np.stack([0 * target, target], axis=1))
        frames = self._catalog.tracks.frame(track[:, None], slots)
        return Plan.along(self._catalog, track, frames[:, :1], frames[:, 1:])


def _named_tracks(catalog: Catalog, objects: Sequence[str]) -> np.ndarray:
    tracks, names = catalog.tracks, catalog.sequences.name.to_pylist()
    by_name: dict[str, list[int]] = {}
    for track in np.flatnonzero(catalog.sequences.chosen[tracks.sequence]).tolist():
        by_name.setdefault(f"{names[tracks.sequence[track]]}__{tracks.id[track]}", []).append(track)
    if unknown := [name for name in objects if name not in by_name]:
        raise FramedexError(
            f"{len(unknown)} objects are not in the chosen datasets and splits, such as {unknown[0]!r}. "
            f"Name them as <sequence>__<object>, like {next(iter(by_name))!r}."
        )
    return np.array([track for name in objects for track in by_name[name]], np.int64)
