"""KeepTrack's inputs."""

import torch

from loader.batches import ROLES, Batch
from loader.compat.converting import TrainerBatch, xywh

_OF_EACH_SLOT = {
    "slot_points": "candidate_img_coords",
    "slot_cells": "candidate_tsm_coords",
    "slot_scores": "candidate_scores",
    "slot_valid": "candidate_valid",
    "slot_matches": "gt_matches",
}


def keeptrack_keys(batch: Batch) -> TrainerBatch:
    """Return the keys of the original's loop, as (1, B, ...), and those of its sampler and its JSON, as (2, B, ...).

    `img` is the crop of the search area. The two boxes are x, y, w, h in the whole frame's pixels.
    """
    rest = dict(batch)
    images, sizes = torch.stack([rest.pop(f"{role}_images")[:, 0] for role in ROLES]), rest.pop("frame_sizes")
    per_frame = {
        "bbox": xywh(rest.pop("frame_boxes")),
        "index": rest.pop("frames"),
        "search_area_box": xywh(rest.pop("search_areas")),
        "target_anno_coord": rest.pop("annotation_coords"),
        **{f"target_candidate_{name}": rest.pop(f"candidate_{name}") for name in ("scores", "coords", "valid")},
    }
    result = {key: values.transpose(0, 1) for key, values in per_frame.items()} | {
        "img": images,
        "seq_name": rest.pop("sequence"),
        "base_frame_id": batch["frames"][:, 0],
        "mode": rest.pop("state"),
        "sup_mode": rest.pop("supervision"),
    }
    for view in range(2):
        result |= {f"img_cropped{view}": images[view, None], f"img_shape{view}": sizes[None, :, view]}
    if "slot_assignment" in rest:
        result |= _matching(rest)
    return TrainerBatch(result | rest)


def _matching(rest: Batch) -> Batch:
    """A batch of one loses its padding, which has a score of 0, as the original's validation needs."""
    scores, result = rest["slot_scores"], dict[str, torch.Tensor]()
    counts = scores[0].count_nonzero(dim=-1).tolist() if len(scores) == 1 and not scores.is_meta else [None, None]
    for ours, theirs in _OF_EACH_SLOT.items():
        values = rest.pop(ours) if ours == "slot_cells" else rest.pop(ours).float()
        result |= {f"{theirs}{view}": values[None, :, view, :count].contiguous() for view, count in enumerate(counts)}
    return result | {"gt_assignment": rest.pop("slot_assignment")[None, :, : counts[0], : counts[1]].float()}
