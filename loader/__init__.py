from loader.targets.anchor_grid import AnchorGrid
from loader.targets.anchors import AnchorTargets, anchor_targets

__all__ = ["AnchorGrid", "AnchorTargets", "anchor_targets"]
