"""TaMOs (Mayer et al., 2024)."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from loader.parts import Crops, DeviceBatch, GaussianLabels, Recipe, SeveralObjects, checks, with_options

_CROPS = Crops(
    crop="whole",
    reference_size=(384, 576),
    target_size=(384, 576),
    p_flip=0.5,
    p_crop_flip=0.5,
    rotation=1,
    zoom=math.log(1.5),
    warp_shift=0.1,
)
_AROUND_A_BOX = [f"{role}_{name}" for role in ("reference", "target") for name in ("factor", "shift", "scale")]


@dataclass(frozen=True, kw_only=True)
class _ObjectLabels(GaussianLabels):
    """An object's `labels` are a Gaussian, each cell's distances to the box's edges, and the cells that learn those.

    Those lie in the box and within `sample_radius` strides of its centre. All three come again at half the stride.
    """

    label_corners: bool = False
    sample_radius: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.check_number(0, exclusive=True, sample_radius=self.sample_radius)

    def of_role(self, batch: DeviceBatch, role: str) -> dict[str, Tensor]:
        finer = replace(self, label_stride=self.label_stride / 2, sample_radius=self.sample_radius * 2)
        fine = finer.at_stride(batch, role)
        return self.at_stride(batch, role) | {f"fine_{name}": values for name, values in fine.items()}

    def at_stride(self, batch: DeviceBatch, role: str) -> dict[str, Tensor]:
        labels, (height, width) = super().of_role(batch, role)["labels"], batch[f"{role}_images"].shape[-2:]
        (rows, _), (x, _) = self.positions(batch, role)
        y, (x1, y1, x2, y2) = rows[:, None], batch[f"{role}_boxes"][..., None, None].unbind(-3)
        is_valid, reach = batch[f"{role}_valid"][..., None, None], self.sample_radius * self.label_stride
        edges = (x - x1) / width, (y - y1) / height, (x2 - x) / width, (y2 - y) / height
        near_x = (x1 < x) & (x < x2) & ((x - (x1 + x2) / 2).abs() < reach)
        near = near_x & ((y1 < y) & (y < y2) & ((y - (y1 + y2) / 2).abs() < reach))
        peak = labels == labels.amax(dim=(-2, -1), keepdim=True)
        return {
            "labels": labels,
            "edge_distances": torch.stack([(each * is_valid).expand_as(labels) for each in edges], dim=-3),
            "sample_regions": (near | peak & ~near.any(-1, keepdim=True).any(-2, keepdim=True)) & is_valid,
        }


@with_options(_CROPS, SeveralObjects(), _ObjectLabels(), without=[*_AROUND_A_BOX, "max_shrink", "label_corners"])
def tamos(crops: Crops, frames: SeveralObjects, of_objects: _ObjectLabels, *, labels: bool = True) -> Recipe:
    """TaMOs (Mayer et al., 2024): whole frames, scaled and warped, with every object that the references show."""
    if crops.crop not in ("whole", None):
        raise ValueError(f'tamos never crops around an object, so crop must be "whole" or None, got {crops.crop!r}')
    return crops.recipe("tamos", frames).labelled(of_objects, unless=crops.why_unlabelled(labels))
