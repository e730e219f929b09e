"""The steps that make windows: of whole frames, or around a box."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from loader.place.augmentations import Flip
from loader.place.windows import Windows, corners_of
from loader.record import Record

Border = Literal["zeros", "edge", "moved", "inside"]

_TRIES = 10


@dataclass(frozen=True)
class WholeFrames:
    """Shows each frame whole. Without `short_edge`, it keeps its size.

    Attributes:
        short_edge: The lowest and highest length in pixels, from which each frame's short edge is drawn.
        max_size: The most pixels that the long edge may have.
    """

    short_edge: tuple[int, int] | None = None
    max_size: int | None = None

    def __call__(self, record: Record) -> Windows:
        sizes, scale = record.sizes.clip(1), np.ones(record.frame.shape)
        if self.short_edge:
            low, high = self.short_edge
            scale = (low + record.draws.below("short edge", high - low + 1, sizes.shape[1])) / sizes.min(axis=-1)
        if self.max_size:
            scale = np.minimum(scale, self.max_size / sizes.max(axis=-1))
        scaled = (sizes * scale[..., None] + 0.5).astype(np.int64).clip(1)
        return Windows.scaled((scaled / sizes)[..., ::-1], 0, np.where(record.sizes > 0, scaled, 0))


@dataclass(frozen=True)
class Letterbox:
    """Scales each whole frame to fit an output of a fixed height and width, and puts it at the top left of zeros.

    A `flip` comes first, so a flipped frame still lies at the left.
    """

    reference_size: tuple[int, int]
    target_size: tuple[int, int]
    flip: Flip | None = None

    def __call__(self, record: Record) -> Windows:
        sizes, output = record.sizes.clip(1), record.by_role(self.reference_size, self.target_size)
        # In whole numbers, so that rounding never takes a pixel from the side that fits exactly.
        scaled = np.minimum(output, sizes * output[..., ::-1] // sizes[..., ::-1]).clip(1)
        record.windows = Windows.scaled((scaled / sizes)[..., ::-1], 0, scaled, "zeros")
        return replace(self.flip(record) if self.flip else record.windows, sizes=output)


class Framing(NamedTuple):
    """Describes one role's crops. The box is jittered, and the window is centred on the result.

    Attributes:
        size: The output's height and width.
        factor: The window has the output's aspect, and `factor` squared times the jittered box's area.
        shift: The centre moves by up to half of this (x, y) times the square root of the jittered area.
        scale: Each side of the box is multiplied by exp(normal * `scale`).
    """

    size: tuple[int, int]
    factor: float
    shift: tuple[float, float] = (0, 0)
    scale: float = 0


@dataclass(frozen=True)
class AroundBox:
    """Crops around the jittered box in each frame. A frame without a box keeps the window of the one before it.

    A jitter is drawn again if its window misses the frame, or if a negative's window would show the reference's object.
    After ten tries the box is taken as it is.

    Attributes:
        border: With "zeros" or "edge", the window stays where it is, and that fills what lies beyond the frame. With
            "moved", it goes the shortest way into the frame, and is centred on an axis where it is too large. With
            "inside", it first shrinks until one axis fits. Both repeat the edge.
        max_shrink: The most times that an "inside" window shrinks.
    """

    reference: Framing
    target: Framing
    border: Border = "edge"
    max_shrink: float = math.inf

    def __call__(self, record: Record) -> Windows:
        centres, sides, moves = self.jitters(record)
        regions = self.regions(record, centres + moves, sides)
        is_usable = (self.overlap(regions, corners_of(record.sizes)) > 0) & self.hides_avoided(record, regions)
        is_usable[..., -1] = True
        chosen = self.first_usable(regions, is_usable)[:, :, 0]
        return self.windows(record, np.take_along_axis(chosen, _latest_with_box(record)[..., None], axis=1))

    def jitters(self, record: Record) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the boxes' centres (n, K, 1, 2), and each try's side (n, K, 11, 1) and move (n, K, 11, 2).

        A side is the square root of the jittered area. The last try is the box as it is.
        """
        boxes, count = record.boxes[:, :, None].astype(float), record.frame.shape[1]
        is_jittered = (np.arange(_TRIES + 1) < _TRIES)[:, None]
        scale, shift = (self._by_frame(record, name) * is_jittered for name in ("scale", "shift"))
        # The mean of two normals, one for each side, has a deviation of one over the root of two.
        growth = np.exp(record.draws.normal("jitter scale", count, _TRIES + 1, 1) * scale / math.sqrt(2))
        sides = np.sqrt((boxes[..., 2:3] - boxes[..., :1]) * (boxes[..., 3:] - boxes[..., 1:2])) * growth
        moves = sides * shift * (record.draws.uniform("jitter shift", count, _TRIES + 1, 2) - 0.5)
        return (boxes[..., :2] + boxes[..., 2:]) / 2, sides, moves

    def regions(self, record: Record, centres: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """Return the windows (n, K, tries, 4) for jittered `centres` and `sides`, in the frames' pixels."""
        output, frame = self._by_frame(record, "size")[..., ::-1], record.sizes[:, :, None, ::-1].clip(1)
        extent = sides * (self._by_frame(record, "factor") * output / np.sqrt(output.prod(axis=-1, keepdims=True)))
        if self.border == "inside":
            excess = extent / frame
            extent = extent / np.minimum(excess[..., :1], excess[..., 1:]).clip(1, self.max_shrink)
        corner = centres - extent / 2
        if self.border in ("moved", "inside"):
            room = frame - extent
            corner = np.where(room < 0, room / 2, np.minimum(np.maximum(corner, 0), room))
        return np.concatenate([corner, corner + extent], axis=-1)

    def windows(self, record: Record, regions: np.ndarray) -> Windows:
        """Return the windows that show `regions` (n, K, 4)."""
        size = record.by_role(self.reference.size, self.target.size)
        return Windows.showing(regions, size, "zeros" if self.border == "zeros" else "edge")

    @staticmethod
    def first_usable(tries: np.ndarray, is_usable: np.ndarray) -> np.ndarray:
        """Return (n, K, 1, values) from `tries` (n, K, tries, values): the first that `is_usable` (n, K, tries)."""
        return np.take_along_axis(tries, is_usable.argmax(axis=2)[..., None, None], axis=2)

    @staticmethod
    def overlap(regions: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Return the area (n, K, tries) that `regions` (n, K, tries, 4) share with `boxes` (n, K, 4)."""
        boxes = boxes[:, :, None]
        sides = (np.minimum(regions[..., 2:], boxes[..., 2:]) - np.maximum(regions[..., :2], boxes[..., :2])).clip(0)
        return sides[..., 0] * sides[..., 1]

    def hides_avoided(self, record: Record, regions: np.ndarray, frames: slice = slice(None)) -> np.ndarray | bool:
        """Return which `regions` (n, frames, tries, 4) leave out the box that a negative must not show."""
        return "avoided" not in record.extras or ~(self.overlap(regions, record.extras["avoided"][:, frames]) > 0)

    def reach(self, boxes: np.ndarray) -> np.ndarray:
        """Return regions (..., 4) that hold whatever a target's window around each box shows without jitter."""
        low, high, output = boxes[..., :2], boxes[..., 2:], np.array(self.target.size[::-1])
        half = output * np.sqrt((high - low).prod(axis=-1, keepdims=True) / output.prod()) * self.target.factor / 2
        if self.border in ("moved", "inside"):  # It may move until its far edge is that of the box.
            half = 2 * half + (high - low) / 2
        return np.concatenate([(low + high) / 2 - half, (low + high) / 2 + half], axis=-1)

    def _by_frame(self, record: Record, name: str) -> np.ndarray:
        """Return a field of the framings as (K, 1, values)."""
        values = record.by_role(getattr(self.reference, name), getattr(self.target, name))
        return values.reshape(len(values), 1, -1)


def _latest_with_box(record: Record) -> np.ndarray:
    """Return for each frame, (n, K), the latest one up to it that has a box, or else the first that has one."""
    has_box = ~np.isnan(record.boxes[..., 0])
    if not has_box.any(axis=1).all():
        raise ValueError("a crop needs a box in at least one frame of each sample; choose frames of a track")
    return np.maximum.accumulate(np.where(has_box, np.arange(has_box.shape[1]), has_box.argmax(1)[:, None]), axis=1)
