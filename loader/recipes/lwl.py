"""LWL (Bhat et al., 2020)."""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from loader.parts import Crops, NearFrames, Recipe, Record, checks, with_options

_CROPS = Crops(
    crop="inside",
    reference_size=(480, 832),
    target_size=(480, 832),
    target_shift=(5.5, 4.5),
    p_flip=0.5,
    rotation=15,
    zoom=0.2,
    masks=True,
)


@with_options(_CROPS, NearFrames(rule="ordered", targets=3, max_gap=100, min_frames=1))
def lwl(crops: Crops, frames: NearFrames) -> Recipe:
    """LWL (Bhat et al., 2020): frames in order of time, with their masks.

    The references are flipped and turned grey by one draw each, and the targets by another.
    """
    checks.check_share(p_grey=crops.p_grey)
    recipe = replace(crops, p_grey=0).recipe("lwl", frames, flip_per="role")
    grey = [_Grey(crops.p_grey)] if crops.crop else []
    return replace(recipe, paint=[*recipe.paint, *grey, *[_network] * (crops.normalize in (False, True))])


def _network(record: Record) -> dict[str, Any]:
    """This tells `compat.pytracking` to give the pixels that LWL's network takes."""
    return {"network": ["lwl"] * len(record)}


@dataclass(frozen=True)
class _Grey:
    """The original works in BGR with a conversion meant for RGB, so red and blue have each other's weights."""

    probability: float

    def __call__(self, record: Record) -> dict[str, Any]:
        for role in record.roles:
            images = np.moveaxis(record.batch[f"{role}_images"], 2, -1)
            for sample in np.flatnonzero(record.draws.uniform(f"grey {role}") < self.probability):
                for image in images[sample]:
                    cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2RGB, image)
        return {}
