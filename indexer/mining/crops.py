"""The items' pixels: each frame is decoded once, on threads."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np

from indexer.errors import UnreadableFile
from indexer.media.frame_store import FrameStore
from indexer.media.pictures import Picture

_FRAMES_AHEAD = 32


class CutJob(NamedTuple):
    """A frame's row, its items (n,) and their boxes (n, boxes per item, 4)."""

    row: int
    items: np.ndarray
    boxes: np.ndarray


class Cut(NamedTuple):
    """A frame's `crops` (n, boxes per item, h, w, 3) and its whole `frame` (H, W, 3), each if it was asked for."""

    crops: np.ndarray | None
    frame: np.ndarray | None


def cut_frames(
    frames: FrameStore, jobs: Iterable[CutJob], shape: tuple[int, int] | None, whole: bool, workers: int
) -> Iterator[Cut | UnreadableFile]:
    """Decode each job's frame and yield its crops of `shape` (height, width), in the jobs' order.

    If the `whole` frame is wanted, it serves the jittered boxes, and only each item's first box is cropped.
    """

    def cut(job: CutJob) -> Cut | UnreadableFile:
        try:
            return _cut(frames.picture(job.row), job.boxes[:, :1] if whole else job.boxes, shape, whole)
        except UnreadableFile as error:
            return error

    pending: deque[Future[Cut | UnreadableFile]] = deque()
    with ThreadPoolExecutor(workers) as pool, ThreadPoolExecutor(1) as in_order:
        for job in jobs:
            # Several threads would each decode all of a video, to reach their own frames.
            pending.append((in_order if frames.is_decoded_from_video(job.row) else pool).submit(cut, job))
            if len(pending) > max(_FRAMES_AHEAD, 2 * workers):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _cut(picture: Picture, boxes: np.ndarray, shape: tuple[int, int] | None, whole: bool) -> Cut:
    frame = picture.decode() if whole else None
    if shape is None:
        return Cut(None, frame)
    true_boxes = boxes[:, 0]  # They alone set the scale, so that an embedding is the same with and without features.
    step = picture.coarsest_step(float((true_boxes[:, 2:] - true_boxes[:, :2]).min()) / max(shape))
    pixels = frame if frame is not None and step == 1 else picture.decode(step=step)
    return Cut(np.array([[_stretched(pixels, box / step, shape) for box in copies] for copies in boxes]), frame)


def _stretched(pixels: np.ndarray, box: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the part of the box inside the picture, and at least one pixel, stretched to `shape`."""
    extent = np.array(pixels.shape[1::-1])
    left, top = low = np.clip(np.rint(box[:2]), 0, extent - 1).astype(int)
    right, bottom = np.clip(np.rint(box[2:]), low + 1, extent).astype(int)
    shrinks = bottom - top >= shape[0] and right - left >= shape[1]
    interpolation = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return cv2.resize(pixels[top:bottom, left:right], shape[::-1], interpolation=interpolation)
