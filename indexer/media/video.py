"""Reading the frames of video files. A few decoders stay open, so that reading in order decodes each frame once."""

import math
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
_IDLE_DECODERS, _IDLE_PIXELS = 16, 2**24  # The pixels count one picture for each, which holds up to twenty.
_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}

_idle: list[Decoder] = []
_lock = threading.Lock()


class VideoPicture(Picture):
    """Frame `number` of the video file at `path`. It has no bytes of its own.

    `pixels` gives the decoded frame. Replace it to decode this frame together with others.
    """

    def __init__(self, path: str, number: int) -> None:
        self.video, self.number = video_at(path), number
        self.video.require(number)
        self.data, self.path, (self.width, self.height) = b"", path, self.video.size
        self.is_plain_jpeg, self._turn = False, None
        self.pixels: Callable[[], np.ndarray] = lambda: read_frames(path, [number])[number]

    def orientation(self) -> int:
        return 1

    def decode(self, *, step: int = 1, grey: bool = False) -> np.ndarray:
        return cv2.cvtColor(self.pixels(), cv2.COLOR_RGB2GRAY)[..., None] if grey else self.pixels()


class SamplePasses:
    """Decodes the video frames of a batch, and holds those of one sample at a time.

    `rows` (n, K) are negative for padding. `locate` gives a row's absolute path and its number.
    """

    def __init__(self, rows: np.ndarray, locate: Callable[[int], tuple[str, int]]) -> None:
        self._rows, self._locate, self._sample = rows, locate, 0
        self._held: dict[str, dict[int, np.ndarray]] = {}

    def pixels(self, row: int) -> np.ndarray:
        path, number = self._locate(row)
        if number not in self._held.get(path, ()):
            showing = np.flatnonzero((self._rows == row).any(axis=1))
            sample = showing[showing.searchsorted(self._sample) % len(showing)]  # The next one that shows this row.
            if sample != self._sample:
                self._sample, self._held = sample, {}
            frames = (self._locate(each) for each in self._rows[sample].tolist() if each >= 0)
            self._held[path] = read_frames(path, (each for own, each in frames if own == path))
        return self._held[path][number]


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
                stored = decoder.frame(number)
                pixels = stored.to_ndarray(width=width, height=height, format="rgb24", threads=1)
                if stored.format.name == "rgb24":  # Nothing was converted, so this is the decoder's own memory.
                    pixels = pixels.copy()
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
        while len(_idle) > 1 and (len(_idle) > _IDLE_DECODERS or _idle_pixels() > _IDLE_PIXELS):
            _idle.pop(0).close()


def _idle_pixels() -> int:
    return sum(math.prod(each.video.size) for each in _idle)


@contextmanager
def _counted_as_decoding() -> Iterator[None]:
    start = time.perf_counter() - effort.reading_s
    try:
        yield
    finally:
        effort.decoding_s += time.perf_counter() - effort.reading_s - start


def _after_fork() -> None:
    """A decoder of a video in a zip shares its place in that file with the parent."""
    _idle.clear()
    _lock.release()


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork)
