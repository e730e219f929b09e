"""Opening a video file in FFmpeg, which gets to see its bytes and never its name."""

import io
import os
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, Self

from indexer import limits
from indexer.addresses import is_address
from indexer.errors import FramedexError, UnreadableFile
from indexer.extras import import_extra
from indexer.media import zips
from indexer.media.disk import read_file

if TYPE_CHECKING:
    from av import Packet, VideoStream

# FFmpeg goes by a file's content. Playlists and scripts would have it open other files or hosts, so they are left out.
_SAFE_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,h264,hevc,m4v",
    "protocol_whitelist": "none",
}
_BLOCK_BYTES = 2**18
_SUMMED_BYTES = 2**23
_TRUSTED_S = 10


class VideoFile(NamedTuple):
    """A video file as it is now. What was learnt about it holds for as long as this stays equal."""

    path: str
    size: int
    modified_ns: int

    @classmethod
    def at(cls, path: str) -> Self:
        """Look at the file with this absolute path. One that is out of reach raises `UnreadableFile`."""
        try:
            status = _recent_status(path, int(time.monotonic() / _TRUSTED_S)) if is_address(path) else zips.status(path)
        except OSError:
            _reader(path)(0, 1)  # It names the cause, or waits for a passing one to end.
            status = zips.status(path)
        return cls(path, status.st_size, status.st_mtime_ns)

    def open(self) -> "_Bytes":
        return _Bytes(self)


@lru_cache(maxsize=256)
def _recent_status(address: str, period: int) -> zips.Status:
    """In a bucket each look is a request, which is too much for every frame."""
    return zips.status(address)


@lru_cache(maxsize=64)
def checksum_of(file: VideoFile) -> int:
    """Return the CRC-32 of the whole file. At a constant bit rate, an edit of a few frames changes nothing else."""
    source, checksum = file.open(), 0
    while block := source.read(_SUMMED_BYTES):
        checksum = zlib.crc32(block, checksum)
    return checksum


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


def open_video(file: VideoFile) -> "VideoStream":
    """Return the file's first video stream. It starts no thread."""
    av, path = pyav(), file.path
    with naming_faults(path):
        container = av.open(
            file.open(), "r", container_options=_SAFE_OPTIONS, buffer_size=_BLOCK_BYTES, metadata_errors="ignore"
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
    for packet in stream.container.demux(stream):  # type: ignore[attr-defined]
        if packet.size:
            yield packet
        elif packet.pos is None:  # This marks the end. Past it, PyAV fails on files that gained a stream midway.
            return


class _Bytes(io.RawIOBase):
    """A file as FFmpeg reads it, through the same retries and counters as an image. It holds no descriptor."""

    def __init__(self, file: VideoFile) -> None:
        self._size, self._read, self._position = file.size, _reader(file.path), 0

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
        length = min(length, self._size - self._position)
        try:
            data = self._read(self._position, length) if length > 0 else b""
        except FramedexError:
            self._size = 0  # FFmpeg would try again and again before PyAV raises this, and its retries are spent.
            raise
        self._position += len(data)
        return data


def _reader(path: str) -> Callable[[int, int], bytes]:
    """Return a function that reads at an offset, up to a length."""
    if (inside := zips.find_member(path)) is None:
        return lambda offset, length: read_file(path, limit=length, span=(offset, length))
    member = inside[0].open(inside[1])  # It stays open, since each new one would unpack from the start.

    def read(offset: int, length: int) -> bytes:
        try:
            member.seek(offset)
            return member.read(length)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise damaged_video(path, f"it cannot be unpacked ({error})") from None

    return read
