"""The inputs of pytracking and OSTrack, which put frames before samples and write boxes as x, y, w, h."""

from typing import Any

import torch
from torch import Tensor

from loader.batching import Batch
from loader.compat.boxes import xywh
from loader.compat.keeptrack import keeptrack_keys

_CLIP_FLAGS = {"is_frame": "valid_image", "valid": "valid_anno", "visible": "visible", "visible_ratio": "visible_ratio"}


def pytracking(batch: Batch) -> dict[str, Any]:
    """`train_` and `test_` keys of (frames, B, ...), for ATOM, DiMP, LWL, KYS, TaMOs and KeepTrack.

    With several objects, `train_anno[frame][sample]` is a dict from object id to box.
    """
    if "candidate_scores" in batch:
        return keeptrack_keys(batch)
    result = _labels(batch)
    for role, name in (("reference", "train"), ("target", "test")):
        boxes = xywh(batch[f"{role}_boxes"]).transpose(0, 1)
        result[f"{name}_images"] = _frames_first(batch[f"{role}_images"])
        result[f"{name}_anno"] = _by_object(boxes, batch, role) if "object_ids" in batch else boxes.contiguous()
        if f"{role}_masks" in batch:
            result[f"{name}_masks"] = _frames_first(batch[f"{role}_masks"]).float()
    if "target_is_frame" in batch:
        result |= {f"test_{theirs}": _frames_first(batch[f"target_{ours}"]) for ours, theirs in _CLIP_FLAGS.items()}
    return result


def ostrack(batch: Batch) -> dict[str, Any]:
    """`template_` and `search_` keys of (frames, B, ...), with boxes as fractions of the crop."""
    if "target_padding" not in batch:
        raise ValueError("OSTrack takes crops, so make the recipe without crop=None")
    result = _labels(batch)
    for role, name in (("reference", "template"), ("target", "search")):
        height, width = batch[f"{role}_images"].shape[-2:]
        x, y, w, h = xywh(batch[f"{role}_boxes"]).unbind(-1)
        result[f"{name}_images"] = _frames_first(batch[f"{role}_images"])
        result[f"{name}_anno"] = _frames_first(torch.stack([x / width, y / height, w / width, h / height], -1))
        result[f"{name}_att"] = _frames_first(batch[f"{role}_padding"])
    return result


def _labels(batch: Batch) -> dict[str, Any]:
    labels = {"dataset": batch["dataset"], "test_class": batch["category"]}
    return labels | ({"is_positive": _frames_first(batch["is_positive"])} if "is_positive" in batch else {})


def _frames_first(values: Tensor) -> Tensor:
    """Contiguous, because the originals' training loops call `view` on them."""
    return values.transpose(0, 1).contiguous()


def _by_object(boxes: Tensor, batch: Batch, role: str) -> list[list[dict[int, Tensor]]]:
    ids, valid = batch["object_ids"].tolist(), batch[f"{role}_valid"].transpose(0, 1).tolist()
    return [
        [{ids[row][k]: boxes[frame, row, k] for k, shown in enumerate(each) if shown} for row, each in enumerate(rows)]
        for frame, rows in enumerate(valid)
    ]
