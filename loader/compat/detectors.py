"""The inputs of torchvision's detectors, and COCO's numbering of classes."""

import re

import torch
from torch import Tensor

from loader.batches import Batch

# In the order of their ids, from 1. A dash is an id that COCO does not use.
_COCO = """
person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, -, stop sign,
parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, -, backpack, umbrella, -, -,
handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard,
surfboard, tennis racket, bottle, -, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange,
broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, -, dining table, -, -, toilet, -, tv,
laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, -, book, clock, vase,
scissors, teddy bear, hair drier, toothbrush
"""

# The keys of a detection batch that an original's own take the place of, or that it has no use for.
CONVERTED = re.compile(
    r"target_(images|sizes|boxes|valid|is_crowd|masks)|object_(ids|classes)|objects_left_out"
    r"|anchor_(labels|boxes)|field_sizes"
)


def coco_classes(gaps: bool = False) -> list[str]:
    """Return COCO's 80 classes in their usual order, for a recipe's `classes`. Labels then run from 1 to 80.

    With `gaps`, "N/A" stands for each unused id, so that labels are COCO's own ids, as torchvision's weights have them.
    """
    names = [name.strip() for name in _COCO.split(",")]
    return ["N/A" if name == "-" else name for name in names if gaps or name != "-"]


def torchvision(batch: Batch, crowds: bool = False) -> tuple[list[Tensor], list[dict[str, Tensor]]]:
    """Return a detection batch as float32 images (3, H, W) from 0 to 1, without padding, and a target for each.

    A target has `boxes`, `labels`, any `masks`, `area` (of the box), `iscrowd`, and the batch's further keys, such as
    `image_id`. Label k is `Loader.classes[k - 1]`, since 0 is the background. `crowds` keeps those, for a metric.
    """
    images, targets = [], []
    for row, (image, objects) in enumerate(unpadded(batch, crowds)):
        images.append(image / 255)
        area = (objects["boxes"][:, 2:] - objects["boxes"][:, :2]).prod(dim=1)
        further = {key: values[row] for key, values in batch.items() if not CONVERTED.fullmatch(key)}
        targets.append(objects | {"area": area} | further)
    return images, targets


def unpadded(batch: Batch, crowds: bool = False) -> list[tuple[Tensor, dict[str, Tensor]]]:
    """Return each sample's uint8 image (3, H, W), with its `boxes`, `labels` from 1, `iscrowd` and any `masks`."""
    if not batch.keys() >= {"target_is_crowd", "target_sizes"}:
        raise ValueError("expected a batch of recipes.detection or recipes.detection_eval")
    if batch["target_images"].dtype != torch.uint8:
        raise ValueError("this model normalises its images itself, so make the recipe with normalize=False")
    samples = []
    for row, (height, width) in enumerate(batch["target_sizes"][:, 0].tolist()):
        is_crowd = batch["target_is_crowd"][row, 0]
        kept = (batch["target_valid"][row, 0] | is_crowd & crowds).nonzero()[:, 0]
        objects = {
            "boxes": batch["target_boxes"][row, 0, kept],
            "labels": batch["object_classes"][row, kept] + 1,
            "iscrowd": is_crowd[kept].long(),
        }
        if "target_masks" in batch:
            objects["masks"] = batch["target_masks"][row, 0, kept, :height, :width]
        samples.append((batch["target_images"][row, 0, :, :height, :width], objects))
    return samples
