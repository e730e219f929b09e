"""Named pipelines with their published defaults. Every number is a keyword argument."""

from loader.recipes.keeptrack import keeptrack
from loader.recipes.pytracking import atom, dimp, kys, lwl, ostrack, tamos
from loader.recipes.siam import siam_rcnn, siam_rcnn_eval

__all__ = ["atom", "dimp", "keeptrack", "kys", "lwl", "ostrack", "siam_rcnn", "siam_rcnn_eval", "tamos"]
