"""CO3D's crop, scale and camera, with PyTorch3D's rounding."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

Size = tuple[int, int]  # height, width
Region = tuple[int, int, int, int]  # left, top, right, bottom

PROBABILITIES = np.arange(256, dtype=np.float32) / 255  # of a mask's levels
_THRESHOLD_STEP = 0.05
_FLIP = np.array([-1, -1, 1], np.float32)  # between OpenCV's camera axes and PyTorch3D's


def mask_box(mask: np.ndarray, threshold: float) -> tuple[int, int, int, int]:
    """Return x, y, w, h around a uint8 mask's pixels above a probability, which falls until more than one passes."""
    while threshold >= 0:
        x, y, width, height = cv2.boundingRect((mask >= _first_level_above(threshold)).view(np.uint8))
        if width * height > 1:
            return x, y, width, height
        threshold -= _THRESHOLD_STEP
    return 0, 0, mask.shape[1], mask.shape[0]


@cache
def _first_level_above(probability: float) -> int:
    return int(np.searchsorted(PROBABILITIES, np.float32(probability), side="right"))


def with_context(boxes: np.ndarray, context: float) -> list[list[float]]:
    """Return the corners of `boxes`, which are (n, 4) as x, y, w, h, once each side has grown by a share."""
    corner, size = boxes[:, :2].astype(np.float32), boxes[:, 2:].astype(np.float32)
    margin = size * np.float32(context)
    corner = corner - margin / 2
    return np.concatenate([corner, corner + np.maximum(size + margin, 2)], axis=1).tolist()


class Crop(NamedTuple):
    """A `region` of an `image`, scaled to fit the top left of `target`, or left as it is without one.

    The other attributes follow from these: the region's `size`, the `output`'s, the `scale` and the `scaled` region's.
    """

    region: Region
    image: Size
    target: Size | None
    size: Size
    output: Size
    scale: float
    scaled: Size

    @classmethod
    def around(cls, corners: Sequence[float], image: Size, target: Size | None) -> "Crop":
        """Return the crop whose region is the `corners`, rounded and cut to the image, with at least one pixel."""
        left, top, right, bottom = (round(min(max(corners[at], 0), image[1 - at % 2])) for at in range(4))
        left, top = min(left, image[1] - 1), min(top, image[0] - 1)
        size = height, width = max(bottom - top, 1), max(right - left, 1)
        output = target or size
        scale = min(output[0] / height, output[1] / width)
        scaled = max(math.floor(height * scale), 1), max(math.floor(width * scale), 1)
        return cls((left, top, left + width, top + height), image, target, size, output, scale, scaled)

    def cut(self, pixels: np.ndarray) -> tuple[np.ndarray, Size]:
        """Return the region of a whole map, at whichever resolution that has, and the size to scale it to."""
        crop = self if pixels.shape == self.image else self._of((pixels.shape[0], pixels.shape[1]))
        left, top, right, bottom = crop.region
        return pixels[top:bottom, left:right], crop.scaled

    def _of(self, image: Size) -> "Crop":
        """Return the same crop of a map that has another resolution."""
        if self.size == self.image:
            return Crop.around((0, 0, image[1], image[0]), image, self.target)
        ratio = (image[0] / self.image[0] + image[1] / self.image[1]) / 2
        return Crop.around((np.array(self.region, np.float32) * np.float32(ratio)).tolist(), image, self.target)


def cameras(crops: Sequence[Crop], stored: np.ndarray, is_known: np.ndarray) -> dict[str, np.ndarray]:
    """Return PyTorch3D's cameras and OpenCV's for the outputs of n crops, and zeros where none `is_known` (n,).

    `stored` is (n, 16), with fx, fy, cx, cy, the rotation and the translation.
    """
    numbers = np.array([(crop.scale, *crop.region[:2], *crop.output[::-1]) for crop in crops])
    scale, corner, half = numbers[:, :1], numbers[:, 1:3], numbers[:, 3:] / 2
    rotation, translation = stored[:, 4:13].reshape(-1, 3, 3), stored[:, 13:]
    focal, centre, unit = stored[:, :2] * scale, (stored[:, 2:4] - corner) * scale, half.min(axis=1, keepdims=True)
    matrix = np.zeros(rotation.shape)
    matrix[:, 0, 0], matrix[:, 1, 1], matrix[:, :2, 2], matrix[:, 2, 2] = focal[:, 0], focal[:, 1], centre, 1
    exact = {
        "R": rotation.swapaxes(1, 2) * _FLIP,
        "T": translation * _FLIP,
        "focal_length": focal / unit,
        "principal_point": (half - centre) / unit,
        "opencv_K": matrix,
        "opencv_R": rotation,
        "opencv_t": translation,
    }
    result, unknown = {key: values.astype(np.float32, order="C") for key, values in exact.items()}, ~is_known
    for values in result.values():
        values[unknown] = 0
    return result


def fit_cameras_to_padding(batch: dict[str, Any]) -> dict[str, Any]:
    """PyTorch3D's cameras are relative to the image's size, so they change where a crop is padded to a larger one."""
    if (maps := batch.get("image_rgb", batch.get("fg_probability"))) is None:
        return {}
    height, width = maps.shape[-2:]
    own = batch["effective_image_size_hw"]
    padded = torch.stack([torch.full_like(own[..., 0], height), torch.full_like(own[..., 0], width)], dim=-1)
    ratio, shift = own.amin(-1, keepdim=True) / min(height, width), (padded - own).flip(-1) / min(height, width)
    return {
        "focal_length": batch["focal_length"] * ratio,
        "principal_point": batch["principal_point"] * ratio + shift * batch["has_camera"][..., None],
        "effective_image_size_hw": padded,
    }
