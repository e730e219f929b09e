"""Painting windows into the batch, decoding no more of a picture than they need."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import count

import cv2
import numpy as np

from indexer.media.pictures import Picture
from loader.batching import Sketch, Stroke
from loader.memory import Scratch
from loader.views.affine import Affine
from loader.views.windows import Size, Window, layered

# Scratch buffers: for a picture that is used at once, for a grey output, and from there on for pictures that wait.
_PASSING, _GREY, _FIRST_KEPT = 0, 1, 2
_HALF_LEFT = Affine.shift(-0.5, 0)


class _Source:
    """Where a picture's pixels will lie once `decode` has run, and the map from them to the picture."""

    __slots__ = ("decode", "painted", "pixels", "to_picture", "uses")

    def __init__(self, windows: list[Window], scratch: Scratch, buffer: int, grey: bool, exact: bool) -> None:
        picture, (left, top, right, bottom) = windows[0].picture, windows[0].region()
        scale = windows[0].to_output.largest_scale
        for window in windows[1:]:
            x1, y1, x2, y2 = window.region()
            left, top, right, bottom = min(left, x1), min(top, y1), max(right, x2), max(bottom, y2)
            scale = max(scale, window.to_output.largest_scale)
        step = 1 if exact or scale > 0.5 else picture.coarsest_step(1 / scale)
        # Bilinear sampling reaches one pixel further.
        left, top = left // step - (left >= step), top // step - (top >= step)
        region = left, top, -(-right // step) + 1, -(-bottom // step) + 1
        self.decode, self.pixels = picture.decoding(region, step, grey, partial(scratch.bytes, number=buffer))
        self.to_picture = Affine(step, 0, left * step, 0, step, top * step)
        self.uses, self.painted = len(windows), 0


class Painter:
    """Paints one sample's windows, each once. A picture that several of them show is decoded once.

    Unless `exact`, a picture that all its windows shrink by half or more is decoded at reduced scale.
    """

    def __init__(
        self, windows: Iterable[Window | None], scratch: Scratch, *, grey: bool = False, exact: bool = False
    ) -> None:
        self._scratch, self._grey = scratch, grey
        by_picture: dict[Picture, list[Window]] = {}
        for window in filter(None, windows):
            by_picture.setdefault(window.picture, []).append(window)
        kept = count(_FIRST_KEPT)
        self._sources = {
            picture: _Source(own, scratch, next(kept) if len(own) > 1 else _PASSING, grey, exact)
            for picture, own in by_picture.items()
        }

    def images(self, windows: Sequence[Window | None], size: Size) -> Sketch:
        """(windows, 3, height, width) uint8. None, and whatever a window leaves free, is black."""
        return layered(windows, (*size, 3), self.strokes, np.uint8, is_image=True)

    def strokes(self, window: Window, out: np.ndarray) -> list[Stroke]:
        """The calls that paint the window into `out` (height, width, 3). They must run in the order asked for."""
        source = self._sources[window.picture]
        strokes = [] if source.painted % source.uses else [source.decode]
        source.painted += 1
        to_output, painted = source.to_picture.then(window.to_output), out
        if window.blur_width and window.blur_width % 2 == 0:  # Such a blur moves the picture half a pixel right.
            to_output = to_output.then(_HALF_LEFT)
        if self._grey:
            painted = self._scratch.bytes(window.height * window.width, _GREY).reshape(window.height, window.width, 1)
        strokes.append(to_output.warping(source.pixels, painted))
        if window.blur_width:
            strokes.append(partial(cv2.blur, painted, (window.blur_width, 1), painted))
        if window.brightness != 1:
            strokes.append(partial(cv2.convertScaleAbs, painted, painted, window.brightness))
        if self._grey:
            strokes.append(partial(cv2.cvtColor, painted, cv2.COLOR_GRAY2RGB, out))
        return strokes + window.fill_outside(out, 0) if window.zeros_outside else strokes

    def paint(self, window: Window, out: np.ndarray) -> None:
        for stroke in self.strokes(window, out):
            stroke()
