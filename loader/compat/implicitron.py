"""PyTorch3D's frame data and cameras, as keyword arguments, so that PyTorch3D is not needed here."""

from dataclasses import replace
from typing import Any

import torch

from indexer import Index
from loader.batches import Batch
from loader.loading import Loader
from loader.recipe import Recipe
from loader.recipes.co3d import recipe_of
from loader.recipes.co3d.items import PaintItems

_CAMERA = ("R", "T", "focal_length", "principal_point")
_PER_SEQUENCE = (
    *("sequence_name", "sequence_category", "sequence_point_cloud_path"),
    *("camera_quality_score", "point_cloud_quality_score"),
)
_PER_FRAME = (
    *("frame_number", "frame_timestamp", "frame_type", "image_size_hw", "effective_image_size_hw"),
    *("image_path", "image_rgb", "mask_crop", "mask_path", "fg_probability", "bbox_xywh", "crop_bbox_xywh"),
    *("depth_path", "depth_map", "depth_mask"),
)
_CONVERTED = (*_PER_FRAME, *_PER_SEQUENCE, *_CAMERA, "sequence_point_cloud", "num_points")
FIELDS = (*_PER_FRAME, *_PER_SEQUENCE, "camera", "sequence_point_cloud", "sequence_point_cloud_idx", "meta")


def pytorch3d(batch: Batch) -> Batch:
    """The arguments of `FrameData`, with each sample's views one after another.

    `camera` holds the arguments of `PerspectiveCameras`, and `sequence_point_cloud` those of `Pointclouds`.
    `meta` holds the batch's other keys as they are, such as `sample`, `columns` and those of a transform.
    """
    has_views = batch["frame_number"].ndim == 2
    owners = [row for row in range(len(batch["frame_number"])) for _ in range(batch["frame_number"][0].numel())]
    data = {key: _flat(batch[key]) if has_views else batch[key] for key in (*_PER_FRAME, *_CAMERA) if key in batch}
    data["camera"] = {key: data.pop(key) for key in _CAMERA}
    for key in _PER_SEQUENCE:
        data[key] = [batch[key][row] for row in owners] if isinstance(batch[key], list) else batch[key][owners]
    if "sequence_point_cloud" in batch:
        counts = batch["num_points"].tolist()
        clouds = [cloud[:count] for cloud, count in zip(batch["sequence_point_cloud"], counts, strict=True)]
        points, colours = [cloud[:, :3] for cloud in clouds], [cloud[:, 3:] for cloud in clouds]
        data["sequence_point_cloud"] = {"points": points, "features": colours}
        data["sequence_point_cloud_idx"] = batch["frame_number"].new_tensor(owners)
    data["meta"] = {key: batch[key] for key in batch if key not in _CONVERTED}
    return data


def known_cameras(index: Index, recipe: Recipe, **options: Any) -> Batch:
    """The cameras of a `co3d` recipe's frames whose type ends in "known", as one batch. Only masks are decoded.

    `options` are the loader's, such as `datasets` or `device`.
    """
    if not isinstance(step := next(iter(getattr(recipe, "paint", ())), None), PaintItems):
        raise TypeError(f"expected a recipe from loader.recipes.co3d(), got {recipe!r}")
    listing = replace(step.listing, order=replace(step.listing.order, shuffle=False, views=None), known_only=True)
    cameras = recipe_of(replace(step, listing=listing).cameras_only())
    batches = list(Loader(index, cameras, **{"batch_size": 16, **options}))
    columns = {key: [batch[key] for batch in batches] for key in batches[0]}
    return {key: _flat(parts) if isinstance(parts[0], list) else torch.cat(parts) for key, parts in columns.items()}


def _flat(values: Any) -> Any:
    return [value for part in values for value in part] if isinstance(values, list) else values.flatten(0, 1)
