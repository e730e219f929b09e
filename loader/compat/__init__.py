"""Batches in the keys, axis order, colour order and box format of the original pipelines."""

from loader.compat.moco import tensorpack
from loader.compat.siam import siam_rcnn
from loader.compat.trackers import ostrack, pytracking

__all__ = ["ostrack", "pytracking", "siam_rcnn", "tensorpack"]
