"""Siam R-CNN (Voigtlaender et al., 2020)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from loader import parts
from loader.parts import AtMost, Normalization, Recipe, Record, checks, with_options

_NEGATIVES, _POSITIVES, _NEAREST_TRACKS = AtMost(100), AtMost(30), AtMost(256)
_HARD_OPTIONS = "hard_negatives hard_positives hard_crop_size nearest_tracks exclude_own_dataset exclude_own_video"
_JITTER_REACH = 0.3  # How far a jittered copy of a hard example may reach beyond its box, in the box's sides.


@with_options(parts.Anchors(), without=["crowd_overlap"])
def siam_rcnn(
    anchors: parts.Anchors,
    *,
    short_edge: int | tuple[int, int] = (640, 800),
    p_blur: float = 0.25,
    blur_width: int | tuple[int, int] = (5, 14),
    p_grey: float = 0.25,
    hard_examples: bool = False,
    hard_negatives: int = _NEGATIVES,
    hard_positives: int = _POSITIVES,
    hard_crop_size: int = 64,
    nearest_tracks: int = _NEAREST_TRACKS,
    exclude_own_dataset: bool | Sequence[str] = False,
    exclude_own_video: bool = False,
    normalize: Normalization = False,
    pad_to: int | tuple[int, int] | None = None,
) -> Recipe:
    """Pairs of whole frames from one track, with anchor targets for the second.

    Sizes are in pixels, and ranges include both ends. `pad_to` is a fixed (height, width) for every batch.

    `hard_examples` needs `framedex mine`. It adds one item each from `hard_negatives` of the reference's
    `nearest_tracks`, and up to `hard_positives` of its own track. `exclude_own_dataset` keeps negatives out of the
    reference's dataset, for all references or for those of the named datasets. The default counts are padded where
    the mining has fewer, and a count that you give must be possible.
    """
    recipe = Recipe(
        "siam_rcnn",
        parts.AnyPair(),
        place=[
            parts.WholeFrames(checks.pixel_range("short_edge", short_edge), anchors.grid.max_size),
            parts.Tone(p_grey, p_blur=p_blur, blur_width=checks.pixel_range("blur_width", blur_width)),
        ],
        paint=_padded(pad_to),
        device=[anchors, *parts.Normalize.steps(normalize)],
        unused=dict.fromkeys([] if p_blur else ["blur_width"], "with p_blur=0")
        | dict.fromkeys([] if anchors.per_image else ["foreground_share"], "without per_image")
        | dict.fromkeys([] if hard_examples else _HARD_OPTIONS.split(), "without hard_examples"),
    )
    if not hard_examples:
        return recipe
    rule = parts.NegativeRule(nearest_tracks, exclude_own_dataset, exclude_own_video, _around_boxes)
    examples = parts.HardExamples(hard_negatives, hard_positives, rule, hard_crop_size)
    return replace(recipe, paint=[*recipe.paint, examples], kinds=examples.KINDS)


@with_options()
def siam_rcnn_eval(
    objects: Sequence[str] | None = None,
    *,
    shard: int = 0,
    num_shards: int = 1,
    normalize: Normalization = False,
    pad_to: int | tuple[int, int] | None = None,
) -> Recipe:
    """Each object's first frame against every later frame that shows it, except the sequence's last.

    `objects` picks some from any split, as `<sequence>__<object>`. The pairs are cut into `num_shards` contiguous
    parts, the last taking the remainder. Frames keep their size, and each sample has an `id`.
    """
    return Recipe(
        "siam_rcnn_eval",
        parts.EvaluationPairs(objects, shard, num_shards),
        place=[parts.WholeFrames()],
        paint=[*_padded(pad_to), _pair_names],
        device=parts.Normalize.steps(normalize),
        training=False,
        default_split=None if objects is None else "all",
    )


def _padded(pad_to: int | tuple[int, int] | None) -> list[Any]:
    size = None if pad_to is None else checks.whole_pair("pad_to", pad_to)
    return [parts.Images(sizes=True, pad_to=size, multiple=32), parts.Boxes(clip=True)]


def _around_boxes(boxes: np.ndarray) -> np.ndarray:
    """Return the regions (..., 4) that hard examples of these boxes show."""
    margin = _JITTER_REACH * (boxes[..., 2:] - boxes[..., :2])
    return boxes + np.concatenate([-margin, margin], axis=-1)


def _pair_names(record: Record) -> dict[str, Any]:
    """Return `id`, which is `<sequence>__<object>__<stem of the target's file>`. In a video, that is the number."""
    catalog = record.catalog
    sequences, tracks = catalog.sequences.name.take(record.sequence[:, 1]), catalog.tracks.id[record.track[:, 1]]
    stems = map(catalog.frames.stem, record.rows[:, 1].tolist())
    return {
        "id": [f"{sequence}__{track}__{stem}" for sequence, track, stem in zip(sequences, tracks, stems, strict=True)]
    }
