"""JPEGs that can be cut without decoding.

A restart marker lets a decoder start afresh. With one every few blocks, and a whole number of them per row of blocks,
the picture falls into tiles, and any rectangle of tiles is a JPEG again once it has a header and renumbered markers.

A tiled entry is `_PREFIX`, then uint32 (rows, columns + 1) offsets of the tiles in the JPEG, then the JPEG.
`native/tiles.hpp` does the cutting.
"""

import math
import shutil
import struct
import subprocess

import numpy as np

from indexer.errors import FramedexError, UnreadableFile, damaged_image
from indexer.media import jpeg
from indexer.media.pictures import Picture

# The picture's width and height, a tile's, the columns of tiles, and where the header holds the picture's size.
_PREFIX = struct.Struct("<6I")
_TILE_WIDTH = 64  # Narrower tiles waste fewer pixels, and each costs about eight bytes.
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
    """The JPEG of a tiled entry. It was sound when it was packed, so any complaint about it means damage."""

    def __init__(self, entry: bytes, path: str) -> None:
        try:
            _, height, _, tile_height, columns, _ = _PREFIX.unpack_from(entry)
            offsets = -(-height // tile_height) * (columns + 1)
            super().__init__(entry[_PREFIX.size + 4 * offsets :], path)
        except (struct.error, ZeroDivisionError, UnreadableFile):
            raise damaged_image(path, _GARBLED) from None

    def decode(self, *, step: int = 1, grey: bool = False) -> np.ndarray:
        try:
            return self._decode_strictly(step, grey)
        except ValueError as error:
            raise damaged_image(self.path, f"{_GARBLED}: {error}") from None
