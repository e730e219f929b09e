"""The trackers that use pytracking's samplers. `options` are those of `CropOptions`.

`references` and `targets` are frames per sample, `max_gap` is the distance in frames that a draw starts from, and
`min_frames` is the length that a video needs.
"""

from functools import partial
from typing import Any, Literal, Unpack

from loader.arguments import check_share, check_whole, whole_pair
from loader.recipes.cropping import CropOptions, cropping
from loader.recipes.recipe import Recipe, named
from loader.samplers.clips import Clips
from loader.samplers.several import SeveralObjects
from loader.samplers.tracks import TrackFrames
from loader.targets.steps import zero_absent_frames

Rule = Literal["causal", "interval"]

_ATOM: CropOptions = {"reference_shift": 0, "reference_scale": 0}
_KYS: CropOptions = {"target_scale": 0.3}
_OSTRACK: CropOptions = {
    **_ATOM,
    "crop": "zeros",
    "reference_size": 128,
    "reference_factor": 2,
    "target_size": 256,
    "target_factor": 4,
    "target_shift": 3,
    "target_scale": 0.25,
    "p_flip": 0.5,
    "p_crop_flip": 0.5,
}
_LWL: CropOptions = {
    "crop": "inside",
    "reference_size": (480, 832),
    "target_size": (480, 832),
    "target_shift": (5.5, 4.5),
    "p_flip": 0.5,
    "rotation": 15,
    "masks": True,
}
_TAMOS: CropOptions = {
    **_ATOM,
    "crop": "inside",
    "reference_size": (384, 576),
    "target_size": (384, 576),
    "max_shrink": 1.5,
    "p_flip": 0.5,
}


@named
def atom(
    *,
    references: int = 1,
    targets: int = 1,
    max_gap: int = 50,
    min_frames: int = 20,
    rule: Rule = "interval",
    **options: Unpack[CropOptions],
) -> Recipe:
    """ATOM (Danelljan et al., 2019): frames near one another, in any order."""
    choice = _choice(references, targets, max_gap, min_frames)
    return cropping(partial(TrackFrames, rule=_checked(rule), **choice), _ATOM, options)


@named
def dimp(
    *,
    references: int = 3,
    targets: int = 3,
    max_gap: int = 30,
    min_frames: int = 20,
    rule: Rule = "causal",
    **options: Unpack[CropOptions],
) -> Recipe:
    """DiMP (Bhat et al., 2019): targets come after the references."""
    choice = _choice(references, targets, max_gap, min_frames)
    return cropping(partial(TrackFrames, rule=_checked(rule), **choice), {}, options)


@named
def ostrack(
    *,
    references: int = 1,
    targets: int = 1,
    max_gap: int = 200,
    min_frames: int = 20,
    rule: Rule = "causal",
    **options: Unpack[CropOptions],
) -> Recipe:
    """OSTrack (Ye et al., 2022): a small template and a later search region. Datasets weigh equally."""
    choice = _choice(references, targets, max_gap, min_frames)
    return cropping(partial(TrackFrames, rule=_checked(rule), equal_weights=True, **choice), _OSTRACK, options)


@named
def lwl(
    *,
    references: int = 1,
    targets: int = 3,
    max_gap: int = 100,
    min_frames: int = 1,
    p_reverse: float = 0.0,
    **options: Unpack[CropOptions],
) -> Recipe:
    """LWL (Bhat et al., 2020): frames in order of time, backwards with probability `p_reverse`, and their masks."""
    check_share(p_reverse=p_reverse)
    choice = _choice(references, targets, max_gap, min_frames)
    return cropping(partial(TrackFrames, rule="lwl", p_reverse=p_reverse, **choice), _LWL, options)


@named
def kys(
    *,
    references: int = 3,
    targets: int = 50,
    max_gap: int = 30,
    min_frames: int = 20,
    min_fraction: float = 0.5,
    occlusions: bool = True,
    **options: Unpack[CropOptions],
) -> Recipe:
    """KYS (Bhat et al., 2020): a clip in which the target may be hidden. Datasets weigh equally.

    With `occlusions`, a clip spans its track's first occlusion. Otherwise at least `min_fraction` of it is frames.
    """
    check_share(min_fraction=min_fraction)
    choice = _choice(references, targets, max_gap, min_frames)
    sampler = partial(Clips, min_fraction=min_fraction, occlusions=occlusions, **choice)
    return cropping(sampler, _KYS, options, zero_absent_frames)


@named
def tamos(
    *,
    references: int = 1,
    targets: int = 1,
    max_gap: int | tuple[int, int] = (200, 100),
    use_gap: bool = False,
    max_objects: int = 10,
    **options: Unpack[CropOptions],
) -> Recipe:
    """TaMOs (Mayer et al., 2024): every object in the frames, with the crop following one.

    `max_gap` is one number, or (for single-object data, for multi-object data). `use_gap` starts the targets'
    range three quarters of that later.
    """
    check_whole(1, references=references, targets=targets, max_objects=max_objects)
    choice: dict[str, Any] = {"references": references, "targets": targets, "max_gap": whole_pair("max_gap", max_gap)}
    return cropping(partial(SeveralObjects, use_gap=use_gap, max_objects=max_objects, **choice), _TAMOS, options)


def _choice(references: int, targets: int, max_gap: int, min_frames: int) -> dict[str, Any]:
    choice = {"references": references, "targets": targets, "max_gap": max_gap, "min_frames": min_frames}
    check_whole(1, **choice)
    return choice


def _checked(rule: Rule) -> Rule:
    if rule not in ("causal", "interval"):
        raise ValueError(f'rule must be "causal" or "interval", got {rule!r}')
    return rule
