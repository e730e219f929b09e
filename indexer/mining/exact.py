"""Exact search for the nearest other tracks, each by its nearest item."""

from pathlib import Path
from typing import Any

import numpy as np

SCORES_AT_ONCE = 2**24

# Rough nanoseconds on one core. Only their ratios matter: they choose among the ways to search, without a clock.
SCORE_NS, SELECT_NS = 3, 3


class Vectors:
    """Float32 vectors (N, 128) in a NumPy file, and the track of each, counted from 0. It pickles without them.

    A track's vectors are together.
    """

    def __init__(self, path: Path, tracks: np.ndarray) -> None:
        self.path, self.tracks, self.values = path, tracks, np.asarray(np.load(path, mmap_mode="r"))

    def __reduce__(self) -> tuple[type, tuple[Path, np.ndarray]]:
        return Vectors, (self.path, self.tracks)


class Layers:
    """Consecutive items of different `tracks`, in layers: layer j holds the j-th item of each track that has one.

    Long tracks come first, so each track's nearest item is a minimum over slices.
    """

    def __init__(self, tracks: np.ndarray, first_items: np.ndarray, lengths: np.ndarray) -> None:
        order = np.argsort(-lengths, kind="stable")
        self.tracks, self.first_items, lengths = tracks[order], first_items[order], lengths[order]
        sizes = np.searchsorted(-lengths, -np.arange(lengths[0]))
        self.spans = list(zip((np.cumsum(sizes) - sizes).tolist(), sizes.tolist(), strict=True))
        self.items = np.concatenate([self.first_items[:size] + j for j, (_, size) in enumerate(self.spans)])

    def nearest(self, scores: np.ndarray, own_tracks: np.ndarray, count: int) -> np.ndarray:
        """Return the lowest-scoring item of each of the `count` lowest-scoring other tracks.

        `scores` is (Q, items), and is overwritten. The result is (Q, count), unordered and padded with -1.
        """
        best = scores[:, : len(self.tracks)]
        for start, size in self.spans[1:]:
            np.minimum(best[:, :size], scores[:, start : start + size], out=best[:, :size])
        best[self.tracks == own_tracks[:, None]] = np.inf
        chosen = _lowest(best, count)
        places, layers = chosen + scores.shape[1] * np.arange(len(scores))[:, None], np.zeros_like(chosen)
        least = scores.take(places)
        for layer, (start, size) in enumerate(self.spans[1:], 1):
            layers[(scores.take(places + start, mode="clip") == least) & (chosen < size)] = layer
        return self.items_at(chosen, layers, own_tracks)

    def items_at(self, chosen: np.ndarray, layers: np.ndarray, own_tracks: np.ndarray) -> np.ndarray:
        return np.where(self.tracks[chosen] == own_tracks[:, None], -1, self.first_items[chosen] + layers)


def _lowest(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the columns of each row's `count` lowest scores. Partitioning values is far faster than `argpartition`."""
    is_low = scores <= np.partition(scores, count - 1, axis=1)[:, count - 1, None]
    if np.count_nonzero(is_low) != count * len(scores):  # There are ties.
        for row in np.flatnonzero(is_low.sum(axis=1) != count):
            is_low[row] = False
            is_low[row, np.argpartition(scores[row], count - 1)[:count]] = True
    return np.flatnonzero(is_low).reshape(-1, count) % scores.shape[1]


class Exact:
    """Compares each query with all the `members`, which are whole tracks of `vectors`."""

    def __init__(self, vectors: Vectors, members: np.ndarray) -> None:
        self._vectors, self._members = vectors, members
        tracks, firsts, lengths = np.unique(vectors.tracks[members], return_index=True, return_counts=True)
        self._layers = Layers(tracks, members[firsts], lengths)
        self._keys = vectors.values[self._layers.items]
        self._centre = self._keys.mean(axis=0)  # Far from the origin, float32 would lose the differences.
        self._keys -= self._centre
        self._squares = np.einsum("nd,nd->n", self._keys, self._keys)
        self.cost = SCORE_NS * len(members) + SELECT_NS * len(tracks)

    def __reduce__(self) -> tuple[type, tuple[Vectors, np.ndarray]]:
        return Exact, (self._vectors, self._members)

    @property
    def blocks(self) -> np.ndarray:
        return np.arange(len(self._vectors.tracks))

    def nearest(self, items: np.ndarray, count: int) -> np.ndarray:
        # A score is the squared distance, less the query's squared length.
        return np.concatenate(
            [
                self._nearest(-2 * (self._vectors.values[some] - self._centre), self._vectors.tracks[some], count)
                for some in in_batches(items, len(self._keys))
            ]
        )

    def _nearest(self, queries: np.ndarray, own_tracks: np.ndarray, count: int) -> np.ndarray:
        scores = queries @ self._keys.T
        scores += self._squares
        return self._layers.nearest(scores, own_tracks, count)


class ExactOnDevice(Exact):
    """The same search in torch."""

    def __init__(self, vectors: Vectors, members: np.ndarray, device: str) -> None:
        import torch

        super().__init__(vectors, members)
        arrays = self._keys, self._squares, self._layers.tracks
        self._tensors: list[Any] = [torch.as_tensor(each, device=device) for each in arrays]

    def _nearest(self, queries: np.ndarray, own_tracks: np.ndarray, count: int) -> np.ndarray:
        from indexer.mining.precision import exact_products

        keys, squares, tracks = self._tensors
        with exact_products(keys.device):
            scores = (keys.new_tensor(queries) @ keys.T).add_(squares)
        best = scores[:, : len(tracks)]
        layers = tracks.new_zeros(best.shape)
        for layer, (start, size) in enumerate(self._layers.spans[1:], 1):
            found = scores[:, start : start + size]
            layers[:, :size].masked_fill_(found < best[:, :size], layer)
            best[:, :size].clamp_(max=found)
        best.masked_fill_(tracks == tracks.new_tensor(own_tracks)[:, None], np.inf)
        chosen = best.topk(count, largest=False, sorted=False).indices
        return self._layers.items_at(chosen.cpu().numpy(), layers.gather(1, chosen).cpu().numpy(), own_tracks)


def in_batches(queries: np.ndarray, scores_each: int) -> list[np.ndarray]:
    """Cut the queries into batches whose scores fit in memory, and that are large enough for a fast product."""
    size = min(max(SCORES_AT_ONCE // scores_each, 32), 256)
    return np.array_split(queries, -(-len(queries) // size))
