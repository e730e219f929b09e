"""From a batch's dense anchor labels back to boxes."""

import math
from dataclasses import replace

import numpy as np
import torch

from loader.batches import Batch
from loader.previews.tensors import Values
from loader.recipe import Recipe
from loader.targets.anchor_grid import AnchorGrid
from loader.targets.steps import Anchors


def grid_of(batch: Batch, recipe: Recipe | None) -> tuple[AnchorGrid | None, list[str]]:
    """The recipe's grid, or else a named one that fits the labels, and a note if that is a guess."""
    if "anchor_labels" not in batch or getattr(batch.get("target_images"), "ndim", 0) < 2:
        return None, []
    for step in recipe.device if recipe else ():
        if isinstance(step, Anchors) and _fits(grid := step.grid, batch):
            return grid, []
    for name in ("fpn", "c4"):
        if _fits(grid := AnchorGrid.named(name), batch):
            return grid, [f"Anchors are drawn as on the {name} grid. For another, use preview(batch, batches)."]
    return None, ["The anchors are on a grid of your own. To draw them, use preview(batch, batches)."]


def _fits(grid: AnchorGrid, batch: Batch) -> bool:
    fields, height = batch["anchor_labels"], batch["target_images"].shape[-2]
    return len(fields) == len(grid.levels) and all(
        field.shape[-1] == len(level.shapes) and field.shape[1] == math.ceil(height / level.stride)
        for level, field in zip(grid.levels, fields, strict=True)
    )


def foreground_anchors(values: Values, grid: AnchorGrid | None) -> np.ndarray:
    """(n, 4) in the target's pixels."""
    if grid is None or "target_images" not in values:
        return np.zeros((0, 4))
    grid, index = replace(grid, max_size=max(values["target_images"].shape[-2:])), []
    for level, labels in zip(grid.levels, values["anchor_labels"], strict=True):
        y, x, anchor = np.nonzero(labels == 1)
        index.append(level.start + (y * level.cells + x) * len(level.shapes) + anchor)
    return grid.boxes(torch.from_numpy(np.concatenate(index))).numpy()
