"""Reading the frames of video files. A few decoders stay open, so that reading in order decodes each frame once."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import cv2
import numpy as np

from indexer.errors import UnreadableFile
from indexer.media.effort import effort
from indexer.media.pictures import Picture
from indexer.media.video_decoder import Decoder, Video
from indexer.media.video_file import VideoFile, naming_faults

_VIDEOS_KNOWN = 256
_IDLE_DECODERS = 4  # Each holds some twenty pictures.
_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}

_idle: list[Decoder] = []
_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class VideoPicture(Picture):
    """A frame of a video file, of `size` (width, height). It has no bytes of its own, and `pixels` decodes it."""

    def __init__(self, path: str, size: tuple[int, int], pixels: Callable[[], np.ndarray]) -> None:
        self.data, self.path, (self.width, self.height) = b"", path, size
        self.is_plain_jpeg, self._turn, self._pixels = False, None, pixels

    def orientation(self) -> int:
        return 1

    def decode(self, *, step: int = 1, grey: bool = False) -> np.ndarray:
        pixels = self._pixels()
        if pixels.shape[:2] != (self.height, self.width):
            sizes = f"it is {pixels.shape[1]} x {pixels.shape[0]}, but was indexed as {self.width} x {self.height}"
            raise UnreadableFile(self.path, "size_mismatch", f"{sizes}; restore the video, or run `framedex build`")
        return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None] if grey else pixels


def video_at(path: str) -> Video:
    """Return what is known about the video with this absolute path. The first call reads through the file."""
    known = _known(VideoFile.at(path))
    if isinstance(known, Video):
        return known
    raise UnreadableFile(*known)


def read_frames(path: str, numbers: Iterable[int]) -> dict[int, np.ndarray]:
    """Decode some frames of a video in one pass, each as upright uint8 (H, W, 3) in RGB."""
    with _counted_as_decoding():
        video, wanted = video_at(path), sorted(set(numbers))
        (width, height), turns, frames = video.packets.stored_size, video.packets.turns, {}
        with _decoder_for(video, wanted[0]) as decoder, naming_faults(path):
            for number in wanted:
                pixels = decoder.frame(number).to_ndarray(width=width, height=height, format="rgb24", threads=1)
                frames[number] = cv2.rotate(pixels, _TURNS[turns]) if turns else np.ascontiguousarray(pixels)
        return frames


@lru_cache(maxsize=_VIDEOS_KNOWN)
def _known(file: VideoFile) -> Video | tuple[str, str, str]:
    """Damage is remembered too, or a cut-off file would be read through for each of its frames."""
    try:
        return Video(file)
    except UnreadableFile as error:
        if error.kind != "damaged_file":
            raise
        return error.path, error.kind, error.reason


@contextmanager
def _decoder_for(video: Video, number: int) -> Iterator[Decoder]:
    """Lend the idle decoder that is nearest before a frame, or else any of that video, or else a new one."""
    with _lock:
        own = [each for each in _idle if each.video is video]
        decoder = max(own, key=lambda each: (each.is_on_the_way_to(number), each.position), default=None)
        if decoder:
            _idle.remove(decoder)
    decoder = decoder or Decoder(video)
    try:
        yield decoder
    except BaseException:
        decoder.close()
        raise
    with _lock:
        _idle.append(decoder)
        oldest = _idle.pop(0) if len(_idle) > _IDLE_DECODERS else None
    if oldest:
        oldest.close()


@contextmanager
def _counted_as_decoding() -> Iterator[None]:
    start = time.perf_counter() - effort.reading_s
    try:
        yield
    finally:
        effort.decoding_s += time.perf_counter() - effort.reading_s - start
