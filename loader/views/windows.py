"""Painting a part of a picture into the batch, decoding no more of it than the part needs."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from indexer.pictures import Picture, Region
from loader.batching import Canvas
from loader.memory import Memory
from loader.views.affine import Affine

Size = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Window:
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

    @cached_property
    def region(self) -> Region:
        """The picture's pixels that the output shows, or at least the nearest one."""
        x1, y1, x2, y2 = self.to_output.inverse().box((0, 0, self.width, self.height))
        right, bottom = self.picture.width, self.picture.height
        left, top = min(max(math.floor(x1), 0), right - 1), min(max(math.floor(y1), 0), bottom - 1)
        return left, top, min(max(math.ceil(x2), left + 1), right), min(max(math.ceil(y2), top + 1), bottom)

    def fill_outside(self, out: np.ndarray, value: int) -> None:
        """Set the pixels of `out` (height, width, ...) whose centres lie outside the picture."""
        if self.to_output.is_turned:
            inside = np.empty((self.height, self.width), np.uint8)
            whole = Affine.scaling(self.picture.width, self.picture.height).then(self.to_output)
            out[whole.warp_mask(np.ones((1, 1), np.uint8), inside) == 0] = value
            return
        edges = self.to_output.box((0, 0, self.picture.width, self.picture.height))
        left, top, right, bottom = (max(math.ceil(edge - 0.5), 0) for edge in edges)
        out[:top] = out[bottom:] = out[:, :left] = out[:, right:] = value


class Painter:
    """Paints one sample's windows. A picture that several of them show is decoded once.

    Unless `exact`, a picture that all its windows shrink by half or more is decoded at reduced scale.
    """

    def __init__(
        self, windows: Iterable[Window | None], scratch: Memory, *, grey: bool = False, exact: bool = False
    ) -> None:
        self._scratch, self._grey, self._exact = scratch, grey, exact
        self._windows: dict[Picture, list[Window]] = {}
        for window in filter(None, windows):
            self._windows.setdefault(window.picture, []).append(window)
        self._decoded: dict[Picture, tuple[np.ndarray, Affine]] = {}
        self._painted: Counter[Picture] = Counter()

    def images(self, windows: Sequence[Window | None], size: Size) -> Canvas:
        """(windows, 3, height, width) uint8. None, and whatever a window leaves free, is black."""
        return layered(windows, (*size, 3), self.paint, np.uint8, is_image=True)

    def paint(self, window: Window, out: np.ndarray) -> None:
        pixels, to_picture = self._pixels(window.picture)
        # A blur of even width moves the picture half a pixel to the right, so start that far to the left.
        is_even = window.blur_width > 0 and window.blur_width % 2 == 0
        to_output = window.to_output.then(Affine.shift(-0.5, 0)) if is_even else window.to_output
        painted = self._scratch.array((*out.shape[:2], 1), np.uint8) if self._grey else out
        to_picture.then(to_output).warp(pixels, painted)
        if window.blur_width:
            cv2.blur(painted, (window.blur_width, 1), painted)
        if window.brightness != 1:
            cv2.convertScaleAbs(painted, painted, window.brightness)
        if self._grey:
            cv2.cvtColor(painted, cv2.COLOR_GRAY2RGB, out)
        if window.zeros_outside:
            window.fill_outside(out, 0)

    def _pixels(self, picture: Picture) -> tuple[np.ndarray, Affine]:
        windows = self._windows[picture]
        decoded = self._decoded.pop(picture, None) or self._decode(picture, windows)
        self._painted[picture] += 1
        if self._painted[picture] % len(windows):  # Otherwise the memory is free for the next picture.
            self._decoded[picture] = decoded
        return decoded

    def _decode(self, picture: Picture, windows: list[Window]) -> tuple[np.ndarray, Affine]:
        step = 1 if self._exact else picture.coarsest_step(1 / max(w.to_output.largest_scale for w in windows))
        lefts, tops, rights, bottoms = zip(*(window.region for window in windows), strict=True)
        # Bilinear sampling reaches one pixel further.
        left, top = max(min(lefts) // step - 1, 0), max(min(tops) // step - 1, 0)
        region = left, top, -(-max(rights) // step) + 1, -(-max(bottoms) // step) + 1
        pixels = picture.decode(region, step=step, grey=self._grey, scratch=self._scratch.bytes)
        return pixels, Affine(a=step, c=left * step, e=step, f=top * step)


def padding_canvas(windows: Sequence[Window | None], size: Size) -> Canvas:
    """(windows, height, width) bool, true wherever the output shows no picture."""

    def paint(window: Window, out: np.ndarray) -> None:
        out[...] = False
        window.fill_outside(out, True)

    return layered(windows, size, paint, np.bool_, blank=True)


def layered(
    windows: Sequence[Window | None],
    shape: tuple[int, ...],
    paint: Callable[[Window, np.ndarray], None],
    dtype: type,
    *,
    blank: int = 0,
    is_image: bool = False,
) -> Canvas:
    """One layer of `shape` per window, with the window's part at the top left and `blank` elsewhere."""

    def paint_layers(out: np.ndarray) -> None:
        for window, layer in zip(windows, out, strict=True):
            height, width = (window.height, window.width) if window else (0, 0)
            if layer.shape[:2] != (height, width):
                layer[height:] = layer[:height, width:] = blank
            if window:
                paint(window, layer[:height, :width])

    return Canvas((len(windows), *shape), paint_layers, dtype, is_image)
