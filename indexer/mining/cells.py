"""Grouping vectors into cells of near ones, which can share one question to Annoy."""

from collections.abc import Iterator

import numpy as np

from indexer.mining.exact import in_batches
from indexer.pool import Pool

_CELL_SIZE = 128  # At most, before vectors move to their nearest cell. About 80 on average.
_SAMPLED, _ROUNDS = 512, 4


def cells_of(vectors: np.ndarray, threads: Pool) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell of each of the `vectors` (n, D), and the cells' means."""
    origin = vectors.mean(axis=0)  # Far from it, float32 would lose the differences.
    means = np.array([vectors[leaf].mean(axis=0) for leaf in _leaves(vectors, origin)]) - origin
    halves = np.einsum("nd,nd->n", means, means) / 2

    def nearest_mean(some: np.ndarray) -> np.ndarray:
        return ((vectors[some] - origin) @ means.T - halves).argmax(axis=1)

    # An early cut strands some vectors among strangers, where they would find none of their neighbours.
    nearest = np.concatenate(list(threads.map(nearest_mean, in_batches(np.arange(len(vectors)), len(means)))))
    _, cells, sizes = np.unique(nearest, return_inverse=True, return_counts=True)
    members = np.split(np.argsort(cells, kind="stable"), np.cumsum(sizes)[:-1])
    return cells, np.array([vectors[each].mean(axis=0) for each in members])


def _leaves(vectors: np.ndarray, origin: np.ndarray) -> Iterator[np.ndarray]:
    """Cut the vectors in two by 2-means, again and again, and yield the numbers of those in each small part."""
    parts = [np.arange(len(vectors))]
    while parts:
        if len(part := parts.pop()) <= _CELL_SIZE:
            yield part
            continue
        own = vectors[part]
        own -= origin
        sample = own[:: max(len(own) // _SAMPLED, 1)]
        first, second = sample[0], sample[-1]
        for _ in range(_ROUNDS):
            if 0 < (side := _is_nearer(sample, first, second)).sum() < len(sample):
                first, second = sample[side].mean(axis=0), sample[~side].mean(axis=0)
        side = _is_nearer(own, first, second)
        if min(side.sum(), (~side).sum()) < len(part) / 32:  # Cutting off a few at a time would take quadratic time.
            parts += np.array_split(part[np.argsort(own @ (first - second), kind="stable")], 2)
        else:
            parts += [part[side], part[~side]]


def _is_nearer(vectors: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return vectors @ (first - second) > (first @ first - second @ second) / 2
