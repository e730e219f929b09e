"""Which image, or which frame of a video file, each of the lines' frame numbers stands for."""

from dataclasses import replace

import numpy as np

from indexer.files import Files
from indexer.parsing.clip_matching import Clip, clip_frames
from indexer.parsing.frame_names import stem_of
from indexer.parsing.frames import NumberedImages, check_stated_length
from indexer.readers.mot.rows import FRAME, Rows
from indexer.records import Frames

Size = tuple[int, int] | None


def last_from_one(images: NumberedImages) -> int:
    """Return the last image's number if they count from 1, and otherwise 0."""
    return images.count_from(1) if images.numbers[:1] == [1] else 0


def numbered_frames(files: Files, images: NumberedImages, rows: Rows, path: str, length: int, size: Size) -> Frames:
    """Return frames 1 to the last that the images, the rows of the file at `path` or the stated `length` imply."""
    if rows.first == 0 and last_from_one(images):
        message = "its frames count from 0 and the images from 1, so frame 0 is taken to be the first image; check that"
        files.report("numbering_gaps", message, path, severity="warning")
    # One image for each frame, with numbers that are plainly not the frames', shows a start or a step.
    is_excerpt = len(images) == rows.last and images.count_from(1) > rows.last + 1
    if len(rows):  # Rows carry their frames' numbers, so missing last images alone cast no doubt on them.
        last = length or rows.last
        images.note_numbering(1, last if last == images.count_from(1) else None)
    images.align(1, length or (rows.last if is_excerpt else None))
    check_stated_length(rows.last, len(rows) + len(images), path)
    count = max(length, images.count_from(1), rows.last)
    frames = images.frames(range(1, count + 1), size)
    reach = max(length or count, rows.last) if len(rows) else 0
    return replace(frames, numbers=np.arange(count) + rows.first, annotated=np.arange(count) < reach)


def exported_frames(files: Files, images: NumberedImages, rows: Rows, path: str) -> tuple[Frames, Rows] | None:
    """Return the frames of an export from CVAT, and its rows on them, or None if they do not fit its rule.

    A line names the number of an image whose name is only that, and otherwise its position among the exported ones.
    """
    if not (numbers := images.numbers) or not len(rows):
        return None
    if stem_of(images.frames(numbers[:1], size=(0, 0)).paths[0]).isdecimal():
        named = rows.values[:, FRAME] + rows.first - 1
        if not np.isin(named, numbers).all():
            return None
        rows = Rows(np.column_stack([np.searchsorted(numbers, named) + 1, rows.values[:, FRAME + 1 :]]))
    elif len(numbers) < rows.last:
        check_stated_length(rows.last, len(rows) + len(images), path)
        if not (numbers := _with_missing(numbers, rows.last)):
            return None
    elif len(set(np.diff(numbers))) > 1:
        message = "the images' numbers have uneven gaps, and frame n is taken to be the n-th image"
        files.report("numbering_gaps", f"{message}; restore any that were in the export", path, severity="warning")
    return replace(images.frames(numbers), annotated=True), rows


def _with_missing(numbers: list[int], count: int) -> list[int]:
    """Return the likeliest run of `count` evenly spaced numbers that has these, or none."""
    step = int(np.gcd.reduce(np.diff(numbers))) or 1
    runs = (range(start, start + count * each, each) for start in (0, numbers[0]) for each in (1, step))
    return next((list(run) for run in runs if numbers[0] in run and numbers[-1] in run), [])


def frames_in_clip(files: Files, clip: Clip, rows: Rows, path: str, length: int) -> Frames:
    """Return a video file's frames. Without a stated `length`, the labels are known to reach only to their last row."""
    labelled = max(length, rows.last)
    frames = clip_frames(files, clip, labelled)
    # A MOT file records neither CVAT's start nor its step. Any step leaves at least half of the clip over.
    if 0 < labelled < len(frames) and (length or labelled <= (len(frames) + 1) // 2):
        cause = f"it ends at frame {labelled:,} of the {len(frames):,} in {clip.path}"
        remedy = "check that this clip was labelled, and if with a start or a step, export the images too"
        files.report("count_mismatch", f"{cause}; {remedy}", path, severity="warning")
    return replace(frames, annotated=np.arange(len(frames)) < (labelled if len(rows) else 0))
