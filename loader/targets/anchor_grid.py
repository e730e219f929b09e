"""Where the anchors of a region proposal network lie, and how they are numbered."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from loader.targets.constants import constant, exact_device


class Level(NamedTuple):
    """One square field of anchors."""

    stride: int
    cells: int  # per side
    shapes: tuple[tuple[float, float], ...]  # width and height of each anchor of a cell, in pixels
    start: int  # flat index of the first anchor

    @property
    def stop(self) -> int:
        return self.start + self.cells**2 * len(self.shapes)


@dataclass(frozen=True)
class AnchorGrid:
    """Anchors on square fields of ceil(max_size / stride) cells, one field per stride.

    The anchors of cell (y, x) are centred on ((x + 0.5) * stride, (y + 0.5) * stride) and ordered by
    ratio, then size. A flat index counts anchors by level, row, column and anchor.

    Attributes:
        strides: Pixels per cell, for each level.
        sizes: For each level, one size or several: about the square root of an anchor's area, in pixels.
        ratios: Height over width. As in Faster R-CNN, the sides are rounded to whole pixels at the size
            of one cell and then scaled, so areas and ratios are approximate.
        max_size: The longest image side that the fields cover, in pixels.
    """

    strides: Sequence[int]
    sizes: Sequence[float | Sequence[float]]
    ratios: Sequence[float] = (0.5, 1, 2)
    max_size: int = 1344

    def __post_init__(self) -> None:
        strides = _positive("strides", self.strides, whole=True)
        sizes = tuple(_positive("sizes", level) for level in _as_tuple(self.sizes))
        if len(sizes) != len(strides):
            raise ValueError(f"sizes needs one entry per stride: expected {len(strides)}, got {len(sizes)}")
        # Tuples make the grid hashable, so that it can key the tables cached on each device.
        object.__setattr__(self, "strides", strides)
        object.__setattr__(self, "sizes", sizes)
        object.__setattr__(self, "ratios", _positive("ratios", self.ratios))
        object.__setattr__(self, "max_size", _positive("max_size", [self.max_size], whole=True)[0])
        _levels(self)  # rejects ratios that round to nothing

    @classmethod
    def named(cls, name: "str | AnchorGrid") -> "AnchorGrid":
        """Return Siam R-CNN's "fpn" or "c4" grid. A grid is returned as it is."""
        if isinstance(name, AnchorGrid):
            return name
        if not isinstance(name, str) or name not in _NAMED:
            raise ValueError(f"anchors must be one of {list(_NAMED)} or an AnchorGrid, got {name!r}")
        return _NAMED[name]

    @property
    def levels(self) -> tuple[Level, ...]:
        """The field of each stride."""
        return _levels(self)

    @property
    def num_anchors(self) -> int:
        """The number of anchors over all levels."""
        return self.levels[-1].stop

    def boxes(self, index: Tensor, *, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return the anchors (..., 4), as x0, y0, x1, y1 in pixels, of flat indices in [0, num_anchors)."""
        if (device := exact_device(index.device)) != index.device:
            return self.boxes(index.to(device), dtype=dtype).to(index.device)
        tables = _tables(self, device)
        level = torch.bucketize(index.contiguous(), tables.stops, right=True)
        stride, cells, per_cell, start, first_shape = tables.levels[level].unbind(-1)
        cell, anchor = (index - start) // per_cell, (index - start) % per_cell
        centre = (torch.stack([cell % cells, cell // cells], -1).double() + 0.5) * stride[..., None]
        half = tables.shapes[first_shape + anchor] / 2
        return torch.cat([centre - half, centre + half], -1).to(dtype)


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, Iterable) else (values,)


def _positive(name: str, values: Any, *, whole: bool = False) -> tuple[Any, ...]:
    """Return one number or several as a tuple, after checking each."""
    numbers = _as_tuple(values)
    valid = all(isinstance(n, Real) and 0 < float(n) < math.inf and not (whole and n % 1) for n in numbers)
    if not numbers or not valid:
        raise ValueError(f"{name} must be positive {'integers' if whole else 'numbers'}, got {values!r}")
    return tuple(map(int if whole else float, numbers))


def _anchor_shape(stride: int, ratio: float, size: float) -> tuple[float, float]:
    width = round(math.sqrt(stride**2 / ratio))
    height = round(width * ratio)
    if height == 0:
        raise ValueError(f"ratios must give anchors an area, but {ratio} rounds to none at stride {stride}")
    return width * size / stride, height * size / stride


@lru_cache(maxsize=64)
def _levels(grid: AnchorGrid) -> tuple[Level, ...]:
    levels: list[Level] = []
    for stride, sizes in zip(grid.strides, grid.sizes, strict=True):
        shapes = tuple(_anchor_shape(stride, r, size) for r in grid.ratios for size in _as_tuple(sizes))
        start = levels[-1].stop if levels else 0
        levels.append(Level(stride, math.ceil(grid.max_size / stride), shapes, start))
    return tuple(levels)


class _Tables(NamedTuple):
    stops: Tensor  # (levels,)
    levels: Tensor  # (levels, 5): stride, cells, anchors per cell, first flat index, first row of `shapes`
    shapes: Tensor  # (shapes of all levels, 2)


@lru_cache(maxsize=64)
def _tables(grid: AnchorGrid, device: torch.device) -> _Tables:
    levels = []
    shapes: list[tuple[float, float]] = []
    for level in grid.levels:
        levels.append((level.stride, level.cells, len(level.shapes), level.start, len(shapes)))
        shapes += level.shapes
    return _Tables(
        stops=constant(tuple(level.stop for level in grid.levels), device),
        levels=constant(tuple(levels), device),
        shapes=constant(tuple(shapes), device, torch.float64),
    )


_NAMED = {
    "fpn": AnchorGrid(strides=(4, 8, 16, 32, 64), sizes=(32, 64, 128, 256, 512), max_size=1344),
    "c4": AnchorGrid(strides=(16,), sizes=((32, 64, 128, 256, 512),), max_size=1333),
}
