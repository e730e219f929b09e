"""Opening a video file in FFmpeg, which gets to see its bytes and never its name."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.extras import import_extra
from indexer.media.disk import read_file

if TYPE_CHECKING:
    from av import Packet, VideoStream

VIDEO_SUFFIXES = frozenset(
    {"mp4", "m4v", "mov", "3gp", "mkv", "webm", "avi", "ts", "mts", "m2ts", "mpg", "mpeg", "flv", "wmv"}
    | {"h264", "264", "h265", "265", "hevc"}
)

# FFmpeg goes by a file's content. Playlists and scripts would have it open other files or hosts, so they are left out.
_SAFE_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,h264,hevc,m4v",
    "protocol_whitelist": "none",
}
_BLOCK_BYTES = 2**18


def is_video(path: str) -> bool:
    """Return whether the path's suffix is that of a video file."""
    _, dot, suffix = path.rpartition(".")
    return bool(dot) and suffix.lower() in VIDEO_SUFFIXES


def pyav() -> ModuleType:
    return import_extra("av", "video", "Reading video files")


def damaged_video(path: str, cause: str) -> UnreadableFile:
    return UnreadableFile(path, "damaged_file", f"{cause}; fetch the video again, then run `framedex build`")


@contextmanager
def naming_faults(path: str) -> Iterator[None]:
    """Report FFmpeg's errors in the block against `path`."""
    av = pyav()
    try:
        yield
    except av.FFmpegError as error:
        raise damaged_video(path, f"it is cut off, damaged or no video ({error.strerror})") from None


def open_video(path: str, size: int) -> "VideoStream":
    """Return the first video stream of a file of `size` bytes. It holds no descriptor and starts no thread."""
    av = pyav()
    with naming_faults(path):
        container = av.open(
            _Bytes(path, size), "r", container_options=_SAFE_OPTIONS, buffer_size=_BLOCK_BYTES, metadata_errors="ignore"
        )
    covers = av.stream.Disposition.attached_pic
    stream = next((each for each in container.streams.video if not each.disposition & covers), None)
    if stream is None or stream.codec_context is None:
        reason = "it has no pictures that FFmpeg can decode; remove it, or convert it to H.264"
        raise UnreadableFile(path, "unreadable_file", reason)
    if stream.width * stream.height > limits.PIXELS_PER_IMAGE:
        sizes = f"{stream.width} x {stream.height} is past the limit of {limits.PIXELS_PER_IMAGE:,} pixels"
        raise UnreadableFile(path, "over_limit", f"{sizes}; scale it down")
    stream.codec_context.thread_count = 1  # Workers keep the cores busy, and a fork would lose FFmpeg's threads.
    stream.codec_context.options = {"max_pixels": str(limits.PIXELS_PER_IMAGE)}
    return stream


def packets_of(stream: "VideoStream") -> "Iterator[Packet]":
    """Yield the packets from where the file stands, without the empty ones, which would end the decoding."""
    return (packet for packet in stream.container.demux(stream) if packet.size)  # type: ignore[union-attr]


class _Bytes(io.RawIOBase):
    """A file as FFmpeg reads it, through the same retries and counters as an image."""

    def __init__(self, path: str, size: int) -> None:
        self._path, self._size, self._position = path, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            return -1  # FFmpeg takes this as a failure.
        self._position = position
        return position

    def read(self, length: int = _BLOCK_BYTES) -> bytes:
        length = min(length, _BLOCK_BYTES, self._size - self._position)
        data = read_file(self._path, limit=length, span=(self._position, length)) if length > 0 else b""
        self._position += len(data)
        return data
