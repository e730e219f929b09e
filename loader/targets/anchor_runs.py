"""Label all anchors without visiting them, as runs of columns.

A *row* is the anchors of one shape in one row of cells. They all overlap a box by the same height, and
the width of the overlap rises, stays level and falls from left to right. So the anchors of a row that
reach any given IoU are one run of columns, whose ends have a closed form. The "fpn" grid has 451,143
anchors but only 1,953 rows.

Shapes: B images, N boxes, R rows, S runs per row. Geometry is float64, in pixels.

On a GPU each operation here costs more to start than to run. So what depends only on the grid is tabled, and
foreground and background go through the same operations together.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from loader.targets.anchor_grid import AnchorGrid
from loader.targets.constants import constant

# Overlaps this close count as equal: far above float64's rounding, far below float32's resolution.
TIE_TOLERANCE = 1e-10


class Rows(NamedTuple):
    """The rows of a grid. Every field is (R,), except `numbering`."""

    width: Tensor
    area: Tensor
    top: Tensor
    bottom: Tensor
    stride: Tensor
    first_inside: Tensor  # the first column that does not cross the image's left edge
    most_inside: Tensor  # the column at which the field ends, but not before `first_inside`
    stop_offset: Tensor  # the inside columns stop at floor(the image's width / stride + this)
    least_height: Tensor  # of an image that holds the row; infinite if the row crosses the top edge
    numbering: Tensor  # (R, 2): the flat index of column 0, and the step from one column to the next

    @staticmethod
    @lru_cache(maxsize=64)
    def of(grid: AnchorGrid, device: torch.device) -> "Rows":
        geometry, numbering = [], []
        for stride, cells, shapes, start in grid.levels:
            for anchor, (width, height) in enumerate(shapes):
                margin_x, margin_y = width * (0.5 - TIE_TOLERANCE), height * (0.5 - TIE_TOLERANCE)
                first = math.ceil(margin_x / stride - 0.5)
                columns = first, max(cells, first), 0.5 - margin_x / stride
                for y in range(cells):
                    centre = (y + 0.5) * stride
                    edges = centre - height / 2, centre + height / 2
                    least_height = centre + margin_y if centre >= margin_y else math.inf
                    geometry.append((width, width * height, *edges, stride, *columns, least_height))
                    numbering.append((start + y * cells * len(shapes) + anchor, len(shapes)))
        fields = constant(tuple(zip(*geometry, strict=True)), device, torch.float64)
        return Rows._make([*fields, constant(tuple(numbering), device)])


class Runs(NamedTuple):
    """Columns [start, stop) with start <= stop."""

    start: Tensor
    stop: Tensor


class AnchorSets:
    """Each image's foreground and background, ranked by row and column, from ordered disjoint runs (B, 2, R, S)."""

    def __init__(self, rows: Rows, runs: Runs) -> None:
        self._rows = rows
        self._runs_per_row = runs.stop.shape[-1]
        self._stop_column = runs.stop.flatten(2)
        self._stop_rank = (runs.stop - runs.start).flatten(2).cumsum(2, dtype=torch.int64)
        self.count = self._stop_rank[..., -1:]  # (B, 2, 1)

    def flat_index(self, rank: Tensor) -> Tensor:
        """Return the flat indices of the members with ranks (B, 2, K); meaningless from `count` on."""
        run = torch.searchsorted(self._stop_rank, rank, right=True).clamp_(max=self._stop_rank.shape[2] - 1)
        column = self._stop_column.gather(2, run).long() - (self._stop_rank.gather(2, run) - rank)
        first_index, step = self._rows.numbering[run // self._runs_per_row].unbind(-1)
        return first_index.addcmul(column, step)


def label_anchors(
    grid: AnchorGrid,
    sizes: Tensor,
    objects: Tensor,
    crowds: Tensor | None,
    *,
    foreground_iou: float,
    background_iou: float,
    crowd_overlap: float | None,
) -> AnchorSets:
    """Return the foreground and background of images of `sizes` (B, 2), as height and width.

    `objects` and `crowds` are boxes (B, N, 4) with N >= 1, in which rows of zeros have no effect.
    """
    rows = Rows.of(grid, objects.device)
    inside = _inside_image(rows, sizes)
    near, matched = _Overlap(rows, inside, objects).near_and_matched(background_iou, foreground_iou)
    if crowds is not None and crowd_overlap is not None:
        crowded = _Overlap(rows, inside, crowds).with_area(rows.area * (crowd_overlap + TIE_TOLERANCE))
        return AnchorSets(rows, _sweep(inside, near, matched, crowded))
    return AnchorSets(rows, (_sweep if objects.shape[1] > 1 else _around_one_box)(inside, near, matched))


def _inside_image(rows: Rows, sizes: Tensor) -> Runs:
    """Return the run (B, 1, R) of each row that lies wholly inside the image."""
    height, width = sizes[:, None, :, None].unbind(2)
    stop = rows.stop_offset.addcdiv(width, rows.stride).floor_().clamp_(rows.first_inside, rows.most_inside)
    return Runs(rows.first_inside.expand_as(stop), stop.where(rows.least_height <= height, rows.first_inside))


class _Overlap:
    """How boxes (B, N, 4) overlap the inside anchors of every row. Runs are (B, N, R)."""

    def __init__(self, rows: Rows, inside: Runs, boxes: Tensor) -> None:
        x0, y0, x1, y1 = boxes[..., None].unbind(2)
        width = x1 - x0
        self._inside = inside
        self._stride = rows.stride
        self._both_areas = rows.area.addcmul(width, y1 - y0)
        self._height = (rows.bottom.minimum(y1) - rows.top.maximum(y0)).clamp_(min=0).abs_()  # clamp keeps -0.0
        # The overlap's width is min(full_width, touching_distance - distance between the centres).
        self._full_width = rows.width.minimum(width)
        self._touching_distance = rows.width.lerp(width, 0.5)
        self._centre_column = (x0.lerp(x1, 0.5) / rows.stride).sub_(0.5)

    def near_and_matched(self, background_iou: float, foreground_iou: float) -> tuple[Runs, Runs]:
        """Return the anchors that reach `background_iou`, and those that reach `foreground_iou` or are a box's best.

        It works on the overlap's share of both areas together, which is IoU / (1 + IoU).
        """
        near, matched = (iou / (1 + iou) for iou in (background_iou, foreground_iou))
        best = self._best_share()
        # A box's best anchors either reach foreground_iou anyway, or are all that reach its best IoU.
        bounds = constant(((near, 0), (near, matched)), best.device, best.dtype).view(2, 2, 1, 1, 1)
        shares = best.masked_fill_(best == 0, matched).clamp(*bounds).mul_(1 - TIE_TOLERANCE)
        starts, stops = self.with_area(self._both_areas * shares)
        return Runs(starts[0], stops[0]), Runs(starts[1], stops[1])

    def _best_share(self) -> Tensor:
        """Return each box's highest share with an inside anchor, (B, N, 1)."""
        start, stop = self._inside
        columns_off = self._centre_column.round().clamp_(start, stop - 1).sub_(self._centre_column).abs_()
        width = self._touching_distance.addcmul(columns_off, self._stride, value=-1).minimum(self._full_width)
        area = width.clamp_(min=0).mul_(self._height).masked_fill_(stop == start, 0)
        return area.div_(self._both_areas).amax(-1, keepdim=True)

    def with_area(self, area: Tensor) -> Runs:
        """Return the anchors that share at least this positive area with the box."""
        width = area / self._height  # +inf in rows that miss the box
        reach = (self._touching_distance - width).div_(self._stride)
        start = (self._centre_column - reach).ceil_().clamp_(*self._inside)
        stop = reach.add_(self._centre_column).floor_().add_(1).clamp_(start, self._inside.stop)
        return Runs(start, torch.where(width <= self._full_width, stop, start))


def _around_one_box(inside: Runs, near: Runs, matched: Runs) -> Runs:
    """Do what `_sweep` does for a single box, whose runs are in order without sorting."""
    start, stop = matched.start.clamp(*near), matched.stop.clamp(*near)
    # The foreground is one run and an empty one. The background lies on both sides of the near anchors.
    starts, stops = (start, stop, inside.start, near.stop), (stop, stop, near.start, inside.stop)
    return Runs(*torch.cat([*starts, *stops], 1).unflatten(1, (2, 2, 2)).mT.contiguous().unbind(1))


def _sweep(inside: Runs, near: Runs, matched: Runs, crowded: Runs | None = None) -> Runs:
    """Cut each row at the ends of all runs, and return its foreground and background pieces (B, 2, R, S)."""
    kinds = [inside, near, matched] if crowded is None else [inside, near, matched, crowded]
    ends = [end for runs in kinds for end in runs]
    # The low three bits carry through the sort which kind of run opens or closes at a column.
    keys = torch.cat([end.int().mT * 8 + event for event, end in enumerate(ends)], 2).sort().values
    columns, events = keys >> 3, (keys[..., :-1] & 7).char()

    def covered_by(kind: int) -> Tensor:
        steps = (events == 2 * kind).char() - (events == 2 * kind + 1).char()
        return steps.cumsum(2, dtype=torch.int32) > 0

    is_near, is_matched = covered_by(1), covered_by(2)
    is_kept = torch.stack([is_near & is_matched, ~is_near], 1)
    if crowded is not None:
        is_kept &= ~covered_by(3)[:, None]
    start, stop = columns[:, None, :, :-1], columns[:, None, :, 1:]
    return Runs(start, stop.where(is_kept, start))
