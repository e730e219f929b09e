"""Masks of object ids: decoding one, and measuring its objects."""

from functools import cache

import numpy as np

from indexer.errors import UnreadableFile
from indexer.media.pictures import open_image
from indexer.media.png import Kind, decode_png

VOID = 255
LEAST_WHITE = 128
VISIBLE_ABOVE_PIXELS = 10


def decode_mask(data: bytes, path: str) -> np.ndarray:
    """Decode a mask to each pixel's id, uint8 (height, width). 0 is background; see `object_pixels` for 255."""
    return decode_ids(data, path)[0]


def object_pixels(ids: np.ndarray, track: int) -> np.ndarray:
    """Return which pixels belong to a track.

    255 is void, except in black and white masks. Their one object is track 0, which has the lighter half of the greys.
    """
    return ids == track if track else ids >= LEAST_WHITE


def measure(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the n ids other than 0, their boxes (n, 4), which end one past the last pixel, and their pixel counts."""
    runs = Runs(ids)
    return runs.ids, runs.boxes, runs.pixels


class Runs:
    """A mask as runs of equal pixels along its rows. A row has only a few, so one pass leaves little to look at.

    Attributes:
        x, y, lengths, values: Each run's first pixel, length and id, in reading order. Background has runs too.
        ids, boxes, pixels: The objects, as `measure` returns them.
    """

    def __init__(self, mask: np.ndarray) -> None:
        begins_run = np.ones(mask.shape, bool)
        np.not_equal(mask[:, 1:], mask[:, :-1], out=begins_run[:, 1:])
        starts = np.flatnonzero(begins_run)
        self.lengths, self.values = np.diff(starts, append=mask.size), mask.ravel()[starts]
        self.y, self.x = np.divmod(starts, mask.shape[1])

        order = np.argsort(self.values, kind="stable")[np.count_nonzero(self.values == 0) :]
        x, y, lengths = self.x[order], self.y[order], self.lengths[order]
        self.ids, firsts = np.unique(self.values[order], return_index=True)
        low = [np.minimum.reduceat(side, firsts) for side in (x, y)]
        high = [np.maximum.reduceat(side, firsts) for side in (x + lengths, y + 1)]
        self.boxes, self.pixels = np.stack(low + high, axis=1), np.add.reduceat(lengths, firsts)


def decode_ids(data: bytes, path: str) -> tuple[np.ndarray, bool]:
    """Return the ids, and whether they were shades of grey rather than palette entries."""
    for kind in (Kind.PALETTE, Kind.GREY):
        if (ids := decode_png(data, path, kind)) is not None:
            return ids, kind is Kind.GREY
    with open_image(data, path) as image:
        mode = image.mode
        pixels = np.asarray(image.convert("L") if mode == "1" else image)
    if mode in ("RGB", "RGBA"):
        return _from_colours(pixels[..., :3], path)
    if pixels.ndim == 3:
        pixels = pixels[..., 0]
    if mode in ("CMYK", "F") or (pixels.dtype != np.uint8 and not 0 <= pixels.min() <= pixels.max() <= VOID):
        raise UnreadableFile(path, "damaged_file", "its pixels are not ids from 0 to 255; save it as a palette PNG")
    return np.ascontiguousarray(pixels, np.uint8), not mode.startswith("P")


def _from_colours(pixels: np.ndarray, path: str) -> tuple[np.ndarray, bool]:
    packed = pixels.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    colours, palette = np.unique(packed), _voc_palette()
    unknown = [colour for colour in colours.tolist() if colour not in palette]
    if not unknown:
        ids = np.array([palette[colour] for colour in colours.tolist()], np.uint8)
        return ids[np.searchsorted(colours, packed)], not ids.any()
    if (pixels == pixels[..., :1]).all():
        return np.ascontiguousarray(pixels[..., 0]), True
    reason = f"it is an RGB image whose colour #{unknown[0]:06x} is not in the Pascal VOC palette"
    raise UnreadableFile(path, "damaged_file", f"{reason}; save the ids as a palette PNG")


@cache
def _voc_palette() -> dict[int, int]:
    """Return the id of each 0xRRGGBB.

    An id's bits are dealt to red, green and blue in turn, from their top bit down.
    """
    palette = {}
    for value in range(256):
        rgb = [sum((value >> (3 * turn + channel) & 1) << (7 - turn) for turn in range(3)) for channel in range(3)]
        palette[int.from_bytes(rgb)] = value
        palette[int.from_bytes(191 if level == 192 else level for level in rgb)] = value  # As DAVIS rounds it.
    return palette
