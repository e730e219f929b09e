"""The inputs of the Tensorpack versions of MoCo and ImageNet training."""

from torch import Tensor

from loader.batches import Batch
from loader.targets.steps import Normalization, Normalize


def tensorpack(batch: Batch, normalize: Normalization = True) -> list[Tensor]:
    """Return [view 1, view 2] or [images, labels], with images as uint8 BGR (B, H, W, 3).

    Normalising is undone exactly, but `normalize=False` in the recipe saves doing either. If the recipe has a mean
    and deviation of its own, give the same `normalize` here.
    """
    (step,) = Normalize.steps(normalize or True)
    if "views" in batch:
        return [_bgr(view, step) for view in batch["views"].unbind(1)]
    return [_bgr(batch["images"], step), batch["labels"]]


def _bgr(images: Tensor, step: Normalize) -> Tensor:
    return (step.undo(images) if images.is_floating_point() else images).movedim(1, -1).flip(-1).contiguous()
