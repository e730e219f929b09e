"""The items' pixels: each frame is decoded once, on threads."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np

from indexer.errors import UnreadableFile
from indexer.media.frame_store import FrameStore

JITTERS = 3

_SHIFT, _LOG_SCALE = 0.15, 0.2  # At most, in the box's sides. IoU stays above about 0.45.
_FRAMES_AHEAD = 32


class CutJob(NamedTuple):
    """A frame's row, its items (n,) and their boxes (n, boxes per item, 4)."""

    row: int
    items: np.ndarray
    boxes: np.ndarray


class Cut(NamedTuple):
    """A frame's items (n,), and their crops (n, boxes per item, h, w, 3) or the reason that there are none."""

    items: np.ndarray
    crops: np.ndarray | UnreadableFile


def jitter(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return moved and stretched copies (N, 3, 4) of `boxes` (N, 4), the same in every run, and their IoUs (N, 3)."""
    low, high = boxes[:, None, :2].astype(np.float64), boxes[:, None, 2:].astype(np.float64)
    shift, stretch = np.random.default_rng(0).uniform(-1, 1, (2, len(boxes), JITTERS, 2))
    centre, size = (low + high) / 2 + _SHIFT * shift * (high - low), (high - low) * np.exp(_LOG_SCALE * stretch)
    new_low, new_high = centre - size / 2, centre + size / 2
    shared = (np.minimum(high, new_high) - np.maximum(low, new_low)).prod(axis=2)
    ious = shared / ((high - low).prod(axis=2) + size.prod(axis=2) - shared)
    return np.concatenate([new_low, new_high], axis=2).astype(np.float32), ious.astype(np.float32)


def cut_frames(frames: FrameStore, jobs: Iterable[CutJob], shape: tuple[int, int], workers: int) -> Iterator[Cut]:
    """Decode each job's frame and yield its crops of `shape` (height, width), in the jobs' order."""

    def cut(row: int, items: np.ndarray, boxes: np.ndarray) -> Cut:
        try:
            return Cut(items, _crops(frames, row, boxes, shape))
        except UnreadableFile as error:
            return Cut(items, error)

    pending: deque[Future[Cut]] = deque()
    with ThreadPoolExecutor(workers) as pool, ThreadPoolExecutor(1) as in_order:
        for job in jobs:
            # Several threads would each decode all of a video, to reach their own frames.
            pending.append((in_order if frames.is_decoded_from_video(job.row) else pool).submit(cut, *job))
            if len(pending) > max(_FRAMES_AHEAD, 2 * workers):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _crops(frames: FrameStore, row: int, boxes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    picture = frames.picture(row)
    true_boxes = boxes[:, 0]  # They alone set the scale, so that an embedding is the same with and without features.
    step = picture.coarsest_step(float((true_boxes[:, 2:] - true_boxes[:, :2]).min()) / max(shape))
    pixels = picture.decode(step=step)
    return np.array([[_stretched(pixels, box / step, shape) for box in copies] for copies in boxes])


def _stretched(pixels: np.ndarray, box: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the part of the box inside the picture, and at least one pixel, stretched to `shape`."""
    extent = np.array(pixels.shape[1::-1])
    left, top = low = np.clip(np.rint(box[:2]), 0, extent - 1).astype(int)
    right, bottom = np.clip(np.rint(box[2:]), low + 1, extent).astype(int)
    shrinks = bottom - top >= shape[0] and right - left >= shape[1]
    interpolation = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return cv2.resize(pixels[top:bottom, left:right], shape[::-1], interpolation=interpolation)
