"""Masks of object ids: decoding one, and turning a sequence's masks into tracks."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache

import numpy as np

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files, join
from indexer.media.pictures import open_image
from indexer.media.png import Kind, decode_png
from indexer.parsing.frames import by_number, first_size
from indexer.records import Frames, Track

VOID = 255
_VISIBLE_ABOVE_PIXELS = 10
_MOST_GREY_IDS = 64


def decode_mask(data: bytes, path: str) -> np.ndarray:
    """Decode a mask to each pixel's id, uint8 (height, width). 0 is background; see `object_pixels` for 255."""
    return _decode(data, path)[0]


def object_pixels(ids: np.ndarray, track: int) -> np.ndarray:
    """Return which pixels belong to a track.

    255 is void, except in black and white masks, whose one object is track 0.
    """
    return ids == (track or VOID)


def measure(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the n ids other than 0, their boxes (n, 4), which end one past the last pixel, and their pixel counts."""
    # A mask has a few runs of equal pixels per row, so after one pass there is little left to look at.
    begins_run = np.ones(ids.shape, bool)
    np.not_equal(ids[:, 1:], ids[:, :-1], out=begins_run[:, 1:])
    starts = np.flatnonzero(begins_run)
    lengths, values = np.diff(starts, append=ids.size), ids.ravel()[starts]
    starts, lengths, values = (each[values != 0] for each in (starts, lengths, values))
    found, owner = np.unique(values, return_inverse=True)
    y, x = np.divmod(starts, ids.shape[1])
    low, high = np.full((len(found), 2), ids.size), np.zeros((len(found), 2), np.int64)
    np.minimum.at(low, owner, np.stack([x, y], axis=1))
    np.maximum.at(high, owner, np.stack([x + lengths, y + 1], axis=1))
    return found, np.hstack([low, high]), np.bincount(owner, lengths, len(found)).astype(np.int64)


class NumberedMasks:
    """The masks of a folder whose names are frame numbers."""

    def __init__(self, files: Files, folder: str) -> None:
        self._files, self._folder = files, folder
        self._names = by_number(files.names(folder, ".png"))

    @property
    def numbers(self) -> list[int]:
        return sorted(self._names)

    def report_gaps(self, frames: Frames) -> None:
        """Report the frames without a mask. Call it for the splits in which every frame should have one."""
        if missing := len(frames) - len(self._names):
            message = f"{missing} of {len(frames)} frames have no mask, and so no boxes; restore the masks"
            self._files.report("missing_file", message, self._folder)

    def tracks(self, frames: Frames, categories: Mapping[int, str]) -> list[Track]:
        """Return the tracks, with a box wherever an object has pixels.

        It also gives `frames` the paths of the masks that could be read.
        """
        rows: dict[int, list[tuple[int, ...]]] = defaultdict(list)
        sizes = np.tile(np.asarray(frames.size or (0, 0)), (len(frames), 1))
        frames.size, frames.mask_paths = sizes, [None] * len(frames)
        all_grey = True
        for position, number in enumerate(np.asarray(frames.numbers).tolist()):
            if number not in self._names:
                continue
            path = join(self._folder, self._names[number])
            try:
                ids, is_grey = _decode(self._files.read(path, limits.BYTES_PER_IMAGE), path)
                found, boxes, pixels = measure(ids)
                _check_sharp(len(found), is_grey, path)
                if tuple(sizes[position]) != ids.shape[::-1]:
                    sizes[position] = self._agreed_size(frames, position, ids, path)
            except UnreadableFile as error:
                self._files.report_unreadable(error)
                continue
            frames.mask_paths[position] = path
            all_grey &= is_grey
            for value, box, count in zip(found.tolist(), boxes.tolist(), pixels.tolist(), strict=True):
                rows[value].append((position, count, *box))

        void = rows.pop(VOID, None)
        if void and all_grey and not rows:
            rows[0] = void
        if not rows and any(frames.mask_paths):
            message = "its masks hold only background and void; give objects the ids 1 to 254"
            self._files.report("no_objects", message, self._folder, severity="warning")
        return [_track(value, np.array(own), categories.get(value)) for value, own in rows.items()]

    def _agreed_size(self, frames: Frames, position: int, ids: np.ndarray, path: str) -> tuple[int, int]:
        """Return the mask's (width, height), once its own frame is known not to contradict it."""
        height, width = ids.shape
        size = first_size(self._files, Frames([frames.paths[position]], np.asarray(frames.exists)[position]))
        if size and size != (width, height):
            reason = f"the mask is {width} x {height} and its frame {size[0]} x {size[1]}; bring them to one size"
            raise UnreadableFile(path, "size_mismatch", reason)
        return width, height


def _track(value: int, rows: np.ndarray, category: str | None) -> Track:
    return Track(rows[:, 2:], rows[:, 0], value, category, obscured=rows[:, 1] <= _VISIBLE_ABOVE_PIXELS)


def _check_sharp(count: int, is_grey: bool, path: str) -> None:
    if is_grey and count > _MOST_GREY_IDS:
        reason = f"it has {count} shades of grey, so it was blurred or compressed; save the ids as a palette PNG"
        raise UnreadableFile(path, "damaged_file", reason)


def _decode(data: bytes, path: str) -> tuple[np.ndarray, bool]:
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
