"""Batches in the keys, axis order, colour order and box format of the original pipelines."""

from loader.compat.siam import siam_rcnn

__all__ = ["siam_rcnn"]
