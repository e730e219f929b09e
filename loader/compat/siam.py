"""Siam R-CNN's inputs."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from loader.batching import Batch
from loader.targets.anchor_grid import AnchorGrid

_FIRST_LEVEL = 2


def siam_rcnn(batch: Batch, anchors: str | AnchorGrid | None = None) -> list[Any]:
    """One entry per sample, since the original takes one at a time. Images are (H, W, 3) BGR, unpadded.

    A training sample is a dict with the original's keys. An evaluation sample is (reference image, box, target
    image, box, id). Give `anchors` if the recipe had a grid or a `max_size` of its own.
    """
    if batch["target_images"].dtype != torch.uint8:
        raise ValueError("Siam R-CNN takes uint8 images, so make the recipe with normalize=False")
    frames = list(zip(*_frames(batch, "reference"), *_frames(batch, "target"), strict=True))
    if "anchor_labels" not in batch:
        return [(*sample, name) for sample, name in zip(frames, batch["id"], strict=True)]

    shared = _square_fields(batch, anchors)
    shared["gt_labels"] = torch.ones((len(frames), 1), dtype=torch.int32, device=batch["sample"].device)
    return [
        {"ref_image": reference, "ref_box": reference_box, "image": target, "gt_boxes": target_box[None]}
        | {key: values[row] for key, values in shared.items()}
        | _hard_examples(batch, row)
        for row, (reference, reference_box, target, target_box) in enumerate(frames)
    ]


def _frames(batch: Batch, role: str) -> tuple[list[Tensor], Tensor]:
    images, sizes = batch[f"{role}_images"][:, 0].movedim(1, 3), batch[f"{role}_sizes"][:, 0].tolist()
    unpadded = [image[:height, :width].flip(2) for image, (height, width) in zip(images, sizes, strict=True)]
    return unpadded, batch[f"{role}_boxes"][:, 0]


def _hard_examples(batch: Batch, row: int) -> dict[str, Tensor]:
    """Without their padding, and in float32."""
    examples = {}
    for key, values in batch.items():
        if key.startswith("hard_") and values.is_floating_point():
            examples[key] = values[row, batch[f"hard_{key.split('_')[1]}_valid"][row]].float()
    return examples


def _square_fields(batch: Batch, anchors: str | AnchorGrid | None) -> dict[str, Tensor]:
    levels = len(batch["anchor_labels"])
    grid = AnchorGrid.named(anchors or ("c4" if levels == 1 else "fpn"))
    size = batch["target_images"].shape[-2:]
    expected = [(*(-(-side // level.stride) for side in size), len(level.shapes)) for level in grid.levels]
    too_large = int(batch["target_sizes"].max()) > grid.max_size
    if too_large or [labels.shape[1:] for labels in batch["anchor_labels"]] != expected:
        raise ValueError("the batch was made for another grid of anchors; pass that grid as anchors=")
    fields = {}
    for number, level in enumerate(grid.levels):
        labels, boxes = batch["anchor_labels"][number], batch["anchor_boxes"][number]
        suffix = f"_lvl{number + _FIRST_LEVEL}" if levels > 1 else ""
        to_square = (0, 0, 0, level.cells - labels.shape[2], 0, level.cells - labels.shape[1])
        fields[f"anchor_labels{suffix}"] = pad(labels, to_square, value=-1).int()
        fields[f"anchor_boxes{suffix}"] = pad(boxes, (0, 0, *to_square))
    return fields
