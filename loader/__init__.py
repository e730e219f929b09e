"""Repeatable training batches from an index."""

from loader import compat, parts, recipes
from loader.loading import Loader
from loader.previews.batches import preview
from loader.previews.boxes import preview_boxes
from loader.recipe import Recipe
from loader.samples import Samples
from loader.targets.anchor_grid import AnchorGrid
from loader.targets.anchors import AnchorTargets, anchor_targets
from loader.targets.gaussians import gaussian_maps
from loader.whole_sequences import TrackedSequence, sequences

__all__ = [
    "AnchorGrid",
    "AnchorTargets",
    "Loader",
    "Recipe",
    "Samples",
    "TrackedSequence",
    "anchor_targets",
    "compat",
    "gaussian_maps",
    "parts",
    "preview",
    "preview_boxes",
    "recipes",
    "sequences",
]
