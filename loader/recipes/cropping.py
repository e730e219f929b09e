"""The options that every cropping recipe shares, and the view and steps that they make."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypedDict, get_args

from loader.arguments import check_finite, check_number, check_share, number_pair, whole_pair
from loader.catalog import Catalog
from loader.plan import Sampler
from loader.recipes.negatives import negative_rule
from loader.recipes.recipe import Recipe
from loader.samplers.hard_examples import NegativeTargets
from loader.targets.steps import CentreMaps, Normalize, Step
from loader.views.crops import Augmentation, Crops, Framing, Outside, check_masks
from loader.views.group import View
from loader.views.transformed import Transform, Transformed

Pixels = int | tuple[int, int]


class CropOptions(TypedDict, total=False):
    """Sizes are one number or (height, width), and shifts one number or (x, y). See docs/recipes.md."""

    crop: Outside | None
    reference_size: Pixels
    reference_factor: float
    reference_shift: float | tuple[float, float]
    reference_scale: float
    target_size: Pixels
    target_factor: float
    target_shift: float | tuple[float, float]
    target_scale: float
    max_shrink: float
    p_flip: float
    p_crop_flip: float
    p_grey: float
    rotation: float
    brightness: float
    masks: bool
    exact: bool
    normalize: bool
    pad_to: Pixels | None
    feature_size: Pixels | None
    sigma: float
    transform: Transform | None
    negatives: float
    nearest_tracks: int
    exclude_own_dataset: bool | Sequence[str]
    exclude_own_video: bool


_DIMP: CropOptions = {
    "crop": "edge",
    "reference_size": 288,
    "reference_factor": 5,
    "reference_shift": 3,
    "reference_scale": 0.25,
    "target_size": 288,
    "target_factor": 5,
    "target_shift": 4.5,
    "target_scale": 0.5,
    "max_shrink": math.inf,
    "p_flip": 0,
    "p_crop_flip": 0,
    "p_grey": 0.05,
    "rotation": 0,
    "brightness": 0.2,
    "masks": False,
    "exact": False,
    "normalize": True,
    "pad_to": None,
    "feature_size": None,
    "sigma": 1.0,
    "transform": None,
    "negatives": 0,
    "nearest_tracks": 256,
    "exclude_own_dataset": False,
    "exclude_own_video": False,
}


def cropping(
    sampler: Callable[[Catalog], Sampler],
    defaults: CropOptions,
    options: CropOptions,
    after_normalize: Step | None = None,
) -> Recipe:
    """A recipe that crops as DiMP does, except where its `defaults` or the user's `options` say otherwise."""
    if unknown := options.keys() - _DIMP.keys():
        raise TypeError(f"there is no option {min(unknown)!r}; besides the recipe's own there are: {', '.join(_DIMP)}")
    chosen: dict[str, Any] = {**_DIMP, **defaults, **options}
    check_share(negatives=chosen["negatives"])
    if chosen["negatives"]:
        rule = negative_rule(chosen["nearest_tracks"], chosen["exclude_own_dataset"], chosen["exclude_own_video"])
        sampler = partial(NegativeTargets, sampler=sampler, share=chosen["negatives"], rule=rule)
    pad_to = None if chosen["pad_to"] is None else whole_pair("pad_to", chosen["pad_to"])
    crops = Crops(_framings(chosen), _augmentation(chosen), chosen["masks"], chosen["exact"], pad_to)
    view: View = crops
    if chosen["transform"] is not None:
        if not callable(chosen["transform"]):
            raise TypeError(f"transform must be a function from a sample to a sample, got {chosen['transform']!r}")
        view = Transformed(crops, chosen["transform"])
    steps = [Normalize(), after_normalize] if chosen["normalize"] else []
    if chosen["feature_size"] is not None:
        if chosen["crop"] is None and pad_to is None:
            raise ValueError("maps over whole frames would change with the batch, so feature_size needs pad_to")
        check_number(0, exclusive=True, sigma=chosen["sigma"])
        steps.append(CentreMaps(whole_pair("feature_size", chosen["feature_size"]), chosen["sigma"]))
    return Recipe(
        sampler,
        view,
        tuple(filter(None, steps)),
        checks=(check_masks,) * chosen["masks"],
        by_sample=view is not crops,
        options={**_DIMP, **defaults},
    )


def _framings(chosen: dict[str, Any]) -> tuple[Framing, Framing] | None:
    if chosen["crop"] is None:
        return None
    if chosen["crop"] not in get_args(Outside):
        raise ValueError(f"crop must be one of {get_args(Outside)} or None, got {chosen['crop']!r}")
    check_number(1, max_shrink=chosen["max_shrink"])
    return _framing("reference", chosen), _framing("target", chosen)


def _framing(role: str, chosen: dict[str, Any]) -> Framing:
    size, factor, shift, scale = (chosen[f"{role}_{name}"] for name in ("size", "factor", "shift", "scale"))
    check_number(0, exclusive=True, **{f"{role}_factor": factor})
    check_number(0, exclusive=False, **{f"{role}_scale": scale})
    check_finite(**{f"{role}_factor": factor, f"{role}_scale": scale})
    size, shift = whole_pair(f"{role}_size", size), number_pair(f"{role}_shift", shift)
    return Framing(size, factor, shift, scale, chosen["crop"], chosen["max_shrink"])


def _augmentation(chosen: dict[str, Any]) -> Augmentation:
    shares = {name: chosen[name] for name in ("p_flip", "p_crop_flip", "p_grey", "brightness")}
    check_share(**shares)
    check_number(0, rotation=chosen["rotation"])
    check_finite(rotation=chosen["rotation"])
    return Augmentation(rotation=chosen["rotation"], **shares)
