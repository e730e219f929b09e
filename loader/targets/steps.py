"""The steps that recipes run on a batch once it is on the device. Each changes the batch in place."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch

from loader.batching import Batch
from loader.targets.anchors import Allocator, anchor_targets
from loader.targets.gaussians import gaussian_maps

Step = Callable[[Batch, Allocator], None]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Normalize:
    """uint8 images to float32 with ImageNet's mean and deviation removed."""

    keys: tuple[str, ...] = ("reference_images", "target_images", "hard_negative_images", "hard_positive_images")

    def __call__(self, batch: Batch, empty: Allocator) -> None:
        for key in filter(batch.__contains__, self.keys):
            images = batch[key]
            if images.dtype != torch.uint8:
                raise TypeError(f"normalising takes uint8, but {key} is {images.dtype}; pass normalize=False")
            *leading, channels, height, width = images.shape
            result = empty((*leading, height, width, channels), torch.float32).movedim(-1, -3).copy_(images)
            scale, offset = _row_constants(width, images.device)
            batch[key] = torch.addcmul(offset, result, scale, out=result)


@lru_cache(maxsize=256)
def _row_constants(width: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """(3, 1, width), laid out like a row of pixels. Whole rows vectorise, where an axis of three channels would not."""
    mean, std = (torch.tensor([[values] * width], dtype=torch.float32) for values in (IMAGENET_MEAN, IMAGENET_STD))
    return (1 / (255 * std)).to(device).movedim(-1, -3), (-mean / std).to(device).movedim(-1, -3)


@dataclass(frozen=True)
class AnchorFields:
    """Dense anchor targets for each sample's first target. `options` go to `anchor_targets`."""

    options: dict[str, Any]

    def __call__(self, batch: Batch, empty: Allocator) -> None:
        boxes, sizes = batch["target_boxes"][:, :1], batch["target_sizes"][:, 0]
        targets = anchor_targets(boxes, sizes, seed=batch["_seed"], **self.options)
        batch["anchor_labels"], batch["anchor_boxes"] = targets.dense(batch["target_images"].shape[-2:], empty)


@dataclass(frozen=True)
class CentreMaps:
    """`reference_maps` and `target_maps`. `sigma` is in cells."""

    feature_size: tuple[int, int]
    sigma: float

    def __call__(self, batch: Batch, empty: Allocator) -> None:
        for role in ("reference", "target"):
            height, width = batch[f"{role}_images"].shape[-2:]
            maps = gaussian_maps(batch[f"{role}_boxes"], (height, width), self.feature_size, self.sigma)
            batch[f"{role}_maps"] = maps
        if "is_positive" in batch:  # A negative's map has no peak.
            maps.mul_(batch["is_positive"].view(*maps.shape[:2], *[1] * (maps.ndim - 2)))


def zero_absent_frames(batch: Batch, empty: Allocator) -> None:
    """Normalising turns black into a colour, but a clip's padding stays zero."""
    batch["target_images"].mul_(batch["target_is_frame"][..., None, None, None])
