"""Square crops of one image, for classification and contrastive learning."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import numpy as np

from _framedex import Affine, Frame, Window, Windows
from loader.batching import Values, channels_first
from loader.plan import Plan
from loader.views.group import Group
from loader.views.sample import Sample

ColourStep = Callable[[np.ndarray, Random], None]

_CROPS_TRIED = 10


@dataclass(frozen=True)
class RandomCrop:
    """A share of the area from `min_area` to 1, and an aspect within `aspect`; failing that, the central square."""

    min_area: float
    aspect: tuple[float, float]

    def __call__(self, frame: Frame, size: int, random: Random) -> Affine:
        for _ in range(_CROPS_TRIED):
            area = random.uniform(self.min_area, 1) * frame.width * frame.height
            aspect = random.uniform(*self.aspect)
            width, height = int(math.sqrt(area * aspect) + 0.5), int(math.sqrt(area / aspect) + 0.5)
            if random.random() < 0.5:
                width, height = height, width
            if 0 < width <= frame.width and 0 < height <= frame.height:
                left, top = random.randint(0, frame.width - width), random.randint(0, frame.height - height)
                return Affine.onto_square((left, top, left + width, top + height), size)
        return CentreCrop(size)(frame, size, random)


@dataclass(frozen=True)
class CentreCrop:
    """The middle of the image, once its short edge is scaled to `short_edge`."""

    short_edge: int

    def __call__(self, frame: Frame, size: int, random: Random) -> Affine:
        scale = self.short_edge / min(frame.width, frame.height)
        width, height = int(frame.width * scale + 0.5), int(frame.height * scale + 0.5)
        resize = Affine.scaling(width / frame.width, height / frame.height)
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

    def __call__(self, group: Group) -> Values:
        frames, views = group.open_frames(), self.views or 1
        windows = [[self._window(each, frames[each.row][0]) for _ in range(views)] for each in group.samples]
        images = group.memory.array((len(windows), views, self.size, self.size, 3), np.uint8)
        Windows(windows).paint([images], bool(self.exact))
        if self.colours:
            for sample, own in zip(group.samples, images, strict=True):
                self._colour(own, Random(sample.random.getrandbits(64)))
        if self.views:
            return {"views": channels_first(images)}
        return {"images": channels_first(images[:, 0]), "labels": group.order.plan.extras["label"].copy()}

    def pixels(self, plan: Plan) -> int:
        return self.size**2 * (self.views or 1)

    def _window(self, sample: Sample, frame: Frame) -> Window:
        to_crop = self.crop(frame, self.size, sample.random)
        flipped = to_crop.then(Affine.mirror(self.size)) if sample.chance(self.p_flip) else to_crop
        return Window(frame, flipped, self.size, self.size)

    def _colour(self, images: np.ndarray, random: Random) -> None:
        for image in images:
            for step in self.colours:
                step(image, random)
