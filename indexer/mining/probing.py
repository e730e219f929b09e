"""Telling embedders apart by what they compute, since one name can stand for many sets of weights."""

from collections.abc import Sequence

import numpy as np

PROBED_FRAME = 240, 320
PROBED_BOXES = np.array([[40, 30, 200, 150], [120, 90, 300, 220], [10, 100, 90, 230]], np.float32)

_ROUNDING = 0.02  # Of an answer's length. Other hardware rounds differently, and other weights differ by far more.


def probe(shape: tuple[int, int]) -> np.ndarray:
    """Return one crop (1, height, width, 3) that is always the same.

    It is noise whose strength differs by channel, row and column, so that even embedders that only average differ.
    """
    down, across = np.meshgrid(*(np.linspace(0, 1, side) for side in shape), indexing="ij")
    strengths = np.stack([1 - down / 2, across, down * across], axis=2)
    return (np.random.default_rng(0).integers(0, 256, (1, *shape, 3)) * strengths).astype(np.uint8)


def agree(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
    """Return whether two lists of answers to the probe differ by rounding at most."""
    return len(first) == len(second) and all(
        one.shape == other.shape and np.linalg.norm(one - other) <= _ROUNDING * np.linalg.norm(other)
        for one, other in zip(first, second, strict=True)
    )
