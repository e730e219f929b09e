"""A work item: some hundred files of one dataset. It needs no index, so it can run on any machine that sees them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from indexer.checking.probing import Pair, probe_image, require_content
from indexer.errors import Problem, UnreadableFile
from indexer.media.pictures import IMAGE_SUFFIXES

EXIF_ORIENTATION = "exif_orientation"

# These faults tend to strike whole videos, and a row for each of 20 million frames would help nobody.
_FOLDED_KINDS = ("missing_file", "size_mismatch", EXIF_ORIENTATION)
_LONGEST_RUN_LISTED = 20
_ORIENTATIONS_THAT_TURN = range(2, 9)


class File(NamedTuple):
    """`row` is its frame's row in `frames`, or -1. `width` and `height` are as expected, or 0 if unknown."""

    sequence: str
    path: str
    row: int
    width: int
    height: int
    zip_offset: int | None
    zip_length: int | None
    decode: bool
    is_unsafe: bool


@dataclass(frozen=True)
class Inspection:
    """`files` has the fields of `File` as columns. `other_size` says what to make of an unexpected size."""

    root: str
    files: pa.RecordBatch
    are_frames: bool
    other_size: Literal["correct", "refuse", "allow"]


@dataclass(frozen=True)
class Verdicts:
    """For n files: `rows` (n,) as given, `is_sound` (n,), and `sizes` (n, 2) as found, or else as expected."""

    rows: np.ndarray
    is_sound: np.ndarray
    sizes: np.ndarray
    problems: list[Problem]


def inspect(item: Inspection) -> Verdicts:
    files = list(map(File, *(item.files[name].to_pylist() for name in File._fields)))
    is_sound = np.ones(len(files), bool)
    sizes = np.array([(file.width, file.height) for file in files], np.int32).reshape(-1, 2)
    found: list[tuple[int, Problem]] = []
    for position, file in enumerate(files):
        try:
            sizes[position], problems = _inspect_file(file, item)
        except UnreadableFile as error:
            is_sound[position] = False
            problems = [Problem(file.sequence, file.path, None, error.kind, "error", error.reason)]
        found += [(position, problem) for problem in problems]
    return Verdicts(np.array([file.row for file in files], np.int64), is_sound, sizes, list(_folded(found)))


def _inspect_file(file: File, item: Inspection) -> tuple[Pair, list[Problem]]:
    """Its size and the warnings about it. An error is raised."""
    if file.is_unsafe:
        raise UnreadableFile(file.path, "unsafe_path", "the path leaves the dataset's root; make it relative")
    path, expected = file.path if file.path.startswith("/") else f"{item.root}/{file.path}", (file.width, file.height)
    if not item.are_frames and path.rpartition(".")[2].lower() not in IMAGE_SUFFIXES:
        require_content(path)
        return expected, []
    span = None if file.zip_offset is None or file.zip_length is None else (file.zip_offset, file.zip_length)
    size, orientation = probe_image(path, span, expected, file.decode)
    warnings = {}
    if all(expected) and size != expected and item.other_size != "allow":
        fault = f"it is {size[0]} x {size[1]}, not {expected[0]} x {expected[1]}"
        if item.other_size == "refuse":
            raise UnreadableFile(path, "size_mismatch", f"{fault}, so it does not fit its annotations; fetch it again")
        warnings["size_mismatch"] = f"{fault} as recorded; `check --update` records its size"
    if orientation in _ORIENTATIONS_THAT_TURN:
        warnings[EXIF_ORIENTATION] = (
            f"its EXIF orientation is {orientation}, which is ignored unless the stated size fits only the turned "
            "image; see that the boxes fit"
        )
    return size, [Problem(file.sequence, file.path, None, kind, "warning", text) for kind, text in warnings.items()]


def _folded(found: list[tuple[int, Problem]]) -> Iterator[Problem]:
    """One row for each long, unbroken run of a sequence's files with the same fault."""
    by_kind = enumerate(sorted(found, key=lambda each: each[1].kind))
    runs = groupby(by_kind, lambda each: (each[1][0] - each[0], replace(each[1][1], path=None)))
    for _, run in runs:
        first, *rest = (problem for _, (_, problem) in run)
        if len(rest) < _LONGEST_RUN_LISTED or first.kind not in _FOLDED_KINDS:
            yield from (first, *rest)
        else:
            yield replace(first, message=f"{first.message} (and the next {len(rest)} files, up to {rest[-1].path})")
