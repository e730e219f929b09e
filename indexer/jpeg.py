"""The structure of a JPEG file's header."""

import re
from collections.abc import Iterator

START, END = b"\xff\xd8", b"\xff\xd9"
SCAN = 0xDA

_MARKER = re.compile(rb"\xff[^\x00\xff]")
_METADATA = {*range(0xE0, 0xF0), 0xFE} - {0xEE}  # Adobe's segment says how the colours are stored.


def header_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """(marker, start, stop) of each segment up to the first scan's header, passing over any stray bytes."""
    stop = len(START)
    while found := _MARKER.search(data, stop):
        marker, start = found[0][1], found.start()
        stop = start + 2 + max(int.from_bytes(data[start + 2 : start + 4]), 2)
        yield marker, start, stop
        if marker == SCAN:
            return


def without_metadata(data: bytes) -> bytes:
    """The same pixels, under a header that holds only what decoding needs."""
    parts, stop = [START], len(START)
    for marker, start, stop in header_segments(data):
        if marker not in _METADATA:
            parts.append(data[start:stop])
    return b"".join([*parts, data[stop:]])
