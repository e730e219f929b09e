"""MOTIP's identity labels, and the faults that it adds to the trajectories."""

from dataclasses import dataclass

import torch
from torch import Tensor

from loader.parts import DeviceBatch, checks

_NONE = -1
_LAST = 2.0  # It sorts after every uniform draw.


@dataclass(frozen=True, kw_only=True)
class Identities:
    """Adds `id_labels`, `id_masks` and `slots`, each as `trajectory_<name>` and `unknown_<name>`, (B, G, T, M).

    A column is one object's trajectory, and the model learns to match each unknown object to the trajectories before
    it. `slots` point into `target_boxes`, or are -1 where the object is absent. `id_masks` are true where it is absent
    or hidden. An unknown object whose trajectory has not yet appeared has the label `vocabulary`, for a newborn.
    Columns beyond a clip's objects come last, and hold -1 and true.

    Attributes:
        vocabulary: Labels are drawn from below this number.
        max_ids: M, by default the vocabulary. Of more objects, a uniform choice gets labels. The others stay as boxes.
        groups: G, how many independent labellings each clip has.
        p_occlusion: The probability that a group hides an object for a drawn span of frames.
        p_switch: The probability that a trajectory takes part in a frame's random exchange of objects.
    """

    vocabulary: int = 50
    max_ids: int | None = None
    groups: int = 6
    p_occlusion: float = 0.5
    p_switch: float = 0.5

    def __post_init__(self) -> None:
        checks.check_whole(1, vocabulary=self.vocabulary, groups=self.groups)
        checks.check_whole(1, max_ids=1 if self.max_ids is None else self.max_ids)
        checks.check_share(p_occlusion=self.p_occlusion, p_switch=self.p_switch)
        if (self.max_ids or 0) > self.vocabulary:
            raise ValueError(f"max_ids must be at most the vocabulary of {self.vocabulary}, got {self.max_ids}")

    def __call__(self, batch: DeviceBatch) -> dict[str, Tensor]:
        slots = self._chosen_slots(batch)[:, None].repeat(1, self.groups, 1, 1)
        is_used = (slots != _NONE).any(dim=2, keepdim=True)
        labels = batch.uniform("id labels", self.groups, 1, self.vocabulary).argsort(dim=-1, stable=True)
        labels = labels[..., : slots.shape[-1]].where(is_used, _NONE).expand_as(slots).contiguous()
        masks = (slots == _NONE) | self._occlusions(batch, slots)
        sources = self._switches(batch, is_used.expand_as(slots))
        is_seen = ~masks.gather(-1, sources)
        is_newborn = is_used & (is_seen.cumsum(dim=2) == is_seen)  # Only this frame, if any, has shown it.
        return {
            "trajectory_id_labels": labels,
            "trajectory_id_masks": ~is_seen,
            "trajectory_slots": slots.gather(-1, sources),
            "unknown_id_labels": labels.masked_fill(is_newborn, self.vocabulary),
            "unknown_id_masks": masks,
            "unknown_slots": slots,
        }

    def _chosen_slots(self, batch: DeviceBatch) -> Tensor:
        """Return (B, T, M): the slot of each column's object in the frames that have it."""
        columns = self.max_ids or self.vocabulary
        valid = torch.nn.functional.pad(batch["target_valid"], (0, columns))
        turns = batch.uniform("id objects", valid.shape[-1]).where(valid.any(dim=1), _LAST)
        chosen = turns.argsort(dim=-1, stable=True)[:, None, :columns].expand(-1, valid.shape[1], -1)
        return chosen.where(valid.gather(-1, chosen), _NONE)

    def _occlusions(self, batch: DeviceBatch, slots: Tensor) -> Tensor:
        """Return the spans (B, G, T, M) to hide. None reaches the last frame."""
        _, groups, frames, columns = slots.shape
        chance, start, length = batch.uniform("id occlusions", 3, groups, 1, columns).unbind(1)
        start = (start * frames).floor()
        stop = start + (length * (frames - 1 - start)).ceil()
        time = torch.arange(frames, device=slots.device)[:, None]
        return (chance < self.p_occlusion) & (start <= time) & (time < stop)

    def _switches(self, batch: DeviceBatch, is_used: Tensor) -> Tensor:
        """Return the column (B, G, T, M) from which each trajectory takes its object."""
        chance, turns = batch.uniform("id switches", 2, *is_used.shape[1:]).unbind(1)
        stays = ~is_used | (chance >= self.p_switch)
        # Both orders end with the columns that stay, from left to right.
        in_order = stays.byte().argsort(dim=-1, stable=True)
        shuffled = turns.masked_fill(stays, _LAST).argsort(dim=-1, stable=True)
        return in_order.scatter(-1, in_order, shuffled)
