"""JPEGs that can be cut without decoding.

A restart marker lets a decoder start afresh. With one every few blocks, and a whole number of them per row of blocks,
the picture falls into tiles, and any rectangle of tiles is a JPEG again once it has a header and renumbered markers.

A tiled entry is `_PREFIX`, then uint32 (rows, columns + 1) offsets of the tiles in the JPEG, then the JPEG.
"""

import math
import shutil
import struct
import subprocess
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from indexer.errors import FramedexError, UnreadableFile
from indexer.media import jpeg
from indexer.media.pictures import SMALLEST_REDUCED, Picture, Region, Scratch, damaged, decode_jpeg, pixel_buffer

# The picture's width and height, a tile's, the columns of tiles, and where the header holds the picture's size.
_PREFIX = struct.Struct("<6I")
_TILE_WIDTH = 64  # Narrower tiles waste fewer pixels, and each costs about eight bytes.
_FIRST_RESTART = 0xD0
_GARBLED = "its entry in the pack is garbled"
_JPEGTRAN_S = 120


def find_jpegtran() -> str:
    if (program := shutil.which("jpegtran")) is None:
        raise FramedexError(
            "Packing needs libjpeg-turbo's jpegtran. Install it with `apt install libjpeg-turbo-progs`, "
            "`dnf install libjpeg-turbo-utils` or `conda install -c conda-forge libjpeg-turbo`."
        )
    return program


def tiled_entry(data: bytes, path: str) -> tuple[bytes, int] | None:
    """The entry and the length of its head, which ends where the tiles begin. None if it must stay as it is."""
    try:
        picture = Picture(data, path)
        if not picture.is_plain_jpeg or picture.orientation() != 1:
            return None
        frame = jpeg.frame_header(data)
        blocks, rows = -(-frame.width // frame.block_width), -(-frame.height // frame.block_height)
        interval = _nearest_divisor(blocks, _TILE_WIDTH / frame.block_width)
        rewritten = _with_restarts(data, interval)
        # libjpeg smooths a progressive file that lacks its last scans, and would not smooth the rewritten one.
        if not frame.is_sequential and not np.array_equal(picture.decode(), Picture(rewritten, path).decode()):
            return None
        offsets = _tile_offsets(rewritten, rows, blocks // interval)
    except (UnreadableFile, ValueError, subprocess.SubprocessError):  # The loader names the fault if it meets it.
        return None
    tile, size_at = (interval * frame.block_width, frame.block_height), jpeg.frame_header(rewritten).size_at
    table = _PREFIX.pack(frame.width, frame.height, *tile, blocks // interval, size_at) + offsets.tobytes()
    return table + rewritten, len(table) + int(offsets[0, 0])


def _nearest_divisor(number: int, ideal: float) -> int:
    return min((n for n in range(1, number + 1) if number % n == 0), key=lambda n: abs(math.log(n / ideal)))


def _with_restarts(data: bytes, interval: int) -> bytes:
    command = [find_jpegtran(), "-copy", "none", "-optimize", "-restart", f"{interval}B"]
    return subprocess.run(command, input=data, capture_output=True, check=True, timeout=_JPEGTRAN_S).stdout


def _tile_offsets(data: bytes, rows: int, columns: int) -> np.ndarray:
    *_, (_, _, first) = jpeg.header_segments(data)
    scan = np.frombuffer(data, np.uint8, offset=first)
    ends = first + 2 + np.flatnonzero((scan[:-1] == 0xFF) & (scan[1:] != 0))  # Data follows its own 0xFF with 0.
    if len(ends) != rows * columns:
        raise ValueError("the markers do not divide the picture into tiles")
    bounds = np.concatenate([[first], ends])
    return bounds[np.arange(rows)[:, None] * columns + np.arange(columns + 1)].astype("<u4")


class TiledPicture(Picture):
    """A picture that reads and decodes only the tiles that a region touches, to the same pixels as the whole.

    `read(offset, length)` gives bytes of the entry.
    """

    is_plain_jpeg = True

    def __init__(self, read: Callable[[int, int], bytes], head_length: int, path: str) -> None:
        self._read, self.path, head = read, path, read(0, head_length)
        self.width, self.height, self._tile_width, self._tile_height, columns, self._size_at = _PREFIX.unpack_from(head)
        try:
            shape = -(-self.height // self._tile_height), columns + 1
            self._offsets = np.ndarray(shape, "<u4", head, _PREFIX.size)
        except (TypeError, ZeroDivisionError):
            raise damaged(path, _GARBLED) from None
        self._start = _PREFIX.size + self._offsets.nbytes
        self._header = head[self._start :]

    @property
    def data(self) -> bytes:  # type: ignore[override]
        return self._read(self._start, int(self._offsets[-1, -1]))

    def decoding(
        self, region: Region, step: int, grey: bool, scratch: Scratch
    ) -> tuple[Callable[[], object], np.ndarray]:
        left, top, right, bottom = region
        columns, x, width = _tiles_covering(left, right, step, self._tile_width, self.width)
        rows, y, height = _tiles_covering(top, bottom, step, self._tile_height, self.height)
        try:
            window = (
                self.data if (width, height) == (self.width, self.height) else self._cut(rows, columns, width, height)
            )
        except (IndexError, struct.error):
            raise damaged(self.path, _GARBLED) from None
        out, x, y = pixel_buffer(width, height, step, grey, scratch), x // step, y // step
        return partial(self._decode_into, out, window, step), out[top - y : bottom - y, left - x : right - x]

    def _decode_into(self, out: np.ndarray, data: bytes | bytearray, step: int) -> None:
        try:
            decode_jpeg(data, out, step)
        except ValueError as error:
            raise damaged(self.path, f"{_GARBLED}: {error}") from None

    def _cut(self, rows: range, columns: range, width: int, height: int) -> bytearray:
        bounds = self._offsets[rows.start : rows.stop, columns.start : columns.stop + 1]
        starts, stops = bounds[:, 0].tolist(), bounds[:, -1].tolist()
        first = starts[0]
        band = memoryview(self._read(self._start + first, stops[-1] - first))
        pieces = [band[start - first : stop - first] for start, stop in zip(starts, stops, strict=True)]
        window = bytearray().join([self._header, *pieces])
        struct.pack_into(">HH", window, self._size_at, height, width)
        ends = (bounds[:, 1:] - bounds[:, :-1]).cumsum()
        np.frombuffer(window, np.uint8, offset=len(self._header) - 1)[ends] = _restart_markers(len(ends))
        window[-2:] = jpeg.END
        return window


@lru_cache(maxsize=1024)
def _restart_markers(count: int) -> np.ndarray:
    return np.frombuffer(bytes(range(_FIRST_RESTART, _FIRST_RESTART + 8)) * (count // 8 + 1), np.uint8, count)


def _tiles_covering(low: int, high: int, step: int, tile: int, limit: int) -> tuple[range, int, int]:
    """The tiles along one axis, and their first pixel and length.

    Colour is interpolated between samples, so a cut's outermost pixels differ and it has to reach further. libjpeg
    also treats very narrow pictures differently.
    """
    high = min(max((high + 2) * step, SMALLEST_REDUCED), limit)
    low = max(min((low - 2) * step, high - max(SMALLEST_REDUCED, 6 * step)), 0)
    tiles = range(low // tile, -(-high // tile))
    return tiles, tiles.start * tile, min(tiles.stop * tile, limit) - tiles.start * tile
