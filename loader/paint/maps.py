"""Painting stored maps, such as soft masks and depth images, into a batch of floats."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from _framedex import paint_map


class Map(NamedTuple):
    """A map whose pixels are `table[codes] * factor`, or 0 where that is not finite.

    Attributes:
        codes: uint8 or uint16 (height, width). It may be a region of a larger array.
        table: float32 (256,) or (65536,), with the value of each code.
        size: The height and width that it is stretched to, as torch's `nearest` does it.
    """

    codes: np.ndarray
    table: np.ndarray
    size: Sequence[int]
    factor: float = 1.0

    def paint(self, out: np.ndarray) -> np.ndarray:
        """Fill the top left of contiguous float32 `out` (H, W), and the rest with zeros. Return `out`."""
        paint_map(self.codes, self.table, self.factor, self.size[0], self.size[1], out)
        return out
