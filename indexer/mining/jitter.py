"""Moved and stretched copies of the items' boxes, at which features are taken."""

from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

JITTERS = 3


class Jitter(NamedTuple):
    """A copy moves by up to `shift` of the box's sides, and each side grows by a factor within exp(±`stretch`).

    With the defaults, the IoU stays above about 0.45.
    """

    shift: float = 0.15
    stretch: float = 0.2

    @classmethod
    def checked(cls, given: Any) -> Self:
        is_pair = isinstance(given, tuple | list) and len(given) == 2
        if not is_pair or not all(isinstance(each, Real) and 0 <= float(each) <= 1 for each in given):
            raise ValueError(f"jitter must be a shift and a stretch from 0 to 1, such as (0.15, 0.2), not {given!r}")
        return cls(*map(float, given))

    def copies(self, boxes: np.ndarray) -> np.ndarray:
        """Return copies (N, 3, 4) of `boxes` (N, 4), the same in every run."""
        low, high = boxes[:, None, :2].astype(np.float64), boxes[:, None, 2:].astype(np.float64)
        shift, stretch = np.random.default_rng(0).uniform(-1, 1, (2, len(boxes), JITTERS, 2))
        centre = (low + high) / 2 + self.shift * shift * (high - low)
        size = (high - low) * np.exp(self.stretch * stretch)
        return np.concatenate([centre - size / 2, centre + size / 2], axis=2).astype(np.float32)


def ious_with(boxes: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Return the IoUs (N, 3) of `boxes` (N, 4) with their `copies` (N, 3, 4)."""
    low, high = np.split(boxes[:, None].astype(np.float64), 2, axis=2)
    new_low, new_high = np.split(copies.astype(np.float64), 2, axis=2)
    shared = (np.minimum(high, new_high) - np.maximum(low, new_low)).clip(0).prod(axis=2)
    return (shared / ((high - low).prod(axis=2) + (new_high - new_low).prod(axis=2) - shared)).astype(np.float32)
