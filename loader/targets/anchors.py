"""Training targets for a region proposal network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral

import torch
from torch import Tensor

from loader.targets.anchor_draws import as_int64, distinct_ranks, hashed
from loader.targets.anchor_grid import AnchorGrid
from loader.targets.anchor_runs import TIE_TOLERANCE, AnchorSets, label_anchors
from loader.targets.constants import constant, exact_device

Allocator = Callable[[tuple[int, ...], torch.dtype], Tensor]

_ANCHORS_PER_MATCH = 4096  # bounds the IoU matrix when subsampling is off


@dataclass(frozen=True, eq=False)
class AnchorTargets:
    """The labelled anchors of a batch, in K slots per image: foreground, background, then unused.

    Attributes:
        index: (B, K) int64 flat anchor indices, as `AnchorGrid` numbers them; 0 in unused slots.
        labels: (B, K) int8; 1 for foreground, 0 for background and -1 in unused slots.
        boxes: (B, K, 4) float32; a foreground anchor's box as x0, y0, x1, y1, and zeros elsewhere.
        grid: The grid that `index` refers to.
    """

    index: Tensor
    labels: Tensor
    boxes: Tensor
    grid: AnchorGrid

    def dense(
        self, size: Sequence[int] | None = None, empty: Allocator | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return labels (B, h, w, A) and boxes (B, h, w, A, 4) per level; other anchors get -1 and zeros.

        Args:
            size: Height and width of the padded batch in pixels, which gives ceil(size / stride) cells.
                The default is the grid's whole square fields.
            empty: Called as `empty(shape, dtype)` for each result, to supply contiguous memory on the
                targets' device. Its contents do not matter.
        """
        size = (self.grid.max_size,) * 2 if size is None else size
        if not hasattr(size, "__len__") or len(size) != 2 or min(size) <= 0:
            raise ValueError(f"size must be a positive (height, width), got {size!r}")
        shapes = tuple(
            (*(math.ceil(side / level.stride) for side in size), len(level.shapes)) for level in self.grid.levels
        )
        # All levels at once, as (levels, B, K), since on a GPU each operation costs more than its work.
        layouts = constant(_level_layouts(self.grid, shapes), self.index.device)
        start, per_row, kept_per_row, stop = layouts.view(-1, 4, 1, 1).unbind(1)
        local = self.index - start
        in_row = local % per_row
        here = (local >= 0) & (local < stop) & (in_row < kept_per_row)
        position = in_row.addcmul_(local // per_row, kept_per_row).mul_(here)
        of_boxes = position[..., None].expand(-1, -1, -1, 4)
        parts = position, (self.labels + 1) * here, of_boxes, self.boxes * here[..., None]
        fields = [_field(*level, empty or self._empty) for level in zip(shapes, *parts, strict=True)]
        return [labels for labels, _ in fields], [boxes for _, boxes in fields]

    def _empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.index.device)


def _level_layouts(grid: AnchorGrid, shapes: tuple[tuple[int, ...], ...]) -> tuple[tuple[int, ...], ...]:
    """Each level's first index, its anchors per row and how many of those fit its field, and where the rows stop."""
    return tuple(
        (level.start, level.cells * per_cell, width * per_cell, min(height, level.cells) * level.cells * per_cell)
        for level, (height, width, per_cell) in zip(grid.levels, shapes, strict=True)
    )


def _field(
    shape: tuple[int, ...], position: Tensor, above_unused: Tensor, of_boxes: Tensor, boxes: Tensor, empty: Allocator
) -> tuple[Tensor, Tensor]:
    """Adding rather than assigning lets unused slots and those of other levels write a harmless zero."""
    batch, anchors = len(position), math.prod(shape)
    labels, field = empty((batch, *shape), torch.int8).fill_(-1), empty((batch, *shape, 4), torch.float32).zero_()
    labels.view(batch, anchors).scatter_add_(1, position, above_unused)
    field.view(batch, anchors, 4).scatter_add_(1, of_boxes, boxes)
    return labels, field


def anchor_targets(
    boxes: Tensor,
    sizes: Tensor,
    *,
    anchors: str | AnchorGrid = "fpn",
    is_crowd: Tensor | None = None,
    crowd_overlap: float | None = None,
    per_image: int | None = 256,
    seed: int | Tensor = 0,
    foreground_iou: float = 0.7,
    background_iou: float = 0.3,
    foreground_share: float = 0.5,
) -> AnchorTargets:
    """Label anchors by Siam R-CNN's rules and draw a uniform sample of them, on the device of `boxes`.

    Only anchors wholly inside the image take part. One whose IoU with every box is below
    `background_iou` is background. Any other is foreground if it reaches `foreground_iou` or is the best
    for some box, ties included, and carries the box it overlaps most, the first on a tie.

    An image larger than the grid's `max_size` has no anchors centred beyond the grid's fields. The
    anchors that do exist are labelled by the same rules.

    Args:
        boxes: (B, N, 4) as x0, y0, x1, y1 in pixels. A box without a finite positive width and height,
            such as a row of zeros, is padding.
        sizes: (B, 2) as height and width of each image before padding.
        anchors: "fpn", "c4" or a grid of your own.
        is_crowd: (B, N), true for boxes that are never matched.
        crowd_overlap: Ignore anchors with more than this share of their area inside one crowd box.
        per_image: Slots per image. `None` keeps every label, in as many slots as the grid has anchors.
        seed: One integer, or int64 (B,). An image's sample depends only on its seed, size and boxes.
        foreground_iou: The IoU from which an anchor is foreground.
        background_iou: The IoU below which an anchor is background.
        foreground_share: The largest share of the slots that foreground may take.
    """
    grid = AnchorGrid.named(anchors)
    _check_options(crowd_overlap, per_image, foreground_iou, background_iou, foreground_share)
    device = boxes.device if isinstance(boxes, Tensor) else torch.device("cpu")
    objects, crowds = _objects_and_crowds(torch.as_tensor(boxes, device=exact_device(device)), is_crowd)
    sizes = _shaped("sizes", sizes, (len(objects), 2), objects.device).double()
    key = _image_keys(seed, objects)
    sets = label_anchors(
        grid,
        sizes,
        objects,
        crowds,
        foreground_iou=foreground_iou,
        background_iou=background_iou,
        crowd_overlap=crowd_overlap,
    )
    slots = grid.num_anchors if per_image is None else int(per_image)
    foreground_slots = slots if per_image is None else int(slots * foreground_share)
    index, labels = _fill_slots(sets, slots, foreground_slots, key if per_image else None)

    matched = objects.float()
    if objects.shape[1] > 1:
        match = partial(_matched_boxes, grid, objects)
        matched = torch.cat([match(part) for part in index[:, :foreground_slots].split(_ANCHORS_PER_MATCH, 1)], 1)
        matched = torch.nn.functional.pad(matched, (0, 0, 0, slots - foreground_slots))
    made = index, labels, matched.masked_fill(labels[..., None] != 1, 0)
    index, labels, matched = made if index.device == device else (each.to(device) for each in made)
    return AnchorTargets(index, labels, matched, grid)


def _check_options(
    crowd_overlap: float | None,
    per_image: int | None,
    foreground_iou: float,
    background_iou: float,
    foreground_share: float,
) -> None:
    if not 0 < background_iou <= foreground_iou <= 1:
        raise ValueError(
            f"expected 0 < background_iou <= foreground_iou <= 1, got {background_iou} and {foreground_iou}"
        )
    if not 0 <= foreground_share <= 1:
        raise ValueError(f"foreground_share must be from 0 to 1, got {foreground_share}")
    if crowd_overlap is not None and not 0 <= crowd_overlap <= 1:
        raise ValueError(f"crowd_overlap must be from 0 to 1 or None, got {crowd_overlap}")
    if per_image is not None and not (isinstance(per_image, Integral) and per_image > 0):
        raise ValueError(f"per_image must be a positive integer or None, got {per_image!r}")


def _shaped(name: str, values: Tensor, shape: tuple[int, ...], device: torch.device) -> Tensor:
    values = torch.as_tensor(values, device=device)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to match boxes, got {tuple(values.shape)}")
    return values


def _objects_and_crowds(boxes: Tensor, is_crowd: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Return float64 copies of `boxes`, each with zeros for padding and for boxes of the other kind."""
    boxes = boxes.detach().double()
    if boxes.ndim != 3 or boxes.shape[2] != 4:
        raise ValueError(f"boxes must have shape (B, N, 4), got {tuple(boxes.shape)}")
    sides = (boxes[..., 2:] - boxes[..., :2]).nan_to_num_(0, 0, 0)
    boxes, crowds = boxes.masked_fill(sides.amin(2, keepdim=True) <= 0, 0), None
    if is_crowd is not None:
        is_crowd = _shaped("is_crowd", is_crowd, tuple(boxes.shape[:2]), boxes.device)
        crowds = boxes.where(is_crowd.bool()[..., None], 0)
        boxes = boxes - crowds
    if boxes.shape[1] == 0:  # a row of padding spares every later step the empty case
        return boxes.new_zeros(len(boxes), 1, 4), None
    return boxes, crowds


def _image_keys(seed: int | Tensor, objects: Tensor) -> Tensor:
    """Return a random key (B, 1, 1) per image."""
    if isinstance(seed, Integral):
        seed = torch.full((len(objects),), as_int64(int(seed)), device=objects.device)
    if not isinstance(seed, Tensor) or seed.dtype != torch.int64:
        raise ValueError(f"seed must be an integer or an int64 tensor, got {getattr(seed, 'dtype', seed)!r}")
    seed = _shaped("seed", seed, (len(objects),), objects.device)
    # Without the boxes in the key, images that share a seed and a size would share their background.
    fingerprint = (objects.clamp(-(2**40), 2**40) * 256).long().sum((1, 2))
    return hashed(hashed(seed, 1), fingerprint).view(-1, 1, 1)


def _fill_slots(sets: AnchorSets, slots: int, foreground_slots: int, key: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return indices and labels (B, slots). Without a key, anchors are taken in order."""
    device = sets.count.device
    slot, (foreground, background) = constant(range(slots), device), sets.count.unbind(1)
    num_foreground = foreground.clamp(max=foreground_slots)
    background_slots = slots - num_foreground
    counts = torch.stack([num_foreground, background.minimum(background_slots)], 1)
    if key is None:
        ranks = slot.repeat(len(counts), 2, 1)
    else:
        ranks = distinct_ranks(hashed(key, constant(((1,), (2,)), device)), sets.count, counts, slots)
    is_foreground, is_used = (slot < counts.cumsum(1)).unbind(1)
    index = sets.flat_index(ranks).flatten(1).gather(1, slot.where(is_foreground, slot + background_slots))
    return index * is_used, is_foreground.char().add_(is_used).sub_(1)


def _matched_boxes(grid: AnchorGrid, objects: Tensor, index: Tensor) -> Tensor:
    """Return the box (B, K, 4) that each anchor (B, K) overlaps most, the first on a tie."""
    left, top, right, bottom = grid.boxes(index, dtype=torch.float64)[:, :, None].unbind(3)
    x0, y0, x1, y1 = objects[:, None].unbind(3)
    width = (right.minimum(x1) - left.maximum(x0)).clamp(min=0)
    shared = width * (bottom.minimum(y1) - top.maximum(y0)).clamp(min=0)
    iou = shared / ((right - left) * (bottom - top) + (x1 - x0) * (y1 - y0) - shared)
    first_best = (iou >= iou.amax(2, keepdim=True) * (1 - TIE_TOLERANCE)).byte().argmax(2, keepdim=True)
    return objects.float().gather(1, first_best.expand(-1, -1, 4))
