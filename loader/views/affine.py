"""The one map that pixels, boxes and masks all go through.

Coordinates are continuous: pixel (0, 0) covers the square from (0, 0) to (1, 1).
"""

import math
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from loader.batching import Stroke
from loader.views.sample import Box


class Affine(NamedTuple):
    """(x, y) goes to (a·x + b·y + c, d·x + e·y + f)."""

    a: float = 1.0
    b: float = 0.0
    c: float = 0.0
    d: float = 0.0
    e: float = 1.0
    f: float = 0.0

    @staticmethod
    def scaling(x: float, y: float) -> "Affine":
        return Affine(a=x, e=y)

    @staticmethod
    def shift(x: float, y: float) -> "Affine":
        return Affine(c=x, f=y)

    @staticmethod
    def onto_square(box: Box, side: int) -> "Affine":
        """Stretches the box over an output of `side` by `side` pixels."""
        x1, y1, x2, y2 = box
        return Affine.shift(-x1, -y1).then(Affine.scaling(side / (x2 - x1), side / (y2 - y1)))

    @staticmethod
    def turn(degrees: float, x: float, y: float) -> "Affine":
        """A rotation about (x, y)."""
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        return Affine.shift(-x, -y).then(Affine(cos, -sin, x, sin, cos, y))

    @staticmethod
    def mirror(width: float) -> "Affine":
        return Affine(-1, 0, width)

    @property
    def is_turned(self) -> bool:
        return bool(self.b or self.d)

    @property
    def largest_scale(self) -> float:
        return max(math.hypot(self.a, self.d), math.hypot(self.b, self.e))

    def inverse(self) -> "Affine":
        a, b, c, d, e, f = self
        area = a * e - b * d
        return Affine(e / area, -b / area, (b * f - c * e) / area, -d / area, a / area, (c * d - a * f) / area)

    def then(self, other: "Affine") -> "Affine":
        (a, b, c, d, e, f), (g, h, i, j, k, m) = other, self
        return Affine(a * g + b * j, a * h + b * k, a * i + b * m + c, d * g + e * j, d * h + e * k, d * i + e * m + f)

    def box(self, box: Box) -> Box:
        """The smallest upright box around the moved one."""
        (a, b, c, d, e, f), (x1, y1, x2, y2) = self, box
        # Each term is least at one end of its axis and greatest at the other.
        a1, a2 = (a * x1, a * x2) if a >= 0 else (a * x2, a * x1)
        b1, b2 = (b * y1, b * y2) if b >= 0 else (b * y2, b * y1)
        d1, d2 = (d * x1, d * x2) if d >= 0 else (d * x2, d * x1)
        e1, e2 = (e * y1, e * y2) if e >= 0 else (e * y2, e * y1)
        return a1 + b1 + c, d1 + e1 + f, a2 + b2 + c, d2 + e2 + f

    def warping(self, source: np.ndarray, out: np.ndarray) -> Stroke:
        """The call that fills `out` (h, w, C) from `source`, bilinearly, repeating the source's edge."""
        size = out.shape[1::-1]
        return partial(cv2.warpAffine, source, self._matrix(), size, out, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)

    def warp_mask(self, source: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Fill `out` (h, w) with the nearest pixels of `source`, and zeros beyond its edge."""
        cv2.warpAffine(source, self._matrix(), out.shape[1::-1], out, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
        return out

    def _matrix(self) -> np.ndarray:
        """OpenCV puts whole numbers at the centres of pixels."""
        a, b, c, d, e, f = self
        return np.array(((a, b, c + (a + b - 1) / 2), (d, e, f + (d + e - 1) / 2)), np.float64)
