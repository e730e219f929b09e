"""One object's mask in COCO's run-length encoding.

The decoder of pycocotools trusts what it is given, so strings from files are checked and decoded here instead.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

import _framedex
from indexer import limits

_NOT_NUMBERS = "it holds something other than lists of numbers"
_GARBLED = "its RLE string is garbled"
_MOST_GROUPS = 6


class Rle(NamedTuple):
    width: int
    height: int
    counts: str

    def runs(self) -> np.ndarray:
        """Return the lengths of the runs of 0 and 1 in turn, down the columns. Damage is a ValueError."""
        runs = _stored_numbers([self.counts])[0]
        runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()  # Later ones are differences.
        return _checked(runs, self.width, self.height)

    def pixels(self) -> np.ndarray:
        """Decode the mask to uint8 (height, width) of 0 and 1. Damage is a ValueError."""
        if (columns := _framedex.rle_columns(self.counts, self.width, self.height)) is None:
            raise ValueError(f"{_GARBLED}, or its runs do not add up to {self.width} x {self.height} pixels")
        return cv2.transpose(columns)


def extents(masks: Sequence[Rle]) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes (n, 4) and pixel counts of n > 0 masks, without making their pixels. Damage is a ValueError.

    A box ends one past the last pixel, and an empty mask's is four zeros.
    """
    widths, heights, strings = zip(*masks, strict=True)
    width, height = np.array(widths), np.array(heights)
    numbers, ends = _stored_numbers(strings)
    is_odd = np.diff(ends, prepend=0) % 2 == 1
    # Each pair is a run of 0 and the run of 1 after it. A mask that ends in 0 gets an empty run of 1.
    gaps, runs = np.insert(numbers, ends[is_odd], 0).reshape(-1, 2).T
    pair_ends = (ends + np.cumsum(is_odd)) // 2
    counts = np.diff(pair_ends, prepend=0)
    firsts = pair_ends - counts

    def running_sums(values: np.ndarray, first_counts: bool) -> np.ndarray:
        totals = np.cumsum(values)
        return totals - np.repeat(totals[firsts] - first_counts * values[firsts], counts)

    leading = gaps[firsts]
    gaps, runs = running_sums(gaps, first_counts=False), running_sums(runs, first_counts=True)
    gaps[firsts], runs[pair_ends[is_odd] - 1] = leading, 0
    stops = running_sums(gaps + runs, first_counts=True)
    if min(gaps.min(), runs.min()) < 0 or (stops[pair_ends - 1] != width * height).any():
        raise ValueError(f"its runs do not add up to {widths[0]} x {heights[0]} pixels")

    column_height, is_run = np.repeat(height, counts), runs > 0
    (x1, y1), (x2, y2) = np.divmod(stops - runs, column_height), np.divmod(stops - 1, column_height)
    wraps = x2 > x1  # A run that goes on in the next column touches both the bottom and the top.
    y1[wraps], y2[wraps] = 0, column_height[wraps] - 1
    low = [np.minimum.reduceat(np.where(is_run, side, limits.PIXELS_PER_IMAGE), firsts) for side in (x1, y1)]
    high = [np.maximum.reduceat((side + 1) * is_run, firsts) for side in (x2, y2)]
    pixels = np.add.reduceat(runs, firsts)
    return np.stack(low + high, axis=1) * (pixels > 0)[:, None], pixels


def from_pixels(pixels: np.ndarray) -> Rle:
    """Encode a mask that is given as bool (height, width)."""
    down_columns = cv2.transpose(pixels.view(np.uint8)).ravel()
    changes = np.flatnonzero(down_columns[1:] != down_columns[:-1]) + 1
    runs = np.diff(changes, prepend=[0] * (1 + int(down_columns[0])), append=pixels.size)
    return Rle(pixels.shape[1], pixels.shape[0], _framedex.compress_runs(runs.tolist()))


def from_segmentation(segmentation: Any, width: int, height: int, check_string: bool = True) -> Rle:
    """Convert any of the three forms of COCO's `segmentation`. Damage is a ValueError.

    Turn `check_string` off if the result goes to `extents`, which checks many compressed strings at once.
    """
    if not 0 < width * height <= limits.PIXELS_PER_IMAGE:
        raise ValueError(f"its image's size is unknown or past {limits.PIXELS_PER_IMAGE:,} pixels")
    if isinstance(segmentation, list):
        return _from_polygons(segmentation, width, height)
    if not isinstance(segmentation, dict):
        raise ValueError("it is neither polygons nor RLE")
    if segmentation.get("size") != [height, width]:
        raise ValueError(f"its RLE's size is not the image's, [{height}, {width}]")
    if isinstance(counts := segmentation.get("counts"), str):
        if check_string:
            Rle(width, height, counts).runs()
        return Rle(width, height, counts)
    runs = _checked(_numbers(counts), width, height).astype(np.int64)
    return Rle(width, height, _framedex.compress_runs(runs.tolist()))


def _stored_numbers(strings: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers that compressed strings hold, and for each string the position after its last one."""
    # A number is groups of five bits, lowest first. Bit 32 says that more follow, and the last group is signed.
    codes = np.frombuffer("".join(strings).encode(), np.uint8) - np.uint8(ord("0"))
    string_ends = np.cumsum(list(map(len, strings)))
    if not all(strings) or codes.max() >= 64 or codes[string_ends - 1].max() >= 32:
        raise ValueError(_GARBLED)
    lasts = np.flatnonzero(codes < 32)
    numbers = (codes[lasts].astype(np.int64) ^ 16) - 16
    longer, back = np.flatnonzero(codes[lasts - 1] >= 32), 1
    while len(longer):
        if back == _MOST_GROUPS:
            raise ValueError(_GARBLED)
        numbers[longer] = numbers[longer] << 5 | codes[lasts[longer] - back] & 31
        back += 1
        longer = longer[codes[lasts[longer] - back] >= 32]
    return numbers, np.searchsorted(lasts, string_ends)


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
