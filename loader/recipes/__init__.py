"""Named pipelines with their published defaults. Every number is a keyword argument."""

from loader.recipes.cityscapes import cityscapes_motion
from loader.recipes.co3d import co3d
from loader.recipes.imagenet import imagenet_eval, imagenet_train, moco_v1, moco_v2
from loader.recipes.keeptrack import keeptrack
from loader.recipes.pytracking import atom, dimp, kys, lwl, ostrack, tamos
from loader.recipes.siam import siam_rcnn, siam_rcnn_eval

__all__ = [
    "atom",
    "cityscapes_motion",
    "co3d",
    "dimp",
    "imagenet_eval",
    "imagenet_train",
    "keeptrack",
    "kys",
    "lwl",
    "moco_v1",
    "moco_v2",
    "ostrack",
    "siam_rcnn",
    "siam_rcnn_eval",
    "tamos",
]
