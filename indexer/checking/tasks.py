"""Checking some hundred files of one dataset: one task, for any machine that sees the files and their pack."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from indexer.checking.probing import Pair, probe_image, require_content
from indexer.errors import Problem, UnreadableFile
from indexer.media.pictures import is_image
from indexer.media.storage import Location, Storage
from indexer.media.video_names import video_and_number

EXIF_ORIENTATION = "exif_orientation"

OtherSize = Literal["correct", "refuse", "allow"]

# These faults tend to strike whole videos, and a row for each of 20 million frames would help nobody.
_MERGED_KINDS = ("missing_file", "size_mismatch", EXIF_ORIENTATION)
_LONGEST_RUN_LISTED = 20
_ORIENTATIONS_THAT_TURN = range(2, 9)


class File(NamedTuple):
    """A file to check. `row` is its frame's row in `frames`, or -1. `width` and `height` are as expected, or 0."""

    location: Location
    sequence: str
    row: int
    width: int
    height: int
    decode: bool
    is_unsafe: bool


FILE_COLUMNS = (*Location._fields, *File._fields[1:])


@dataclass(frozen=True)
class Task:
    """One task. `files` has the `FILE_COLUMNS`, and `other_size` says what to make of an unexpected size."""

    storage: Storage
    files: pa.RecordBatch
    are_frames: bool
    other_size: OtherSize


@dataclass(frozen=True)
class TaskResult:
    """A task's result for n files: `rows` (n,), `is_sound` (n,), and `sizes` (n, 2) as found, or else as expected."""

    rows: np.ndarray
    is_sound: np.ndarray
    sizes: np.ndarray
    problems: list[Problem]


def run_task(task: Task) -> TaskResult:
    """Check each of the task's files."""
    columns = task.files.to_pydict()
    locations = map(Location, *(columns[name] for name in Location._fields))
    files = list(map(File, locations, *(columns[name] for name in File._fields[1:])))
    is_sound = np.ones(len(files), bool)
    sizes = np.array([(file.width, file.height) for file in files], np.int32).reshape(-1, 2)
    found: list[tuple[int, Problem]] = []
    for position, file in enumerate(files):
        try:
            sizes[position], problems = _check_file(file, task)
        except UnreadableFile as error:
            is_sound[position] = False
            problems = [Problem(file.sequence, file.location.path, None, error.kind, "error", error.reason)]
        found += [(position, problem) for problem in problems]
    return TaskResult(np.array([file.row for file in files], np.int64), is_sound, sizes, list(_merge_runs(found)))


def _check_file(file: File, task: Task) -> tuple[Pair, list[Problem]]:
    """Return the file's size and the warnings about it. An error is raised."""
    path, expected = file.location.path, (file.width, file.height)
    if file.is_unsafe:
        raise UnreadableFile(path, "unsafe_path", "the path leaves the dataset's root; make it relative")
    if not task.are_frames and not is_image(path):
        require_content(task.storage, file.location)
        return expected, []
    size, orientation = probe_image(task.storage, file.location, expected, file.decode)
    warnings = {}
    if all(expected) and size != expected and task.other_size != "allow":
        fault = f"it is {size[0]} x {size[1]}, not {expected[0]} x {expected[1]}"
        if task.other_size == "refuse":
            raise UnreadableFile(path, "size_mismatch", f"{fault}, so it does not fit its annotations; fetch it again")
        warnings["size_mismatch"] = f"{fault} as recorded; `check --update` records its size"
    if orientation in _ORIENTATIONS_THAT_TURN:
        warnings[EXIF_ORIENTATION] = (
            f"its EXIF orientation is {orientation}, which is ignored unless the stated size fits only the turned "
            "image, or a recipe asks for upright frames; see that the boxes fit"
        )
    return size, [Problem(file.sequence, path, None, kind, "warning", text) for kind, text in warnings.items()]


def _merge_runs(found: list[tuple[int, Problem]]) -> Iterator[Problem]:
    """Yield the problems, with only one for each long, unbroken run of a sequence's files with the same fault."""
    by_kind = enumerate(sorted(found, key=lambda each: each[1].kind))
    runs = groupby(by_kind, lambda each: (each[1][0] - each[0], replace(each[1][1], path=None)))
    for _, run in runs:
        first, *rest = (problem for _, (_, problem) in run)
        if len(rest) < _LONGEST_RUN_LISTED or first.kind not in _MERGED_KINDS or video_and_number(first.path or ""):
            yield from (first, *rest)
        else:
            yield replace(first, message=f"{first.message} (and the next {len(rest)} files, up to {rest[-1].path})")
