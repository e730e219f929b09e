"""The crops that the trackers share: their options, and the recipe that those make from the parts."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np

from loader.arguments import Names, check_finite, check_number, check_share, number_pair, whole_pair
from loader.batches import ROLES
from loader.choose.negatives import NegativeRule, WithNegatives
from loader.choose.sampler import Sampler
from loader.choose.several import SeveralObjects
from loader.paint.painting import Boxes, Images, dataset_and_category
from loader.place.augmentations import Flip, Tone, Warp
from loader.place.placements import AroundBox, Border, Framing, Letterbox, WholeFrames
from loader.recipe import Recipe, with_options
from loader.targets.steps import CentreMaps, Normalization, Normalize

Pixels = int | tuple[int, int]

_CROPS = (*get_args(Border), "whole", None)
_JITTER = [f"{role}_{name}" for role in ROLES for name in ("factor", "shift", "scale")]
_AUGMENTATION = ["p_flip", "p_crop_flip", "p_grey", "rotation", "zoom", "warp_shift", "brightness"]
_NEGATIVE_RULE = ["nearest_tracks", "exclude_own_dataset", "exclude_own_video"]


@dataclass(frozen=True, kw_only=True)
class Crops:
    """The options of the crops. A size is one number or (height, width), and a shift one number or (x, y).

    Attributes:
        crop: What lies beyond the frame: "zeros", or its repeated "edge". With "moved", the window moves into the
            frame, and with "inside" it first shrinks by at most `max_shrink` times. "whole" scales the whole frame
            into the output. None gives frames as they are, padded to a multiple of 32 or to `pad_to`.
        reference_size, target_size: The output in pixels.
        reference_factor, target_factor: The window has this, squared, times the jittered box's area.
        reference_shift, target_shift: The centre moves by up to half of this times the root of that area.
        reference_scale, target_scale: Each side of the box is multiplied by exp(normal * this).
        p_flip, p_grey: The probabilities that a whole sample is flipped, and that it is grey.
        p_crop_flip: The probability that each crop is flipped as well.
        rotation, zoom, warp_shift: Each finished crop turns by up to this many degrees, is enlarged by exp(uniform
            within ± this), and moves by up to this share of its width. Black comes in, and boxes are cut to the crop.
        brightness: Each crop is multiplied by a uniform draw within 1 ± this.
        masks: Add the object's masks.
        exact: Without it, a JPEG that its crops shrink by half or more is decoded at reduced scale, which blurs.
        normalize: True for ImageNet's mean and deviation, (mean, std) for others, or False for uint8.
        feature_size, sigma: Add Gaussian maps of this many cells around the boxes' centres. `sigma` is in cells.
        negatives: The share of targets to replace with hard negatives. It needs `framedex mine`.
        nearest_tracks: How many of the reference's nearest tracks they come from. The default grows with the mining.
        exclude_own_dataset: Keep them out of the reference's dataset, always or for the named datasets.
        exclude_own_video: Keep them out of the reference's video.
    """

    crop: Border | Literal["whole"] | None = "edge"
    reference_size: Pixels = 288
    reference_factor: float = 5
    reference_shift: float | tuple[float, float] = 3
    reference_scale: float = 0.25
    target_size: Pixels = 288
    target_factor: float = 5
    target_shift: float | tuple[float, float] = 4.5
    target_scale: float = 0.5
    max_shrink: float = math.inf
    p_flip: float = 0
    p_crop_flip: float = 0
    p_grey: float = 0.05
    rotation: float = 0
    zoom: float = 0
    warp_shift: float = 0
    brightness: float = 0.2
    masks: bool = False
    exact: bool = True
    normalize: Normalization = True
    pad_to: Pixels | None = None
    feature_size: Pixels | None = None
    sigma: float = 1.0
    negatives: float = 0
    nearest_tracks: int | None = None
    exclude_own_dataset: bool | Names = False
    exclude_own_video: bool = False

    def recipe(
        self,
        name: str,
        frames: Sampler,
        around: type[AroundBox] = AroundBox,
        flip_per: Literal["sample", "role"] = "sample",
    ) -> Recipe:
        """Return a recipe that crops the `frames` with these options.

        A subclass as `around` brings its own jitter, and `flip_per` says what one draw of `p_flip` serves.
        """
        self._check()
        if self.masks and isinstance(frames, SeveralObjects):
            raise ValueError(f"masks shows one object in a frame, but {name} has several, so leave masks out")
        is_cropped, pad_to = self.crop is not None, None if self.pad_to is None else whole_pair("pad_to", self.pad_to)
        place = self._placing(around, Flip(self.p_flip, flip_per))
        images = Images(exact=self.exact, masks=self.masks, padding=is_cropped, sizes=not is_cropped)
        if self.negatives:
            where_from = self.nearest_tracks, self.exclude_own_dataset, self.exclude_own_video
            reach = place[0].reach if isinstance(place[0], AroundBox) else _everything
            frames = WithNegatives(frames, self.negatives, NegativeRule(*where_from, reach))
        maps = [] if self.feature_size is None else [CentreMaps(self.feature_size, self.sigma)]
        return Recipe(
            name,
            frames,
            place=place,
            paint=[
                images if is_cropped else replace(images, pad_to=pad_to, multiple=32),
                Boxes(clip=is_cropped and self._is_warped),
                dataset_and_category,
            ],
            device=[*Normalize.steps(self.normalize), *maps],
            fixed_shapes=is_cropped,
            unused=self._unused(),
        )

    def why_unlabelled(self, labels: bool) -> str | None:
        """Return why a recipe with this option `labels` has none, for `Recipe.labelled`, or None if it has them."""
        return "without labels" if not labels else "with crop=None" if self.crop is None else None

    def _check(self) -> None:
        if self.crop not in _CROPS:
            raise ValueError(f"crop must be one of {_CROPS}, got {self.crop!r}")
        check_share(**self._named("p_flip", "p_crop_flip", "p_grey", "brightness", "negatives", "warp_shift"))
        factors = self._named("reference_factor", "target_factor")
        spreads = self._named("reference_scale", "target_scale", "rotation", "zoom")
        check_number(0, exclusive=True, **factors)
        check_number(0, **spreads)
        check_finite(**factors, **spreads)
        check_number(1, max_shrink=self.max_shrink)
        if self.feature_size is not None and self.crop is None and self.pad_to is None:
            raise ValueError("maps over whole frames would change with the batch, so feature_size needs pad_to")

    def _placing(self, around: type[AroundBox], flip: Flip) -> list[Any]:
        if self.crop is None:
            return [WholeFrames()]
        reference, target = map(self._framing, ROLES)
        steps: list[Any]
        if self.crop == "whole":
            steps = [Letterbox(reference.size, target.size, flip)]
        else:
            steps = [around(reference, target, self.crop, self.max_shrink), *[flip] * bool(self.p_flip)]
        if self._is_warped:
            steps.append(Warp(self.rotation, self.zoom, self.warp_shift, self.p_crop_flip))
        elif self.p_crop_flip:
            steps.append(Flip(self.p_crop_flip, per="window"))
        return [*steps, Tone(self.p_grey, self.brightness)]

    def _framing(self, role: str) -> Framing:
        size, factor, shift, scale = (getattr(self, f"{role}_{name}") for name in Framing._fields)
        return Framing(whole_pair(f"{role}_size", size), factor, number_pair(f"{role}_shift", shift), scale)

    @property
    def _is_warped(self) -> bool:
        return bool(self.rotation or self.zoom or self.warp_shift)

    def _unused(self) -> dict[str, str]:
        idle = ["reference_size", "target_size", *_AUGMENTATION] if self.crop is None else ["pad_to"]
        idle += _JITTER if self.crop in ("whole", None) else []
        unused = dict.fromkeys(idle + ["max_shrink"] * (self.crop != "inside"), f"with crop={self.crop!r}")
        unused |= {"sigma": "without feature_size"} if self.feature_size is None else {}
        return unused | dict.fromkeys([] if self.negatives else _NEGATIVE_RULE, "without negatives")

    def _named(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}


def _everything(boxes: np.ndarray) -> np.ndarray:
    """Return regions (..., 4) that hold all of each box's frame."""
    return np.broadcast_to([-np.inf, -np.inf, np.inf, np.inf], boxes.shape)


@with_options(Crops())
def cropped(crops: Crops, name: str, frames: Sampler) -> Recipe:
    """Return a recipe of your own that crops around the object in the `frames`, such as `AnyPair()`."""
    return crops.recipe(name, frames)
