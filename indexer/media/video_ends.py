"""Telling a cut-off video by the size that its container states. FFmpeg just ends early on most of them."""

import re
import struct
from typing import TYPE_CHECKING

from indexer.media.video_file import VideoFile

if TYPE_CHECKING:
    from av import VideoStream

_HEAD_BYTES = 2**12
_TS_PACKET_BYTES = (188, 192, 204)
_AVI_PART_BYTES = 2**30
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_FLV_SIZE = re.compile(rb"filesize\0(.{8})", re.DOTALL)
_ASF_SIZE = re.compile(rb"\xa1\xdc\xab\x8c\x47\xa9.{34}(.{8})", re.DOTALL)  # in its File Properties Object


def is_cut_off(file: VideoFile, stream: "VideoStream", last_time: int) -> bool:
    """Return whether a file that was read to its end promises more. A bare or a live stream promises nothing."""
    kind, head = stream.container.format.name.partition(",")[0], file.open().read(_HEAD_BYTES)
    if kind == "mov":
        return any(entry.pos + entry.size > file.size for entry in stream.index_entries[-1:])
    if kind == "mpegts":
        return all(file.size % each for each in _TS_PACKET_BYTES)
    if kind == "avi" and file.size > _AVI_PART_BYTES:  # The header has the first part's size only. Times count frames.
        return last_time + 1 < stream.frames
    return _stated_size(kind, head) > file.size


def _stated_size(kind: str, head: bytes) -> float:
    """Return the file's size as its first bytes give it, or 0."""
    if kind == "avi":
        return int.from_bytes(head[4:8], "little") % (2**32 - 1)  # All ones mean that it is unknown.
    if kind == "matroska" and (length := head.partition(_MATROSKA_SEGMENT)[2]):
        width = 9 - length[0].bit_length()  # Leading zeros give a number's width.
        unknown = 2 ** (7 * width) - 1
        stated = int.from_bytes(length[:width]) & unknown
        return 0 if stated == unknown else len(head) - len(length) + width + stated
    if kind == "flv" and (found := _FLV_SIZE.search(head)):
        return struct.unpack(">d", found[1])[0]
    if kind == "asf" and (found := _ASF_SIZE.search(head)):
        return int.from_bytes(found[1], "little")
    return 0
