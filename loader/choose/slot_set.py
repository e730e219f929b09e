"""A set of slots in two bits each, which counts and draws within any range without visiting it."""

import copy
from typing import Self

import numpy as np

_ONE = np.uint64(1)


class SlotSet:
    def __init__(self, members: np.ndarray) -> None:
        packed = np.packbits(members, bitorder="little")
        # The spare word lets `rank` take the position one past the end.
        self._keep(np.pad(packed, (0, 8 - len(packed) % 8)).view("<u8"))

    def _keep(self, words: np.ndarray) -> None:
        counts = np.bitwise_count(words)
        self._words, self._before = words, np.cumsum(counts, dtype=np.int64) - counts

    def __or__(self, other: Self) -> Self:
        union = copy.copy(self)
        union._keep(self._words | other._words)
        return union

    def flags(self, count: int) -> np.ndarray:
        """Return whether each of the first `count` slots is a member."""
        return np.unpackbits(self._words.view(np.uint8), count=count, bitorder="little").view(bool)

    def holds(self, slots: np.ndarray) -> np.ndarray:
        return ((self._words[slots >> 6] >> (slots & 63).astype(np.uint64)) & _ONE).astype(bool)

    def rank(self, slots: np.ndarray) -> np.ndarray:
        """Return how many members come before each slot."""
        word = slots >> 6
        lower_bits = (_ONE << (slots & 63).astype(np.uint64)) - _ONE
        return self._before[word] + np.bitwise_count(self._words[word] & lower_bits)

    def count(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        return self.rank(stop) - self.rank(start)

    def select(self, ranks: np.ndarray) -> np.ndarray:
        """Return the member that has each rank. A rank past the last gives some slot, for the caller to discard."""
        word = np.searchsorted(self._before, ranks, side="right") - 1
        bits, remaining = self._words[word], ranks - self._before[word]
        position = np.zeros(np.shape(ranks), np.uint64)
        for width in np.array([32, 16, 8, 4, 2, 1], np.uint64):
            in_lower_half = np.bitwise_count((bits >> position) & ((_ONE << width) - _ONE))
            skip = remaining >= in_lower_half
            remaining = remaining - in_lower_half * skip
            position += width * skip
        return word * 64 + position.astype(np.int64)
