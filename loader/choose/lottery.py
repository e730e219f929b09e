"""Drawing items by their chances."""

import numpy as np


class Lottery:
    """Lays n items along the line from 0 to n, with lengths in proportion to their `chances`, or all of length 1."""

    def __init__(self, chances: np.ndarray | None) -> None:
        self._ends = None
        if chances is not None:
            ends = np.cumsum(chances)
            self._ends = ends / ends[-1] * len(ends)
            self._at_whole = self._ends.searchsorted(np.arange(len(ends)), "right")

    def at(self, places: np.ndarray) -> np.ndarray:
        """Return the number of the item at each place. It is never one whose chance is 0."""
        if self._ends is None:
            return places.astype(np.int64)
        # A search misses the processor's cache at every step. Most items lie within two of the last whole place's.
        items = self._at_whole[places.astype(np.int64)]
        for _ in range(2):
            items += self._ends[items] <= places
        if (is_later := self._ends[items] <= places).any():
            items[is_later] = self._ends.searchsorted(places[is_later], "right")
        return items

    def among(self, start: np.ndarray, count: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Draw one of `count` items from `start` on. Every such group's chances must have the same mean."""
        if self._ends is None:
            return start + self.at(uniform * count)
        stop = start + count  # Sums may be rounded past either end.
        return self.at(np.minimum(start + uniform * count, stop * (1 - 2.0**-52))).clip(start, stop - 1)
