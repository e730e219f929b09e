"""Drawing labels over one picture."""

import colorsys
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw

from loader.previews.layout import Colour, Tile, font

_WIDEST = 1.53  # as a multiple of the height asked for, so that four wide frames fill a row


class Ink(NamedTuple):
    """A colour, and its name in the legend if it needs one."""

    name: str
    colour: Colour


BOX = Ink("box", (60, 255, 90))
ANCHOR = Ink("foreground anchor", (255, 200, 0))
NEGATIVE = Ink("negative", (255, 70, 70))
MASK = Ink("mask", (0, 190, 255))
MAP = Ink("Gaussian map", (255, 60, 220))
PADDING = Ink("padding (hatched)", (215, 215, 235))
CANDIDATE = Ink("candidate and score", (255, 150, 40))
_SHADE = Ink("", (0, 0, 0))


def object_ink(number: int) -> Ink:
    """Hues a golden angle apart, so that neighbouring numbers differ most."""
    red, green, blue = colorsys.hsv_to_rgb((0.36 + 0.382 * number) % 1, 0.75, 255)
    return Ink("", (round(red), round(green), round(blue)))


class Drawing:
    """Pixels (H, W, 3) uint8, scaled to `height`. Coordinates are in the pixels as given."""

    def __init__(self, pixels: np.ndarray, height: int) -> None:
        rows, columns = pixels.shape[:2]
        scale = min(height / rows, _WIDEST * height / columns)
        size = max(round(columns * scale), 1), max(round(rows * scale), 1)
        self._image = Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)
        self._scale = np.array([size[0] / columns, size[1] / rows])
        self._legend: dict[str, Colour] = {}

    def tile(self, caption: str = "") -> Tile:
        return Tile(self._image, caption, self._legend)

    def box(self, box: Sequence[float] | np.ndarray, ink: Ink, label: str = "", width: int = 2) -> None:
        """A box without an area is padding, and is not drawn."""
        corners = np.reshape(box, (2, 2)) * self._scale
        if not (corners[1] > corners[0]).all():
            return
        left, top, right, bottom = corners.clip(-width - 1, np.add(self._image.size, width + 1)).ravel().round()
        self._pen(ink).rectangle((left, top, max(right - 1, left), max(bottom - 1, top)), None, ink.colour, width)
        if right > 0 and bottom > 0:
            self._label(label, max(left, 0), max(top - 13, 0), ink)

    def point(self, x: float, y: float, ink: Ink, label: str) -> None:
        x, y = self._scale * (x, y)
        self._pen(ink).ellipse((x - 5, y - 5, x + 5, y + 5), outline=ink.colour, width=2)
        self._label(label, x + 8, y - 7, ink)

    def glow(self, weights: np.ndarray, ink: Ink) -> None:
        """`weights` (h, w) are from 0 to 1, and are stretched over the whole picture."""
        self._blend(self._stretched(weights) * 0.65, ink)

    def mask(self, weights: np.ndarray, ink: Ink) -> None:
        """A light tint, with an outline where the weights pass one half."""
        weights = self._stretched(weights)
        inside = (weights > 0.5).astype(np.uint8)
        self._blend(np.maximum(weights * 0.35, inside - cv2.erode(inside, np.ones((3, 3), np.uint8))), ink)

    def hatch(self, padding: np.ndarray) -> None:
        """Thin lines, light beside dark, so that both they and what fills the padding show."""
        if not padding.any():
            return
        y, x = np.ogrid[: self._image.height, : self._image.width]
        padding, phase = self._stretched(padding), (x + y) % 9
        self._blend(padding * (phase == 0) * 0.6, PADDING)
        self._blend(padding * (phase == 1) * 0.4, _SHADE)

    def _stretched(self, weights: np.ndarray) -> np.ndarray:
        return cv2.resize(weights.astype(np.float32), self._image.size, interpolation=cv2.INTER_AREA).clip(0, 1)

    def _blend(self, opacity: np.ndarray, ink: Ink) -> None:
        if opacity.any():
            self._pen(ink).bitmap((0, 0), Image.fromarray((opacity * 255).astype(np.uint8)), ink.colour)

    def _label(self, text: str, x: float, y: float, ink: Ink) -> None:
        if text:
            pen, face = self._pen(ink), font(11)
            pen.rectangle((x, y, x + face.getlength(text) + 4, y + 13), ink.colour)
            pen.text((x + 2, y), text, _SHADE.colour, face)

    def _pen(self, ink: Ink) -> ImageDraw.ImageDraw:
        if ink.name:
            self._legend[ink.name] = ink.colour
        return ImageDraw.Draw(self._image)


def depth_tile(depth: np.ndarray, height: int, unit: str = "") -> Tile:
    """Near is red and far is blue, on a logarithmic scale. Pixels without a depth are black."""
    known = np.isfinite(depth) & (depth > 0)
    if not known.any():
        return Drawing(np.zeros((*np.maximum(depth.shape, 1), 3), np.uint8), height).tile("no depth")
    near, far = np.percentile(depth[known], (1, 99))
    nearness = np.log(far / np.where(known, depth, far)) / max(np.log(far / near), 1e-6)
    colours = cv2.applyColorMap((20 + 225 * nearness.clip(0, 1)).astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
    return Drawing(colours * known[..., None], height).tile(f"depth, {near:.3g} (red) to {far:.3g}{unit}")
