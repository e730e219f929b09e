"""Reading PNGs through libdeflate, which inflates a mask some twenty times as fast as zlib.

The usual kinds are decoded here. Any other is checked here and then goes to Pillow, which passes over most damage.
"""

import struct
import time
import zlib
from collections.abc import Iterator
from enum import Enum
from itertools import chain
from typing import Any

import deflate
import numpy as np

import _framedex
from indexer import limits
from indexer.errors import damaged_image
from indexer.media.effort import effort

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_START = SIGNATURE + b"\0\0\0\rIHDR"
_HEADER = struct.Struct(">II5sI")
_PLAIN = b"\0\0\0"  # deflated, filtered as usual and not interlaced
_PALETTE = 3
_CHANNELS = {0: 1, 2: 3, _PALETTE: 1, 4: 2, 6: 4}  # by colour type
# The passes of an interlaced file: the first column and row of each, and its steps across and down.
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_LAST_FILTER = 4
_MOST_INFLATION = 1032  # A deflated byte cannot stand for more.


class Kind(Enum):
    """Bits per value, and PNG's colour type."""

    BLACK_AND_WHITE = 1, 0
    GREY = 8, 0
    GREY_16 = 16, 0
    RGB = 8, 2
    PALETTE = 8, 3

    def __init__(self, depth: int, colours: int) -> None:
        self.header = bytes([depth, colours]) + _PLAIN
        self.bits_per_pixel = depth * _CHANNELS[colours]


def decode_png(data: bytes, path: str, kind: Kind) -> np.ndarray | None:
    """Decode a PNG to its stored values (height, width), or (height, width, 3) for RGB. Black and white are 0 and 255.

    None unless it is a sound PNG of that kind. `open_image` then reads it or names the fault.
    """
    if not (header := _header(data)) or header[2] != kind.header:
        return None
    width, height, _ = header
    if width * height > limits.PIXELS_PER_IMAGE:
        return None
    start = time.perf_counter()
    stored = _inflated(_framedex.png_image_data(data), height * _row_bytes(width, kind.bits_per_pixel))
    values = _framedex.png_values(stored, height, width, kind.bits_per_pixel) if stored else None
    effort.decoding_s += time.perf_counter() - start
    return values


def size_of(data: bytes, path: str) -> tuple[int, int]:
    """Return a PNG's width and height. Its first bytes are enough."""
    return _sound_header(data, path)[:2]


def exif_of(data: bytes, path: str) -> bytes:
    """Return a PNG's EXIF data, which is empty if it has none."""
    return next((bytes(body) for _, body in _chunks(data, path, b"eXIf")), b"")


def checked_copy(data: bytes, path: str) -> bytes:
    """Return a PNG with the same stored values and nothing else, or raise `UnreadableFile` if they are damaged.

    The copy has no metadata, since Pillow refuses a large text or profile. Nor is it compressed, so that the rows
    are inflated only once.
    """
    width, height, (depth, colours, *_, is_interlaced) = _sound_header(data, path)
    bodies: dict[bytes, list[memoryview]] = {b"IHDR": [], b"PLTE": [], b"IDAT": []}
    for name, body in _chunks(data, path, *bodies):
        bodies[name].append(body)
    if colours == _PALETTE and not bodies[b"PLTE"]:
        raise damaged_image(path, "its palette is missing")
    passes = [
        (len(range(top, height, down)), _row_bytes(len(range(left, width, across)), depth * _CHANNELS[colours]))
        for left, top, across, down in (_ADAM7 if is_interlaced else [(0, 0, 1, 1)])
        if left < width
    ]
    rows = deflate.zlib_compress(_checked_rows(b"".join(bodies[b"IDAT"]), passes, path), 0)
    kept = [_chunk(name, body) for name in (b"IHDR", b"PLTE") for body in bodies[name][:1]]
    return b"".join(chain([SIGNATURE], *kept, _chunk(b"IDAT", rows), _chunk(b"IEND", b"")))


def _chunk(name: bytes, body: Any) -> tuple[bytes, ...]:
    """Return the parts of a chunk whose `body` is any bytes-like object."""
    return len(body).to_bytes(4), name, body, deflate.crc32(body, deflate.crc32(name)).to_bytes(4)


def _header(data: bytes) -> tuple[int, int, bytes] | None:
    """Return the width, the height and the five bytes that give the kind, or None without a sound PNG header."""
    if len(data) < len(_START) + _HEADER.size or not data.startswith(_START):
        return None
    width, height, kind, checksum = _HEADER.unpack_from(data, len(_START))
    is_possible = width and height and kind[0] in (1, 2, 4, 8, 16) and kind[1] in _CHANNELS
    return (width, height, kind) if is_possible and checksum == zlib.crc32(data[12:29]) else None


def _sound_header(data: bytes, path: str) -> tuple[int, int, bytes]:
    if header := _header(data):
        return header
    raise damaged_image(path, "its header is damaged")


def _chunks(data: bytes, path: str, *names: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the name and the body of each chunk with one of the `names`, once its checksum holds."""
    rest = memoryview(data)[len(SIGNATURE) :]
    while len(rest) >= (end := 8 + int.from_bytes(rest[:4])) + 4:
        name = bytes(rest[4:8])
        if name == b"IEND":
            return
        if name in names:
            if deflate.crc32(rest[4:end]) != int.from_bytes(rest[end : end + 4]):
                raise damaged_image(path, "it fails its checksums")
            yield name, rest[8:end]
        rest = rest[end + 4 :]
    raise damaged_image(path, "it is cut off")


def _row_bytes(width: int, bits_per_pixel: int) -> int:
    """Return the length of a stored row, which begins with its filter's number."""
    return 1 + -(-width * bits_per_pixel // 8)


def _inflated(compressed: bytes | np.ndarray, most_bytes: int) -> bytearray | None:
    """Return None if the data is cut off, fails its Adler-32 or is longer than `most_bytes`."""
    if not len(compressed):
        return None
    try:
        return deflate.zlib_decompress(compressed, min(most_bytes, _MOST_INFLATION * len(compressed)))
    except deflate.DeflateError:
        return None


def _checked_rows(compressed: bytes, passes: list[tuple[int, int]], path: str) -> memoryview:
    """Inflate the rows. Each of the `passes` is a number of rows and their length."""
    size = sum(count * length for count, length in passes)
    stored = _inflated(compressed, size) or _inflated(compressed, 2 * size)  # Some encoders write too much.
    if stored is None:
        raise damaged_image(path, "its compressed data is damaged")
    if len(stored) < size:
        raise damaged_image(path, "its last rows are missing")
    start = 0
    for count, length in passes:
        if max(stored[start : start + count * length : length], default=0) > _LAST_FILTER:
            raise damaged_image(path, "a row has an unknown filter")
        start += count * length
    return memoryview(stored)[:size]
