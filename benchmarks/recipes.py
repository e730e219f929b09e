"""What a sample costs, from planning to finished tensors on the CPU."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import torch
from threadpoolctl import threadpool_limits

import indexer
import loader
from benchmarks.cases import Case, headline_cases, other_cases
from benchmarks.data import Workspace
from benchmarks.measure import Figure, in_decodes
from indexer.mining.finishing import publish
from indexer.mining.publishing import Features
from loader.choose.catalog import Catalog
from loader.choose.selection import Choice, select
from loader.draws import Draws
from loader.parts import DeviceBatch, Labels
from loader.recipe import Recipe


def sample_cost(pictures: Sequence[Path], index: indexer.Index, recipe: Recipe, samples: int = 192) -> float:
    batches = loader.Loader(index, recipe, batch_size=8, samples=samples, workers=2)
    return in_decodes(pictures, lambda: sum(len(batch["sample"]) for batch in batches))


def planning_cost(
    pictures: Sequence[Path], index: indexer.Index, recipe: Recipe, weights: pl.Expr | None = None
) -> float:
    """As a loader plans while it runs: 1,024 samples at a time."""
    catalog = Catalog(index, select(index, Choice(weights=weights), training=True))
    sampler, chunks = catalog.prepared(recipe.choose), np.arange(100 * 1024).reshape(100, -1)
    return in_decodes(pictures, lambda: sum(len(sampler(Draws.of(0, 0, chunk)).frame) for chunk in chunks))


def tracking(workspace: Workspace) -> Iterator[Figure]:
    loose = workspace.index(workspace.videos())
    yield Figure("planning a dimp sample", planning_cost(workspace.frames, loose, loader.recipes.dimp()), "decodes")
    for case in headline_cases(workspace):
        yield _cost(case)
        batches = loader.Loader(case.index, case.recipe, batch_size=8, samples=case.samples)
        for _ in batches:
            pass
        yield Figure("  read", batches.counters.bytes_read / case.samples / 1e3, "kB per sample")
        yield Figure("  opened", batches.counters.files_opened / case.samples, "files per sample")


def weights(workspace: Workspace) -> Iterator[Figure]:
    """Over 100,000 tracks, whose weights are too many for the processor's caches."""
    tracks = pl.DataFrame({"sequence": np.arange(50_000).astype(str)}).join(
        pl.DataFrame({"track": [0, 1]}), how="cross"
    )
    folder = workspace.folder / "weights"
    folder.mkdir(parents=True, exist_ok=True)
    tracks.with_columns(path=pl.lit(str(workspace.frames[0])), x=8, y=8, w=64, h=64).write_parquet(
        folder / "boxes.parquet"
    )
    index = indexer.build(folder / "index", f"table:{folder / 'boxes.parquet'}")
    uneven = 1 + pl.int_range(pl.len()) % 97
    for name in ("dimp", "siam_rcnn", "lorat", "tamos", "clips", "detection", "moco_v2"):
        recipe = getattr(loader.recipes, name)()
        plain, weighted = (planning_cost(workspace.frames, index, recipe, each) for each in (None, uneven))
        yield Figure(f"planning {name} with weights", weighted / plain, "times as much as without")


def others(workspace: Workspace) -> Iterator[Figure]:
    return map(_cost, other_cases(workspace))


def _cost(case: Case) -> Figure:
    return Figure(case.name, sample_cost(case.pictures, case.index, case.recipe, case.samples), "decodes per sample")


def hard_examples(workspace: Workspace) -> Iterator[Figure]:
    """300 tracks of 32 items each, so that every sample gets its 100 negatives and 30 positives."""
    index, random = workspace.index(workspace.videos(300, 64)), np.random.default_rng(0)
    items = index.boxes.filter("visible").group_by("sequence", maintain_order=True).head(32).collect()
    count = len(items)
    pooled = np.broadcast_to(random.random((3, 256, 7, 7)).astype(np.float16), (count, 3, 256, 7, 7))
    features = Features(pooled, np.zeros((count, 3, 4)), np.zeros((count, 3)))
    index = publish(index, items, random.normal(size=(count, 128)), features, source="benchmark")
    plain, hard = (
        sample_cost(workspace.frames, index, loader.recipes.siam_rcnn(hard_examples=flag)) for flag in (False, True)
    )
    yield Figure("adding 130 hard examples of 3 x 256 x 7 x 7", hard - plain, "decodes per sample")


def labels(workspace: Workspace) -> Iterator[Figure]:
    """The label steps alone, on the boxes of real batches."""
    index = workspace.index(workspace.videos())
    for make in (loader.recipes.dimp, loader.recipes.prdimp):
        steps = [step for step in make().device if isinstance(step, Labels)]
        plain = loader.Loader(index, make(labels=False, normalize=False), batch_size=8, samples=160)
        batches = [DeviceBatch(batch | {"_seed": batch["sample"]}, {}, torch.device("cpu"), None) for batch in plain]
        with threadpool_limits(1, "openmp"):  # As in the loader's workers.
            cost = in_decodes(workspace.frames, partial(_label, steps, batches))
        yield Figure(f"labels and proposals of {make.__name__}, in batches of 8", cost, "decodes per sample")


def _label(steps: list[Labels], batches: list[DeviceBatch]) -> int:
    for batch in batches:
        for step in steps:
            step(batch)
    return sum(len(batch["sample"]) for batch in batches)


def anchors(workspace: Workspace) -> Iterator[Figure]:
    random = torch.Generator().manual_seed(0)
    sides = 40 * 8 ** torch.rand(20, 16, 1, 2, generator=random)
    corners = (torch.tensor([1333, 750]) - sides) * torch.rand(sides.shape, generator=random)
    batches, sizes = torch.cat([corners, corners + sides], dim=3), torch.tensor([[750, 1333]] * 16)
    cost = in_decodes(workspace.frames, lambda: sum(len(loader.anchor_targets(b, sizes).index) for b in batches))
    yield Figure("sparse anchor targets, in batches of 16", cost, "decodes per image")
