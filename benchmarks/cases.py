"""Each recipe with data that suits it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import indexer
from benchmarks.annotated import masked_videos, streets, with_candidates
from benchmarks.co3d import co3d_index
from benchmarks.data import Workspace
from loader import recipes
from loader.recipe import Recipe


class Case(NamedTuple):
    """One decode of `pictures` is its unit. A round of `samples` takes a second or two."""

    name: str
    index: indexer.Index
    recipe: Recipe
    pictures: list[Path]
    samples: int = 192


def headline_cases(workspace: Workspace) -> Iterator[Case]:
    for storage, index in (("loose", workspace.index(workspace.videos())), ("packed", workspace.packed())):
        for recipe in (recipes.siam_rcnn(), recipes.dimp(), recipes.ostrack()):
            yield Case(f"{recipe.name}, {storage}", index, recipe, workspace.frames)


def other_cases(workspace: Workspace) -> Iterator[Case]:
    """All on loose files."""
    videos, masked, frames = workspace.index(workspace.videos()), masked_videos(workspace), workspace.frames
    yield Case("atom", videos, recipes.atom(), frames)
    yield Case("lorat", videos, recipes.lorat(), frames)
    yield Case("kys", videos, recipes.kys(), frames, samples=32)
    yield Case("lwl", masked, recipes.lwl(), frames, samples=64)
    yield Case("tamos", masked, recipes.tamos(), frames)
    yield Case("detection", masked, recipes.detection(), frames)
    yield Case("sam2", masked, recipes.sam2(), frames, samples=16)
    yield Case("motip, 8 frames", masked, recipes.motip(frames=8), frames, samples=16)
    yield Case("keeptrack", with_candidates(workspace), recipes.keeptrack(), frames)
    street = recipes.cityscapes_motion(parts=["instances", "next_frame", "depth", "intrinsics"], offset=1)
    yield Case("cityscapes_motion", streets(workspace), street, frames, samples=16)
    yield Case("co3d", co3d_index(workspace), recipes.co3d(), frames, samples=64)
    classes = workspace.index(workspace.classes())
    for recipe in (recipes.moco_v2(), recipes.imagenet_train(normalize=False)):
        yield Case(f"{recipe.name}, 500 x 375", classes, recipe, workspace.stills, samples=768)
