"""Instances, depth and the vehicle's motion from Cityscapes (Cordts et al., 2016)."""

from collections.abc import Iterable
from functools import partial

from indexer.snippets import DEFAULT_OFFSET, PARTS
from loader.arguments import as_names, check_whole
from loader.recipes.recipe import Recipe, named
from loader.samplers.snippets import AnnotatedFrames
from loader.targets.steps import Normalize
from loader.views.snippets import annotated_frames


@named
def cityscapes_motion(
    *,
    parts: Iterable[str] | str | None = None,
    offset: int = DEFAULT_OFFSET,
    training: bool = True,
    normalize: bool = False,
) -> Recipe:
    """Passes over whole annotated frames, each with the frame `offset` later.

    `parts` names some of instances, next_frame, depth, intrinsics and motion, and one that the copy lacks is an
    error. By default, those that it lacks are left out with a warning. Without `training`, the frames of every split
    come once, in order.
    """
    check_whole(1, offset=offset)
    names = None if parts is None else tuple(dict.fromkeys(as_names(parts)))
    if not set(names or ()) <= set(PARTS):
        raise ValueError(f"parts must name some of {', '.join(PARTS)}, got {parts!r}")
    sampler = partial(AnnotatedFrames, parts=names, offset=offset, shuffled=training)
    return Recipe(sampler, annotated_frames, (Normalize(),) * normalize, training=training, format="cityscapes")
