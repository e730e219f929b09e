"""The inputs of the Tensorpack versions of MoCo and ImageNet training."""

import torch
from torch import Tensor

from loader.batching import Batch
from loader.targets.steps import IMAGENET_MEAN, IMAGENET_STD


def tensorpack(batch: Batch) -> list[Tensor]:
    """[view 1, view 2] or [images, labels], with images as uint8 BGR (B, H, W, 3).

    Normalising is undone exactly, but `normalize=False` saves doing either.
    """
    if "views" in batch:
        return [_bgr(view) for view in batch["views"].unbind(1)]
    return [_bgr(batch["images"]), batch["labels"]]


def _bgr(images: Tensor) -> Tensor:
    channels = images.unbind(1)
    if images.is_floating_point():
        restored = zip(channels, IMAGENET_MEAN, IMAGENET_STD, strict=True)
        channels = tuple(((channel * std + mean) * 255).round().byte() for channel, mean, std in restored)
    return torch.stack(channels[::-1], dim=-1)
