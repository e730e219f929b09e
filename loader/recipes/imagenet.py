"""Classification and MoCo (He et al., 2020; Chen et al., 2020), on stills or on the frames of videos.

Images are turned by their EXIF orientation, since the originals decode with OpenCV.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from loader import parts
from loader.parts import Blur, Grey, Jitter, Normalization, Recipe, Record, Windows, checks, with_options

_CROPS_TRIED = 10
_WIDE = np.array([1.0, -1.0]).reshape(2, 1, 1, 1)  # The powers of an aspect that scale a width and a height.


@dataclass(frozen=True)
class _RandomCrop:
    """A crop of `size` pixels square covers from `min_area` to all of the image, with an aspect within `aspect`.

    After ten tries that do not fit, it is the central square. It is flipped with probability `p_flip`.
    """

    size: int = 224
    min_area: float = 0.2
    aspect: tuple[float, float] = (0.75, 1.333)
    p_flip: float = 0.5

    def __post_init__(self) -> None:
        checks.check_whole(1, size=self.size)
        checks.check_share(min_area=self.min_area, p_flip=self.p_flip)
        checks.number_pair("aspect", self.aspect, positive=True)

    def windows(self, record: Record, views: int) -> Windows:
        draws, image = record.draws, record.sizes[..., ::-1].astype(float)
        low, high = np.full(2, self.aspect)
        share, stretch, turn = draws.uniform("crop", views, _CROPS_TRIED, 3).transpose(3, 0, 1, 2)
        width, height = image[..., :1], image[..., 1:]
        area = (self.min_area + share * (1 - self.min_area)) * (width * height)
        ratio = (low + stretch * (high - low)) ** np.where(turn < 0.5, _WIDE, -_WIDE)
        tried = np.floor(np.sqrt(area * ratio) + 0.5)  # (2, n, views, tries)
        fits = (tried[0] <= width) & (tried[1] <= height) & (tried[0] * tried[1] > 0)
        first = np.arange(len(record))[:, None], np.arange(views), fits.argmax(axis=-1)
        sides = np.maximum(tried.transpose(1, 2, 3, 0)[first], 1)
        scale = self.size / sides
        shift = -draws.below("corner", image - sides + 1, views, 2).astype(float) * scale
        if not (found := fits[first][..., None]).all():
            central_scale, central_shift = _CentreCrop(self.size, self.size).scale_and_shift(record)
            scale, shift = np.where(found, scale, central_scale), np.where(found, shift, central_shift)
        crops = replace(Windows.scaled(scale, shift, self.size), shown=np.array(0))
        return crops.mirrored(draws.uniform("flip", views) < self.p_flip)


@dataclass(frozen=True)
class _CentreCrop:
    """Shows the middle `size` pixels of the image, once its short edge is scaled to `short_edge`."""

    size: int
    short_edge: int

    def __call__(self, record: Record) -> Windows:
        return Windows.scaled(*self.scale_and_shift(record), self.size)

    def scale_and_shift(self, record: Record) -> tuple[np.ndarray, np.ndarray]:
        image = record.sizes[..., ::-1]
        scaled = (image * (self.short_edge / image.min(axis=-1, keepdims=True)) + 0.5).astype(np.int64)
        return scaled / image, -((scaled - self.size) // 2)


@with_options(_RandomCrop(), Grey(0.2), Jitter(1.0, 0.4, 0.4, 0.4, hue=144))
def moco_v1(
    crop: _RandomCrop,
    grey: Grey,
    jitter: Jitter,
    *,
    views: int = 2,
    exact: bool = False,
    normalize: Normalization = True,
) -> Recipe:
    """`views` (B, views, 3, size, size) from one decode: crop, grey, colour jitter and flip."""
    return _moco("moco_v1", crop, [grey, jitter], views, exact, normalize)


@with_options(_RandomCrop(), Jitter(0.8, 0.4, 0.4, 0.4, hue=36), Grey(0.2), Blur(0.5, (0.1, 2.0), 23))
def moco_v2(
    crop: _RandomCrop,
    jitter: Jitter,
    grey: Grey,
    blur: Blur,
    *,
    views: int = 2,
    exact: bool = False,
    normalize: Normalization = True,
) -> Recipe:
    """`views` (B, views, 3, size, size) from one decode: crop, colour jitter, grey, Gaussian blur and flip."""
    return _moco("moco_v2", crop, [jitter, grey, blur], views, exact, normalize)


@with_options(_RandomCrop(min_area=0.08))
def imagenet_train(
    crop: _RandomCrop, *, classes: Iterable[str] | None = None, exact: bool = False, normalize: Normalization = True
) -> Recipe:
    """`images` (B, 3, size, size) and `labels`: a random crop and a flip.

    `classes` keeps only the named classes, and numbers them from 0 in the order given.
    """
    return _classification("imagenet_train", partial(crop.windows, views=1), classes, exact, normalize, training=True)


@with_options()
def imagenet_eval(
    *,
    classes: Iterable[str] | None = None,
    size: int = 224,
    short_edge: int = 256,
    exact: bool = True,
    normalize: Normalization = True,
) -> Recipe:
    """`images` and `labels`, once and in order: the central `size` pixels of the image scaled to `short_edge`."""
    checks.check_whole(1, size=size)
    checks.check_whole(size, short_edge=short_edge)
    return _classification("imagenet_eval", _CentreCrop(size, short_edge), classes, exact, normalize, training=False)


def _moco(
    name: str, crop: _RandomCrop, colours: list[Any], views: int, exact: bool, normalize: Normalization
) -> Recipe:
    checks.check_whole(1, views=views)
    unused: dict[str, str] = {}
    for step in colours:
        probability, *settings = (each.name for each in fields(step))
        unused |= dict.fromkeys([] if getattr(step, probability) else settings, f"with {probability}=0")
    return Recipe(
        name,
        parts.EveryImage(),
        place=[partial(crop.windows, views=views)],
        paint=[parts.Images(exact=exact), parts.Recolour(colours), _as_views],
        device=parts.Normalize.steps(normalize),
        kinds={"views": "images"},
        unused=unused,
        fixed_shapes=True,
        upright=True,
    )


def _classification(
    name: str, crop: Any, classes: Iterable[str] | None, exact: bool, normalize: Normalization, training: bool
) -> Recipe:
    return Recipe(
        name,
        parts.EveryImage(shuffle=training, labelled=True, classes=classes),
        place=[crop],
        paint=[parts.Images(exact=exact), _as_images],
        device=parts.Normalize.steps(normalize),
        kinds={"images": "images"},
        fixed_shapes=True,
        upright=True,
        training=training,
    )


def _as_views(record: Record) -> dict[str, Any]:
    return {"views": record.batch.pop("target_images")}


def _as_images(record: Record) -> dict[str, Any]:
    return {"images": record.batch.pop("target_images")[:, 0]}
