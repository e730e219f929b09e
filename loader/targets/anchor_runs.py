"""Label all anchors without visiting them, as runs of columns.

A *row* is the anchors of one shape in one row of cells. They all overlap a box by the same height, and
the width of the overlap rises, stays level and falls from left to right. So the anchors of a row that
reach any given IoU are one run of columns, whose ends have a closed form. The "fpn" grid has 451,143
anchors but only 1,953 rows.

Shapes: B images, N boxes, R rows, S runs per row. Geometry is float64, in pixels.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from loader.targets.anchor_grid import AnchorGrid

# Overlaps this close count as equal: far above float64's rounding, far below float32's resolution.
TIE_TOLERANCE = 1e-10


class Rows(NamedTuple):
    """The rows of a grid. Every field is (R,)."""

    width: Tensor
    height: Tensor
    centre_y: Tensor
    stride: Tensor
    cells: Tensor
    first_index: Tensor  # flat index of column 0
    index_step: Tensor  # from one column to the next

    @staticmethod
    @lru_cache(maxsize=64)
    def of(grid: AnchorGrid, device: torch.device) -> "Rows":
        geometry, numbering = [], []
        for stride, cells, shapes, start in grid.levels:
            for anchor, (width, height) in enumerate(shapes):
                for y in range(cells):
                    geometry.append((width, height, (y + 0.5) * stride, stride, cells))
                    numbering.append((start + y * cells * len(shapes) + anchor, len(shapes)))
        return Rows(
            *torch.tensor(geometry, dtype=torch.float64, device=device).T.contiguous(),
            *torch.tensor(numbering, device=device).T.contiguous(),
        )


class Runs(NamedTuple):
    """Columns [start, stop) with start <= stop."""

    start: Tensor
    stop: Tensor


class AnchorSet:
    """Some anchors of each image, ranked by row and column, from ordered disjoint runs (B, R, S)."""

    def __init__(self, rows: Rows, runs: Runs) -> None:
        self._rows = rows
        self._runs_per_row = runs.stop.shape[-1]
        self._stop_column = runs.stop.flatten(1)
        self._stop_rank = (runs.stop - runs.start).flatten(1).cumsum(1, dtype=torch.int64)
        self.count = self._stop_rank[:, -1:]  # (B, 1)

    def flat_index(self, rank: Tensor) -> Tensor:
        """Return the flat indices of the members with ranks (B, K); meaningless from `count` on."""
        run = torch.searchsorted(self._stop_rank, rank, right=True).clamp(max=self._stop_rank.shape[1] - 1)
        column = self._stop_column.gather(1, run).long() - (self._stop_rank.gather(1, run) - rank)
        row = run // self._runs_per_row
        return self._rows.first_index[row] + column * self._rows.index_step[row]


def label_anchors(
    grid: AnchorGrid,
    sizes: Tensor,
    objects: Tensor,
    crowds: Tensor,
    *,
    foreground_iou: float,
    background_iou: float,
    crowd_overlap: float | None,
) -> tuple[AnchorSet, AnchorSet]:
    """Return the foreground and background of images of `sizes` (B, 2), as height and width.

    `objects` and `crowds` are boxes (B, N, 4) with N >= 1, in which rows of zeros have no effect.
    """
    rows = Rows.of(grid, objects.device)
    inside = _inside_image(rows, sizes)
    overlap = _Overlap(rows, inside, objects)
    best = overlap.best_iou()
    near = overlap.with_iou(background_iou)
    # A box's best anchors either reach foreground_iou anyway, or are all that reach its best IoU.
    matched = overlap.with_iou(torch.where(best > 0, best.clamp(max=foreground_iou), foreground_iou))
    if crowd_overlap is not None:
        limit = rows.width * rows.height * (crowd_overlap + TIE_TOLERANCE)
        foreground, background = _sweep(inside, near, matched, _Overlap(rows, inside, crowds).with_area(limit))
    elif objects.shape[1] > 1:
        foreground, background = _sweep(inside, near, matched)
    else:
        foreground, background = _around_one_box(inside, near, matched)
    return AnchorSet(rows, foreground), AnchorSet(rows, background)


def _inside_image(rows: Rows, sizes: Tensor) -> Runs:
    """Return the run (B, 1, R) of each row that lies wholly inside the image."""
    height, width = sizes[:, None, :, None].unbind(2)
    margin_x, margin_y = rows.width * (0.5 - TIE_TOLERANCE), rows.height * (0.5 - TIE_TOLERANCE)
    start = (margin_x / rows.stride - 0.5).ceil()
    stop = ((width - margin_x) / rows.stride + 0.5).floor().minimum(rows.cells).maximum(start)
    fits = (rows.centre_y >= margin_y) & (rows.centre_y + margin_y <= height)
    return Runs(start.expand_as(stop), torch.where(fits, stop, start))


class _Overlap:
    """How boxes (B, N, 4) overlap the inside anchors of every row. Runs are (B, N, R)."""

    def __init__(self, rows: Rows, inside: Runs, boxes: Tensor) -> None:
        x0, y0, x1, y1 = boxes[..., None].unbind(2)
        top, bottom = rows.centre_y - rows.height / 2, rows.centre_y + rows.height / 2
        self._inside = inside
        self._stride = rows.stride
        self._both_areas = rows.width * rows.height + (x1 - x0) * (y1 - y0)
        self._height = (bottom.minimum(y1) - top.maximum(y0)).clamp_(min=0).abs_()  # clamp keeps -0.0
        # The overlap's width is min(full_width, touching_distance - distance between the centres).
        self._full_width = rows.width.minimum(x1 - x0)
        self._touching_distance = rows.width / 2 + (x1 - x0) / 2
        self._centre_column = ((x0 + x1) / 2 / rows.stride).sub_(0.5)

    def best_iou(self) -> Tensor:
        """Return each box's highest IoU with an inside anchor, (B, N, 1)."""
        start, stop = self._inside
        nearest = self._centre_column.round().clamp_(start, stop - 1)
        distance = nearest.sub_(self._centre_column).abs_().mul_(self._stride)
        width = (self._touching_distance - distance).minimum(self._full_width).clamp_(min=0)
        area = width.mul_(self._height).masked_fill_(stop == start, 0)
        return area.div_(self._both_areas - area).amax(-1, keepdim=True)

    def with_iou(self, iou: Tensor | float) -> Runs:
        """Return the anchors with at least this positive IoU."""
        return self.with_area(self._both_areas * (iou / (1 + iou) * (1 - TIE_TOLERANCE)))

    def with_area(self, area: Tensor) -> Runs:
        """Return the anchors that share at least this positive area with the box."""
        width = area / self._height  # +inf in rows that miss the box
        reach = (self._touching_distance - width).div_(self._stride)
        start = (self._centre_column - reach).ceil_().clamp_(*self._inside)
        stop = reach.add_(self._centre_column).floor_().add_(1).clamp_(start, self._inside.stop)
        return Runs(start, torch.where(width <= self._full_width, stop, start))


def _around_one_box(inside: Runs, near: Runs, matched: Runs) -> tuple[Runs, Runs]:
    """Do what `_sweep` does for a single box, whose runs are in order without sorting."""
    foreground = Runs(matched.start.clamp(*near).mT, matched.stop.clamp(*near).mT)
    background = Runs(torch.cat([inside.start.mT, near.stop.mT], 2), torch.cat([near.start.mT, inside.stop.mT], 2))
    return foreground, background


def _sweep(inside: Runs, near: Runs, matched: Runs, crowded: Runs | None = None) -> tuple[Runs, Runs]:
    """Cut each row at the ends of all runs, and return its foreground and background pieces (B, R, S)."""
    kinds = [inside, near, matched] if crowded is None else [inside, near, matched, crowded]
    ends = [end for runs in kinds for end in runs]
    # The low three bits carry through the sort which kind of run opens or closes at a column.
    keys = torch.cat([end.int().mT * 8 + event for event, end in enumerate(ends)], 2).sort().values
    columns, events = keys >> 3, (keys[..., :-1] & 7).char()

    def covered_by(kind: int) -> Tensor:
        steps = (events == 2 * kind).char() - (events == 2 * kind + 1).char()
        return steps.cumsum(2, dtype=torch.int32) > 0

    is_near, is_matched = covered_by(1), covered_by(2)
    foreground, background = is_near & is_matched, ~is_near
    if crowded is not None:
        is_clear = ~covered_by(3)
        foreground, background = foreground & is_clear, background & is_clear
    start, stop = columns[..., :-1], columns[..., 1:]
    return Runs(start, stop.where(foreground, start)), Runs(start, stop.where(background, start))
