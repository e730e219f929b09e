"""A small Siamese region proposal network (after Li et al., 2018), with its loss."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import loader

Batch = dict[str, Any]

# A reference shows twice its object's side and a target four times, so objects are about 20 pixels in both.
REFERENCE_SIZE, TARGET_SIZE = 40, 80
GRID = loader.AnchorGrid(strides=[8], sizes=[(16, 24)], max_size=TARGET_SIZE)
_MEAN, _DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class Tracker(nn.Module):
    """Finds, in a target crop, the object at the centre of a reference crop."""

    anchors: Tensor

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            _halve(3, 16), _halve(16, 32), _halve(32, width), nn.Conv2d(width, width, 3, 1, 1)
        )
        self.head = nn.Sequential(
            nn.Conv2d(2 * width, width, 3, padding=1),
            nn.GroupNorm(4, width),
            nn.ReLU(),
            nn.Conv2d(width, 5 * len(GRID.levels[0].shapes), 3, padding=1),
        )
        self.register_buffer("anchors", GRID.boxes(torch.arange(GRID.num_anchors)), persistent=False)

    def forward(self, batch: Batch) -> Tensor:
        """A logit and four offsets for each anchor, (B, anchors, 5), in the grid's order: row, column, shape."""
        reference = self.backbone(batch["reference_images"][:, 0])
        target = self.backbone(batch["target_images"][:, 0])
        maps = self.head(torch.cat([_correlate(target, reference), target], dim=1))
        return maps.permute(0, 2, 3, 1).reshape(len(maps), -1, 5)

    def locate(self, batch: Batch) -> Tensor:
        """The best box (B, 4) in each target."""
        return self.best(batch)[1]

    def best(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The highest logit (B,) in each target, and its box (B, 4)."""
        outputs = self(batch)
        # Anchors that cross the border are never labelled, so their logits mean nothing.
        is_inside = ((self.anchors >= 0) & (self.anchors <= TARGET_SIZE)).all(dim=1)
        logits, best = outputs[..., 0].where(is_inside, -torch.inf).max(dim=1)
        return logits, _decode(outputs[torch.arange(len(best)), best, 1:], self.anchors[best])


class Embedder(nn.Module):
    """What a tracker's backbone makes of a box, for `indexer.mine`. It shares the tracker's weights."""

    crop_size = 24  # about an object's size in training

    def __init__(self, tracker: Tracker) -> None:
        super().__init__()
        self.backbone = tracker.backbone

    def forward(self, crops: Tensor) -> Tensor:
        """Vectors (n, D) of crops (n, 3, 24, 24) from 0 to 1, which are first normalised as the loader's are."""
        return self.backbone((crops - _MEAN) / _DEVIATION).flatten(1)


def rpn_loss(outputs: Tensor, batch: Batch) -> Tensor:
    """A mean over samples, so that it does not depend on how a step is split between ranks."""
    boxes = batch["target_boxes"]
    sizes = torch.full((len(boxes), 2), TARGET_SIZE)
    targets = loader.anchor_targets(boxes, sizes, anchors=GRID, per_image=64, foreground_iou=0.5, seed=batch["sample"])
    chosen = outputs.take_along_dim(targets.index[..., None], dim=1)
    on_box, background = targets.labels == 1, targets.labels == 0
    foreground = on_box & batch.get("is_positive", True)  # A negative's box is around another object.
    scoring = F.binary_cross_entropy_with_logits(chosen[..., 0], foreground.float(), reduction="none")
    placing = (chosen[..., 1:] - _encode(boxes, GRID.boxes(targets.index))).abs().sum(dim=-1)
    return (_mean_where(on_box, scoring + placing * foreground) + _mean_where(background, scoring)).mean()


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union (...) of boxes (..., 4)."""
    overlap = first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])
    shared = overlap.clamp(min=0).prod(dim=-1)
    return shared / (_sides(first).prod(dim=-1) + _sides(second).prod(dim=-1) - shared)


def _halve(inputs: int, outputs: int) -> nn.Module:
    # An even kernel keeps each cell centred on its anchors.
    return nn.Sequential(nn.Conv2d(inputs, outputs, 4, stride=2, padding=1), nn.GroupNorm(4, outputs), nn.ReLU())


def _correlate(target: Tensor, reference: Tensor) -> Tensor:
    """Slide the middle 3 x 3 cells of each reference over its own target, channel by channel."""
    kernels = reference[..., 1:-1, 1:-1].flatten(0, 1)[:, None] / 9
    return F.conv2d(target.flatten(0, 1), kernels, padding=1, groups=len(kernels)).reshape(target.shape)


def _encode(boxes: Tensor, anchors: Tensor) -> Tensor:
    """How far each edge of a box is from its anchor's, in units of the anchor's width or height."""
    return (boxes - anchors) / _sides(anchors).tile(2)


def _decode(offsets: Tensor, anchors: Tensor) -> Tensor:
    return anchors + offsets * _sides(anchors).tile(2)


def _sides(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=0)


def _mean_where(mask: Tensor, values: Tensor) -> Tensor:
    return (values * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)
