"""How often an embedder's nearest negative is an object of the reference's category."""

import importlib.util
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import indexer
from benchmarks.data import Workspace
from benchmarks.measure import Figure
from indexer.mining.store import TRACK, Mined

_DINOV2 = "facebook/dinov2-small"


def embedders(workspace: Workspace, coco: Path) -> Iterator[Figure]:
    if not coco.is_dir():
        print("Skipping the embedders: give a COCO root with --coco.")
        return
    models: dict[str, str | None] = {"default": None}
    if importlib.util.find_spec("transformers"):
        models["DINOv2-small"] = _DINOV2
    else:
        print("Skipping DINOv2: it needs the extra `huggingface`.")

    for name, embedder in models.items():
        path = workspace.folder / f"coco-{name}.index"
        shutil.rmtree(path, ignore_errors=True)
        indexer.build(path, f"coco:{coco}")
        indexer.mine(path, embedder=embedder)
        index = indexer.open(path)
        mined = Mined(index)
        items = mined.items().join(index.tracks.collect(), on=TRACK, maintain_order="left")
        categories, images = (items[column].rank("dense").to_numpy() for column in ("category", "sequence"))
        yield from _figures(name, *(_nearest(mined, categories, apart) for apart in (items["item"].to_numpy(), images)))
    yield from _figures("random choice", *(_by_chance(categories, apart) for apart in (np.arange(len(items)), images)))
    yield Figure("references", len(items), "boxes")


def _figures(name: str, among_all: float, in_other_images: float) -> Iterator[Figure]:
    yield Figure(f"negatives of the same category, {name}", 100 * among_all, "%")
    yield Figure("  from other images only", 100 * in_other_images, "%")


def _nearest(mined: Mined, categories: np.ndarray, groups: np.ndarray) -> float:
    """The share of items whose nearest stored neighbour outside their group has their category."""
    allowed = (mined.neighbours >= 0) & (groups[mined.neighbours] != groups[:, None])
    columns = np.where(allowed, mined.distances, np.inf).argmin(axis=1)
    nearest = mined.neighbours[np.arange(len(columns)), columns]
    return float((categories[nearest] == categories)[allowed.any(axis=1)].mean())


def _by_chance(categories: np.ndarray, groups: np.ndarray) -> float:
    """What `_nearest` gives on average for a uniform choice, counted exactly."""
    alike = _equals(categories) - _equals(np.column_stack([categories, groups]))
    return float(np.mean(alike / (len(groups) - _equals(groups))))


def _equals(rows: np.ndarray) -> np.ndarray:
    """For each row, how many are equal to it."""
    _, inverse, counts = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    return counts[inverse.ravel()]
