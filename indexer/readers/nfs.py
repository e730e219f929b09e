"""Need for Speed: `<name>/<fps>/<name>/` beside `<name>.txt`, or pytracking's `sequences/` and `anno/`."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from indexer.errors import FramedexError, UnreadableFile
from indexer.facts import Facts
from indexer.files import Files
from indexer.jobs import Job
from indexer.parsing.frames import NumberedImages
from indexer.parsing.numbers import count_title_lines, frame_lines, read_frame_lines, report_lines, split_numbers
from indexer.parsing.one_object import labelled_frames, read_boxes, with_annotated
from indexer.records import Frames, Sequence, Track, corners

FACTS = Facts(footage_name="nfs:" + pl.col("sequence"))  # Both rates show the same footage.

_SLOW, _FAST = 30, 240
_STRIDE = _FAST // _SLOW
_FRAME = "%05d.jpg"
_REPACKED = re.compile(r"nfs_(.+)\.txt", re.IGNORECASE)
_LABEL = re.compile(r"[^\W\d].*")
_BOX, _NUMBER, _LOST, _OCCLUDED, _COLUMNS = slice(1, 5), 5, 6, 7, 9
_FOLDERS_PROBED = 20


def detect(files: Files) -> bool:
    return any(map(_REPACKED.fullmatch, files.sample("anno"))) or any(
        files.has(f"{name}/{fps}/{name}.txt") for name in files.folders()[:_FOLDERS_PROBED] for fps in (_SLOW, _FAST)
    )


def scan(files: Files, fps: int | None = None) -> Iterator[Job]:
    """Yield each video at one rate: `fps`, or else 30 where its frames are on disk."""
    if fps not in (None, _SLOW, _FAST):
        raise FramedexError(f"The option fps must be {_SLOW} or {_FAST}, not {fps!r}.")
    repacked = list(filter(None, map(_REPACKED.fullmatch, files.names("anno", ".txt"))))
    if repacked and fps == _FAST:
        raise FramedexError(f"{files.root}: this copy has only {_SLOW} fps. Leave out the option fps.")
    for found in repacked:
        yield Job(found[1], partial(_read_repacked, name=found[1], path=f"anno/{found[0]}"), "test")
    for name in () if repacked else files.folders():
        if rates := [rate for rate in (_SLOW, _FAST) if files.has(f"{name}/{rate}")]:
            rate = fps or next((rate for rate in rates if files.has(f"{name}/{rate}/{name}")), rates[0])
            yield Job(name, partial(_read, name=name, fps=int(rate)), "test")


def _read_repacked(files: Files, name: str, path: str) -> Sequence:
    images = NumberedImages(files, f"sequences/{name}", _FRAME)
    boxes = read_boxes(files, path, images)
    frames = labelled_frames(files, images, len(boxes), path)
    return with_annotated(files, Sequence(name, frames, [Track(corners(boxes))]))


def _read(files: Files, name: str, fps: int) -> Sequence:
    path, images = f"{name}/{fps}/{name}.txt", NumberedImages(files, f"{name}/{fps}/{name}", _FRAME)
    rows, label = _rows(files, path, len(images))
    on_disk = max(len(images), images.count_from(1))
    if fps == _SLOW and _has_fast_rows(files, name, len(rows), on_disk):
        rows = rows[::_STRIDE]
        if on_disk and abs(len(rows) - on_disk) == 1:  # Whether the last, short group of rows got an image varies.
            rows = rows[:on_disk]
            images.align_to_lines(1)
            return _sequence(files, name, images.frames(range(1, on_disk + 1)), rows, label)
    return _sequence(files, name, labelled_frames(files, images, len(rows), path), rows, label)


def _sequence(files: Files, name: str, frames: Frames, rows: np.ndarray, label: str | None) -> Sequence:
    lost, occluded = rows[:, _LOST], rows[:, _OCCLUDED]
    track = Track(rows[:, _BOX], absent=lost != 0, obscured=occluded != 0, occluded=occluded, out_of_view=lost)
    return with_annotated(files, Sequence(name, frames, [track], label))


def _has_fast_rows(files: Files, name: str, rows: int, images: int) -> bool:
    """Return whether the file under `30` has the rows of 240 fps, as most do."""
    if images and rows <= images + 1:
        return False
    path, fast = (f"{name}/{fps}/{name}.txt" for fps in (_SLOW, _FAST))
    if files.has(fast):  # It tells even when images are missing.
        return 2 * rows > len(read_frame_lines(files, fast, None))
    if not images or abs(math.ceil(rows / _STRIDE) - images) <= max(1, images / _STRIDE):
        return True
    reason = f"it has {rows} rows for {images} images, which fits neither 1 nor {_STRIDE} rows for each"
    raise UnreadableFile(path, "count_mismatch", f"{reason}; fetch the video again")


def _rows(files: Files, path: str, images: int) -> tuple[np.ndarray, str | None]:
    """Return the numbers (n, 9) of VATIC's rows, and their usual label.

    Rows go by position, since the frame column starts at 0 in some files and at 1 in others.
    """
    lines = read_frame_lines(files, path, images)
    numbered = frame_lines(files, path, lines, count_title_lines(lines, images), images)
    rows, labels, bad = np.full((len(numbered), _COLUMNS), np.nan), Counter[str](), []
    for position, (number, line) in enumerate(numbered):
        numbers = split_numbers(_LABEL.sub("", line))
        if numbers and len(numbers) == _COLUMNS and {numbers[_LOST], numbers[_OCCLUDED]} <= {0, 1}:
            rows[position] = numbers
            labels.update(" ".join(re.findall(r'[^\s,;"]+', label)) for label in _LABEL.findall(line))
        else:
            bad.append((number, line))
    report_lines(files, path, bad, "an id, four corners, a frame, three flags and a label")
    if len(bad) == len(numbered):
        raise UnreadableFile(path, "damaged_file", "it has no boxes; fetch it again")
    slid = _out_of_place(rows[:, _NUMBER])
    report_lines(files, path, [numbered[at] for at in slid], "a frame number that fits its line, with no line lost")
    rows[slid] = np.nan
    return rows, max(labels, key=labels.__getitem__, default=None)


def _out_of_place(numbers: np.ndarray) -> np.ndarray:
    """Return the positions of the rows that a lost or repeated line has moved, if the frame column counts the rows."""
    known = np.flatnonzero(np.isfinite(numbers))
    offsets = numbers[known] - known
    counts_rows = 2 * np.count_nonzero(np.diff(offsets)) < len(known) - 1
    return known[offsets != offsets[0]] if counts_rows else known[:0]
