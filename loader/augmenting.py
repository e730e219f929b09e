"""Adding a user's augmentations to a finished recipe, each at the point from which all its outputs follow."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from loader.batches import STANDARD_KINDS, Batch, Kind
from loader.choose.sampler import Sampler
from loader.paint.colour import Blur, Grey, Jitter, OneOf, Recolour, Solarise
from loader.paint.objects import Objects
from loader.paint.painting import Boxes, Images
from loader.place.augmentations import Flip, RandomAffine
from loader.place.windows import Windows, corners_of, intersection
from loader.record import Record

Steps = Sequence[Callable[[Record], Any]]

_COLOURS = (Jitter, Blur, Grey, Solarise, OneOf, Recolour)


def is_move(step: Any) -> bool:
    """Return whether an augmentation moves the pixels, or only changes their colours. Anything else is an error."""
    if not isinstance(step, (RandomAffine, Flip, *_COLOURS)):
        raise TypeError(
            "an augmentation must be a part such as Jitter(), Blur() or RandomAffine(rotation=10), or "
            f"Recolour([function]) for a colour step of your own, got {step!r}"
        )
    if isinstance(step, RandomAffine) and not (step.rotation or step.shear or step.zoom or step.shift):
        raise ValueError(
            "RandomAffine needs a rotation, shear, zoom or shift, as in RandomAffine(rotation=10, zoom=0.2)"
        )
    return not isinstance(step, _COLOURS)


def left_behind(choose: Sampler, paint: Steps, kinds: Mapping[str, Kind], training: bool) -> str | None:
    """Return the outputs that would no longer fit the images if those moved, or None.

    A part that has such outputs may name them itself, as `unmoved`.
    """
    for part in (choose, *paint):
        if hasattr(part, "unmoved"):
            return part.unmoved
    if not any(isinstance(step, Images) for step in paint):
        return "cameras, depth and whatever else it paints without Images()"
    if not training and any(isinstance(step, Boxes | Objects) for step in paint):
        return "scale, by which evaluation takes boxes back to the frames"
    return ", ".join(key for key in kinds if key not in STANDARD_KINDS and kinds[key] in ("boxes", "masks")) or None


def with_move(place: Steps, step: RandomAffine | Flip) -> Steps:
    return [*place, _Move(step, f"move {len(place)}")]


def with_colours(paint: Steps, step: Any) -> Steps | None:
    """Return `paint` with the step after all others that make or recolour the images, or None if none does.

    A paint step that makes its images in another way may take the step itself, with a method `recoloured`.
    """
    recolour = step if isinstance(step, Recolour) else Recolour([step])
    for at, each in reversed(list(enumerate(paint))):
        if hasattr(each, "recoloured"):
            return [*paint[:at], each.recoloured(recolour), *paint[at + 1 :]]
        if isinstance(each, Images | Recolour | _Colours):
            return [*paint[: at + 1], _Colours(replace(recolour, name=f"added colours {len(paint)}")), *paint[at + 1 :]]
    return None


@dataclass(frozen=True)
class _Move:
    """Runs a `step` with draws of its own. A sample whose object it would move out of a window stays as it was."""

    step: RandomAffine | Flip
    purpose: str

    def __call__(self, record: Record) -> Windows:
        before, forked = record.windows, copy.copy(record)
        forked.draws = record.draws.fork(self.purpose)
        after = self.step(forked)
        boxes = intersection(record.boxes[:, before.shown], before.regions())
        centres = np.tile(boxes[..., :2] + boxes[..., 2:], 2) / 2
        moved = after.move(centres)
        is_lost = (intersection(moved, corners_of(after.sizes)) != moved).any(axis=-1)
        stays = (is_lost & (boxes[..., 2:] > boxes[..., :2]).all(axis=-1)).any(axis=1)[:, None, None]
        maps = np.where(stays[..., None], before.maps, after.maps)
        return replace(after, maps=maps, clip=np.where(stays, before.clip, after.clip))


@dataclass(frozen=True)
class _Colours:
    """Runs a `step`, and then blackens again what the recipe promises as zeros and marks in `<role>_padding`."""

    step: Recolour

    def __call__(self, record: Record) -> Batch:
        self.step(record)
        if record.windows.border == "zeros" and record.windows.fill is None:
            for role in (role for role in record.roles if f"{role}_padding" in record.batch):
                images, padding = np.moveaxis(record.batch[f"{role}_images"], 2, -1), record.batch[f"{role}_padding"]
                for at in np.ndindex(padding.shape[:2]):
                    cv2.subtract(images[at], images[at], images[at], padding[at].view(np.uint8))
        return {}
