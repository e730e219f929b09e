"""Boxes drawn around the targets' boxes, for a network that learns to score them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from loader.arguments import check_finite, check_number, check_share, check_whole
from loader.targets.labels import Labels
from loader.targets.steps import DeviceBatch

_TRIES, _NARROWING = 100, 0.9
_USUAL_TRIES = 8  # Only a very thin or tiny box needs more.
_REPLACED_SIDE = 0.15, 0.5  # the shares of the true side that stand in for one of a pixel or less


@dataclass(frozen=True, kw_only=True)
class _Proposals(Labels):
    proposals: int
    proposal_sigmas: tuple[float, ...]

    def __post_init__(self) -> None:
        check_whole(1, proposals=self.proposals)
        if not isinstance(self.proposal_sigmas, tuple | list) or not self.proposal_sigmas:
            raise ValueError(f"proposal_sigmas must be a list of numbers, got {self.proposal_sigmas!r}")
        for sigma in self.proposal_sigmas:
            check_number(0, exclusive=True, proposal_sigmas=sigma)
            check_finite(proposal_sigmas=sigma)

    def _drawn(self, batch: DeviceBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the true corner and sides (B, T, 1, 2), and each proposal's deviation (B, T, P, 1)."""
        corner, end = batch["target_boxes"].float()[..., None, :].split(2, dim=-1)
        lots = batch.uniform("proposal sigma", *corner.shape[1:-2], self.proposals, 1) * len(self.proposal_sigmas)
        sigmas = torch.zeros_like(lots)
        for number, sigma in enumerate(self.proposal_sigmas):  # A table would have to be uploaded for each batch.
            sigmas.masked_fill_(lots >= number, sigma)
        return corner, end - corner, sigmas


@dataclass(frozen=True, kw_only=True)
class IouProposals(_Proposals):
    """Adds `target_proposals` (B, T, `proposals`, 4) in whole pixels, and their `target_proposal_ious` with the box.

    Each moves the box's centre and sides by one of `proposal_sigmas` times the root of its area. That narrows by a
    tenth until the IoU is above `min_iou`, for at most 100 tries.
    """

    proposals: int = 8
    proposal_sigmas: tuple[float, ...] = (0.01, 0.05, 0.1, 0.2, 0.3)
    min_iou: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_share(min_iou=self.min_iou)

    def of_role(self, batch: DeviceBatch, role: str) -> dict[str, Tensor]:
        if role != "target":
            return {}
        drawn = self._drawn(batch)
        boxes, ious = self._first_accepted(batch, drawn, range(_USUAL_TRIES))
        is_done = ious > self.min_iou
        if not (is_done.is_cpu and is_done.all()):  # Any other device would have to wait for that answer.
            later_boxes, later_ious = self._first_accepted(batch, drawn, range(_USUAL_TRIES, _TRIES))
            boxes, ious = boxes.where(is_done, later_boxes), ious.where(is_done, later_ious)
        return {"proposals": boxes, "proposal_ious": ious[..., 0]}

    def _first_accepted(self, batch: DeviceBatch, drawn: tuple[Tensor, ...], numbers: range) -> tuple[Tensor, Tensor]:
        """Return the box (B, T, P, 4) and IoU (B, T, P, 1) of the first of these tries to pass, or else of the last.

        They are made at once, along the last axis, where they vectorise.
        """
        true_corner, true_sides, sigmas = (each[..., None] for each in drawn)
        shape, tries = (*sigmas.shape[1:-2], 4, len(numbers)), torch.arange(len(numbers), device=sigmas.device)
        spread = sigmas * true_sides.prod(dim=-2, keepdim=True).sqrt() * _NARROWING ** (numbers.start + tries)
        move, growth = (batch.normal(f"proposal from {numbers.start}", *shape) * spread).split(2, dim=-2)
        low, high = _REPLACED_SIDE
        shares = (low + (high - low) * batch.uniform(f"proposal side from {numbers.start}", *shape)).split(2, dim=-2)

        sides = torch.where(true_sides + growth > 1, true_sides + growth, true_sides * shares[0])
        corner = (true_corner + move + (true_sides - sides) / 2).round()
        sides = torch.where(sides.round() > 1, sides.round(), true_sides * shares[1])
        shared = torch.minimum(corner + sides, true_corner + true_sides) - torch.maximum(corner, true_corner)
        overlap, area, true_area = (each[..., :1, :] * each[..., 1:, :] for each in (shared.relu(), sides, true_sides))
        ious = overlap / (area + true_area - overlap).clamp(min=torch.finfo(area.dtype).tiny)

        first = torch.where(ious > self.min_iou, tries, len(numbers) - 1).amin(dim=-1, keepdim=True)
        corner, sides, ious = (each.take_along_dim(first, dim=-1)[..., 0] for each in (corner, sides, ious))
        return torch.cat([corner, corner + sides], dim=-1), ious


@dataclass(frozen=True, kw_only=True)
class DensityProposals(_Proposals):
    """Adds `target_proposals` (B, T, `proposals`, 4), with `target_proposal_densities` and `target_true_densities`.

    Each moves the box's centre, in its sides, and the logarithms of its sides by four normals with one of
    `proposal_sigmas`. The densities of that move are under the mixture, and under a deviation of `true_sigma`.
    """

    proposals: int = 128
    proposal_sigmas: tuple[float, ...] = (0.05, 0.5)
    true_sigma: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number(0, exclusive=True, true_sigma=self.true_sigma)

    def of_role(self, batch: DeviceBatch, role: str) -> dict[str, Tensor]:
        if role != "target":
            return {}
        true_corner, true_sides, sigmas = self._drawn(batch)
        noise = batch.normal("proposal", *sigmas.shape[1:-1], 4) * sigmas
        centre, half = true_corner + true_sides * (0.5 + noise[..., :2]), true_sides * noise.exp()[..., 2:] / 2
        squared = noise.square().sum(dim=-1)

        def density(sigma: float) -> Tensor:
            return torch.exp(-squared / (2 * sigma**2)) / (2 * math.pi * sigma**2) ** 2

        return {
            "proposals": torch.cat([centre - half, centre + half], dim=-1),
            "proposal_densities": torch.stack(list(map(density, self.proposal_sigmas))).mean(dim=0),
            "true_densities": density(self.true_sigma),
        }
