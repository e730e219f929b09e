"""What a recipe of your own is made from: a choice of frames, and `cropped`."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Unpack

from loader.arguments import check_whole
from loader.catalog import Catalog
from loader.plan import Sampler
from loader.recipes.cropping import CropOptions, cropping
from loader.recipes.recipe import Recipe
from loader.samplers.own_choice import Choose, OwnChoice
from loader.samplers.pairs import RandomPairs

__all__ = ["AnyPair", "OwnFrames", "cropped"]


@dataclass(frozen=True)
class AnyPair:
    """Siam R-CNN's choice: sequences in shuffled passes, and two present boxes of one track, at any distance."""

    def __call__(self, catalog: Catalog) -> Sampler:
        return RandomPairs(catalog)


@dataclass(frozen=True)
class OwnFrames:
    """`choose(frames, random)` returns `references + targets` of a track's `frames`, the references first.

    `frames` are the rising positions at which the track is visible and may be drawn, at least `min_visible` of them.
    `random` is the sample's own NumPy generator, and must be the only source of chance.
    """

    choose: Choose
    _: KW_ONLY
    references: int = 1
    targets: int = 1
    min_visible: int = 1

    def __post_init__(self) -> None:
        check_whole(1, references=self.references, targets=self.targets, min_visible=self.min_visible)

    def __call__(self, catalog: Catalog) -> Sampler:
        return OwnChoice(catalog, self.choose, self.references, self.targets, self.min_visible)


def cropped(name: str, frames: AnyPair | OwnFrames, **options: Unpack[CropOptions]) -> Recipe:
    """A recipe that crops these frames. `options` and their defaults are those of `recipes.dimp`'s crops.

    A saved state records all the arguments, so that resuming can tell when they change.
    """
    if not isinstance(frames, AnyPair | OwnFrames):
        raise TypeError(f"frames must be AnyPair() or OwnFrames(choose), got {frames!r}")
    return replace(cropping(frames, {}, options), name=name, options={"frames": frames, **options})
