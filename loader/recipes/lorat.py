"""LoRAT (Lin et al., 2024)."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from loader import parts
from loader.parts import (
    DeviceBatch,
    Draws,
    Jitter,
    Labels,
    NearPair,
    Normalization,
    Recipe,
    Record,
    Windows,
    checks,
    with_options,
)

_JITTERS_TRIED, _PAIRS_TRIED = 12, 8
_NEARLY_ONE = 0.9999  # The original rounds an end up by adding this.


@dataclass(frozen=True, kw_only=True)
class _Crops:
    """Both crops are squares around the box, and the frame's mean colour fills what lies beyond it.

    Attributes:
        reference_size, target_size: The output in pixels. The large crops of the 378 models are 196 and 378.
        reference_factor, target_factor: The window is the box with a margin of this, less 1, times its mean side.
            The 378 models have a `target_factor` of 5.
        target_scale: Each axis of the target is shrunk by exp(normal * this).
        target_shift: Its box moves from the centre by up to this many of its mean sides, either way.
        min_side: The pixels of the target's box that must show along each axis, or the jitter is drawn again. After 12
            failures the pair is, and after 8 pairs the crop is centred on the box.
    """

    reference_size: int = 112
    reference_factor: float = 2
    target_size: int = 224
    target_factor: float = 4
    target_scale: float = 0.25
    target_shift: float = 3
    min_side: float = 10

    def __post_init__(self) -> None:
        checks.check_whole(1, reference_size=self.reference_size, target_size=self.target_size)
        factors = {"reference_factor": self.reference_factor, "target_factor": self.target_factor}
        spreads = {"target_scale": self.target_scale, "target_shift": self.target_shift, "min_side": self.min_side}
        checks.check_number(1, exclusive=False, **factors)
        checks.check_number(0, exclusive=False, **spreads)
        checks.check_finite(**factors, **spreads)
        if self.min_side > self.target_size:
            raise ValueError(f"min_side must be at most target_size, which is {self.target_size}, got {self.min_side}")

    def __call__(self, record: Record) -> Windows:
        frames, size = np.tile(record.sizes[..., ::-1], 2), record.by_role(self.reference_size, self.target_size)
        inside = record.boxes.clip(0, frames).astype(np.float32)
        record.boxes = np.where(_sides(inside).all(axis=-1, keepdims=True), inside, record.boxes)
        boxes, jitter = record.boxes.astype(float), np.zeros(record.boxes.shape)
        fits = self.fits(boxes[:, 1], record.extras["jitters"])
        first = np.arange(len(record)), fits.argmax(axis=1)
        jitter[:, 1] = record.extras["jitters"][first] * fits[first][:, None]
        factor = record.by_role(self.reference_factor, self.target_factor)
        scale, shift = _on_whole_pixels(*_mapping(boxes, size[:, None], factor[:, None], jitter), frames, size[:, None])
        return replace(Windows.scaled(scale, shift, size[:, None]), fill="mean")

    def jitters(self, draws: Draws) -> np.ndarray:
        """Return each try's jitter (n, 12, 4): the logarithms of the shrinking along x and y, and the moves."""
        shrinking = self.target_scale * draws.normal("jitter scale", _JITTERS_TRIED, 2)
        return np.concatenate([shrinking, self.target_shift * draws.signed("jitter shift", _JITTERS_TRIED, 2)], axis=-1)

    def fits(self, boxes: np.ndarray, jitters: np.ndarray) -> np.ndarray:
        """Return which `jitters` (n, 12) show enough of the targets' `boxes` (n, 4)."""
        if not (self.target_scale or self.target_shift):
            return np.ones(jitters.shape[:2], bool)
        scale, shift = _mapping(boxes[:, None], self.target_size, self.target_factor, jitters)
        shown = _sides(_moved(boxes[:, None], scale, shift).clip(0, self.target_size))
        shortest = shown.min(axis=-1)
        return (shortest >= self.min_side) & (shortest > 0)


def _mapping(
    boxes: np.ndarray, size: np.ndarray | int, factor: np.ndarray | float, jitter: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and the shift (..., 2) from the frame to the crop."""
    sides = _sides(boxes)
    padded = sides + (factor - 1) * sides.mean(axis=-1, keepdims=True)
    scale = size / np.sqrt(padded.prod(axis=-1, keepdims=True)) / np.exp(jitter[..., :2])
    move = jitter[..., 2:] * (sides * scale).mean(axis=-1, keepdims=True)
    return scale, size / 2 + move - scale * (boxes[..., :2] + sides / 2)


def _on_whole_pixels(
    scale: np.ndarray, shift: np.ndarray, frames: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Change a mapping so that it stretches whole pixels of the frame over whole pixels of the crop."""
    ends = (0, 0, _NEARLY_ONE, _NEARLY_ONE)
    covered = np.floor(_moved(frames * (0, 0, 1, 1), scale, shift).clip(0, size) + ends)
    shown = np.floor(_moved(covered, 1 / scale, -shift / scale) + ends).clip(0, frames)
    is_shown = (_sides(covered) > 0) & (_sides(shown) > 0)
    scale = np.where(is_shown, _sides(covered) / _sides(shown).clip(1), scale)
    return scale, np.where(is_shown, covered[..., :2] - shown[..., :2] * scale, shift)


def _sides(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2]


def _moved(boxes: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
    return boxes * np.tile(scale, 2) + np.tile(shift, 2)


@dataclass
class _PairsThatFit(parts.Sampler):
    """Draws `pairs` until the `crops` can show the target. The extra `jitters` are the tries that were judged.

    Boxes are judged unclipped, since a frame's size may not be known until it is read.
    """

    pairs: NearPair
    crops: _Crops

    def prepare(self, catalog: parts.Catalog) -> None:
        self._catalog, self.pairs = catalog, catalog.prepared(self.pairs)

    def __call__(self, draws: Draws) -> Record:
        record, left = self.pairs(draws), np.arange(len(draws))
        track, frame, jitters = record.track[:, 0].copy(), record.frame, self.crops.jitters(draws)
        for attempt in range(1, _PAIRS_TRIED):
            boxes = self._catalog.boxes(track[left], frame[left, 1]).astype(float)
            if not len(left := left[~self.crops.fits(boxes, jitters[left]).any(axis=1)]):
                break
            fresh = draws[left].fork(f"pair {attempt}")
            again = self.pairs(fresh, in_turn=False)
            track[left], frame[left], jitters[left] = again.track[:, 0], again.frame, self.crops.jitters(fresh)
        return replace(Record.of_tracks(self._catalog, track, frame[:, :1], frame[:, 1:]), extras={"jitters": jitters})


@dataclass(frozen=True, kw_only=True)
class _Cells(Labels):
    """The `labels` are `<role>_cells`, bool (B, 1, h, w): the squares of `label_stride` pixels that the box touches."""

    label_stride: int = 14

    def __post_init__(self) -> None:
        checks.check_whole(1, label_stride=self.label_stride)

    def of_role(self, batch: DeviceBatch, role: str) -> dict[str, torch.Tensor]:
        boxes, spans = batch[f"{role}_boxes"][..., None] / self.label_stride, []
        for axis, side in zip((1, 0), batch[f"{role}_images"].shape[-2:], strict=True):
            cells = torch.arange(math.ceil(side / self.label_stride), device=boxes.device)
            spans.append((cells + 1 > boxes[..., axis, :]) & (cells + (1 - _NEARLY_ONE) <= boxes[..., axis + 2, :]))
        return {"cells": spans[0][..., :, None] & spans[1][..., None, :]}


@with_options(NearPair(), _Crops(), Jitter(1.0, 0.4, 0.4, 0.4, hue=0), _Cells())
def lorat(
    pairs: NearPair,
    crops: _Crops,
    jitter: Jitter,
    cells: _Cells,
    *,
    p_crop_flip: float = 0.5,
    three_augment: bool = True,
    labels: bool = True,
    exact: bool = True,
    normalize: Normalization = True,
) -> Recipe:
    """LoRAT (Lin et al., 2024): a small template, and a stretched search region from a frame before or after it.

    Each crop is flipped with probability `p_crop_flip`, and gets its own colour jitter. With `three_augment`, both are
    then turned grey, solarised or blurred. Without `exact`, a JPEG that its crops shrink by half or more is decoded at
    reduced scale.
    """
    checks.check_share(p_crop_flip=p_crop_flip)
    if labels and (crops.reference_size % cells.label_stride or crops.target_size % cells.label_stride):
        raise ValueError(
            f"reference_size and target_size must be multiples of label_stride, which is {cells.label_stride}"
        )
    one_of_three = parts.OneOf([parts.Grey(1), parts.Solarise(1), parts.Blur(1)])
    unused = {} if crops.target_scale or crops.target_shift else {"min_side": "without jitter"}
    if not jitter.p_jitter:
        unused |= dict.fromkeys(("brightness", "contrast", "saturation", "hue"), "with p_jitter=0")
    return Recipe(
        "lorat",
        _PairsThatFit(pairs, crops),
        place=[crops, parts.Flip(p_crop_flip, per="window")],
        paint=[
            parts.Images(exact=exact),
            parts.Recolour([jitter]),
            *[parts.Recolour([one_of_three], per="sample")] * three_augment,
            parts.Boxes(clip=True),
            parts.dataset_and_category,
        ],
        device=parts.Normalize.steps(normalize),
        fixed_shapes=True,
        unused=unused,
    ).labelled(cells, unless=None if labels else "without labels")
