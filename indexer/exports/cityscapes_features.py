"""What one record of the Cityscapes export holds."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from indexer.errors import FramedexError, UnreadableFile
from indexer.exports.tensorflow_formats import Feature
from indexer.media import png
from indexer.media.frame_store import FrameStore
from indexer.media.pictures import Picture
from indexer.parsing.cityscapes import FIRST_INSTANCE, class_of
from indexer.parsing.geometry import decode_16_bit, depth_of
from indexer.parsing.masks import measure

Frame = dict[str, Any]  # A row of `annotated_frames`, with `source_id` and the `first_row` of its sequence's frames.


@dataclass(frozen=True)
class Features:
    store: FrameStore
    class_ids: dict[str, int]
    motion: bool

    def of(self, frame: Frame) -> dict[str, Feature]:
        image = self._png(frame["first_row"] + frame["frame"])
        ids = np.zeros((image.height, image.width), np.uint16)
        if frame["mask_path"]:
            ids = self._values(frame, "mask_path", image)
        return {
            "image/height": image.height,
            "image/width": image.width,
            "image/filename": frame["source_id"],
            "image/source_id": frame["source_id"],
            "image/encoded": image.data,
            "image/format": "png",
            "image/key/sha256": hashlib.sha256(image.data).hexdigest(),
            **self._instances(np.where(ids >= FIRST_INSTANCE, ids, 0), frame["mask_path"]),
            **(self._motion(frame, image) if self.motion else {}),
        }

    def _instances(self, ids: np.ndarray, path: str) -> dict[str, Feature]:
        values, boxes, areas = measure(ids)
        classes = np.array([self._class_id(value, path) for value in values.tolist()], np.int64)
        first, last = boxes[:, :2] / ids.shape[::-1], (boxes[:, 2:] - 1) / ids.shape[::-1]
        pixels = np.flatnonzero(ids)
        rows, columns = np.divmod(pixels[np.argsort(ids.ravel()[pixels], kind="stable")], ids.shape[1])
        return {
            "image/object/bbox/xmin": first[:, 0],
            "image/object/bbox/xmax": last[:, 0],
            "image/object/bbox/ymin": first[:, 1],
            "image/object/bbox/ymax": last[:, 1],
            "image/object/class/label": classes,
            "image/segmentation/object/class": classes,
            "image/segmentation/object/count": len(values),
            "image/segmentation/object/index_0": np.repeat(np.arange(len(values)), areas),
            "image/segmentation/object/index_1": rows,
            "image/segmentation/object/index_2": columns,
        }

    def _motion(self, frame: Frame, image: Picture) -> dict[str, Feature]:
        depth = depth_of(self._values(frame, "disparity_path", image), frame["baseline"], frame["focal_length"])
        return {
            "next_image/encoded": self._png(frame["first_row"] + frame["next_frame"]).data,
            "label/depth": depth.astype("<f4").tobytes(),
            "label/camera/intrinsics/f": frame["focal_length"],
            "label/camera/intrinsics/x0": frame["cx"],
            "label/camera/intrinsics/y0": frame["cy"],
            "label/camera/motion/yaw": frame["yaw"],
            "label/camera/motion/translation": frame["translation"],
        }

    def _class_id(self, value: int, path: str) -> int:
        name = class_of(value)
        if name is None or name not in self.class_ids:
            raise FramedexError(f"{path}: the label map lacks {name or value!r}, a class in this file. Add it there.")
        return self.class_ids[name]

    def _png(self, row: int) -> Picture:
        picture = self.store.picture(row)
        if not picture.data.startswith(png.SIGNATURE):
            raise UnreadableFile(picture.path, "damaged_file", "it holds another format; save it as a PNG")
        png.checked_copy(picture.data, picture.path)  # The bytes are copied undecoded, so damage would not show.
        return picture

    def _values(self, frame: Frame, column: str, image: Picture) -> np.ndarray:
        row, path = frame["first_row"], frame[column]
        return decode_16_bit(*self.store.file(row, path), (image.width, image.height))
