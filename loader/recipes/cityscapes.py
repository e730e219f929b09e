"""Instances, depth and the vehicle's motion from Cityscapes (Cordts et al., 2016)."""

from loader.parts import (
    Images,
    Normalization,
    Normalize,
    Recipe,
    SnippetLabels,
    Snippets,
    WholeFrames,
    with_options,
)


@with_options(Snippets())
def cityscapes_motion(frames: Snippets, *, normalize: Normalization = False) -> Recipe:
    """Whole annotated frames at their own size, each with a later frame and with its labels."""
    return Recipe(
        "cityscapes_motion",
        frames,
        place=[WholeFrames()],
        paint=[Images(sizes=True), SnippetLabels()],
        device=Normalize.steps(normalize),
        kinds={"boxes": "boxes", "masks": "masks"},
        training=frames.training,
        tables=("cameras", "snippets", "vehicle"),
        needs_table="snippets",
    )
