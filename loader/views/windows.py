"""A part of a picture, and where it lands in the output."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from indexer.media.pictures import Picture, Region
from loader.batching import Sketch, Stroke
from loader.views.affine import Affine

Size = tuple[int, int]  # height, width


class Window(NamedTuple):
    """An output of `width` by `height` pixels, and the map from the picture to it.

    Beyond the picture's edge it is black if `zeros_outside`, and otherwise repeats the edge.
    """

    picture: Picture
    to_output: Affine
    width: int
    height: int
    zeros_outside: bool = False
    brightness: float = 1.0
    blur_width: int = 0  # of a horizontal box blur, in output pixels

    @staticmethod
    def whole(picture: Picture) -> "Window":
        return Window(picture, Affine(), picture.width, picture.height)

    def region(self) -> Region:
        """The picture's pixels that the output shows, or at least the nearest one."""
        x1, y1, x2, y2 = self.to_output.inverse().box((0, 0, self.width, self.height))
        left, right = _pixels_between(x1, x2, self.picture.width)
        top, bottom = _pixels_between(y1, y2, self.picture.height)
        return left, top, right, bottom

    def fill_outside(self, out: np.ndarray, value: int) -> list[Stroke]:
        """Strokes that set the pixels of `out` (height, width, ...) whose centres lie outside the picture."""
        if self.to_output.is_turned:
            return [lambda: self._fill_around_turned(out, value)]
        x1, y1, x2, y2 = self.to_output.box((0, 0, self.picture.width, self.picture.height))
        strips = []
        if x1 > 0.5:
            strips.append(out[:, : math.ceil(x1 - 0.5)])
        if y1 > 0.5:
            strips.append(out[: math.ceil(y1 - 0.5)])
        if x2 <= self.width - 0.5:
            strips.append(out[:, max(math.ceil(x2 - 0.5), 0) :])
        if y2 <= self.height - 0.5:
            strips.append(out[max(math.ceil(y2 - 0.5), 0) :])
        return [partial(strip.fill, value) for strip in strips]

    def _fill_around_turned(self, out: np.ndarray, value: int) -> None:
        inside = np.empty((self.height, self.width), np.uint8)
        whole = Affine.scaling(self.picture.width, self.picture.height).then(self.to_output)
        out[whole.warp_mask(np.ones((1, 1), np.uint8), inside) == 0] = value


def _pixels_between(low: float, high: float, limit: int) -> tuple[int, int]:
    first = 0 if low < 0 else limit - 1 if low >= limit else int(low)
    return first, limit if high >= limit else first + 1 if high <= first else math.ceil(high)


def padding_sketch(windows: Sequence[Window | None], size: Size) -> Sketch:
    """(windows, height, width) bool, true wherever the output shows no picture."""
    return layered(windows, size, _padding_strokes, np.bool_, blank=True)


def _padding_strokes(window: Window, out: np.ndarray) -> list[Stroke]:
    return [partial(out.fill, False), *window.fill_outside(out, True)]


def layered(
    windows: Sequence[Window | None],
    shape: tuple[int, ...],
    strokes: Callable[[Window, np.ndarray], list[Stroke]],
    dtype: type,
    *,
    blank: int = 0,
    is_image: bool = False,
) -> Sketch:
    """One layer of `shape` per window, with the window's part at the top left and `blank` elsewhere."""

    def every_stroke(out: np.ndarray) -> list[Stroke]:
        found: list[Stroke] = []
        for position, window in enumerate(windows):
            layer = out[position]
            height, width = (window.height, window.width) if window else (0, 0)
            if layer.shape[:2] != (height, width):
                found += partial(layer[height:].fill, blank), partial(layer[:height, width:].fill, blank)
                layer = layer[:height, :width]
            if window:
                found += strokes(window, layer)
        return found

    return Sketch((len(windows), *shape), every_stroke, dtype, is_image)
