"""The Annoy index."""

from pathlib import Path
from typing import Any, Final

import numpy as np

METRIC: Final = "euclidean"
DIMENSION = 128

_TREES = 16
# Annoy's own `search_k` inspects one candidate per tree and result, which misses a tenth of 256 near tracks.
_INSPECTED_PER_RESULT, _LEAST_INSPECTED = 4 * _TREES, 20_000


def _empty_forest() -> Any:
    # Annoy is compiled for the processor that installed it, and can crash on another. Building and loading avoid it.
    from annoy import AnnoyIndex

    return AnnoyIndex(DIMENSION, METRIC)


def grow_forest(embeddings: np.ndarray, path: Path) -> None:
    annoy = _empty_forest()
    annoy.set_seed(1)
    for item, embedding in enumerate(np.asarray(embeddings)):
        annoy.add_item(item, embedding.tolist())
    annoy.build(_TREES, n_jobs=1)  # With threads, the trees would depend on the machine.
    annoy.save(str(path))
    annoy.unload()


class Forest:
    """A mapped Annoy file. Raises ValueError unless it holds these `embeddings` (N, 128)."""

    def __init__(self, path: Path, embeddings: np.ndarray) -> None:
        self._annoy = _empty_forest()
        self._annoy.load(str(path))
        if (count := self._annoy.get_n_items()) != len(embeddings):
            raise ValueError(f"it has {count:,} items, not {len(embeddings):,}")
        if not all(np.array_equal(self._annoy.get_item_vector(item), embeddings[item]) for item in (0, count - 1)):
            raise ValueError("it holds other embeddings")

    def nearest(self, item: int, count: int) -> tuple[list[int], list[float]]:
        """Return up to `count` items and their distances, nearest first, with `item` itself among them."""
        inspected = max(count * _INSPECTED_PER_RESULT, _LEAST_INSPECTED)
        return self._annoy.get_nns_by_item(item, count, search_k=inspected, include_distances=True)
