"""What the loader's `weights` make of the things that samplers draw: tracks, sequences and frames.

Each function returns one factor for each item, or None without `weights`. A dataset's factors have a mean of 1, so that
it keeps its share of the samples. The items must be all that the sampler can draw.
"""

import hashlib
from typing import Self

import numpy as np

from indexer import FramedexError
from indexer.schema import Slot
from loader.choose.catalog import WEIGHTLESS, Catalog, explain_empty
from loader.choose.lottery import Lottery
from loader.choose.visible import object_counts
from loader.draws import Draws

_LEAST = np.finfo(np.float32).tiny


def track_chances(catalog: Catalog, tracks: np.ndarray) -> np.ndarray | None:
    if catalog.track_weights is None:
        return None
    return _within_datasets(catalog, _of_tracks(catalog, tracks)[tracks], catalog.tracks.sequence[tracks], "track")


def sequence_chances(catalog: Catalog, sequences: np.ndarray) -> np.ndarray | None:
    """A sequence weighs the mean of its tracks."""
    if catalog.track_weights is None:
        return None
    return _within_datasets(catalog, _of_sequences(catalog, sequences), sequences, "sequence")


def frame_chances(catalog: Catalog, rows: np.ndarray) -> np.ndarray | None:
    """A frame weighs the mean of the objects that it shows, or without any, as much as its sequence."""
    if catalog.track_weights is None:
        return None
    sequence, present = catalog.sequences.owning(rows), catalog.drawable(Slot.PRESENT, weightless=True)
    tracks = catalog.tracks
    shown = np.isin(tracks.sequence, sequence) & (present.count(tracks.slot_start, tracks.slot_stop) > 0)
    counts = object_counts(catalog, present)[rows]
    weights = object_counts(catalog, present, _of_tracks(catalog, np.flatnonzero(shown)))[rows] / counts.clip(1)
    weights[counts == 0] = _of_sequences(catalog, sequence[counts == 0])
    return _within_datasets(catalog, weights, sequence, "frame")


class TracksInSequences:
    """The chances of a sampler that draws a sequence, and then one of its `tracks` in proportion to their `worth`.

    `tracks` rise, and include those of weight 0, since they lower their sequence's chance as any light track does.

    Attributes:
        of_sequences: A factor for each sequence that has any of the tracks.
    """

    def __init__(self, catalog: Catalog, tracks: np.ndarray, worth: np.ndarray) -> None:
        self._tracks, weights = tracks, track_chances(catalog, tracks)
        self._sequences, owner = np.unique(catalog.tracks.sequence[tracks], return_inverse=True)
        shares = weights * worth / np.bincount(owner, worth)[owner]
        totals = np.bincount(owner, shares)
        self.of_sequences = _within_datasets(catalog, totals, self._sequences, "sequence")
        self._counts, self._starts = np.bincount(owner), np.flatnonzero(np.diff(owner, prepend=-1))
        means = (totals / self._counts)[owner]
        self._lottery = Lottery(np.divide(shares, means, out=np.ones(len(tracks)), where=means > 0))

    @classmethod
    def of(cls, catalog: Catalog, tracks: np.ndarray, worth: np.ndarray) -> Self | None:
        return None if catalog.track_weights is None else cls(catalog, tracks, worth)

    def draw(self, draws: Draws, sequence: np.ndarray) -> np.ndarray:
        own = np.searchsorted(self._sequences, sequence)
        return self._tracks[self._lottery.among(self._starts[own], self._counts[own], draws.uniform("track"))]


def _of_tracks(catalog: Catalog, tracks: np.ndarray) -> np.ndarray:
    """Return a weight for every track of the catalog, which is 0 for all but these."""
    assert catalog.track_weights is not None
    is_used = np.zeros(len(catalog.tracks.id), bool)
    is_used[tracks] = True
    return _checked(catalog, catalog.track_weights.of_tracks, is_used, catalog.tracks.sequence, "tracks")


def _of_sequences(catalog: Catalog, sequences: np.ndarray) -> np.ndarray:
    assert catalog.track_weights is not None
    owner, count = catalog.tracks.sequence, len(catalog.sequences.chosen)
    is_asked, is_kept = np.bincount(sequences, minlength=count) > 0, catalog.kept_tracks
    # Where the choice keeps none of a sequence's tracks, they all count.
    tracks = np.flatnonzero(is_asked[owner] & (is_kept | (np.bincount(owner, is_kept, count) == 0)[owner]))
    counts = np.bincount(owner[tracks], minlength=count)
    own = catalog.track_weights.of_trackless
    own = _checked(catalog, own, is_asked & (counts == 0), np.arange(count), "sequences without tracks")
    return (own + np.bincount(owner, _of_tracks(catalog, tracks) / counts.clip(1)[owner], count))[sequences]


def _checked(catalog: Catalog, weights: np.ndarray, is_used: np.ndarray, sequence: np.ndarray, noun: str) -> np.ndarray:
    weights = np.where(is_used, weights, 0)
    faults = {"null or NaN": np.isnan(weights), "negative": weights < 0, "infinite": np.isposinf(weights)}
    if counts := [f"{fails.sum()} {fault}" for fault, fails in faults.items() if fails.any()]:
        first = sequence[np.logical_or.reduce(list(faults.values())).argmax()]
        raise FramedexError(
            f"weights must be finite and at least 0, but the {is_used.sum()} {noun} that could be drawn have "
            f"{' and '.join(counts)}, as in {catalog.sequences.name[first]} of "
            f"{catalog.datasets[catalog.sequences.dataset[first]]}. Mend them with fill_null, fill_nan or clip."
        )
    return weights


def _within_datasets(catalog: Catalog, weights: np.ndarray, sequence: np.ndarray, noun: str) -> np.ndarray:
    """Scale each dataset's weights to a mean of 1, and note them for the saved state."""
    chances, dataset = np.empty(len(weights)), catalog.sequences.dataset[sequence]
    digest = hashlib.sha256(str(catalog.further_settings.get("track_weights")).encode())  # A recipe may ask twice.
    digest.update((catalog.kept_tracks & catalog.has_weight).data)
    for number, name in enumerate(catalog.datasets):
        if not len(own := weights[dataset == number]):
            continue
        if not own.any():
            raise FramedexError(explain_empty(name, noun, len(own), {WEIGHTLESS: len(own)}))
        # The last bits of a sum in Polars depend on the machine's cores, and must not change the samples.
        own = np.maximum(own / own.max(), _LEAST * (own > 0)).astype(np.float32)
        digest.update(own.data)
        chances[dataset == number] = own / own.mean(dtype=np.float64)
    catalog.further_settings["track_weights"] = digest.hexdigest()[:32]
    return chances
