"""The labels that DiMP and its relatives train on, from the final boxes in the crops."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from loader.arguments import check_finite, check_number
from loader.batches import ROLES, Batch
from loader.targets.steps import DeviceBatch

_LEAST_MASS = 0.01


class Labels(ABC):
    """A device step that labels each role's boxes. It leaves alone a key that a `transform` has added or removed."""

    def __call__(self, batch: DeviceBatch) -> Batch:
        roles = (role for role in ROLES if {f"{role}_images", f"{role}_boxes"} <= batch.keys())
        made = {f"{role}_{name}": values for role in roles for name, values in self.of_role(batch, role).items()}
        return {key: values for key, values in made.items() if key not in batch}

    @abstractmethod
    def of_role(self, batch: DeviceBatch, role: str) -> dict[str, Tensor]:
        """Return the labels of "reference" or "target", by names that lack the role."""


@dataclass(frozen=True, kw_only=True)
class GaussianLabels(Labels):
    """Adds `<role>_labels` (B, K, h, w), which peak at 1 on each box's centre. A hidden object or a negative has zeros.

    Attributes:
        label_stride: The pixels from one cell to the next.
        label_sigma: The Gaussian's deviation, as a share of the root of the crop's area.
        label_corners: Label the cells' corners, as a filter of even size needs, which adds a row and a column.
    """

    label_stride: float = 16
    label_sigma: float = 0.05
    label_corners: bool = True

    def __post_init__(self) -> None:
        check_number(0, exclusive=True, label_stride=self.label_stride, label_sigma=self.label_sigma)
        check_finite(label_stride=self.label_stride, label_sigma=self.label_sigma)

    def of_role(self, batch: DeviceBatch, role: str) -> dict[str, Tensor]:
        boxes, bells = batch[f"{role}_boxes"].float(), []
        for axis, (positions, step) in zip((1, 0), self.positions(batch, role), strict=True):
            centre = (boxes[..., axis, None] + boxes[..., axis + 2, None]) / 2
            bells.append(torch.exp(-0.5 * ((positions - centre) / (step * self.sigma_in_cells(batch, role))) ** 2))
        down, across = bells
        for flag in (f"{role}_valid", f"{role}_visible", *["is_positive"] * (role == "target")):
            if flag in batch:
                down = down * batch[flag].view(*batch[flag].shape, *[1] * (down.ndim - batch[flag].ndim))
        return {"labels": down[..., :, None] * across[..., None, :]}

    def positions(self, batch: DeviceBatch, role: str) -> list[tuple[Tensor, float]]:
        """Return the y of each row and then the x of each column, in pixels, each with the step between them."""
        images, first = batch[f"{role}_images"], 0.0 if self.label_corners else 0.5
        return [
            ((torch.arange(cells + self.label_corners, device=images.device) + first) * (side / cells), side / cells)
            for side, cells in zip(images.shape[-2:], self._cells(images), strict=True)
        ]

    def sigma_in_cells(self, batch: DeviceBatch, role: str) -> float:
        return self.label_sigma * math.sqrt(math.prod(self._cells(batch[f"{role}_images"])))

    def _cells(self, images: Tensor) -> list[int]:
        return [max(round(side / self.label_stride), 1) for side in images.shape[-2:]]


@dataclass(frozen=True, kw_only=True)
class LabelDensities(GaussianLabels):
    """Adds the labels of `GaussianLabels`, and `<role>_label_densities`: the same Gaussians as densities per cell.

    With `sum_to_one`, each is divided by its sum, or is uniform if almost none of it lies on the map.
    """

    sum_to_one: bool = True

    def of_role(self, batch: DeviceBatch, role: str) -> dict[str, Tensor]:
        labels = super().of_role(batch, role)["labels"]
        densities = labels / (2 * math.pi * self.sigma_in_cells(batch, role) ** 2)
        if self.sum_to_one:
            mass = densities.sum(dim=-1, keepdim=True).sum(dim=-2, keepdim=True)
            densities = torch.where(mass > _LEAST_MASS, densities / mass, 1 / math.prod(labels.shape[-2:]))
        return {"labels": labels, "label_densities": densities}
