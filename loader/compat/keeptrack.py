"""KeepTrack's inputs."""

import torch

from loader.batching import Batch
from loader.compat.boxes import xywh


def keeptrack_keys(batch: Batch) -> Batch:
    """The names of the original's sampler and of its JSON. Tensors with one entry per frame are (2, B, ...).

    `img` is the crop of the search area. The two boxes are x, y, w, h in the whole frame's pixels.
    """
    per_frame = {
        "img": torch.cat([batch["reference_images"], batch["target_images"]], dim=1),
        "bbox": xywh(batch["frame_boxes"]),
        "index": batch["frames"],
        "search_area_box": xywh(batch["search_areas"]),
        "target_anno_coord": batch["annotation_coords"],
        "target_candidate_scores": batch["candidate_scores"],
        "target_candidate_coords": batch["candidate_coords"],
        "target_candidate_valid": batch["candidate_valid"],
    }
    return {
        "dataset": batch["dataset"],
        "seq_name": batch["sequence"],
        "base_frame_id": batch["frames"][:, 0],
        "mode": batch["state"],
        "sup_mode": batch["supervision"],
    } | {key: values.transpose(0, 1) for key, values in per_frame.items()}
