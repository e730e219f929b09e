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
_HEADER = struct.Struct(">IIBB3sI")
_PLAIN = b"\0\0\0"  # deflated, filtered as usual and not interlaced


class Kind(Enum):
    """Bits per value, and PNG's colour type."""

    BLACK_AND_WHITE = 1, 0
    GREY = 8, 0
    GREY_16 = 16, 0
    RGB = 8, 2
    PALETTE = 8, 3


def decode_png(data: bytes, path: str, kind: Kind) -> np.ndarray | None:
    """The stored values (height, width), or (height, width, 3) for RGB. Black and white are 0 and 255.

    None unless it is a sound PNG of that kind, and Pillow then reads it or names the fault. Damage that Pillow would
    pass over is an `UnreadableFile`.
    """
    if len(data) < len(_START) + _HEADER.size or not data.startswith(_START):
        return None
    width, height, *stored_kind, methods, checksum = _HEADER.unpack_from(data, len(_START))
    if tuple(stored_kind) != kind.value or methods != _PLAIN or checksum != zlib.crc32(data[12:29]):
        return None
    if not 0 < width * height <= limits.PIXELS_PER_IMAGE:
        return None
    start = time.perf_counter()
    rows = _rows(data, path, height, width, bits=kind.value[0] * (3 if kind is Kind.RGB else 1))
    values = None if rows is None else _values(rows, width, kind)
    effort.decoding_s += time.perf_counter() - start
    return values


def _rows(data: bytes, path: str, height: int, width: int, bits: int) -> np.ndarray | None:
    """(height, bytes per row) uint8. Inflating checks the data against its Adler-32."""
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
    return _framedex.png_unfiltered(stored, height, row_bytes, max(bits // 8, 1))


def _check_chunks(data: bytes, path: str) -> None:
    try:
        with Image.open(io.BytesIO(data)) as image:
            image.verify()
    except (OSError, ValueError, SyntaxError):
        raise damaged_image(path, "it fails its checksums") from None


def _values(rows: np.ndarray, width: int, kind: Kind) -> np.ndarray:
    if kind is Kind.BLACK_AND_WHITE:
        return np.unpackbits(rows, axis=1, count=width) * np.uint8(255)
    if kind is Kind.GREY_16:
        return rows.view(">u2").astype(np.uint16)
    return rows.reshape(len(rows), width, 3) if kind is Kind.RGB else rows
