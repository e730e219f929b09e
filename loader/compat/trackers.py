"""The inputs of pytracking and OSTrack, which put frames before samples and write boxes as x, y, w, h.

Each converter takes what it knows out of a copy of the batch, and passes on the rest.
"""

import torch
from torch import Tensor

from loader.batches import Batch
from loader.compat.converting import TrainerBatch, frames_first, xywh
from loader.compat.keeptrack import keeptrack_keys
from loader.targets.steps import Normalize

LWL_MEAN = 102.9801, 115.9465, 122.7717  # of B, G and R

_ROLES = {"reference": "train", "target": "test"}
_AS_FLOATS = {
    "masks": "{}_masks",
    "labels": "{}_label",
    "label_densities": "{}_label_density",
    "edge_distances": "{}_ltrb_target",
    "sample_regions": "{}_sample_region",
    "fine_labels": "{}_label_highres",
    "fine_edge_distances": "{}_ltrb_target_highres",
    "fine_sample_regions": "{}_sample_region_highres",
    "proposal_densities": "proposal_density",
    "true_densities": "gt_density",
}
_CLIP_FLAGS = {"is_frame": "valid_image", "valid": "valid_anno", "visible": "visible", "visible_ratio": "visible_ratio"}


def pytracking(batch: Batch) -> TrainerBatch:
    """Return the keys of pytracking's loops as (frames, B, ...), for ATOM, the DiMPs, LWL, KYS, TaMOs and KeepTrack.

    Any other key stays as it is. LWL's images become BGR from 0 to 255, less its mean. With several objects,
    `train_anno[frame][slot]` is (4, B), and -1 where the slot is empty.
    """
    if "candidate_scores" in batch:
        return keeptrack_keys(batch)
    rest = dict(batch)
    result, is_for_lwl = _shared(rest), rest.pop("network", None)
    for role, name in _ROLES.items():
        images, boxes = rest.pop(f"{role}_images"), frames_first(xywh(rest.pop(f"{role}_boxes")))
        result[f"{name}_images"] = frames_first(_for_lwl(images) if is_for_lwl else images)
        result[f"{name}_anno"] = _by_slot(boxes, rest.pop(f"{role}_valid")) if "object_ids" in rest else boxes
        for ours, theirs in _AS_FLOATS.items():
            if f"{role}_{ours}" in rest:
                result[theirs.format(name)] = frames_first(rest.pop(f"{role}_{ours}")).float()
    if "target_proposals" in rest:
        result["test_proposals"] = frames_first(xywh(rest.pop("target_proposals")))
    if "target_proposal_ious" in rest:
        result["proposal_iou"] = 2 * frames_first(rest.pop("target_proposal_ious")) - 1
    if "target_is_frame" in rest:
        result |= {f"test_{theirs}": frames_first(rest.pop(f"target_{ours}")) for ours, theirs in _CLIP_FLAGS.items()}
    return TrainerBatch(result | rest)


def ostrack(batch: Batch) -> TrainerBatch:
    """Return `template_` and `search_` keys as (frames, B, ...), with boxes as shares of the crop. Others stay.

    With negatives, `label` (T, B) is 1 for a search region that shows the object, and 0 otherwise.
    """
    if "target_padding" not in batch:
        raise ValueError("OSTrack takes crops, so make the recipe without crop=None")
    rest = dict(batch)
    result = _shared(rest)
    if "is_positive" in result:
        result["label"] = result["is_positive"].float()
    for role, name in (("reference", "template"), ("target", "search")):
        height, width = rest[f"{role}_images"].shape[-2:]
        x, y, w, h = xywh(rest.pop(f"{role}_boxes")).unbind(-1)
        result[f"{name}_images"] = frames_first(rest.pop(f"{role}_images"))
        result[f"{name}_anno"] = frames_first(torch.stack([x / width, y / height, w / width, h / height], -1))
        result[f"{name}_att"] = frames_first(rest.pop(f"{role}_padding"))
        if f"{role}_masks" in rest:
            result[f"{name}_masks"] = frames_first(rest.pop(f"{role}_masks")).float()
    return TrainerBatch(result | rest)


def seqtrack(batch: Batch) -> TrainerBatch:
    """Return OSTrack's keys, with boxes that run from 0 at the first pixel's centre to 1 at the last one's."""
    result = ostrack(batch)
    for name in ("template", "search"):
        height, width = result[f"{name}_images"].shape[-2:]
        x, y, w, h = result[f"{name}_anno"].unbind(-1)
        across, down = width / (width - 1), height / (height - 1)
        moved = (x - 0.5) * across + 0.5, (y - 0.5) * down + 0.5, w * across, h * down
        result[f"{name}_anno"] = torch.stack(moved, -1)
    return result


def _shared(rest: Batch) -> Batch:
    result = {"test_class": rest.pop("category")} if "category" in rest else {}
    return result | ({"is_positive": frames_first(rest.pop("is_positive"))} if "is_positive" in rest else {})


def _for_lwl(images: Tensor) -> Tensor:
    channels = (Normalize().undo(images) if images.is_floating_point() else images).unbind(2)[::-1]
    return torch.stack([channel.float() - mean for channel, mean in zip(channels, LWL_MEAN, strict=True)], dim=2)


def _by_slot(boxes: Tensor, valid: Tensor) -> list[dict[int, Tensor]]:
    boxes = boxes.where(frames_first(valid)[..., None], -1)
    return [dict(enumerate(frame)) for frame in boxes.permute(0, 2, 3, 1).contiguous()]
