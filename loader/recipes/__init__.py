"""Named pipelines with their published defaults. Every number is a keyword argument."""

from loader.recipes.cityscapes import cityscapes_motion
from loader.recipes.clips import clips
from loader.recipes.co3d import co3d
from loader.recipes.detection import detection, detection_eval
from loader.recipes.imagenet import imagenet_eval, imagenet_train, moco_v1, moco_v2
from loader.recipes.keeptrack import keeptrack
from loader.recipes.kys import kys
from loader.recipes.lorat import lorat
from loader.recipes.lwl import lwl
from loader.recipes.motip import motip
from loader.recipes.ostrack import ostrack
from loader.recipes.pytracking import atom, dimp, prdimp, super_dimp
from loader.recipes.sam2 import sam2
from loader.recipes.siam import siam_rcnn, siam_rcnn_eval
from loader.recipes.tamos import tamos

__all__ = [
    "atom",
    "cityscapes_motion",
    "clips",
    "co3d",
    "detection",
    "detection_eval",
    "dimp",
    "imagenet_eval",
    "imagenet_train",
    "keeptrack",
    "kys",
    "lorat",
    "lwl",
    "moco_v1",
    "moco_v2",
    "motip",
    "ostrack",
    "prdimp",
    "sam2",
    "siam_rcnn",
    "siam_rcnn_eval",
    "super_dimp",
    "tamos",
]
