"""Square crops of one image, for classification and contrastive learning."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from indexer.media.pictures import Picture
from loader.batching import Canvas
from loader.views.affine import Affine
from loader.views.painter import Painter
from loader.views.sample import Sample
from loader.views.windows import Window

ColourStep = Callable[[np.ndarray, Random], None]

_CROPS_TRIED = 10


@dataclass(frozen=True)
class RandomCrop:
    """A share of the area from `min_area` to 1, and an aspect within `aspect`; failing that, the central square."""

    min_area: float
    aspect: tuple[float, float]

    def __call__(self, picture: Picture, size: int, random: Random) -> Affine:
        for _ in range(_CROPS_TRIED):
            area = random.uniform(self.min_area, 1) * picture.width * picture.height
            aspect = random.uniform(*self.aspect)
            width, height = int(math.sqrt(area * aspect) + 0.5), int(math.sqrt(area / aspect) + 0.5)
            if random.random() < 0.5:
                width, height = height, width
            if 0 < width <= picture.width and 0 < height <= picture.height:
                left, top = random.randint(0, picture.width - width), random.randint(0, picture.height - height)
                return Affine.onto_square((left, top, left + width, top + height), size)
        return CentreCrop(size)(picture, size, random)


@dataclass(frozen=True)
class CentreCrop:
    """The middle of the image, once its short edge is scaled to `short_edge`."""

    short_edge: int

    def __call__(self, picture: Picture, size: int, random: Random) -> Affine:
        scale = self.short_edge / min(picture.width, picture.height)
        width, height = int(picture.width * scale + 0.5), int(picture.height * scale + 0.5)
        resize = Affine.scaling(width / picture.width, height / picture.height)
        return resize.then(Affine.shift(-((width - size) // 2), -((height - size) // 2)))


@dataclass(frozen=True)
class ImageCrops:
    """`images` (3, size, size) and `labels`, or with a number of `views`, `views` (views, 3, size, size)."""

    crop: RandomCrop | CentreCrop
    size: int
    exact: bool
    p_flip: float = 0.0
    colours: tuple[ColourStep, ...] = ()
    views: int | None = None

    def __call__(self, sample: Sample) -> dict[str, Any]:
        windows = [self._window(sample) for _ in range(self.views or 1)]
        painter, seed = Painter(windows, sample.scratch, exact=self.exact), sample.random.getrandbits(64)

        def paint(out: np.ndarray) -> None:
            random = Random(seed)  # Its own, since a batch may be painted twice.
            for window, image in zip(windows, out if self.views else [out], strict=True):
                painter.paint(window, image)
                for step in self.colours:
                    step(image, random)

        if self.views:
            return {"views": Canvas((self.views, self.size, self.size, 3), paint, is_image=True)}
        return {"images": Canvas((self.size, self.size, 3), paint, is_image=True), "labels": sample.extras["label"]}

    def _window(self, sample: Sample) -> Window:
        to_crop = self.crop(sample.picture(0), self.size, sample.random)
        flipped = to_crop.then(Affine.mirror(self.size)) if sample.chance(self.p_flip) else to_crop
        return Window(sample.picture(0), flipped, self.size, self.size)
