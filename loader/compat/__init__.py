"""Batches in the keys, axis order, colour order and box format of the original pipelines, and their loaders."""

from loader.compat.detectors import coco_classes, torchvision
from loader.compat.got10k_toolkit import Got10kDataset
from loader.compat.implicitron import known_cameras, pytorch3d
from loader.compat.json_index import JsonIndexDataset
from loader.compat.lorat_training import LoratLoader, lorat
from loader.compat.mixes import mix
from loader.compat.moco import tensorpack
from loader.compat.motip_training import motip, motip_loader
from loader.compat.ostrack_config import ostrack_loaders
from loader.compat.pytracking_evaluation import pytracking_sequences
from loader.compat.pytracking_settings import pytracking_loaders
from loader.compat.sam2_training import Sam2Dataset, sam2
from loader.compat.siam import siam_rcnn
from loader.compat.trackers import ostrack, pytracking

__all__ = [
    "Got10kDataset",
    "JsonIndexDataset",
    "LoratLoader",
    "Sam2Dataset",
    "coco_classes",
    "known_cameras",
    "lorat",
    "mix",
    "motip",
    "motip_loader",
    "ostrack",
    "ostrack_loaders",
    "pytorch3d",
    "pytracking",
    "pytracking_loaders",
    "pytracking_sequences",
    "sam2",
    "siam_rcnn",
    "tensorpack",
    "torchvision",
]
