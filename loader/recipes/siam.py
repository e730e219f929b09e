"""Siam R-CNN (Voigtlaender et al., 2020)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from loader.arguments import as_names, check_share, check_whole, pixel_range, whole_pair
from loader.recipes.negatives import negative_rule
from loader.recipes.recipe import Recipe, named
from loader.samplers.hard_examples import check_mined
from loader.samplers.pairs import EvaluationPairs, RandomPairs
from loader.targets.anchor_grid import AnchorGrid
from loader.targets.anchors import anchor_targets
from loader.targets.steps import AnchorFields, Normalize
from loader.views.hard_examples import WithHardExamples
from loader.views.whole_frames import NamedPairs, WholeFrames


@named
def siam_rcnn(
    *,
    anchors: str | AnchorGrid = "fpn",
    short_edge: int | tuple[int, int] = (640, 800),
    max_size: int | None = None,
    p_blur: float = 0.25,
    blur_width: int | tuple[int, int] = (5, 14),
    p_grey: float = 0.25,
    per_image: int | None = 256,
    foreground_iou: float = 0.7,
    background_iou: float = 0.3,
    foreground_share: float = 0.5,
    hard_examples: bool = False,
    hard_negatives: int = 100,
    hard_positives: int = 30,
    hard_crop_size: int = 64,
    nearest_tracks: int = 256,
    exclude_own_dataset: bool | Sequence[str] = False,
    exclude_own_video: bool = False,
    normalize: bool = False,
    pad_to: int | tuple[int, int] | None = None,
) -> Recipe:
    """Pairs of whole frames from one track, with anchor targets for the second.

    Sizes are in pixels, and ranges include both ends. `max_size` bounds the long edge and defaults to the
    grid's. `pad_to` is a fixed (height, width) for every batch. The options of the labels are those of
    `loader.anchor_targets`.

    `hard_examples` needs `framedex mine`. It adds one item each from `hard_negatives` of the reference's
    `nearest_tracks`, and up to `hard_positives` of its own track. `exclude_own_dataset` keeps negatives out of the
    reference's dataset, for all references or for those of the named datasets.
    """
    check_share(p_blur=p_blur, p_grey=p_grey)
    grid = AnchorGrid.named(anchors)
    grid = grid if max_size is None else replace(grid, max_size=max_size)
    labelling: dict[str, Any] = {
        "anchors": grid,
        "per_image": per_image,
        "foreground_iou": foreground_iou,
        "background_iou": background_iou,
        "foreground_share": foreground_share,
    }
    anchor_targets(torch.zeros(1, 1, 4), torch.ones(1, 2), **labelling)  # Wrong options fail here.
    view = WholeFrames(
        short_edge=pixel_range("short_edge", short_edge),
        max_size=grid.max_size,
        p_blur=p_blur,
        blur_width=pixel_range("blur_width", blur_width),
        p_grey=p_grey,
        pad_to=None if pad_to is None else whole_pair("pad_to", pad_to),
    )
    recipe = Recipe(RandomPairs, view, (AnchorFields(labelling), *[Normalize()] * normalize))
    if not hard_examples:
        return recipe
    check_whole(0, hard_negatives=hard_negatives, hard_positives=hard_positives)
    check_whole(1, hard_crop_size=hard_crop_size)
    rule = negative_rule(nearest_tracks, exclude_own_dataset, exclude_own_video)
    with_examples = WithHardExamples(view, hard_negatives, hard_positives, rule, hard_crop_size)
    return replace(recipe, view=with_examples, checks=(partial(check_mined, rule),))


@named
def siam_rcnn_eval(
    objects: Sequence[str] | None = None,
    *,
    shard: int = 0,
    num_shards: int = 1,
    normalize: bool = False,
    pad_to: int | tuple[int, int] | None = None,
) -> Recipe:
    """Each object's first frame against every later frame that shows it, except the sequence's last.

    `objects` picks some, as `<sequence>__<object>`. The pairs are cut into `num_shards` contiguous parts, the
    last taking the remainder. Frames keep their size, and each sample has an `id`.
    """
    check_whole(1, num_shards=num_shards)
    if shard not in range(num_shards):
        raise ValueError(f"shard must be from 0 to {num_shards - 1}, got {shard!r}")
    names = None if objects is None else as_names(objects)
    sampler = partial(EvaluationPairs, objects=names, shard=shard, num_shards=num_shards)
    view = NamedPairs(pad_to=None if pad_to is None else whole_pair("pad_to", pad_to))
    return Recipe(sampler, view, (Normalize(),) * normalize, training=False)
