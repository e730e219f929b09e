"""A dataset by weight, then one of its eligible tracks or sequences uniformly."""

import numpy as np

from loader.catalog import Catalog
from loader.draws import Draws


class Mixture:
    def __init__(self, catalog: Catalog, items: np.ndarray, sequence: np.ndarray, worth: np.ndarray | None) -> None:
        """`items` rise, and each lies in its `sequence`.

        Without weights from the user, a dataset weighs the `worth` of its chosen sequences; None makes all equal.
        """
        sequences, datasets = catalog.sequences, len(catalog.datasets)
        weights = catalog.weights
        if weights is None:
            weights = np.ones(datasets) if worth is None else np.bincount(sequences.dataset, worth * sequences.chosen)
        self._items = items
        self._starts = np.searchsorted(sequences.dataset[sequence], np.arange(datasets + 1))
        self._thresholds = np.cumsum(weights)[:-1] / weights.sum()

    def draw(self, draws: Draws) -> np.ndarray:
        dataset = np.searchsorted(self._thresholds, draws.uniform("dataset"), side="right")
        start = self._starts[dataset]
        return self._items[start + draws.below("item", self._starts[dataset + 1] - start)]
