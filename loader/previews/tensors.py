"""From a batch's tensors, on any device, back to arrays and pixels."""

from typing import Any

import numpy as np
import torch

from loader.batches import Batch
from loader.recipe import Recipe
from loader.targets.steps import Normalize

Values = dict[str, Any]

_ABOVE_NORMALISED = 8  # Normalised pixels stay below 2.7, which leaves room for added noise.


def sample_of(batch: Batch, row: int) -> Values:
    """One sample's part of every key, in NumPy. Stored features cannot be drawn, and stay where they are."""
    size = len(batch["sample"])
    values = {
        key: _on_host(value[row])
        for key, value in batch.items()
        if isinstance(value, torch.Tensor | list) and not key.endswith("_features") and not key.startswith("anchor_")
        if getattr(value, "ndim", 1) and len(value) == size
    }
    if "anchor_labels" in batch:
        values["anchor_labels"] = [_on_host(level[row]) for level in batch["anchor_labels"]]
    return values


def _on_host(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().cpu()
    return (value.float() if value.is_floating_point() else value).numpy()


def without_own_normalizing(batch: Batch, recipe: Recipe) -> Batch:
    """Return the batch with its images as uint8, if the recipe has a mean and deviation that nobody could guess."""
    for step in (step for step in recipe.device if isinstance(step, Normalize) and step != Normalize()):
        images = (key for key in batch if recipe.kinds.get(key) == "images" and _is_float_rgb(batch[key]))
        return batch | {key: step.undo(batch[key]) for key in images}
    return batch


def _is_float_rgb(images: Any) -> bool:
    is_float = isinstance(images, torch.Tensor) and images.is_floating_point()
    return is_float and images.shape[-3:-2] == (3,) and images.numel() > 0


def pixels_of(images: np.ndarray) -> np.ndarray:
    """(..., H, W, 3) uint8 from (..., 3, H, W), which may be normalised, from 0 to 1, or from 0 to 255."""
    pixels = np.moveaxis(images, -3, -1)
    if pixels.dtype == np.uint8 or not pixels.size:
        return pixels
    pixels = np.nan_to_num(pixels)
    if pixels.max() > _ABOVE_NORMALISED:
        levels = pixels
    else:
        levels = (pixels * np.array(Normalize.std, np.float32) + np.array(Normalize.mean, np.float32)) * 255
        # A dull picture may lie between 0 and 1 though normalised, but then it comes back as whole levels.
        if pixels.min() >= 0 and pixels.max() <= 1 and np.abs(levels - levels.round()).max() > 0.01:
            levels = pixels * 255
    return levels.round().clip(0, 255).astype(np.uint8)
