"""Choosing the cheapest way to search that finds enough, by trying each on a sample of the items."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from indexer.mining.cells import cells_of
from indexer.mining.exact import Exact, Vectors
from indexer.mining.shortlists import WINDOW, ByAnnoy, ByRun, Runs, Shortlisted
from indexer.pool import Pool

_LEAST_RECALL = 0.975  # On a sample. This leaves room for its error, so that all the items reach 0.95.
_VERY_NEAREST = 16
_SAMPLED, _SAMPLED_AT_ONCE = 256, 32
_RUN_LENGTHS = (WINDOW, 8, 2)  # A track that drifts needs short runs.
_WIDENING = 1.4
_WORTH_A_TRIAL_NS = 4e9  # An exact search that ends sooner than this is not worth avoiding.


class Method(Protocol):
    """A way to search one group of tracks."""

    @property
    def cost(self) -> float:
        """Rough nanoseconds per item."""

    @property
    def blocks(self) -> np.ndarray:
        """Each item's block. The items of a block are cheapest when they come together."""

    def nearest(self, items: np.ndarray, count: int) -> np.ndarray:
        """Return (items, count): the nearest item of each of the nearest other tracks, unordered and padded with -1."""


class Chooser:
    """Chooses for any group of the tracks of `items`. It reads no clock, so the same items give the same choice."""

    def __init__(self, items: Vectors, threads: Pool) -> None:
        self._items, self._threads = items, threads
        self._runs: dict[int, Runs] = {}

    def cheapest(self, members: np.ndarray, count: int) -> Method:
        """Return the way to find each item's `count` nearest tracks among those with these `members`."""
        best: Method = Exact(self._items, members)
        if best.cost * len(self._items.tracks) < _WORTH_A_TRIAL_NS:
            return best
        # The group's own items are tried apart: they matter most, and may be few among those of other datasets.
        others = np.setdiff1d(np.arange(len(self._items.tracks)), members, assume_unique=True)
        samples = [np.random.default_rng(0).permutation(each)[:_SAMPLED] for each in (members, others) if len(each)]
        trials = [(sample, self._tried(best, sample, count)) for sample in samples]
        for method in self._approximations(members):
            for reach in _widening(count + 1, method.longest_reach):
                method.reach = reach
                if method.cost * _WIDENING > best.cost:  # A small gain is not worth a miss.
                    break
                if all(_recall(self._tried(method, sample, count), truth) >= _LEAST_RECALL for sample, truth in trials):
                    best = method
                    break
        return best

    def _approximations(self, members: np.ndarray) -> Iterator[Shortlisted]:
        longest_track = int(np.bincount(self._items.tracks).max())
        for length, shorter in zip(_RUN_LENGTHS, (*_RUN_LENGTHS[1:], 1), strict=True):
            if longest_track > shorter:  # Otherwise the runs would be those of the next length, or single items.
                yield ByRun(self._runs_of(length), members)
        if longest_track > WINDOW:  # If frames differ only by noise, any of them may be the nearest.
            yield ByRun(self._runs_of(longest_track), members)
        path = self._items.path.with_name(f"runs-from-{members[0]}.ann")
        yield ByAnnoy(self._runs_of(WINDOW), members, *self._cells, path)

    def _runs_of(self, length: int) -> Runs:
        if length not in self._runs:
            self._runs[length] = Runs(self._items, length, self._items.path.with_name(f"means-of-{length}.npy"))
        return self._runs[length]

    @cached_property
    def _cells(self) -> tuple[np.ndarray, np.ndarray]:
        return cells_of(self._runs_of(WINDOW).means.values, self._threads)

    def _tried(self, method: Method, sample: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        batches = np.split(sample, range(_SAMPLED_AT_ONCE, len(sample), _SAMPLED_AT_ONCE))
        parts = self._threads.map(partial(neighbours_of, self._items, method, count), batches)
        found, distances = map(np.concatenate, zip(*parts, strict=True))
        return self._items.tracks[found], distances


def _widening(first: int, last: int) -> Iterator[int]:
    while first < last:
        yield first
        first = int(first * _WIDENING) + 1
    yield last


def _recall(result: tuple[np.ndarray, np.ndarray], truth: tuple[np.ndarray, np.ndarray]) -> float:
    """Return the share of the true tracks that were found, or of the very nearest if that is lower.

    Both arguments are tracks and their distances. A track that is no further away than a true one is as good.
    """

    def among(count: int) -> float:
        (tracks, distances), (true_tracks, true_distances) = (
            [each[:, :count] for each in pair] for pair in (result, truth)
        )
        is_true = np.array(list(map(np.isin, tracks, true_tracks)))
        return float((is_true | (distances <= true_distances[:, -1:])).mean())

    return min(among(_VERY_NEAREST), among(truth[0].shape[1]))


def neighbours_of(vectors: Vectors, method: Method, count: int, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the items' neighbours and distances, both (items, count) and nearest first."""
    found = method.nearest(items, count)
    distances = np.empty(found.shape, np.float32)
    for start in range(0, len(items), 4):  # So few stay in the processor's cache.
        rows = slice(start, start + 4)
        offsets = vectors.values.take(found[rows], axis=0)
        offsets -= vectors.values[items[rows], None]
        distances[rows] = np.einsum("qnd,qnd->qn", offsets, offsets)
    distances = np.where(found < 0, np.inf, np.sqrt(distances))
    # The bits of a positive float sort as it does, so one sort of integers orders by distance and then by item.
    pairs = np.sort(distances.view(np.int32).astype(np.int64) << 32 | found.astype(np.uint32), axis=1)
    return pairs.astype(np.int32), (pairs >> 32).astype(np.int32).view(np.float32)
