"""Finding for each sequence the few others that are worth comparing with it, without looking at all pairs.

The signatures are split into small leaves by random planes, several times over, and compared within each leaf. Annoy
does the like, but cannot pass over a sequence's own frames, which are the nearest and would crowd out its copy.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from indexer.matching.sampling import Sample

NEAR = 0.35  # Between signatures. A copy of a frame lies within about a tenth of this.

_SAME, _MAGNIFIED = 0.01, 0.2
_TREES, _LEAF = 8, 256
_PER_SEQUENCE = 8
_ROWS_AT_ONCE = 2**16


def candidate_pairs(samples: list[Sample]) -> np.ndarray:
    """Return pairs (n, 2) of positions in `samples`, each with the lower first."""
    kept = [_without_repeats(_magnified(sample.signatures)) for sample in samples]
    owners = np.repeat(np.arange(len(kept)), list(map(len, kept)))
    if not len(owners):
        return np.empty((0, 2), int)
    signatures, random, best = np.concatenate(kept), np.random.default_rng(0), list[pl.DataFrame]()
    for _ in range(_TREES):
        with threadpool_limits(1):  # Threads only slow products this small.
            votes = [_votes(signatures[leaf], owners[leaf]) for leaf in _leaves(signatures, random)]
        one, other, merit = map(np.concatenate, zip(*votes, strict=True))
        rows = pl.concat([*best, pl.DataFrame({"one": one, "other": other, "merit": merit})])
        rows = rows.group_by("one", "other").sum().sort("merit", "other", descending=[True, False])
        best = [rows.filter(pl.int_range(pl.len()).over("one") < _PER_SEQUENCE)]
    return np.unique(np.sort(best[0].select("one", "other").to_numpy(), axis=1), axis=0)


def distances(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Return the distances (n, m) between two sets of signatures."""
    ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
    squares = np.square(ours).sum(axis=1)[:, None] + np.square(theirs).sum(axis=1) - 2 * ours @ theirs.T
    return np.sqrt(np.maximum(squares, 0))


def _magnified(signatures: np.ndarray) -> np.ndarray:
    """Enlarge small departures from the sequence's mean, which are all that tells recordings of one camera apart."""
    if len(signatures) < 2:
        return signatures
    mean = signatures.mean(axis=0, dtype=np.float32)
    lengths = np.linalg.norm(signatures - mean, axis=1, keepdims=True)
    return (mean + (signatures - mean) * _MAGNIFIED / lengths.clip(_SAME, _MAGNIFIED)).astype(signatures.dtype)


def _without_repeats(signatures: np.ndarray) -> np.ndarray:
    """Keep one of each stretch in which nothing happens, which would otherwise fill whole leaves."""
    kept = list(signatures[:1].astype(np.float32))
    for signature in signatures[1:].astype(np.float32):
        if np.linalg.norm(signature - kept[-1]) > _SAME:
            kept.append(signature)
    return np.array(kept, signatures.dtype).reshape(-1, signatures.shape[1])


def _leaves(signatures: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the rows of each leaf of one tree, in rising order."""
    nodes = [np.arange(len(signatures))]
    while nodes:
        if len(rows := nodes.pop()) <= _LEAF:
            yield np.sort(rows)
            continue
        one, other = signatures[random.choice(rows, (2, 4))].astype(np.float32).sum(axis=1)
        parts = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        heights = np.concatenate([signatures[part].astype(np.float32) @ (one - other) for part in parts])
        # Equal signatures are parted at random, so that every tree joins other copies of one frame.
        nodes += np.split(rows[np.lexsort([random.random(len(rows)), heights])], [len(rows) // 2])


def _votes(signatures: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return sequences, other sequences that are near to a frame of theirs, and the merit of each such pair.

    A frame's merit is how much nearer the other is than the crowd, since a title card is near to many alike. The
    frames' merits add up, so that a copy comes before a recording that has one moment in common.
    """
    sequences, starts = np.unique(owners, return_index=True)
    nearest = np.minimum.reduceat(distances(signatures, signatures), starts, axis=1)
    nearest[owners[:, None] == sequences] = np.inf
    crowd = np.sort(nearest, axis=1)[:, min(_PER_SEQUENCE, len(sequences) - 1), None]
    merits = np.where(nearest <= np.minimum(crowd, NEAR), (np.minimum(crowd, NEAR) + _SAME) / (nearest + _SAME), 0)
    merits = np.add.reduceat(np.square(merits), starts, axis=0)
    best = np.argsort(-merits, axis=1, kind="stable")[:, :_PER_SEQUENCE]
    one, rank = np.nonzero(np.take_along_axis(merits, best, axis=1))
    return sequences[one], sequences[best[one, rank]], merits[one, best[one, rank]]
