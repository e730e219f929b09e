"""Reading the usual kinds of PNG through libdeflate, which inflates a mask some twenty times as fast as zlib."""

import io
import struct
import time
import zlib
from enum import Enum

import deflate
import numpy as np
from PIL import Image

import _framedex
from indexer import limits
from indexer.errors import damaged_image
from indexer.media.effort import effort

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_HEADER = struct.Struct(">II5sI")
_PLAIN = b"\0\0\0"  # deflated, filtered as usual and not interlaced


class Kind(Enum):
    """Bits per value, and PNG's colour type."""

    BLACK_AND_WHITE = 1, 0
    GREY = 8, 0
    GREY_16 = 16, 0
    RGB = 8, 2
    PALETTE = 8, 3

    def __init__(self, depth: int, colours: int) -> None:
        self.header = bytes([depth, colours]) + _PLAIN
        self.bits_per_pixel = depth * (3 if colours == 2 else 1)


def decode_png(data: bytes, path: str, kind: Kind) -> np.ndarray | None:
    """Decode a PNG to its stored values (height, width), or (height, width, 3) for RGB. Black and white are 0 and 255.

    None unless it is a sound PNG of that kind, and Pillow then reads it or names the fault. Damage that Pillow would
    pass over is an `UnreadableFile`.
    """
    if len(data) < len(_START) + _HEADER.size or not data.startswith(_START):
        return None
    width, height, header, checksum = _HEADER.unpack_from(data, len(_START))
    if header != kind.header or checksum != zlib.crc32(data[12:29]):
        return None
    if not 0 < width * height <= limits.PIXELS_PER_IMAGE:
        return None
    start = time.perf_counter()
    values = _values(data, path, height, width, kind.bits_per_pixel)
    effort.decoding_s += time.perf_counter() - start
    return values


def _values(data: bytes, path: str, height: int, width: int, bits: int) -> np.ndarray | None:
    """Inflate and unfilter the rows, of `bits` per pixel. Inflating checks the data's Adler-32."""
    row_bytes, compressed = -(-width * bits // 8), _framedex.png_image_data(data)
    if not len(compressed):
        return None
    try:
        stored = deflate.zlib_decompress(compressed, height * (1 + row_bytes))
    except deflate.DeflateError:  # It may only be that the encoder wrote too much.
        _check_chunks(data, path)
        return None
    if len(stored) < height * (1 + row_bytes):
        raise damaged_image(path, "its last rows are missing")
    return _framedex.png_values(stored, height, width, bits)


def _check_chunks(data: bytes, path: str) -> None:
    try:
        with Image.open(io.BytesIO(data)) as image:
            image.verify()
    except (OSError, ValueError, SyntaxError):
        raise damaged_image(path, "it fails its checksums") from None
