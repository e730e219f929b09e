"""What a sample costs, from planning to finished tensors on the CPU."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

import indexer
import loader
from benchmarks.data import Workspace
from benchmarks.measure import Figure, in_decodes
from loader.catalog import Catalog
from loader.draws import Draws
from loader.recipes.recipe import Recipe
from loader.selection import select


def sample_cost(pictures: Sequence[Path], index: indexer.Index, recipe: Recipe, samples: int = 192) -> float:
    batches = loader.Loader(index, recipe, batch_size=8, samples=samples, workers=2)
    return in_decodes(pictures, lambda: sum(len(batch["sample"]) for batch in batches))


def planning_cost(pictures: Sequence[Path], index: indexer.Index) -> float:
    """As a loader plans while it runs: 1,024 samples at a time."""
    recipe, catalog = loader.recipes.dimp(), Catalog(index, select(index, None, None, None, None, training=True))
    sampler, chunks = recipe.sampler(catalog), np.arange(100 * 1024).reshape(100, -1)
    return in_decodes(pictures, lambda: sum(len(sampler.plan(Draws.of(0, 0, chunk)).frame) for chunk in chunks))


def tracking(workspace: Workspace) -> Iterator[Figure]:
    index = workspace.index(workspace.videos())
    for recipe in (loader.recipes.siam_rcnn(), loader.recipes.ostrack(), loader.recipes.dimp()):
        yield Figure(recipe.name, sample_cost(workspace.frames, index, recipe), "decodes per sample")
    yield Figure("planning a dimp sample", planning_cost(workspace.frames, index), "decodes")


def anchors(workspace: Workspace) -> Iterator[Figure]:
    random = torch.Generator().manual_seed(0)
    sides = 40 * 8 ** torch.rand(20, 16, 1, 2, generator=random)
    corners = (torch.tensor([1333, 750]) - sides) * torch.rand(sides.shape, generator=random)
    batches, sizes = torch.cat([corners, corners + sides], dim=3), torch.tensor([[750, 1333]] * 16)
    cost = in_decodes(workspace.frames, lambda: sum(len(loader.anchor_targets(b, sizes).index) for b in batches))
    yield Figure("sparse anchor targets, in batches of 16", cost, "decodes per image")
