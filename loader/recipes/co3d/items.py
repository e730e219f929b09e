"""A CO3D item: the image, masks and depth cropped around the object, and the camera of that crop."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import cv2
import numpy as np

from loader import parts
from loader.parts import Catalog, Map, Record, UnreadableFile, Windows, checks
from loader.recipes.co3d.annotations import Annotations, Frame, PointClouds
from loader.recipes.co3d.geometry import PROBABILITIES, Crop, Size, cameras, mask_box, with_context
from loader.recipes.co3d.sampler import Listing

Values = dict[str, Any]
Stored = tuple[bytes, str]

_HALF_FLOATS = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
_IS_SET = (np.arange(256) > 0).astype(np.float32)
_ZERO, _ONE = np.zeros((1, 1), np.uint8), np.ones((1, 1), np.uint8)


@dataclass(frozen=True, kw_only=True)
class Items:
    """These options say what each frame gives, and mean what they do in PyTorch3D."""

    image_height: int | None = 800
    image_width: int | None = 800
    box_crop: bool = True
    box_crop_mask_thr: float = 0.4
    box_crop_context: float = 0.3
    load_images: bool = True
    load_masks: bool = True
    load_depths: bool = True
    load_depth_masks: bool = True
    load_point_clouds: bool = False
    max_points: int = 0
    mask_images: bool = False
    mask_depths: bool = False

    def __post_init__(self) -> None:
        sides = {"image_height": self.image_height, "image_width": self.image_width}
        checks.check_whole(1, **{name: value for name, value in sides.items() if value is not None})
        checks.check_whole(0, max_points=self.max_points)
        checks.check_share(box_crop_mask_thr=self.box_crop_mask_thr)
        checks.check_number(0, box_crop_context=self.box_crop_context)

    @property
    def size(self) -> Size | None:
        return None if self.image_height is None or self.image_width is None else (self.image_height, self.image_width)

    @property
    def needs_masks(self) -> bool:
        return self.load_masks or self.box_crop

    @property
    def is_masked(self) -> bool:
        return self.mask_images or self.mask_depths

    def unused(self) -> dict[str, str]:
        needs = {
            "box_crop_context": "box_crop",
            "box_crop_mask_thr": "load_masks" if self.load_masks else "box_crop",
            "max_points": "load_point_clouds",
            "mask_images": "load_images",
            "mask_depths": "load_depths",
            "image_height": "image_width",
            "image_width": "image_height",
        }
        return {option: f"without {needed}" for option, needed in needs.items() if not getattr(self, needed)}


class _Files(NamedTuple):
    """The files that are read for a frame besides its image, each as its bytes and its absolute path."""

    mask: Stored | None
    depth: Stored | None
    depth_mask: Stored | None


@dataclass
class PaintItems:
    """The paint step. A frame's crop follows from its mask, so it can only be placed here, after that is read.

    Each part is made for the whole batch before the next. Python that runs between one frame's pixels and the next's
    finds the processor's caches emptied, and so holds the GIL several times as long.
    """

    items: Items
    listing: Listing
    returns_masks: bool = True  # As in PyTorch3D, even those that are read only for the crop.
    colours: tuple[parts.Recolour, ...] = ()

    def prepare(self, catalog: Catalog) -> None:
        self._store, self._annotations = catalog.frames, Annotations(catalog, self.listing, self.items.load_depths)
        self._clouds = PointClouds(catalog, self.items.max_points, self.listing.filters.seed)

    def cameras_only(self) -> Self:
        """Return a step that gives the same cameras and no pixels. It reads only the masks that the crops need."""
        step, off = copy.copy(self), ("load_images", "load_masks", "load_depths", "load_point_clouds")
        step.items = replace(self.items, mask_images=False, mask_depths=False, **dict[str, Any].fromkeys(off, False))
        step.returns_masks = False
        return step

    def recoloured(self, step: parts.Recolour) -> Self:
        """Return a step that also changes the images' colours, before they are masked and padded."""
        if not self.items.load_images:
            raise ValueError("changing colours has no effect without load_images")
        return replace(self, colours=(*self.colours, replace(step, name=f"colours {len(self.colours)}")))

    def files(self, record: Record) -> Iterator[tuple[int, int, str]]:
        """Point clouds are not read ahead, since the latest ones are kept."""
        for at, frame in enumerate(self._annotations.frames(record.rows.ravel())):
            yield from ((at // record.rows.shape[1], frame.row, path) for path in self._paths(frame) if path)

    def __call__(self, record: Record) -> Values:
        items, rows = self.items, record.rows.ravel()
        frames = self._annotations.frames(rows)
        files = [
            _Files(*(record.read(each.row, path) if path else None for path in self._paths(each))) for each in frames
        ]
        masks = [self._mask(record, frame, own.mask) for frame, own in zip(frames, files, strict=True)]
        crops, values = self._crops(frames, masks)
        values |= self._labels(rows, frames, crops)
        output = _largest(crop.output for crop in crops)
        foregrounds = list(map(_foreground, masks, crops))
        if items.needs_masks and self.returns_masks:
            values["fg_probability"], _ = _painted(record, foregrounds, output)
        if items.load_depths:
            values |= self._depths(record, frames, files, crops, foregrounds)
        if items.load_images:
            values["mask_crop"], _ = _painted(record, [Map(_ONE, _IS_SET, crop.scaled) for crop in crops], output)
            values["image_rgb"] = self._images(record, crops, foregrounds, output)
        if self.listing.order.views is not None:
            values = {key: _by_sample(own, record.frame.shape) for key, own in values.items()}
        return self._sequences(record) | dict(sorted(values.items()))

    def _paths(self, frame: Frame) -> tuple[str | None, ...]:
        """Return the path of each of the frame's `_Files`."""
        items = self.items
        depth = frame.depth_path if items.load_depths else None
        return (
            frame.mask_path if items.needs_masks or items.is_masked else None,
            depth,
            frame.depth_mask_path if depth is not None and items.load_depth_masks else None,
        )

    def _sequences(self, record: Record) -> Values:
        known = self._annotations.sequences(record.sequence[:, 0])
        files = list(zip((record.rows - record.frame)[:, 0].tolist(), known["point_cloud_path"], strict=True))
        values = {
            "dataset": known["dataset"],
            "sequence_name": known["sequence"],
            "sequence_category": known["category"],
            "camera_quality_score": np.array(known["camera_quality_score"], np.float32),
            "point_cloud_quality_score": np.array(known["point_cloud_quality_score"], np.float32),
            "sequence_point_cloud_path": [path and self._store.absolute(row, path) for row, path in files],
        }
        if self.items.load_point_clouds:
            clouds = [self._clouds.of(name, *file) for name, file in zip(known["sequence"], files, strict=True)]
            values |= {"sequence_point_cloud": record.stack(clouds), "num_points": np.array(list(map(len, clouds)))}
        return values

    def _labels(self, rows: np.ndarray, frames: list[Frame], crops: list[Crop]) -> Values:
        (stored, has_camera), absolute = self._annotations.cameras(rows), self._store.absolute
        return cameras(crops, stored, has_camera) | {
            "frame_number": np.array([frame.number for frame in frames]),
            "frame_timestamp": np.array([frame.timestamp for frame in frames], np.float32),
            "frame_type": [frame.frame_type for frame in frames],
            "image_size_hw": np.array([crop.image for crop in crops]),
            "effective_image_size_hw": np.array([crop.output for crop in crops]),
            "has_mask": np.array([frame.mask_path is not None for frame in frames]),
            "has_camera": has_camera,
            "image_path": [absolute(frame.row, frame.path) for frame in frames],
            "mask_path": [frame.mask_path and absolute(frame.row, frame.mask_path) for frame in frames],
            "depth_path": [frame.depth_path and absolute(frame.row, frame.depth_path) for frame in frames],
        }

    def _mask(self, record: Record, frame: Frame, file: Stored | None) -> np.ndarray | None:
        if file is None and self.items.is_masked:
            image = self._store.absolute(frame.row, frame.path)
            raise UnreadableFile(image, "missing_file", "it has no mask to be masked with; use remove_empty_masks")
        if file is None:
            return None
        mask = parts.decode_grey(*file)
        _check_size(mask.shape, frame.size, file[1])
        # A batch's masks are freed together, so any other memory would go back to the system and be faulted in again.
        kept = record.empty(mask.shape, np.uint8)
        kept[:] = mask
        return kept

    def _crops(self, frames: list[Frame], masks: list[np.ndarray | None]) -> tuple[list[Crop], Values]:
        items, wholes = self.items, [(0, 0, frame.width, frame.height) for frame in frames]
        found = zip(masks, wholes, strict=True)
        boxes = np.array([whole if mask is None else mask_box(mask, items.box_crop_mask_thr) for mask, whole in found])
        corners = with_context(boxes, items.box_crop_context) if items.box_crop else wholes
        crops = [Crop.around(own, frame.size, items.size) for own, frame in zip(corners, frames, strict=True)]
        values = {"bbox_xywh": boxes} if items.needs_masks else {}
        if items.box_crop:
            values["crop_bbox_xywh"] = np.array([(*crop.region[:2], *crop.size[::-1]) for crop in crops])
        return crops, values

    def _depths(
        self, record: Record, frames: list[Frame], files: list[_Files], crops: list[Crop], foregrounds: list[Map]
    ) -> Values:
        """Without a size, a depth map keeps its own resolution."""
        size = self.items.size
        depths, sizes = _painted(record, map(self._depth, frames, files, crops), size)
        shown = [depth[0, :height, :width] for depth, (height, width) in zip(depths, sizes, strict=True)]
        valid, _ = _painted(record, map(self._depth_mask, files, crops, shown), size)
        if self.items.mask_depths:
            for depth, own, (codes, table, scaled, _) in zip(depths[:, 0], sizes, foregrounds, strict=True):
                depth *= Map(codes, table, scaled if size else own).paint(record.empty(depth.shape, np.float32))
        has_depth = np.array([frame.depth_path is not None for frame in frames])
        return {"depth_map": depths, "depth_mask": valid, "has_depth": has_depth}

    def _depth(self, frame: Frame, files: _Files, crop: Crop) -> Map:
        if files.depth is None:
            return Map(_ZERO, _IS_SET, crop.output)
        codes, size = crop.cut(parts.decode_half_floats(*files.depth))
        return Map(codes.view(np.uint16), _HALF_FLOATS, size, frame.depth_scale)

    def _depth_mask(self, files: _Files, crop: Crop, depth: np.ndarray) -> Map:
        if files.depth_mask is not None:
            codes, size = crop.cut(parts.decode_grey(*files.depth_mask))
            return Map(codes, _IS_SET, size)
        if files.depth is not None and not self.items.load_depth_masks:
            return Map(_ONE, _IS_SET, self.items.size or depth.shape)  # In the padding too.
        return Map((depth > 0).view(np.uint8), _IS_SET, depth.shape)

    def _images(self, record: Record, crops: list[Crop], foregrounds: list[Map], output: Size) -> np.ndarray:
        """Cut the crops out and only then resize them, because PyTorch3D's interpolation stops at a crop's edge."""
        shape, sizes = record.rows.shape, [crop.size for crop in crops]
        for row, found, crop in zip(record.rows.flat, record.frames.sizes.reshape(-1, 2).tolist(), crops, strict=True):
            if tuple(found) != crop.image:
                _check_size(tuple(found), crop.image, self._store.path(int(row)))
        regions = np.array([crop.region for crop in crops]).reshape(*shape, 4)
        windows = Windows.showing(regions, np.array(sizes).reshape(*shape, 2))
        cuts = parts.paint(record.frames, windows, record.empty((*shape, *_largest(sizes), 3), np.uint8))
        images = record.empty((len(crops), *output, 3), np.float32)
        colours = [(step, step.draws(record, "target", shape[1])) for step in self.colours if "target" in step.roles]
        for at, crop, foreground, out in zip(np.ndindex(shape), crops, foregrounds, images, strict=True):
            height, width = crop.scaled
            levels = cv2.resize(
                cuts[at][: crop.size[0], : crop.size[1]], (width, height), interpolation=cv2.INTER_LINEAR
            )
            for step, draws in colours:
                step.change(levels, draws[at])
            Map(levels.reshape(height, -1), PROBABILITIES, (height, 3 * width)).paint(out.reshape(len(out), -1))
            if self.items.mask_images:
                out *= foreground.paint(record.empty(output, np.float32))[..., None]
        return images.transpose(0, 3, 1, 2)


def _foreground(mask: np.ndarray | None, crop: Crop) -> Map:
    codes, size = (_ZERO, (0, 0)) if mask is None else crop.cut(mask)
    return Map(codes, PROBABILITIES, size)


def _painted(record: Record, maps: Iterable[Map], size: Size | None) -> tuple[np.ndarray, list[Sequence[int]]]:
    """Return a map for each frame as (n * K, 1, H, W), padded to `size` or else to the largest, and their own sizes.

    With a size, each is painted as soon as it is decoded, so that only one is held.
    """
    if size is None:
        maps = list(maps)
        size = _largest(each.size for each in maps)

    def paint(each: Map, own: np.ndarray) -> Sequence[int]:
        each.paint(own)
        return each.size

    out = record.empty((record.rows.size, 1, *size), np.float32)
    return out, list(map(paint, maps, list(out[:, 0])))


def _largest(sizes: Iterable[Sequence[int]]) -> Size:
    heights, widths = zip(*sizes, strict=True)
    return max(heights), max(widths)


def _check_size(size: tuple[int, ...], annotated: Size, path: str) -> None:
    if size != annotated:
        sizes = f"{size[1]} x {size[0]}, but annotated as {annotated[1]} x {annotated[0]}"
        raise UnreadableFile(path, "size_mismatch", f"it is {sizes}; fetch it again")


def _by_sample(values: Any, shape: tuple[int, ...]) -> Any:
    """Return values of n * K frames with the axes (n, K)."""
    if isinstance(values, list):
        return np.array(values, object).reshape(shape).tolist()
    return values.reshape(*shape, *values.shape[1:])
