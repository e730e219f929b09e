"""The Annoy indexes: the items', which is published, and those that the search grows for itself."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Final, Self

import numpy as np

from indexer.store.mapped import MappedArray

METRIC: Final = "euclidean"
DIMENSION = 128

# A node of a Euclidean Annoy file. The items come first, each its own one descendant, and the roots come last.
# A leaf lists its items in place of its children and its vector.
NODE = np.dtype([("descendants", "<i4"), ("offset", "<f4"), ("children", "<i4", 2), ("vector", "<f4", DIMENSION)])

_LEAF_SIZE, _NODES_AT_ONCE = 2 + DIMENSION, 2**14
_TREES, _SCRATCH_TREES = 16, 8
# Annoy's own `search_k` inspects one candidate per tree and result, which misses a tenth of 256 near tracks.
_INSPECTED_PER_RESULT, _LEAST_INSPECTED = 4 * _TREES, 20_000


def _empty_forest() -> Any:
    # Annoy is compiled for the processor that installed it, and can crash on another. Building and loading avoid it.
    from annoy import AnnoyIndex

    return AnnoyIndex(DIMENSION, METRIC)


def grow_forest(embeddings: Iterable[np.ndarray], path: Path, trees: int = _TREES) -> None:
    annoy = _empty_forest()
    annoy.set_seed(1)
    for item, embedding in enumerate(embeddings):
        annoy.add_item(item, embedding.tolist())
    annoy.build(trees, n_jobs=1)  # With threads, the trees would depend on the machine.
    annoy.save(str(path))
    annoy.unload()


class ScratchForest:
    """A mapped Annoy file that this mining has grown. It pickles as its path."""

    def __init__(self, path: Path) -> None:
        self._path, self._annoy = path, _empty_forest()
        self._annoy.load(str(path))

    @classmethod
    def grown(cls, vectors: Iterable[np.ndarray], path: Path) -> Self:
        grow_forest(vectors, path, _SCRATCH_TREES)
        return cls(path)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return ScratchForest, (self._path,)

    def nearest(self, vector: np.ndarray, count: int) -> list[int]:
        """Return up to `count` items, nearest first."""
        return self._annoy.get_nns_by_vector(vector.tolist(), count, search_k=count * _SCRATCH_TREES // 2)


class Forest:
    """A mapped Annoy file. Raises ValueError unless it holds these `embeddings` (N, 128)."""

    def __init__(self, path: Path, embeddings: MappedArray) -> None:
        _require_trees(np.memmap(path, NODE, "r"), len(embeddings))
        self._annoy = _empty_forest()
        self._annoy.load(str(path))
        if not all(
            np.array_equal(self._annoy.get_item_vector(item), embeddings[item]) for item in (0, len(embeddings) - 1)
        ):
            raise ValueError("it holds other embeddings")

    def nearest(self, item: int, count: int) -> tuple[list[int], list[float]]:
        """Return up to `count` items and their distances, nearest first, with `item` itself among them."""
        inspected = max(count * _INSPECTED_PER_RESULT, _LEAST_INSPECTED)
        return self._annoy.get_nns_by_item(item, count, search_k=inspected, include_distances=True)


def _require_trees(nodes: np.ndarray, count: int) -> None:
    """Raise ValueError unless the nodes form trees over `count` items. Annoy follows any number that it finds."""
    fits = len(nodes) > count and nodes["descendants"][-1] == count and (nodes["descendants"][:count] == 1).all()
    for start in range(count, len(nodes), _NODES_AT_ONCE):
        part = nodes[start : start + _NODES_AT_ONCE]
        sizes, listed = part["descendants"][:, None], part.view("<i4").reshape(len(part), -1)[:, -_LEAF_SIZE:]
        is_leaf = sizes <= _LEAF_SIZE
        is_used = np.arange(_LEAF_SIZE) < np.where(is_leaf, sizes, 2)
        limits = np.where(is_leaf, count, start + np.arange(len(part))[:, None])  # Children precede their parents.
        fits = fits and (sizes >= 0).all() and ((listed >= 0) & (listed < limits))[is_used].all()
    if not fits:
        raise ValueError(f"its nodes are not trees over {count:,} items")
