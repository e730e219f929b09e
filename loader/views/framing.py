"""Where a tracker's crop lies: a jittered window around a box."""

import math
from dataclasses import dataclass
from random import Random
from typing import Literal

from indexer.media.pictures import Picture
from loader.views.affine import Affine
from loader.views.sample import Box
from loader.views.windows import Size

Outside = Literal["zeros", "edge", "inside"]

_JITTERS_TRIED = 20


@dataclass(frozen=True)
class Framing:
    """A window with the aspect of `size` and `factor` squared times the jittered box's area.

    Each side of the box is multiplied by exp(normal * `scale`). Its centre then moves by up to half of `shift`
    (x, y) times the square root of the new area. With `outside="inside"`, a window that exceeds the picture on
    both axes shrinks until one fits, by at most `max_shrink` times, and is then moved inside.
    """

    size: Size
    factor: float
    shift: tuple[float, float]
    scale: float
    outside: Outside
    max_shrink: float

    def draw(self, box: Box, picture: Picture, random: Random) -> Affine:
        """The map from the picture to the crop. A window that misses the picture is drawn again."""
        for _ in range(_JITTERS_TRIED):
            left, top, zoom = self._place(self._jittered(box, random), picture)
            right, bottom = left + self.size[1] / zoom, top + self.size[0] / zoom
            if right > 0 and bottom > 0 and left < picture.width and top < picture.height:
                break
        else:
            left, top, zoom = self._place(_centre_and_side(box), picture)
        return Affine(a=zoom, c=-left * zoom, e=zoom, f=-top * zoom)

    def _jittered(self, box: Box, random: Random) -> tuple[float, float, float]:
        x, y, side = _centre_and_side(box)
        side *= math.exp((random.gauss(0, self.scale) + random.gauss(0, self.scale)) / 2)
        shift_x, shift_y = (side * shift * (random.random() - 0.5) for shift in self.shift)
        return x + shift_x, y + shift_y, side

    def _place(self, target: tuple[float, float, float], picture: Picture) -> tuple[float, float, float]:
        """The window's left and top, and the output pixels per picture pixel."""
        (x, y, side), (height, width) = target, self.size
        zoom = math.sqrt(height * width) / (side * self.factor)
        if self.outside != "inside":
            return x - width / zoom / 2, y - height / zoom / 2, zoom
        zoom = min(max(zoom, min(width / picture.width, height / picture.height)), zoom * self.max_shrink)
        return _moved_inside(x, width / zoom, picture.width), _moved_inside(y, height / zoom, picture.height), zoom


def _centre_and_side(box: Box) -> tuple[float, float, float]:
    x1, y1, x2, y2 = box
    return (x1 + x2) / 2, (y1 + y2) / 2, math.sqrt((x2 - x1) * (y2 - y1))


def _moved_inside(centre: float, length: float, limit: int) -> float:
    return (limit - length) / 2 if length > limit else min(max(centre - length / 2, 0), limit - length)
