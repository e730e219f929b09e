"""Cityscapes' 16-bit images: instance ids and disparity."""

import numpy as np

from indexer.errors import UnreadableFile
from indexer.media.pictures import open_image
from indexer.media.png import Kind, decode_png

# The classes that have instances, by label id. Their numbers from 1, in this order, are what models are given.
CLASSES = dict(
    enumerate(("person", "rider", "car", "truck", "bus", "caravan", "trailer", "train", "motorcycle", "bicycle"), 24)
)
CLASS_NUMBERS = {name: number for number, name in enumerate(CLASSES.values(), 1)}
# An instance's value is its label id times this, plus its number. A lower value is a bare label id.
FIRST_INSTANCE = 1000

_STEPS_PER_PIXEL = 256


def class_of(value: int) -> str | None:
    """The class of an instance or a crowd. Other values, such as road or sky, have none."""
    return CLASSES.get(value // FIRST_INSTANCE or value)


def decode_16_bit(data: bytes, path: str, size: tuple[int, int] | None = None) -> np.ndarray:
    """(height, width) uint16. `size` is the width and height of the frame that it has to fit."""
    values = decode_png(data, path, Kind.GREY_16)
    if values is not None and size in (None, values.shape[::-1]):
        return values
    with open_image(data, path) as image:
        if not image.mode.startswith("I"):
            reason = "it is not a 16-bit grey image, so its values are lost; restore the original file"
            raise UnreadableFile(path, "damaged_file", reason)
        if size and image.size != size:
            reason = f"it is {image.width} x {image.height} and its frame {size[0]} x {size[1]}; bring them to one size"
            raise UnreadableFile(path, "size_mismatch", reason)
        return np.asarray(image, np.uint16)


def depth_of(stored: np.ndarray, baseline: float, focal_length: float) -> np.ndarray:
    """float32 metres from a disparity image's values, and 0 where the disparity is invalid or zero."""
    depths = np.zeros(2**16, np.float32)
    depths[2:] = baseline * focal_length * _STEPS_PER_PIXEL / np.arange(1, len(depths) - 1)
    return depths.take(stored)
