"""Whole frames, resized and padded, as Siam R-CNN sees them."""

from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from _framedex import Affine, Frame, Window, Windows
from indexer import FramedexError
from loader.batching import Values
from loader.views.group import Group, Size
from loader.views.sample import Sample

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

    def __call__(self, group: Group) -> Values:
        frames = group.open_frames()
        windows = Windows([self._windows(sample, frames[sample.row]) for sample in group.samples])
        sizes = windows.sizes()
        corners = sizes[..., [1, 0, 1, 0]].astype(np.float32)
        return group.named(
            images=group.images(windows, padded_sizes(group, sizes, self.pad_to), exact=True),
            boxes=group.split(windows.moved(group.order.boxes).clip(0, corners)),
            sizes=group.split(sizes),
        )

    def _windows(self, sample: Sample, frames: list[Frame]) -> list[Window]:
        grey = sample.chance(self.p_grey)
        return [self._window(sample, frame, grey) for frame in frames]

    def _window(self, sample: Sample, frame: Frame, grey: bool) -> Window:
        sides = frame.height, frame.width
        scale = sample.random.randint(*self.short_edge) / min(sides) if self.short_edge else 1.0
        if self.max_size:
            scale = min(scale, self.max_size / max(sides))
        height, width = (max(int(side * scale + 0.5), 1) for side in sides)
        blur_width = sample.random.randint(*self.blur_width) if sample.chance(self.p_blur) else 0
        resize = Affine.scaling(width / sides[1], height / sides[0])
        return Window(frame, resize, width, height, grey=grey, blur_width=blur_width)


@dataclass(frozen=True)
class NamedPairs(WholeFrames):
    """Adds `id`, which is `<sequence>__<object>__<stem of the target's file>`."""

    def __call__(self, group: Group) -> Values:
        return super().__call__(group) | {"id": list(map(_pair_name, group.samples))}


def _pair_name(sample: Sample) -> str:
    track_id, path = sample.catalog.tracks.id[sample.tracks[1]], sample.catalog.frames.path(sample.frame_rows[1])
    return f"{sample.sequence_name(1)}__{track_id}__{PurePosixPath(path).stem}"


def padded_sizes(group: Group, sizes: np.ndarray, pad_to: Size | None, divisor: int = _SIZE_DIVISOR) -> list[Size]:
    """For each role, room for its windows of `sizes` (samples, places, 2): `pad_to`, or a multiple of `divisor`."""
    if pad_to is None:
        largest = (sizes[:, places].max(axis=(0, 1), initial=1).tolist() for places in group.roles.values())
        return [(height + -height % divisor, width + -width % divisor) for height, width in largest]
    if (too_large := (sizes > pad_to).any(axis=2)).any():
        (height, width), row = sizes[too_large][0], int(group.order.frame_rows[too_large][0])
        raise FramedexError(
            f"{group.catalog.frames.path(row)}: the frame comes out {height} high and {width} wide, "
            f"which does not fit pad_to={pad_to}. Raise pad_to."
        )
    return [pad_to] * len(group.roles)
