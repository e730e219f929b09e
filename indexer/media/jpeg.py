"""The structure of a JPEG file's header."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

START = b"\xff\xd8"
SCAN = 0xDA

_MARKER = re.compile(rb"\xff[^\x00\xff]")
_METADATA = {*range(0xE0, 0xF0), 0xFE} - {0xEE}  # Adobe's segment says how the colours are stored.
_SEQUENTIAL = {0xC0, 0xC1}
_FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}


class FrameHeader(NamedTuple):
    """A block is the unit of coding, with all its colours. `size_at` is where the file holds height and width."""

    width: int
    height: int
    block_width: int
    block_height: int
    size_at: int
    is_sequential: bool


def header_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """(marker, start, stop) of each segment up to the first scan's header, passing over any stray bytes."""
    stop = len(START)
    while found := _MARKER.search(data, stop):
        marker, start = found[0][1], found.start()
        stop = start + 2 + max(int.from_bytes(data[start + 2 : start + 4]), 2)
        yield marker, start, stop
        if marker == SCAN:
            return


def frame_header(data: bytes) -> FrameHeader:
    for marker, start, stop in header_segments(data):
        if marker in _FRAMES and len(data) >= stop > start + 11:
            height, width = struct.unpack_from(">HH", data, start + 5)
            sampling = data[start + 11 : stop : 3] if data[start + 9] > 1 else b"\x11"
            block = 8 * (max(sampling) >> 4), 8 * max(each & 15 for each in sampling)
            return FrameHeader(width, height, *block, start + 5, marker in _SEQUENTIAL)
    raise ValueError("the JPEG has no frame header")


def without_metadata(data: bytes) -> bytes:
    """The same pixels, under a header that holds only what decoding needs."""
    parts, stop = [START], len(START)
    for marker, start, stop in header_segments(data):
        if marker not in _METADATA:
            parts.append(data[start:stop])
    return b"".join([*parts, data[stop:]])
