"""Named pipelines with their published defaults. Every number is a keyword argument."""

from loader.recipes.siam import siam_rcnn, siam_rcnn_eval

__all__ = ["siam_rcnn", "siam_rcnn_eval"]
