"""Repeatable training batches from an index."""

from loader import compat, recipes
from loader.loading import Loader
from loader.samples import Samples
from loader.sheets.batches import preview
from loader.sheets.boxes import preview_boxes
from loader.targets.anchor_grid import AnchorGrid
from loader.targets.anchors import AnchorTargets, anchor_targets
from loader.targets.gaussians import gaussian_maps

__all__ = [
    "AnchorGrid",
    "AnchorTargets",
    "Loader",
    "Samples",
    "anchor_targets",
    "compat",
    "gaussian_maps",
    "preview",
    "preview_boxes",
    "recipes",
]
