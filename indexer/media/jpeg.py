"""The structure of a JPEG file: what its header says, and whether its pixels are all there."""

import re
import struct
from collections.abc import Iterator
from functools import cache

import numpy as np
import simplejpeg

import _framedex

START = b"\xff\xd8"
SCAN = 0xDA

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")  # Those left out begin no segment.
_METADATA = {*range(0xE0, 0xF0), 0xFE} - {0xEE}  # Adobe's segment says how the colours are stored.
_HUFFMAN_TABLES = 0xC4
_FRAMES = {*range(0xC0, 0xD0)} - {_HUFFMAN_TABLES, 0xC8, 0xCC}
_ARITHMETIC = {marker for marker in _FRAMES if marker > 0xC8}
_LOSSLESS = {0xC3, 0xC7, 0xCB, 0xCF}
_EXIF_SEGMENT, _EXIF_START = 0xE1, b"Exif\0\0"
_ORIENTATION_TAG = 0x0112


def header_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield (marker, start, stop) of each segment up to the first scan's header, passing over any stray bytes."""
    stop = len(START)
    while found := _MARKER.search(data, stop):
        marker, start = found[0][1], found.start()
        stop = start + 2 + max(int.from_bytes(data[start + 2 : start + 4]), 2)
        yield marker, start, stop
        if marker == SCAN:
            return


def is_lossless(data: bytes) -> bool:
    """Return whether the JPEG stores predicted pixels in place of blocks. libjpeg cannot scale those down."""
    return _frame_marker(data) in _LOSSLESS


def may_be_turned(data: bytes) -> bool:
    """Return False if the JPEG's EXIF data has no orientation but the upright one. It is far quicker than Pillow."""
    for marker, start, stop in header_segments(data):
        if marker == _EXIF_SEGMENT and data.startswith(_EXIF_START, start + 4):
            tiff = memoryview(data)[start + 4 + len(_EXIF_START) : stop]
            order = "<" if tiff[:2] == b"II" else ">"
            try:
                (directory,) = struct.unpack_from(f"{order}I", tiff, 4)
                (count,) = struct.unpack_from(f"{order}H", tiff, directory)
                entries = struct.iter_unpack(f"{order}H6xH2x", tiff[directory + 2 : directory + 2 + 12 * count])
            except struct.error:  # Pillow decides what is left of damaged metadata.
                return True
            return dict(entries).get(_ORIENTATION_TAG, 1) != 1
    return False


def find_damage(data: bytes) -> str | None:
    """Return why the JPEG has lost pixels, which Pillow would fill in. None if it is sound or only bends the rules."""
    if damage := _framedex.jpeg_damage(START + _standard_tables() + data[len(START) :]):
        return damage
    if _frame_marker(data) in _ARITHMETIC:  # Only libjpeg follows these codes, and it gives only its first complaint.
        try:
            simplejpeg.decode_jpeg(_without_metadata(data), "GRAY")
        except ValueError as complaint:
            return str(complaint) if "Corrupt" in str(complaint) else None
    return None


def _frame_marker(data: bytes) -> int | None:
    return next((marker for marker, _, _ in header_segments(data) if marker in _FRAMES), None)


@cache
def _standard_tables() -> bytes:
    """Return the Huffman tables that hold unless a file has its own. Frames of Motion JPEG have none."""
    data = simplejpeg.encode_jpeg(np.zeros((1, 1, 3), np.uint8))
    return b"".join(data[start:stop] for marker, start, stop in header_segments(data) if marker == _HUFFMAN_TABLES)


def _without_metadata(data: bytes) -> bytes:
    """Return the JPEG with only the header segments that decoding needs."""
    parts, stop = [START], len(START)
    for marker, start, stop in header_segments(data):
        if marker not in _METADATA:
            parts.append(data[start:stop])
    return b"".join([*parts, data[stop:]])
