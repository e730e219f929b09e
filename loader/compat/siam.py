"""Siam R-CNN's inputs."""

import re
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from indexer import FramedexError
from loader.batches import Batch
from loader.compat.detectors import CONVERTED, unpadded
from loader.targets.anchor_grid import AnchorGrid

_FIRST_LEVEL = 2
_CONVERTED = re.compile(
    r"(reference|target)_(images|boxes|sizes)|anchor_(labels|boxes)|field_sizes|hard_(negative|positive)_\w+"
)


def siam_rcnn(batch: Batch, anchors: str | AnchorGrid | None = None) -> list[Any]:
    """Return one entry per sample, since the original takes one at a time. Images are (H, W, 3) BGR, unpadded.

    A training sample is a dict with the original's keys, and any that you added. An evaluation sample is
    (reference image, box, target image, box, id). The fields are those of the recipe's grid, or of `anchors` if the
    network has larger ones.

    A sample of `detection` or `detection_eval` is a dict without a reference. It has `gt_boxes`, `gt_labels` from 1 and
    any `gt_masks` for all its objects, and none for crowds.
    """
    if batch["target_images"].dtype != torch.uint8:
        raise ValueError("Siam R-CNN takes uint8 images, so make the recipe with normalize=False")
    if "reference_images" not in batch:
        return _single_images(batch, anchors)
    frames = list(zip(*_frames(batch, "reference"), *_frames(batch, "target"), strict=True))
    if "anchor_labels" not in batch:
        return [(*sample, name) for sample, name in zip(frames, batch["id"], strict=True)]

    if "hard_negative_images" in batch:
        raise FramedexError(
            "Siam R-CNN takes hard examples as features, and this mining has none. Run `framedex mine` with --features."
        )
    shared = _square_fields(batch, anchors)
    shared["gt_labels"] = torch.ones((len(frames), 1), dtype=torch.int32, device=batch["sample"].device)
    shared |= {key: values for key, values in batch.items() if not _CONVERTED.fullmatch(key)}
    return [
        {"ref_image": reference, "ref_box": reference_box, "image": target, "gt_boxes": target_box[None]}
        | {key: values[row] for key, values in shared.items()}
        | _hard_examples(batch, row)
        for row, (reference, reference_box, target, target_box) in enumerate(frames)
    ]


def _single_images(batch: Batch, anchors: str | AnchorGrid | None) -> list[dict[str, Any]]:
    shared = _square_fields(batch, anchors) if "anchor_labels" in batch else {}
    shared |= {key: values for key, values in batch.items() if not CONVERTED.fullmatch(key)}
    return [
        {"image": image.movedim(0, 2).flip(2), "gt_boxes": objects["boxes"], "gt_labels": objects["labels"].int()}
        | ({"gt_masks": objects["masks"]} if "masks" in objects else {})
        | {key: values[row] for key, values in shared.items()}
        for row, (image, objects) in enumerate(unpadded(batch))
    ]


def _frames(batch: Batch, role: str) -> tuple[list[Tensor], Tensor]:
    images, sizes = batch[f"{role}_images"][:, 0].movedim(1, 3), batch[f"{role}_sizes"][:, 0].tolist()
    cut = [image[:height, :width].flip(2) for image, (height, width) in zip(images, sizes, strict=True)]
    return cut, batch[f"{role}_boxes"][:, 0]


def _hard_examples(batch: Batch, row: int) -> dict[str, Tensor]:
    """Return one sample's hard examples, without their padding and in float32."""
    examples = {}
    for key, values in batch.items():
        if key.startswith(("hard_negative_", "hard_positive_")) and values.is_floating_point():
            examples[key] = values[row, batch[f"hard_{key.split('_')[1]}_valid"][row]].float()
    return examples


def _square_fields(batch: Batch, anchors: str | AnchorGrid | None) -> dict[str, Tensor]:
    sides = batch["field_sizes"][0].tolist() if anchors is None else _sides_of(AnchorGrid.named(anchors), batch)
    fields = {}
    for number, (labels, boxes, side) in enumerate(
        zip(batch["anchor_labels"], batch["anchor_boxes"], sides, strict=True)
    ):
        suffix = f"_lvl{number + _FIRST_LEVEL}" if len(sides) > 1 else ""
        to_square = (0, 0, 0, side - labels.shape[2], 0, side - labels.shape[1])
        fields[f"anchor_labels{suffix}"] = pad(labels, to_square, value=-1).int()
        fields[f"anchor_boxes{suffix}"] = pad(boxes, (0, 0, *to_square))
    return fields


def _sides_of(grid: AnchorGrid, batch: Batch) -> list[int]:
    size = batch["target_images"].shape[-2:]
    expected = [(*(-(-side // level.stride) for side in size), len(level.shapes)) for level in grid.levels]
    too_large = int(batch["target_sizes"].max()) > grid.max_size
    if too_large or [labels.shape[1:] for labels in batch["anchor_labels"]] != expected:
        raise ValueError("the batch was made for another grid of anchors; leave out anchors=")
    return [level.cells for level in grid.levels]
