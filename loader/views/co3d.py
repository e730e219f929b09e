"""A CO3D item: the image, masks and depth cropped around the object, and the camera of that crop."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np

from _framedex import Affine, Frame, Frames, Window, Windows
from indexer import UnreadableFile
from indexer.parsing.geometry import decode_grey, decode_half_floats
from loader.batching import Canvas, Values
from loader.memory import Memory
from loader.views.co3d_geometry import Crop, mask_box, nearest, with_context
from loader.views.co3d_records import Sources
from loader.views.group import Group, Size
from loader.views.sample import Sample

Record = dict[str, Any]

_LEVELS = np.float32(255)


@dataclass(frozen=True)
class Co3dItems:
    """The options of `recipes.co3d` of these names. `has_views` puts an axis of frames in front of each value."""

    sources: Sources
    size: Size | None
    box_crop: bool
    box_crop_mask_thr: float
    box_crop_context: float
    load_images: bool = False
    load_masks: bool = False
    load_depths: bool = False
    load_depth_masks: bool = False
    load_point_clouds: bool = False
    mask_images: bool = False
    mask_depths: bool = False
    has_views: bool = False

    def __call__(self, group: Group) -> Values:
        frames = group.open_frames() if self.load_images else None
        return group.each(lambda sample: self._sample(sample, frames, group.memory))

    def _sample(self, sample: Sample, frames: Frames | None, memory: Memory) -> dict[str, Any]:
        shown = frames[sample.row] if frames else [None] * len(sample.frames)
        items = [self._item(sample, place, frame, memory) for place, frame in enumerate(shown)]
        values = {key: _stacked([item[key] for item in items]) for key in items[0]} if self.has_views else items[0]
        return {**sample.extras, **self._sequence(sample), **values}

    def _sequence(self, sample: Sample) -> dict[str, Any]:
        records, clouds = sample.catalog.shared(self.sources)
        record, first_row = records.sequence(sample.sequence(0)), sample.frame_rows[0] - sample.frames[0]
        path = record["point_cloud_path"]
        values = {
            "dataset": record["dataset"],
            "sequence_name": record["sequence"],
            "sequence_category": record["category"],
            "camera_quality_score": _or_nan(record["camera_quality_score"]),
            "point_cloud_quality_score": _or_nan(record["point_cloud_quality_score"]),
            "sequence_point_cloud_path": path and sample.catalog.frames.absolute(first_row, path),
        }
        if self.load_point_clouds:
            cloud = clouds.of(record["sequence"], first_row, path)
            values |= {"sequence_point_cloud": cloud, "num_points": len(cloud)}
        return values

    def _item(self, sample: Sample, place: int, frame: Frame | None, memory: Memory) -> dict[str, Any]:
        row, (records, _) = sample.frame_rows[place], sample.catalog.shared(self.sources)
        record, camera = records.frame(row), records.camera(row)
        mask = self._mask(sample, row, record)
        crop, values = self._crop(mask, (record["height"], record["width"]))
        values |= _description(sample, row, record, crop) | crop.camera(camera) | {"has_camera": camera is not None}
        foreground = None if mask is None else crop.nearest(mask) / _LEVELS
        if self.load_masks:
            values["fg_probability"] = _map(foreground, crop.output)
        if frame:
            _check_size((frame.height, frame.width), values["image_path"], record)
            paint = partial(_paint_image, frame, crop, foreground if self.mask_images else None, memory)
            values["image_rgb"] = Canvas((*crop.output, 3), paint, np.float32, is_image=True)
            values["mask_crop"] = _map(np.broadcast_to(np.float32(1), crop.scaled), crop.output)
        if self.load_depths:
            values |= self._depth(sample, row, record, crop, foreground if self.mask_depths else None)
        return values

    def _mask(self, sample: Sample, row: int, record: Record) -> np.ndarray | None:
        is_masked = (self.mask_images and self.load_images) or (self.mask_depths and self.load_depths)
        if record["mask_path"] is None and is_masked:
            image = sample.catalog.frames.absolute(row, record["path"])
            raise UnreadableFile(image, "missing_file", "it has no mask to be masked with; use remove_empty_masks")
        if record["mask_path"] is None or not (self.load_masks or self.box_crop or is_masked):
            return None
        data, path = sample.catalog.frames.file(row, record["mask_path"])
        mask = decode_grey(data, path)
        _check_size(mask.shape, path, record)
        return mask

    def _crop(self, mask: np.ndarray | None, image: Size) -> tuple[Crop, dict[str, Any]]:
        whole = (0, 0, image[1], image[0])
        box = whole if mask is None else mask_box(mask, self.box_crop_mask_thr)
        crop = Crop(with_context(box, self.box_crop_context, image) if self.box_crop else whole, image, self.size)
        boxes = {"bbox_xywh": np.array(box)} if self.load_masks or self.box_crop else {}
        if self.box_crop:
            boxes["crop_bbox_xywh"] = np.array([*crop.region[:2], *crop.size[::-1]])
        return crop, boxes

    def _depth(self, sample: Sample, row: int, record: Record, crop: Crop, weights: np.ndarray | None) -> Record:
        if record["depth_path"] is None:
            return {"depth_map": _map(None, crop.output), "depth_mask": _map(None, crop.output), "has_depth": False}
        halves = crop.nearest(decode_half_floats(*sample.catalog.frames.file(row, record["depth_path"])))
        with np.errstate(invalid="ignore", over="ignore"):
            depth = halves.astype(np.float32) * np.float32(record["depth_scale"])
        depth[~np.isfinite(depth)] = 0
        if not self.load_depth_masks:
            valid = np.ones(self.size or depth.shape, bool)  # In the padding too.
        elif record["depth_mask_path"] is None:
            valid = depth > 0
        else:
            valid = crop.nearest(decode_grey(*sample.catalog.frames.file(row, record["depth_mask_path"]))) > 0
        if weights is not None and self.size is None:
            depth *= nearest(weights, (depth.shape[0], depth.shape[1]))
        elif weights is not None:
            depth *= _padded(weights, np.empty(crop.output, np.float32))[: depth.shape[0], : depth.shape[1]]
        return {"depth_map": _map(depth, self.size), "depth_mask": _map(valid, self.size), "has_depth": True}


def _description(sample: Sample, row: int, record: Record, crop: Crop) -> dict[str, Any]:
    paths = {"image_path": record["path"], "mask_path": record["mask_path"], "depth_path": record["depth_path"]}
    return {
        "frame_number": record["number"],
        "frame_timestamp": _or_nan(record["timestamp"]),
        "frame_type": record["frame_type"],
        "image_size_hw": np.array(crop.image),
        "effective_image_size_hw": np.array(crop.output),
        "has_mask": record["mask_path"] is not None,
        **{key: path and sample.catalog.frames.absolute(row, path) for key, path in paths.items()},
    }


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value


def _check_size(size: tuple[int, ...], path: str, record: Record) -> None:
    if size != (record["height"], record["width"]):
        sizes = f"{size[1]} x {size[0]}, but annotated as {record['width']} x {record['height']}"
        raise UnreadableFile(path, "size_mismatch", f"it is {sizes}; fetch it again")


def _paint_image(frame: Frame, crop: Crop, weights: np.ndarray | None, memory: Memory, out: np.ndarray) -> None:
    (left, top, _, _), (height, width) = crop.region, crop.scaled
    cut = memory.array((1, 1, *crop.size, 3), np.uint8)
    Windows([[Window(frame, Affine.shift(-left, -top), *crop.size[::-1])]]).paint([cut], exact=True)
    pixels = cv2.resize(cut[0, 0], (width, height), interpolation=cv2.INTER_LINEAR)
    np.divide(pixels, _LEVELS, out=out[:height, :width])
    if weights is not None:
        out[:height, :width] *= weights[..., None]
    out[height:] = out[:height, width:] = 0


def _map(values: np.ndarray | None, size: Size | None) -> Canvas:
    """(1, H, W) float32 with `values` at the top left of zeros. Without a size it is just large enough."""
    pixels = np.zeros((0, 0)) if values is None else values

    def paint(out: np.ndarray) -> None:
        _padded(pixels, out[0])

    return Canvas((1, *(size or pixels.shape)), paint, np.float32)


def _padded(values: np.ndarray, out: np.ndarray) -> np.ndarray:
    height, width = values.shape
    out[:height, :width] = values
    out[height:] = out[:height, width:] = 0
    return out


def _stacked(values: list[Any]) -> Any:
    first = values[0]
    if isinstance(first, str | None):
        return values
    if not isinstance(first, Canvas):
        return np.array(values, np.float32 if isinstance(first, float) else None)

    def paint(out: np.ndarray) -> None:
        for canvas, part in zip(values, out, strict=True):
            canvas.paint(part)

    shape = map(max, zip(*(canvas.shape for canvas in values), strict=True))
    return Canvas((len(values), *shape), paint, first.dtype, first.is_image)
