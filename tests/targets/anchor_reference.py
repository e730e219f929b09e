"""The labelling rules, applied to every anchor in the slow and obvious way."""

import math

import numpy as np


def all_anchors(strides, sizes, ratios, max_size):
    levels = []
    for stride, level_sizes in zip(strides, sizes, strict=True):
        cell = []
        for ratio in ratios:
            width = round(math.sqrt(stride**2 / ratio))
            height = round(width * ratio)
            cell += [np.array([-width, -height, width, height]) * size / stride / 2 for size in level_sizes]
        centres = (np.arange(math.ceil(max_size / stride)) + 0.5) * stride
        x, y = np.meshgrid(centres, centres)
        levels.append((np.stack([x, y, x, y], -1)[:, :, None] + cell).reshape(-1, 4))
    return np.concatenate(levels)


def area(boxes):
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def intersections(anchors, boxes):
    a, b = anchors[:, None], boxes[None]
    return area(np.concatenate([np.maximum(a, b)[..., :2], np.minimum(a, b)[..., 2:]], -1))


def label(anchors, boxes, is_crowd, size, *, foreground_iou, background_iou, crowd_overlap):
    """Return the label and the box of every anchor of one image."""
    boxes = boxes.astype(np.float64)
    objects, crowds = np.concatenate([boxes[~is_crowd], np.zeros((1, 4))]), boxes[is_crowd]
    inside = (anchors[:, :2] >= 0).all(1) & (anchors[:, 2:] <= size[::-1]).all(1)
    shared = intersections(anchors, objects)
    iou = shared / (area(anchors)[:, None] + area(objects) - shared) * inside[:, None]

    labels = np.full(len(anchors), -1)
    labels[((iou == iou.max(0)) & (iou > 0)).any(1) | (iou.max(1) >= foreground_iou)] = 1
    labels[iou.max(1) < background_iou] = 0
    if crowd_overlap is not None:
        labels[(intersections(anchors, crowds) / area(anchors)[:, None] > crowd_overlap).any(1)] = -1
    labels[~inside] = -1
    return labels, objects[iou.argmax(1)] * (labels == 1)[:, None]
