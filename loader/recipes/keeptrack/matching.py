"""KeepTrack's matching task: both views' candidates in fixed slots, and which slots belong together.

Tensors are (B, 2 views, slots, ...), and points are y, x in the whole frame's pixels.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from loader.parts import DeviceBatch, checks

_LAST_CELL = 22  # of the tracker's score map, on the search area's far edge
_P_TARGET_DROPPED, _MOST_DROPPED = 0.25, 0.25
_FAKES_TRIED = 20
_SCORE_NOISE, _LEAST_SCORE, _STRONG_SCORE = 0.1, 0.075, 0.2
_NO_MATCH, _UNKNOWN = -1, -2


@dataclass(frozen=True, kw_only=True)
class Matching:
    """The labels put each view's best candidates in `slots`. With `fakes`, some are dropped and fakes fill the gaps.

    Without, every candidate has its slot and none is altered, as in the original's validation.
    """

    slots: int = 5
    fakes: bool = True

    def __post_init__(self) -> None:
        checks.check_whole(2, slots=self.slots)

    def __call__(self, batch: DeviceBatch) -> dict[str, Tensor]:
        is_one_frame = (batch["frames"][:, 0] == batch["frames"][:, 1])[:, None, None]
        points, scores, is_real, is_target = self._in_slots(batch, is_one_frame)
        is_dropped = _dropped(batch, is_one_frame, is_real, is_target) & self.fakes
        is_valid = is_real & ~is_dropped
        corner, sides = _corner_and_sides(batch["view_areas"])
        if self.fakes:
            points = _with_fakes(batch, points, is_real, is_valid, is_one_frame)
            scores = scores.where(
                is_valid, 0.05 + (batch.normal("fake score", 2, self.slots).abs() / 50).clamp(max=0.025)
            )

        # The real candidates of an altered view keep the cells that they have in the first.
        keeps_cell = (is_valid & is_one_frame)[..., None]
        offsets = (points - corner[:, :1].where(keeps_cell, corner)) / sides[:, :1].where(keeps_cell, sides)
        cells = (offsets * _LAST_CELL).round().clamp(0, _LAST_CELL).long()
        if self.fakes:
            is_altered = is_one_frame & (torch.arange(2, device=points.device) == 1)[:, None]
            points = _moved(batch, points, sides).where(is_altered[..., None], points)
            scores = _noisy(batch, scores, is_valid, is_dropped).where(is_altered & is_valid, scores)
        labels = {"points": points, "cells": cells, "scores": scores, "valid": is_valid}
        matches, assignment = _matches(is_one_frame, is_valid, is_target)
        return {f"slot_{name}": values for name, values in labels.items()} | {
            "slot_matches": matches,
            "slot_assignment": assignment,
        }

    def _in_slots(self, batch: DeviceBatch, is_one_frame: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the points and the scores, which slots hold a candidate, and which holds the target's."""
        count = self.slots if self.fakes else batch["candidate_valid"].shape[-1]
        cells = pad(batch["candidate_coords"].float(), (0, 0, 0, count))
        scores, is_real = (pad(batch[key], (0, count)) for key in ("candidate_scores", "candidate_valid"))
        distances = (cells - batch["annotation_coords"][:, :, None]).square().sum(dim=-1)
        nearest, slot = (
            distances.where(is_real, math.inf).argmin(-1, keepdim=True),
            torch.arange(count, device=cells.device),
        )
        is_target = slot == nearest.clamp(max=count - 1)
        source = nearest.where(is_target & ~is_one_frame, slot)  # A target beyond the slots takes the last.
        corner, sides = _corner_and_sides(batch["search_areas"])
        points = corner + sides * (cells.take_along_dim(source[..., None], dim=2) / _LAST_CELL)
        return points, scores.gather(2, source), is_real.gather(2, source), is_target


def _corner_and_sides(areas: Tensor) -> tuple[Tensor, Tensor]:
    """Return both as y, x (B, 2, 1, 2), from boxes (B, 2, 4)."""
    corner, end = areas[:, :, None].split(2, dim=-1)
    return corner.flip(-1), (end - corner).flip(-1)


def _dropped(batch: DeviceBatch, is_one_frame: Tensor, is_real: Tensor, is_target: Tensor) -> Tensor:
    """One view loses a few of a single frame's candidates, or sometimes the target of two frames."""
    view, amount = batch.uniform("dropped", 2, 1, 1).unbind(1)
    count = (is_real.sum(dim=-1, keepdim=True) * _MOST_DROPPED * amount).round()
    turn = batch.uniform("dropped slots", 1, is_real.shape[-1]).where(is_real, 1).argsort(stable=True).argsort()
    is_chosen = torch.where(is_one_frame, turn < count, is_target & (amount < _P_TARGET_DROPPED))
    return is_chosen & torch.cat([view < 0.5, view >= 0.5], dim=1)


def _with_fakes(batch: DeviceBatch, points: Tensor, is_real: Tensor, is_valid: Tensor, is_one_frame: Tensor) -> Tensor:
    """Fill each free slot with the one of some uniform points that lies furthest from those already taken."""
    corner, sides = _corner_and_sides(batch["view_areas"])
    low, high = corner.clamp(min=0), torch.minimum(corner + sides, batch["frame_sizes"][:, :, None])
    tried = low[:, :, None] + (high - low)[:, :, None] * batch.uniform("fake", 2, points.shape[2], _FAKES_TRIED, 2)
    distances = (tried[..., None, :] - points[:, :, None, None]).square().sum(dim=-1)
    room = distances.where(is_real[:, :, None, None], math.inf).amin(dim=-1)
    points, views = points.clone(), torch.arange(2, device=points.device)[:, None]
    for slot in range(points.shape[2]):
        for view in range(2):
            best = room[:, view, slot].argmax(dim=-1)[:, None, None]
            fake, is_free = tried[:, view, slot].take_along_dim(best, dim=1), ~is_valid[:, view, slot, None]
            points[:, view, slot] = fake[:, 0].where(is_free, points[:, view, slot])
            is_taken = (is_free[..., None] & (is_one_frame | (views == view)))[..., None]
            room = torch.minimum(room, (tried - fake[:, None, None]).square().sum(dim=-1).where(is_taken, math.inf))
    return points


def _moved(batch: DeviceBatch, points: Tensor, sides: Tensor) -> Tensor:
    """Move each point by less than a cell, and too little to take another's place."""
    distances = (points[:, :, :, None] - points[:, :, None]).square().sum(dim=-1).sqrt()
    least = distances.where(distances > 0, math.inf).amin(dim=(2, 3), keepdim=True)
    reach = torch.minimum(least * (math.sqrt(2) / 4), sides / (_LAST_CELL + 1))
    moved = points + reach * (2 * batch.uniform("moved", 1, points.shape[2], 2) - 1)
    return torch.minimum(moved.clamp(min=0), batch["frame_sizes"][:, :, None])


def _noisy(batch: DeviceBatch, scores: Tensor, is_valid: Tensor, is_dropped: Tensor) -> Tensor:
    """Add noise to the real scores, and keep them falling. Two strong ones may instead close in, or change places."""
    noise = _SCORE_NOISE * batch.normal("score", 1, scores.shape[-1])
    falling = (scores + noise).where(is_valid, -math.inf).sort(descending=True).values
    best, second, way = scores[..., :1], scores[..., 1:2], 3 * batch.uniform("rivals", 1, 1)
    is_whole = (is_valid.sum(dim=-1, keepdim=True) > 2) & ~is_dropped.any(dim=2, keepdim=True).any(dim=1, keepdim=True)
    are_rivals = is_whole & (second > _STRONG_SCORE) & (second > best / 2) & (way >= 1)
    closer = torch.cat([best - noise[..., :1].abs(), second + noise[..., 1:2].abs()], dim=-1).sort().values
    falling[..., :2] = closer.where(way >= 2, closer.flip(-1)).where(are_rivals, falling[..., :2])
    return falling.gather(2, (is_valid.cumsum(dim=-1) - 1).clamp(min=0)).clamp(min=_LEAST_SCORE)


def _matches(is_one_frame: Tensor, is_valid: Tensor, is_target: Tensor) -> tuple[Tensor, Tensor]:
    """Return each slot's match in the other view (B, 2, slots), and the matching pairs (B, slots, slots)."""
    slot = torch.arange(is_valid.shape[-1], device=is_valid.device)
    target, is_kept = (is_target * slot).sum(dim=-1, keepdim=True), (is_target & is_valid).any(dim=-1, keepdim=True)
    partner = target.flip(1).where(is_kept.flip(1), _NO_MATCH)
    # The original forgets that the first view's target has no match if the second's had the same slot. Its models
    # were trained so.
    partner[:, 0] = partner[:, 0].where(is_kept[:, 1] | (target[:, 0] != target[:, 1]), _UNKNOWN)
    itself = slot.where(is_valid.all(dim=1, keepdim=True), _NO_MATCH)
    matches = itself.where(is_one_frame, partner.where(is_target & is_valid, _UNKNOWN))
    return matches, matches[:, 0, :, None] == slot
