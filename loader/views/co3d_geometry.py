"""CO3D's crop, scale and camera, with PyTorch3D's rounding."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from loader.views.group import Size

Region = tuple[int, int, int, int]  # left, top, right, bottom

_PROBABILITIES = np.arange(256, dtype=np.float32) / 255
_THRESHOLD_STEP = 0.05
_FLIP = np.array([-1, -1, 1], np.float32)  # between OpenCV's camera axes and PyTorch3D's


def mask_box(mask: np.ndarray, threshold: float) -> tuple[int, int, int, int]:
    """x, y, w, h around a uint8 mask's pixels above a probability, which falls until more than one passes."""
    while threshold >= 0:
        lowest = int(np.searchsorted(_PROBABILITIES, np.float32(threshold), side="right"))
        x, y, width, height = cv2.boundingRect((mask >= lowest).view(np.uint8))
        if width * height > 1:
            return x, y, width, height
        threshold -= _THRESHOLD_STEP
    return 0, 0, mask.shape[1], mask.shape[0]


def with_context(box: tuple[int, int, int, int], context: float, image: Size) -> Region:
    corner, size = np.array(box, np.float32).reshape(2, 2)
    margin = size * np.float32(context)
    corner = corner - margin / 2
    return _rounded(np.concatenate([corner, corner + np.maximum(size + margin, 2)]), image)


def _rounded(corners: np.ndarray, image: Size) -> Region:
    left, top, right, bottom = np.rint(corners.clip(0, image[::-1] * 2)).astype(int).tolist()
    left, top = min(left, image[1] - 1), min(top, image[0] - 1)
    return left, top, max(right, left + 1), max(bottom, top + 1)


class Crop(NamedTuple):
    """A `region` of an `image`, scaled to fit the top left of `target`, or left as it is without one."""

    region: Region
    image: Size
    target: Size | None

    @property
    def size(self) -> Size:
        return self.region[3] - self.region[1], self.region[2] - self.region[0]

    @property
    def output(self) -> Size:
        return self.target or self.size

    @property
    def scale(self) -> float:
        return min(self.output[0] / self.size[0], self.output[1] / self.size[1])

    @property
    def scaled(self) -> Size:
        return max(math.floor(self.size[0] * self.scale), 1), max(math.floor(self.size[1] * self.scale), 1)

    def of(self, image: Size) -> "Crop":
        """The same crop of a map that has another resolution."""
        ratio = (image[0] / self.image[0] + image[1] / self.image[1]) / 2
        return Crop(_rounded(np.array(self.region, np.float32) * np.float32(ratio), image), image, self.target)

    def nearest(self, pixels: np.ndarray) -> np.ndarray:
        """The scaled region of a whole map, at whichever resolution that has."""
        is_whole = self.size == self.image
        height, width = pixels.shape
        crop = Crop((0, 0, width, height), (height, width), self.target) if is_whole else self.of((height, width))
        left, top, right, bottom = crop.region
        return nearest(pixels[top:bottom, left:right], crop.scaled)

    def camera(self, stored: np.ndarray | None) -> dict[str, np.ndarray]:
        """PyTorch3D's camera and OpenCV's for the output, from fx, fy, cx, cy, rotation and translation."""
        if stored is None:
            return {key: np.zeros_like(value) for key, value in self.camera(np.ones(16)).items()}
        rotation, translation = stored[4:13].reshape(3, 3), stored[13:]
        focal, centre = stored[:2] * np.float64(self.scale), (stored[2:4] - self.region[:2]) * self.scale
        half = np.array(self.output[::-1]) / 2
        camera = {
            "R": rotation.T * _FLIP,
            "T": translation * _FLIP,
            "focal_length": focal / half.min(),
            "principal_point": (half - centre) / half.min(),
            "opencv_K": [[focal[0], 0, centre[0]], [0, focal[1], centre[1]], [0, 0, 1]],
            "opencv_R": rotation,
            "opencv_t": translation,
        }
        return {key: np.array(value, np.float32) for key, value in camera.items()}


def nearest(pixels: np.ndarray, size: Size) -> np.ndarray:
    """As torch's `nearest`, which finds each source pixel in float32."""
    for axis, (source, count) in enumerate(zip(pixels.shape, size, strict=True)):
        if source != count:
            places = np.arange(count, dtype=np.float32) * (np.float32(source) / np.float32(count))
            pixels = pixels.take(places.astype(np.intp), axis, mode="clip")
    return pixels
