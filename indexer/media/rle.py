"""One object's mask in COCO's run-length encoding.

The decoder of pycocotools trusts what it is given, so strings from files are checked and decoded here instead.
"""

import re
from typing import Any, NamedTuple

import cv2
import numpy as np

import _framedex
from indexer import limits

_NOT_NUMBERS = "it holds something other than lists of numbers"
_COMPRESSED = re.compile(r"(?:[P-o]{0,5}[0-O])++")


class Rle(NamedTuple):
    width: int
    height: int
    counts: str

    def runs(self) -> np.ndarray:
        """Return the lengths of the runs of 0 and 1 in turn, down the columns. Damage is a ValueError."""
        if not _COMPRESSED.fullmatch(self.counts):
            raise ValueError("its RLE string is garbled")
        # A number is groups of five bits, lowest first. Bit 32 says that more follow, and the last group is signed.
        codes = np.frombuffer(self.counts.encode(), np.uint8).astype(np.int64) - ord("0")
        is_last = codes < 32
        starts = np.flatnonzero(np.append(True, is_last[:-1]))
        place = np.arange(len(codes)) - np.repeat(starts, np.diff(starts, append=len(codes)))
        runs = np.add.reduceat(((codes & 31) - 32 * (is_last & (codes >= 16))) << 5 * place, starts)
        runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()  # Later ones are differences.
        return _checked(runs, self.width, self.height)

    def pixels(self) -> np.ndarray:
        """Decode the mask to uint8 (height, width) of 0 and 1."""
        runs = self.runs()
        columns = np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), runs)
        return cv2.transpose(columns.reshape(self.width, self.height))


def from_segmentation(segmentation: Any, width: int, height: int) -> Rle:
    """Convert any of the three forms of COCO's `segmentation`. Damage is a ValueError."""
    if not 0 < width * height <= limits.PIXELS_PER_IMAGE:
        raise ValueError(f"its image's size is unknown or past {limits.PIXELS_PER_IMAGE:,} pixels")
    if isinstance(segmentation, list):
        return _from_polygons(segmentation, width, height)
    if not isinstance(segmentation, dict):
        raise ValueError("it is neither polygons nor RLE")
    if segmentation.get("size") != [height, width]:
        raise ValueError(f"its RLE's size is not the image's, [{height}, {width}]")
    if isinstance(counts := segmentation.get("counts"), str):
        Rle(width, height, counts).runs()
        return Rle(width, height, counts)
    runs = _checked(_numbers(counts), width, height).astype(np.int64)
    return Rle(width, height, _framedex.compress_runs(runs.tolist()))


def _from_polygons(polygons: list[Any], width: int, height: int) -> Rle:
    for polygon in polygons:  # The rows of a boolean mask would pass for points at 0 and 1.
        if isinstance(polygon, list) and polygon and isinstance(polygon[0], bool):
            raise ValueError(_NOT_NUMBERS)
    try:
        return Rle(width, height, _framedex.encode_polygons(polygons, width, height, limits.PIXELS_PER_OUTLINE))
    except TypeError:
        raise ValueError(_NOT_NUMBERS) from None


def _numbers(values: Any) -> np.ndarray:
    numbers = np.asarray(values)
    if numbers.ndim != 1 or numbers.dtype.kind not in "if":
        raise ValueError(_NOT_NUMBERS)
    return numbers.astype(np.float64, copy=False)


def _checked(runs: np.ndarray, width: int, height: int) -> np.ndarray:
    pixels = width * height
    if not ((runs >= 0) & (runs <= pixels)).all() or (runs % 1).any() or runs.sum() != pixels:
        raise ValueError(f"its runs do not add up to {width} x {height} pixels")
    return runs
