"""Clips with all their objects, for any model that follows several at once."""

from dataclasses import replace
from typing import Any

from loader import parts
from loader.parts import AnnotatedClips, Normalization, Objects, RandomAffine, Recipe, checks, with_options

_OVER_TIME = ("stride", "p_reverse", "objects_in", "from_first", "per_frame", "still_motion")


@with_options(AnnotatedClips(), Objects(), RandomAffine(), without=["masked", "per"])
def clips(
    frames_of: AnnotatedClips,
    objects: Objects,
    affine: RandomAffine,
    *,
    size: int | tuple[int, int] | None = (384, 640),
    p_flip: float = 0.5,
    per_frame: bool = False,
    still_motion: float = 0.2,
    normalize: Normalization = True,
) -> Recipe:
    """Frames of one sequence in order, with every object in a slot of its own.

    Each frame is scaled to fit `size`, as (height, width), and `target_padding` marks the rest. With None it keeps
    its size, which `target_sizes` gives. The flip is drawn once for a clip, and so is the affine map, unless
    `per_frame` draws that for each frame. A still image becomes a clip by a window that glides over it, and cuts off
    up to the share `still_motion` of each side.
    """
    checks.check_share(p_flip=p_flip, still_motion=still_motion)
    flip, output = parts.Flip(p_flip), None if size is None else checks.whole_pair("size", size)
    whole: list[Any] = [parts.WholeFrames(), flip] if output is None else [parts.Letterbox(output, output, flip)]
    images = parts.Images(sizes=True, multiple=32) if output is None else parts.Images(padding=True)
    unused = {"per_frame": "without rotation, shear, zoom or shift"} if affine == RandomAffine() else {}
    if frames_of.frames == 1:
        unused |= dict.fromkeys(_OVER_TIME, "with a single frame")
    return Recipe(
        "clips",
        replace(frames_of, masked=objects.masks),
        place=[*whole, parts.MoveStills(still_motion), replace(affine, per="window" if per_frame else "sample")],
        paint=[images, objects],
        device=[parts.mark_empty_slots, *parts.Normalize.steps(normalize)],
        fixed_shapes=output is not None and objects.max_objects is not None,
        unused=unused,
    )
