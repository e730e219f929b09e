"""The steps that run on a batch once it is on the device. Each returns the tensors that it adds or replaces."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from loader.arguments import check_number, whole_pair
from loader.batches import ROLES, Batch, Kind
from loader.draws import code_of
from loader.targets.anchor_draws import hashed
from loader.targets.anchor_grid import AnchorGrid
from loader.targets.anchors import AnchorTargets, anchor_targets
from loader.targets.constants import constant
from loader.targets.gaussians import gaussian_maps

if TYPE_CHECKING:  # The steps must run without the native module.
    from loader.batches import Memory

Normalization = bool | tuple[Sequence[float], Sequence[float]]

_AS_NUMPY = {torch.float32: np.float32, torch.int8: np.int8}
_CONTAINERS = (list, tuple, dict)


class DeviceBatch(dict[str, Any]):
    """A batch on its device, as the steps get it. `kinds` are the recipe's."""

    def __init__(self, batch: Batch, kinds: Mapping[str, Kind], device: torch.device, memory: "Memory | None") -> None:
        self.kinds, self._device, self._memory = kinds, device, memory if device.type == "cpu" else None
        super().__init__({key: self._moved(value) for key, value in batch.items()})

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Return a tensor to fill. On the CPU its memory is reused, which spares the faults of fresh pages."""
        if self._memory is None or dtype not in _AS_NUMPY:
            return torch.empty(shape, dtype=dtype, device=self._device)
        return torch.from_numpy(self._memory.array(shape, _AS_NUMPY[dtype]))

    def uniform(self, purpose: str, *shape: int) -> torch.Tensor:
        """Return float32 (B, *shape) between 0 and 1. A sample always gets the same numbers for one `purpose`."""
        return _shares(self._bits(purpose, shape))

    def normal(self, purpose: str, *shape: int) -> torch.Tensor:
        """Return float32 (B, *shape) from the standard normal distribution, likewise."""
        bits = self._bits(purpose, shape)
        return (-2 * _shares(bits).log()).sqrt() * (math.pi * _shares(bits >> 32)).cos()

    def _bits(self, purpose: str, shape: tuple[int, ...]) -> torch.Tensor:
        keys = hashed(self["_seed"], int(code_of(purpose)))[:, None]
        return hashed(keys, torch.arange(math.prod(shape), device=keys.device)).view(len(keys), *shape)

    def _moved(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            # Only CUDA is known to have finished reading ordinary host memory when a non-blocking copy returns.
            return value.to(self._device, non_blocking=self._device.type == "cuda")
        if not isinstance(value, _CONTAINERS):
            return value
        if isinstance(value, dict):
            moved = copy.copy(value)
            moved.update({key: self._moved(item) for key, item in value.items()})
            return moved
        return getattr(value, "_make", type(value))(map(self._moved, value))  # A named tuple has `_make`.


@dataclass(frozen=True)
class DeviceSteps:
    """A recipe's whole device stage: its prepared `steps`, and its `kinds`."""

    steps: Sequence[Callable[[DeviceBatch], Batch]]
    kinds: Mapping[str, Kind]

    def __call__(self, batch: Batch, device: torch.device, memory: "Memory | None" = None) -> Batch:
        """Move a batch of tensors to the device and run the steps there. `batch` is left as it is."""
        moved = DeviceBatch(batch, self.kinds, device, memory)
        for step in self.steps:
            if not isinstance(made := step(moved), Mapping):
                name = getattr(step, "__name__", type(step).__name__)
                raise TypeError(f"{name} must return a dict, not {type(made).__name__}")
            moved |= made
        return {key: value for key, value in moved.items() if not key.startswith("_")}


def _shares(bits: torch.Tensor) -> torch.Tensor:
    """Return the lowest 23 bits as float32 that is neither 0 nor 1."""
    return ((bits & (2**23 - 1)).float() + 0.5) * 2.0**-23


@dataclass(frozen=True)
class Normalize:
    """Turns all uint8 images into float32 (value / 255 - mean) / std. The defaults are ImageNet's, for R, G and B."""

    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)

    def __post_init__(self) -> None:
        for name, given in (("mean", self.mean), ("std", self.std)):
            values = np.asarray(given)
            if values.shape != (3,) or values.dtype.kind not in "fiu" or not ((values >= 0) & (values <= 1)).all():
                raise ValueError(f"normalize needs a {name} of three numbers on the scale from 0 to 1, got {given!r}")
            object.__setattr__(self, name, tuple(values.tolist()))
        check_number(0, exclusive=True, std=min(self.std))

    @classmethod
    def steps(cls, normalize: Normalization) -> list["Normalize"]:
        """Return the steps for a recipe's option `normalize`, which is True, False or (mean, std)."""
        if isinstance(normalize, int) and normalize in (False, True):
            return [cls()] * normalize
        if not isinstance(normalize, tuple | list) or len(normalize) != 2:
            raise TypeError(f"normalize must be True, False or (mean, std), got {normalize!r}")
        return [cls(*normalize)]

    def __call__(self, batch: DeviceBatch) -> Batch:
        return {key: self._normalized(batch, key) for key in batch if batch.kinds.get(key) == "images"}

    def undo(self, images: torch.Tensor) -> torch.Tensor:
        """Return the uint8 images (..., 3, H, W) that normalised ones were made from."""
        scale, offset = _row_constants(self, images.shape[-1], images.device)
        return ((images - offset) / scale).round().clamp(0, 255).byte()

    def _normalized(self, batch: DeviceBatch, key: str) -> torch.Tensor:
        if (images := batch[key]).dtype != torch.uint8:
            raise TypeError(f"normalising takes uint8, but {key} is {images.dtype}; pass normalize=False")
        *leading, channels, height, width = images.shape
        result = batch.empty((*leading, height, width, channels), torch.float32).movedim(-1, -3).copy_(images)
        scale, offset = _row_constants(self, width, images.device)
        return torch.addcmul(offset, result, scale, out=result)


@lru_cache(maxsize=256)
def _row_constants(step: Normalize, width: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a scale and an offset (3, 1, width). Whole rows vectorise, where an axis of three channels would not."""
    mean, std = (
        torch.tensor([[values] * width], dtype=torch.float32, device="cpu") for values in (step.mean, step.std)
    )
    return (1 / (255 * std)).to(device).movedim(-1, -3), (-mean / std).to(device).movedim(-1, -3)


@dataclass(frozen=True, kw_only=True)
class Anchors:
    """Adds `anchor_labels`, `anchor_boxes` and `field_sizes` for each sample's first target, which needs `sizes`.

    They are for its one box, or for all its `Objects`. `max_size` bounds the long edge in pixels, and defaults to the
    grid's. The other options are `anchor_targets`'s.
    """

    anchors: str | AnchorGrid = "fpn"
    max_size: int | None = None
    per_image: int | None = 256
    foreground_iou: float = 0.7
    background_iou: float = 0.3
    foreground_share: float = 0.5
    crowd_overlap: float | None = None

    @cached_property
    def grid(self) -> AnchorGrid:
        grid = AnchorGrid.named(self.anchors)
        grid = grid if self.max_size is None else replace(grid, max_size=self.max_size)
        boxes, sizes = torch.zeros(1, 1, 4, device="cpu"), torch.ones(1, 2, device="cpu")
        self._targets(grid, boxes, sizes)  # Wrong options fail here, not in a worker.
        return grid

    def __call__(self, batch: DeviceBatch) -> Batch:
        sizes, objects, is_crowd = batch["target_sizes"][:, 0], batch["target_boxes"][:, :1], None
        if objects.ndim == 4:
            is_used = batch["target_valid"][:, 0]
            if self.crowd_overlap is not None and "target_is_crowd" in batch:
                is_used = is_used | (is_crowd := batch["target_is_crowd"][:, 0])
            objects = objects[:, 0] * is_used[..., None]
        targets = self._targets(self.grid, objects, sizes, seed=batch["_seed"], is_crowd=is_crowd)
        labels, boxes = targets.dense(batch["target_images"].shape[-2:], batch.empty)
        cells = constant(tuple(level.cells for level in self.grid.levels), sizes.device, sizes.dtype)
        return {"anchor_labels": labels, "anchor_boxes": boxes, "field_sizes": cells.repeat(len(sizes), 1)}

    def _targets(self, grid: AnchorGrid, boxes: torch.Tensor, sizes: torch.Tensor, **given: Any) -> AnchorTargets:
        names = "per_image", "foreground_iou", "background_iou", "foreground_share", "crowd_overlap"
        return anchor_targets(boxes, sizes, anchors=grid, **given, **{name: getattr(self, name) for name in names})


@dataclass(frozen=True)
class CentreMaps:
    """Adds `<role>_maps`: Gaussians of `feature_size` cells around the boxes' centres. `sigma` is in cells."""

    feature_size: int | tuple[int, int]
    sigma: float = 1.0

    def __post_init__(self) -> None:
        whole_pair("feature_size", self.feature_size)
        check_number(0, exclusive=True, sigma=self.sigma)

    def __call__(self, batch: DeviceBatch) -> Batch:
        result = {}
        for role in (role for role in ROLES if f"{role}_images" in batch):
            height, width = batch[f"{role}_images"].shape[-2:]
            result[f"{role}_maps"] = gaussian_maps(
                batch[f"{role}_boxes"], (height, width), self.feature_size, self.sigma
            )
        if "is_positive" in batch:  # A negative's map has no peak.
            maps = result["target_maps"]
            maps.mul_(batch["is_positive"].view(*maps.shape[:2], *[1] * (maps.ndim - 2)))
        return result
