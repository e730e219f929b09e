"""Single images with all their objects, for detectors such as Faster R-CNN (Ren et al., 2015) and Mask R-CNN."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from loader import parts
from loader.parts import AnchorGrid, AnnotatedImages, Normalization, Objects, Recipe, Record, checks, with_options

_MULTIPLE = 32  # A feature pyramid halves the image five times.
_ALL_OBJECTS = ["max_objects", "from_first", "clip", "crowds"]
_ANCHOR_OPTIONS = ["per_image", "foreground_iou", "background_iou", "foreground_share", "crowd_overlap"]


@with_options(
    AnnotatedImages(),
    Objects(crowds=True),
    parts.Anchors(),
    without=["shuffle", "masked", *_ALL_OBJECTS, "anchors", "max_size"],
)
def detection(
    images: AnnotatedImages,
    objects: Objects,
    labels: parts.Anchors,
    *,
    short_edge: int | tuple[int, int] | None = 800,
    max_size: int = 1333,
    p_flip: float = 0.5,
    anchors: str | AnchorGrid | None = "fpn",
    normalize: Normalization = False,
    pad_to: int | tuple[int, int] | None = None,
) -> Recipe:
    """One annotated image with all its objects and crowds, and anchor targets unless `anchors` is None.

    The short edge is scaled to `short_edge`, which may be a range to draw from, and the long one to at most `max_size`.
    `pad_to` is a fixed (height, width) for every batch. `image_id` is the image's id in a COCO export of the index.
    """
    checks.check_share(p_flip=p_flip)
    scaled, steps = _scaled(short_edge, max_size), []
    if anchors is not None:
        labels = replace(labels, anchors=anchors, max_size=max_size + -max_size % _MULTIPLE)
        steps = [replace(labels, anchors=labels.grid)]  # Making the grid checks the options.
    return Recipe(
        "detection",
        replace(images, masked=objects.masks),
        place=[scaled, parts.Flip(p_flip)],
        paint=_painted(objects, pad_to),
        device=[parts.mark_empty_slots, *steps, *parts.Normalize.steps(normalize)],
        unused=dict.fromkeys([] if labels.per_image else ["foreground_share"], "without per_image")
        | dict.fromkeys([] if steps else _ANCHOR_OPTIONS, "without anchors"),
    )


@with_options(Objects(crowds=True), without=_ALL_OBJECTS)
def detection_eval(
    objects: Objects,
    *,
    short_edge: int | None = 800,
    max_size: int = 1333,
    normalize: Normalization = False,
    pad_to: int | tuple[int, int] | None = None,
) -> Recipe:
    """Every annotated image once and in order, also those without objects, scaled as by `detection`.

    `frame_sizes` (B, 2) are the heights and widths before scaling. Boxes times their sample's `box_scale` (B, 4) are in
    those pixels.
    """
    checks.check_whole(1, short_edge=1 if short_edge is None else short_edge)
    return Recipe(
        "detection_eval",
        AnnotatedImages(shuffle=False, keep_empty=True, masked=objects.masks),
        place=[_scaled(short_edge, max_size)],
        paint=[*_painted(objects, pad_to), _way_back],
        device=[parts.mark_empty_slots, *parts.Normalize.steps(normalize)],
        training=False,
    )


def _scaled(short_edge: int | tuple[int, int] | None, max_size: int) -> parts.WholeFrames:
    checks.check_whole(1, max_size=max_size)
    return parts.WholeFrames(None if short_edge is None else checks.pixel_range("short_edge", short_edge), max_size)


def _painted(objects: Objects, pad_to: int | tuple[int, int] | None) -> list[Any]:
    size = None if pad_to is None else checks.whole_pair("pad_to", pad_to)
    return [parts.Images(sizes=True, pad_to=size, multiple=_MULTIPLE), objects, _ImageIds()]


def _way_back(record: Record) -> dict[str, np.ndarray]:
    sizes, scaled = record.sizes[:, 0], record.windows.sizes[:, 0]
    return {"frame_sizes": sizes.astype(np.int64), "box_scale": np.tile((sizes / scaled)[:, ::-1], 2).astype("f4")}


class _ImageIds:
    """Adds `image_id`: the frame's row in the whole index, counted from 1."""

    def prepare(self, catalog: parts.Catalog) -> None:
        index = catalog.index
        counts = {name: index.table("frames", name).select(pl.len()).collect().item() for name in index.datasets}
        first_ids = dict(zip(counts, np.cumsum([1, *counts.values()]), strict=False))
        first_rows = np.cumsum([0, *(counts[name] for name in catalog.datasets)])[:-1]
        self._offsets = np.array([first_ids[name] for name in catalog.datasets]) - first_rows

    def __call__(self, record: Record) -> dict[str, np.ndarray]:
        return {"image_id": record.rows[:, 0] + self._offsets[record.catalog.sequences.dataset[record.sequence[:, 0]]]}
