"""The one map that pixels, boxes and masks all go through.

Coordinates are continuous: pixel (0, 0) covers the square from (0, 0) to (1, 1).
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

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
    def turn(degrees: float, x: float, y: float) -> "Affine":
        """A rotation about (x, y)."""
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        return Affine.shift(-x, -y).then(Affine(cos, -sin, x, sin, cos, y))

    @staticmethod
    def mirror(width: float) -> "Affine":
        return Affine(a=-1, c=width)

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
        a, b, c, d, e, f = other
        return Affine(
            *(a * self.a + b * self.d, a * self.b + b * self.e, a * self.c + b * self.f + c),
            *(d * self.a + e * self.d, d * self.b + e * self.e, d * self.c + e * self.f + f),
        )

    def box(self, box: Box) -> Box:
        """The smallest upright box around the moved one."""
        corners = [(x, y) for x in box[::2] for y in box[1::2]]
        xs = [self.a * x + self.b * y + self.c for x, y in corners]
        ys = [self.d * x + self.e * y + self.f for x, y in corners]
        return min(xs), min(ys), max(xs), max(ys)

    def warp(self, source: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Fill `out` (h, w, C) from `source`, bilinearly, repeating the source's edge."""
        cv2.warpAffine(source, self._matrix(), out.shape[1::-1], out, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
        return out

    def warp_mask(self, source: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Fill `out` (h, w) with the nearest pixels of `source`, and zeros beyond its edge."""
        cv2.warpAffine(source, self._matrix(), out.shape[1::-1], out, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
        return out

    def _matrix(self) -> np.ndarray:
        """OpenCV puts whole numbers at the centres of pixels."""
        a, b, c, d, e, f = self
        return np.array([[a, b, c + (a + b - 1) / 2], [d, e, f + (d + e - 1) / 2]])
