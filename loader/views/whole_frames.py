"""Whole frames, resized and padded, as Siam R-CNN sees them."""

from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import cv2
import numpy as np

from indexer import FramedexError
from indexer.pictures import Picture
from loader.batching import Canvas
from loader.memory import Memory
from loader.views.affine import Affine
from loader.views.sample import Box, Sample, as_boxes

_SIZE_DIVISOR = 32


@dataclass(frozen=True)
class _Frame:
    picture: Picture
    height: int
    width: int
    blur_width: int  # 0 for none

    @property
    def resize(self) -> Affine:
        return Affine.scaling(self.width / self.picture.width, self.height / self.picture.height)

    def clipped(self, box: Box) -> Box:
        x1, y1, x2, y2 = (max(value, 0) for value in self.resize.box(box))
        return min(x1, self.width), min(y1, self.height), min(x2, self.width), min(y2, self.height)


@dataclass(frozen=True)
class WholeFrames:
    """Sizes are in pixels, and ranges include both ends. Without `short_edge`, frames keep their size."""

    short_edge: tuple[int, int] | None = None
    max_size: int | None = None
    p_blur: float = 0.0
    blur_width: tuple[int, int] = (5, 14)
    p_grey: float = 0.0
    pad_to: tuple[int, int] | None = None

    def __call__(self, sample: Sample) -> dict[str, Any]:
        grey, result = sample.chance(self.p_grey), dict[str, Any]()
        for role, places in sample.roles.items():
            frames = [self._settle(sample, sample.picture(place)) for place in places]
            shape = (len(frames), *self._padded(frames), 3)
            result[f"{role}_images"] = Canvas(shape, partial(_paint, frames, grey, sample.scratch), is_image=True)
            boxes = [frame.clipped(sample.box(place)) for frame, place in zip(frames, places, strict=True)]
            result[f"{role}_boxes"] = as_boxes(boxes)
            result[f"{role}_sizes"] = np.array([(frame.height, frame.width) for frame in frames], np.int64)
        return result

    def _settle(self, sample: Sample, picture: Picture) -> _Frame:
        short, long = sorted((picture.height, picture.width))
        scale = sample.random.randint(*self.short_edge) / short if self.short_edge else 1.0
        if self.max_size:
            scale = min(scale, self.max_size / long)
        height, width = (max(int(side * scale + 0.5), 1) for side in (picture.height, picture.width))
        blur_width = sample.random.randint(*self.blur_width) if sample.chance(self.p_blur) else 0
        return _Frame(picture, height, width, blur_width)

    def _padded(self, frames: list[_Frame]) -> tuple[int, int]:
        if self.pad_to is None:
            height, width = max(frame.height for frame in frames), max(frame.width for frame in frames)
            return height + -height % _SIZE_DIVISOR, width + -width % _SIZE_DIVISOR
        for frame in frames:
            if frame.height > self.pad_to[0] or frame.width > self.pad_to[1]:
                raise FramedexError(
                    f"{frame.picture.path}: the frame comes out {frame.height} high and {frame.width} wide, "
                    f"which does not fit pad_to={self.pad_to}. Raise pad_to."
                )
        return self.pad_to


def _paint(frames: list[_Frame], grey: bool, scratch: Memory, out: np.ndarray) -> None:
    for frame, padded in zip(frames, out, strict=True):
        padded[frame.height :] = padded[: frame.height, frame.width :] = 0
        image = padded[: frame.height, : frame.width]
        resized = scratch.array((frame.height, frame.width, 1), np.uint8) if grey else image
        # A blur of even width moves the picture half a pixel to the right, so start that far to the left.
        is_even = frame.blur_width > 0 and frame.blur_width % 2 == 0
        resize = frame.resize.then(Affine.shift(-0.5 * is_even, 0))
        resize.warp(frame.picture.decode(grey=grey, scratch=scratch.bytes), resized)
        if frame.blur_width:
            cv2.blur(resized, (frame.blur_width, 1), resized)
        if grey:
            cv2.cvtColor(resized, cv2.COLOR_GRAY2RGB, image)


@dataclass(frozen=True)
class NamedPairs(WholeFrames):
    """Adds `id`, which is `<sequence>__<object>__<stem of the target's file>`."""

    def __call__(self, sample: Sample) -> dict[str, Any]:
        (path,) = sample.catalog.frames.table.values(sample.frame_row(1), "path")
        name = f"{sample.sequence_name(1)}__{sample.catalog.tracks.id[sample.tracks[1]]}__{PurePosixPath(path).stem}"
        return super().__call__(sample) | {"id": name}
