"""Which part of each frame MOTIP shows, and at what size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from loader.parts import Catalog, Draws, Objects, Record, Windows, checks

_WHOLE = np.array([0.0, 0, 1, 1])
_SAMPLES_AT_ONCE = 64  # A thousand clips of a crowd would take gigabytes.


@dataclass(kw_only=True)
class Views:
    """Slides over a still, may crop, and scales. A slide or crop is skipped if it leaves any frame without an object.

    Attributes:
        still_shift: Each frame of a still is the one before, less a strip of up to this share of each side.
        p_crop: The probability of a crop.
        crop_edges: For a crop, the short edge counts as one of these lengths.
        crop_sides: The least and the most that each side of a crop has, at that scale.
        short_edges: The output's short edge is one of these lengths, in pixels.
        max_size: It is lowered until the long edge has at most this many.
    """

    still_shift: float = 0.06
    p_crop: float = 0.5
    crop_edges: int | Sequence[int] = (400, 500, 600)
    crop_sides: int | tuple[int, int] = (384, 600)
    short_edges: int | Sequence[int] = tuple(range(480, 801, 32))
    max_size: int | None = 1440

    def __post_init__(self) -> None:
        checks.check_share(still_shift=self.still_shift, p_crop=self.p_crop)
        checks.check_whole(1, max_size=1 if self.max_size is None else self.max_size)
        self._crop_edges = _lengths("crop_edges", self.crop_edges)
        self._short_edges = _lengths("short_edges", self.short_edges)
        self._crop_sides = checks.pixel_range("crop_sides", self.crop_sides)
        if self._crop_sides[0] > self._crop_edges.min():
            raise ValueError(f"crop_sides {self.crop_sides} must start at or below all crop_edges {self.crop_edges}")

    def prepare(self, catalog: Catalog) -> None:
        self._objects = catalog.prepared(Objects())

    def __call__(self, record: Record) -> Windows:
        starts = range(0, len(record) or 1, _SAMPLES_AT_ONCE)
        parts = [self._regions_and_size(record[start : start + _SAMPLES_AT_ONCE]) for start in starts]
        regions, size = map(np.concatenate, zip(*parts, strict=True))
        return replace(Windows.showing(regions, size[:, None]), antialias=True)

    def _regions_and_size(self, record: Record) -> tuple[np.ndarray, np.ndarray]:
        """Return what each frame shows, (n, T, 4) in its pixels, and each clip's height and width, (n, 2).

        On the way, regions are shares of the frame, and extents are width and height.
        """
        draws, extents = record.draws, record.sizes[..., ::-1].clip(1)
        pixels, boxes = np.tile(extents, 2), self._objects.slots(record).boxes
        slid = self._slide(record, extents[:, 0])
        slid[~_always_shows(slid * pixels, boxes)] = _WHOLE

        scaled = _scaled(extents[:, 0], _one_of(draws, "crop edge", self._crop_edges))
        least, most = self._crop_sides
        sides = least + draws.below("crop sides", np.minimum(most, scaled) - least + 1, 2)
        corner = draws.below("crop corner", scaled - sides + 1, 2)
        crop = np.concatenate([corner, corner + sides], axis=1) / np.tile(scaled, 2)
        cropped = np.tile(slid[..., :2], 2) + crop[:, None] * np.tile(slid[..., 2:] - slid[..., :2], 2)
        is_tried = draws.uniform("crop") < self.p_crop
        is_made = is_tried & _always_shows(cropped * pixels, boxes)

        extent = np.select([is_made[:, None], is_tried[:, None]], [sides, scaled], extents[:, 0])
        edge = _one_of(draws, "short edge", self._short_edges)
        if self.max_size:
            edge = np.minimum(edge, self.max_size * extent.min(axis=1) // extent.max(axis=1)).clip(1)
        return np.where(is_made[:, None, None], cropped, slid) * pixels, _scaled(extent, edge)[:, ::-1]

    def _slide(self, record: Record, extent: np.ndarray) -> np.ndarray:
        """Return regions (n, T, 4) that close in on a corner of a still, or back away from it. A video's are whole."""
        is_still = (record.rows == record.rows[:, :1]).all(axis=1, keepdims=True)
        most = np.minimum(np.ceil(self.still_shift * extent), extent - 1).astype(np.int64) * is_still
        shift = (record.draws.below("still shift", 2 * most + 1, 2) - most)[:, None]
        steps = np.arange(record.frame.shape[1])
        steps = np.where(record.draws.uniform("still reversed", 1) < 0.5, steps[::-1], steps)
        kept = np.maximum((1 - abs(shift) / extent[:, None]) ** steps[..., None], 1 / extent[:, None])
        low = (1 - kept) * (shift > 0)
        return np.concatenate([low, low + kept], axis=-1)


def cut_where_cropped(record: Record) -> dict[str, np.ndarray]:
    """Cut the boxes to the output, but leave them as annotated where it shows the whole frame."""
    regions, boxes = record.windows.regions(), record.batch["target_boxes"]
    is_whole = np.isclose(regions[..., 2:] - regions[..., :2], record.sizes[..., ::-1]).all(axis=-1)
    corner = np.tile(record.windows.sizes[:, :, None, ::-1], 2).astype(np.float32)
    return {"target_boxes": np.where(is_whole[..., None, None], boxes, boxes.clip(0, corner))}


def _always_shows(regions: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the clips (n,) in which each of the `regions` (n, T, 4) overlaps one of its `boxes` (n, T, N, 4)."""
    regions = regions[:, :, None].astype(np.float32)
    overlaps = np.minimum(regions[..., 2:], boxes[..., 2:]) > np.maximum(regions[..., :2], boxes[..., :2])
    return (overlaps[..., 0] & overlaps[..., 1]).any(axis=2).all(axis=1)


def _scaled(extent: np.ndarray, short_edge: np.ndarray) -> np.ndarray:
    return np.rint(extent * short_edge[:, None] / extent.min(axis=1, keepdims=True)).astype(np.int64)


def _one_of(draws: Draws, purpose: str, lengths: np.ndarray) -> np.ndarray:
    return lengths[draws.below(purpose, len(lengths))]


def _lengths(name: str, given: int | Sequence[int]) -> np.ndarray:
    lengths = np.array(given, ndmin=1)
    if lengths.ndim > 1 or lengths.dtype.kind not in "iu" or not (lengths > 0).all():
        raise ValueError(f"{name} must be one or more positive whole numbers, got {given!r}")
    return lengths.astype(np.int64)
