"""Approximate search: a block of near items shares one shortlist of tracks, whose items are ranked exactly.

A track is cut into runs of consecutive items, and shortlists are drawn up from the runs' means alone. A track is on a
shortlist once, so its near-identical frames cannot crowd out other tracks.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from indexer.mining.exact import SCORE_NS, SELECT_NS, Exact, Layers, Vectors, in_batches
from indexer.mining.forest import ScratchForest

WINDOW = 32  # At least so many items of a shortlisted track are ranked. With 30 per track, that is all of them.

_GATHER_NS, _BLOCK_NS, _ANNOY_NS = 70, 200_000, 800  # per item fetched, per block, and per result
_RUNS_AT_ONCE = 2**14


class Runs:
    """Each track's items in equal runs of at most `length`. Their `means` are kept in a file at `path`.

    A run's window is the items that are ranked when it stands for its track: its own, and any around them.
    """

    def __init__(self, items: Vectors, length: int, path: Path) -> None:
        track_lengths = np.bincount(items.tracks)
        counts = -(-track_lengths // length)
        tracks = np.arange(len(counts)).repeat(counts)
        # From here on, arrays have one value per run.
        place = np.arange(len(tracks)) - np.searchsorted(tracks, tracks)
        track_first, whole = np.searchsorted(items.tracks, tracks), track_lengths[tracks]
        starts, stops = place * whole // counts[tracks], (place + 1) * whole // counts[tracks]
        self.window_lengths = sizes = np.minimum(whole, max(WINDOW, length))
        self.window_firsts = track_first + ((starts + stops - sizes) // 2).clip(0, whole - sizes)
        self.items, self.means, self.of_item = items, items, np.arange(len(tracks)).repeat(stops - starts)
        if len(tracks) < len(items.tracks):
            _write_means(items.values, track_first + starts, stops - starts, path)
            self.means = Vectors(path, tracks)


def _write_means(values: np.ndarray, firsts: np.ndarray, lengths: np.ndarray, path: Path) -> None:
    means = np.zeros((len(firsts), values.shape[1]), np.float32)
    for place in range(lengths.max()):
        reaching = np.flatnonzero(lengths > place)
        for runs in np.array_split(reaching, -(-len(reaching) // _RUNS_AT_ONCE)):
            means[runs] += values[firsts[runs] + place]
    means /= lengths[:, None]
    path.unlink(missing_ok=True)  # An interrupted mining may still have it mapped.
    np.save(path, means)


class Shortlisted(ABC):
    """Searches the tracks that have these `members` as items. The longer the `reach`, the fewer it misses.

    `blocks` has each item's block, and `cost` is rough nanoseconds per item.
    """

    def __init__(self, runs: Runs, members: np.ndarray, blocks: np.ndarray) -> None:
        self.blocks, self.reach = blocks, 0
        self._runs, self._own_runs = runs, np.unique(runs.of_item[members])
        self.longest_reach = len(self._own_runs)
        self._window = runs.window_lengths[self._own_runs].mean()
        self._centre = runs.means.values[self._own_runs[:: max(len(self._own_runs) // 1000, 1)]].mean(axis=0)
        self._squares = np.zeros(len(blocks), np.float32)
        for some in in_batches(members, 1):
            self._squares[some] = np.square(runs.items.values[some] - self._centre).sum(axis=1)

    @abstractmethod
    def _shortlists(self, blocks: np.ndarray, count: int) -> Iterable[np.ndarray]:
        """Return, for each block, one run each of at least `count` tracks, or of all."""

    @abstractmethod
    def _listing_cost(self) -> float:
        """Return rough nanoseconds for one shortlist."""

    @property
    def cost(self) -> float:
        ranked, items_per_block = self.reach * self._window, len(self.blocks) / (self.blocks.max() + 1)
        shared = self._listing_cost() + _BLOCK_NS + _GATHER_NS * ranked
        return shared / items_per_block + SCORE_NS * ranked + SELECT_NS * self.reach

    def nearest(self, items: np.ndarray, count: int) -> np.ndarray:
        starts = np.flatnonzero(np.diff(self.blocks[items], prepend=-1))
        shortlists = self._shortlists(self.blocks[items[starts]], count + 1)  # One may be the item's own track.
        pairs = zip(np.split(items, starts[1:]), shortlists, strict=True)
        return np.concatenate([self._ranked(block, shortlist, count) for block, shortlist in pairs])

    def _ranked(self, items: np.ndarray, shortlist: np.ndarray, count: int) -> np.ndarray:
        runs, vectors = self._runs, self._runs.items
        layers = Layers(runs.means.tracks[shortlist], runs.window_firsts[shortlist], runs.window_lengths[shortlist])
        keys, squares = vectors.values.take(layers.items, axis=0), self._squares[layers.items]
        found = []
        for some in in_batches(items, len(keys)):
            # The squared distance, up to a constant for each query.
            scores = -2 * (vectors.values[some] - self._centre) @ keys.T
            scores += squares
            found.append(layers.nearest(scores, vectors.tracks[some], count))
        return np.concatenate(found)


class ByRun(Shortlisted):
    """A block is one run, and its mean is compared with all the others. `reach` counts tracks.

    With many items to a run there are so few means that this beats Annoy, and it needs no clusters.
    """

    def __init__(self, runs: Runs, members: np.ndarray) -> None:
        super().__init__(runs, members, runs.of_item)
        self._means = Exact(runs.means, self._own_runs)
        self.longest_reach = len(np.unique(runs.means.tracks[self._own_runs]))

    def _shortlists(self, blocks: np.ndarray, count: int) -> Iterable[np.ndarray]:
        found = self._means.nearest(blocks, self.reach)
        return np.where(found < 0, blocks[:, None], found)  # The padding stands for the run's own track.

    def _listing_cost(self) -> float:
        return self._means.cost


class ByAnnoy(Shortlisted):
    """A block is a cell of near runs, and Annoy is asked once for those nearest to its mean. `reach` counts runs.

    `cells` has each run's cell, and `cell_means` each cell's mean. The trees are kept in a file at `path`.
    """

    def __init__(self, runs: Runs, members: np.ndarray, cells: np.ndarray, cell_means: np.ndarray, path: Path) -> None:
        super().__init__(runs, members, cells[runs.of_item])
        self._cell_means = cell_means
        self._forest = ScratchForest.grown((runs.means.values[run] for run in self._own_runs), path)

    def _shortlists(self, blocks: np.ndarray, count: int) -> Iterable[np.ndarray]:
        return (self._shortlist(self._cell_means[cell], count) for cell in blocks)

    def _shortlist(self, mean: np.ndarray, count: int) -> np.ndarray:
        reach = self.reach
        while True:
            found = self._own_runs[self._forest.nearest(mean, reach)]
            if reach >= self.longest_reach:  # Even then Annoy may leave some out.
                found = np.concatenate([found, self._own_runs])
            nearest_of_track = np.unique(self._runs.means.tracks[found], return_index=True)[1]
            if len(nearest_of_track) >= count or reach >= self.longest_reach:
                return found[nearest_of_track]
            reach *= 2

    def _listing_cost(self) -> float:
        return _ANNOY_NS * self.reach
