"""Batches in the keys, axis order, colour order and box format of the original pipelines."""

from loader.compat.implicitron import known_cameras, pytorch3d
from loader.compat.moco import tensorpack
from loader.compat.siam import siam_rcnn
from loader.compat.trackers import ostrack, pytracking

__all__ = ["known_cameras", "ostrack", "pytorch3d", "pytracking", "siam_rcnn", "tensorpack"]
