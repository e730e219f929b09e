"""Whole frames, resized and padded, as Siam R-CNN sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from indexer import FramedexError
from indexer.media.pictures import Picture
from loader.views.affine import Affine
from loader.views.painter import Painter
from loader.views.sample import Box, Sample, as_boxes
from loader.views.windows import Size, Window

_SIZE_DIVISOR = 32


@dataclass(frozen=True)
class WholeFrames:
    """Sizes are in pixels, and ranges include both ends. Without `short_edge`, frames keep their size."""

    short_edge: tuple[int, int] | None = None
    max_size: int | None = None
    p_blur: float = 0.0
    blur_width: tuple[int, int] = (5, 14)
    p_grey: float = 0.0
    pad_to: Size | None = None

    def __call__(self, sample: Sample) -> dict[str, Any]:
        grey, result = sample.chance(self.p_grey), dict[str, Any]()
        windows = [self._window(sample, sample.picture(place)) for place in range(len(sample.frames))]
        painter = Painter(windows, sample.scratch, grey=grey, exact=True)
        for role, places in sample.roles.items():
            own = windows[places.start : places.stop]
            result[f"{role}_images"] = painter.images(own, padded_size(own, self.pad_to))
            result[f"{role}_boxes"] = as_boxes([_clipped(windows[place], sample.box(place)) for place in places])
            result[f"{role}_sizes"] = sizes_of(own)
        return result

    def _window(self, sample: Sample, picture: Picture) -> Window:
        short, long = sorted((picture.height, picture.width))
        scale = sample.random.randint(*self.short_edge) / short if self.short_edge else 1.0
        if self.max_size:
            scale = min(scale, self.max_size / long)
        height, width = (max(int(side * scale + 0.5), 1) for side in (picture.height, picture.width))
        blur_width = sample.random.randint(*self.blur_width) if sample.chance(self.p_blur) else 0
        resize = Affine.scaling(width / picture.width, height / picture.height)
        return Window(picture, resize, width, height, blur_width=blur_width)


@dataclass(frozen=True)
class NamedPairs(WholeFrames):
    """Adds `id`, which is `<sequence>__<object>__<stem of the target's file>`."""

    def __call__(self, sample: Sample) -> dict[str, Any]:
        track_id, stem = sample.catalog.tracks.id[sample.tracks[1]], PurePosixPath(sample.picture(1).path).stem
        return super().__call__(sample) | {"id": f"{sample.sequence_name(1)}__{track_id}__{stem}"}


def sizes_of(windows: Sequence[Window | None]) -> np.ndarray:
    """(windows, 2) as height and width."""
    return np.array([(window.height, window.width) if window else (0, 0) for window in windows], np.int64)


def padded_size(windows: Sequence[Window | None], pad_to: Size | None) -> Size:
    """Room for every window: `pad_to`, or else the next multiple of 32."""
    if pad_to is None:
        height, width = sizes_of(windows).max(axis=0, initial=1).tolist()
        return height + -height % _SIZE_DIVISOR, width + -width % _SIZE_DIVISOR
    for window in filter(None, windows):
        if window.height > pad_to[0] or window.width > pad_to[1]:
            raise FramedexError(
                f"{window.picture.path}: the frame comes out {window.height} high and {window.width} wide, "
                f"which does not fit pad_to={pad_to}. Raise pad_to."
            )
    return pad_to


def _clipped(window: Window, box: Box) -> Box:
    x1, y1, x2, y2 = (max(value, 0) for value in window.to_output.box(box))
    return min(x1, window.width), min(y1, window.height), min(x2, window.width), min(y2, window.height)
