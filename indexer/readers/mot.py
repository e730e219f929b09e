"""MOTChallenge, MOT15 to MOT20: `<split>/<sequence>/`, with `img1/`, `gt/gt.txt` and `seqinfo.ini`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from indexer import limits
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.frames import NumberedImages, check_stated_length
from indexer.parsing.numbers import count_title_lines, report_lines, split_numbers, thousands_lines
from indexer.parsing.settings import Settings
from indexer.parsing.split_names import in_split_order, root_split, split_named
from indexer.parsing.text import read_lines
from indexer.records import Sequence, Track, corners

_LABELS, _INFO = "gt/gt.txt", "seqinfo.ini"
_DETECTOR = re.compile(r"-(DPM|FRCNN|SDP)$")
_FOLDERS_PROBED = 5
_FRAME, _ID, _BOX, _FLAG, _CLASS, _VISIBILITY = 0, 1, slice(2, 6), 6, 7, 8
_COLUMNS = 9
_CLASSES = {
    1: "pedestrian",
    2: "person on vehicle",
    3: "car",
    4: "bicycle",
    5: "motorbike",
    6: "non-motorised vehicle",
    7: "static person",
    8: "distractor",
    9: "occluder",
    10: "occluder on the ground",
    11: "full occluder",
    12: "reflection",
    13: "crowd",
}
_PEDESTRIAN, _CROWD = 1, 13


def detect(files: Files) -> bool:
    folders = (join(each, name) for each in _containers(files) for name in files.folders(each)[:_FOLDERS_PROBED])
    return any(_is_sequence(files, folder) for folder in folders)


def scan(files: Files) -> Iterator[Job]:
    for container, split in _containers(files).items():
        copies = defaultdict(list)
        for name in files.folders(container):
            if _is_sequence(files, join(container, name)):
                copies[_DETECTOR.sub("", name)].append(join(container, name))
        for name, folders in copies.items():
            yield Job(name, partial(_read, name=name, copies=folders, split=split), split, (split,) if split else ())


def _containers(files: Files) -> dict[str, str | None]:
    """Return the folders that may hold sequences, each with its split."""
    inner = (name for name in in_split_order(files.folders()) if not _is_sequence(files, name))
    return {"": root_split(files.root.name)} | {name: split_named(name) for name in inner}


def _is_sequence(files: Files, folder: str) -> bool:
    return any(files.has(f"{folder}/{entry}") for entry in (_INFO, _LABELS, "img1"))


def _read(files: Files, name: str, copies: list[str], split: str | None) -> Sequence:
    """Read one sequence.

    People often keep the frames of only one of MOT17's copies, so labels and frames each come from the best.
    """
    labelled = next((copy for copy in copies if files.has(f"{copy}/{_LABELS}")), None)
    folder = max(copies, key=lambda copy: len(files.listing(f"{copy}/img1")))
    info = Settings(files, f"{folder}/{_INFO}")
    rows = _rows(files, f"{labelled}/{_LABELS}") if labelled else np.empty((0, _COLUMNS))
    if not labelled and split in ("train", "val"):
        files.report("missing_file", "the file is missing, so there are no boxes; restore it", f"{folder}/{_LABELS}")
    suffix = info.text("imext", ".jpg").replace("%", "%%")
    images = NumberedImages(files, f"{folder}/{info.text('imdir', 'img1')}", f"%06d{suffix}")
    length = info.count("seqlength", limits.FRAMES_PER_SEQUENCE)
    last = int(rows[:, _FRAME].max(initial=0))
    check_stated_length(last, len(rows) + len(images), f"{labelled}/{_LABELS}")
    check_stated_length(length, len(rows) + len(images), f"{folder}/{_INFO}")
    length = max(length, images.count_from(1), last)
    frames = images.frames(range(1, length + 1), info.size("imwidth", "imheight"))
    by_track = np.split(rows, np.flatnonzero(np.diff(rows[:, _ID])) + 1)
    return Sequence(name, frames, [_track(own) for own in by_track if len(own)])


def _rows(files: Files, path: str) -> np.ndarray:
    """Read the ground truth as (n, 9), by id and then by frame.

    Each line names its own frame, so a bad one costs only itself.
    """
    lines = read_lines(files, path)
    titles = count_title_lines(lines)
    if len(lines) == titles:
        files.report("damaged_file", "it has no boxes; fetch it again", path)
    rows: dict[tuple[float, float], list[float]] = {}
    bad, repeated = [], []
    numbered = list(enumerate(lines[titles:], titles + 1))
    doubtful = thousands_lines(files, path, numbered)
    for number, line in numbered:
        if number in doubtful:
            continue
        row = _row(line)
        if row is None:
            bad.append((number, line))
        elif rows.setdefault((row[_ID], row[_FRAME]), row) is not row:
            repeated.append((number, line))
    report_lines(files, path, bad, "a frame from 1, an id, a box and up to 4 more numbers")
    report_lines(files, path, repeated, "a frame and id that no earlier line has")
    return np.array([rows[key] for key in sorted(rows)]).reshape(-1, _COLUMNS)


def _row(line: str) -> list[float] | None:
    row = split_numbers(line)
    if row is None or not _FLAG <= len(row) <= _COLUMNS + 1:
        return None
    frame, track = row[_FRAME], row[_ID]
    if not (frame.is_integer() and track.is_integer() and 1 <= frame <= limits.FRAMES_PER_SEQUENCE):
        return None
    if abs(track) > 2**53:
        return None
    if len(row) in (_VISIBILITY, _COLUMNS):
        return [*row, np.nan][:_COLUMNS]
    # MOT15 has pedestrians only, and its last three columns are a position in the world.
    return [*(*row, 1.0)[:_CLASS], _PEDESTRIAN, np.nan]


def _track(rows: np.ndarray) -> Track:
    kind = rows[0, _CLASS]
    visibility = np.where(rows[:, _VISIBILITY] < 0, np.nan, rows[:, _VISIBILITY])
    return Track(
        corners(rows[:, _BOX]),
        rows[:, _FRAME].astype(np.int64) - 1,
        int(rows[0, _ID]),
        _CLASSES.get(kind, f"class {kind:g}" if kind > 0 else None),
        absent=rows[:, _FLAG] == 0,
        obscured=visibility == 0,
        visible_ratio=visibility,
        is_crowd=rows[:, _CLASS] == _CROWD,
    )
