"""The rows of a label file. Their length tells boxes from polygons, and both may end in a confidence or a track id."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.numbers import Line, count_title_lines, is_blank, report_lines, split_numbers
from indexer.parsing.text import ascii_of, read_lines

NO_TRACK = -1

_BOX = 5  # The class, the centre and the size.
_PLAINLY_PIXELS = 4  # CVAT does not clip, so shares somewhat past 1 occur.
_LARGEST_NUMBER = 2**31  # of a class or a track
_DECIMAL_COMMAS = re.compile(r"\s*\d+(?:,0*)?(?:\s+-?\d+(?:,\d+(?:[eE]-?\d+)?)?){4,}\s*")
_HEAD_BYTES = 2**12


class Row(NamedTuple):
    """`corners` and the x, y pairs of `outline` are shares of the picture."""

    number: int
    corners: tuple[float, float, float, float]
    outline: list[float] | None
    confidence: float | None
    track: int


class LabelFile(NamedTuple):
    """Each line that is a class and four or more numbers, with those values."""

    path: str
    lines: dict[tuple[float, ...], Line]


def looks_like_labels(files: Files, path: str) -> bool:
    """Return whether the file starts with a class and shares of a picture."""
    try:
        lines = ascii_of(files.head(path, _HEAD_BYTES)).strip().splitlines()
    except UnreadableFile:
        return False
    first = next(filter(None, map(_values, lines[:3])), None)
    return first is not None and all(-1 < value < 2 for value in first[1:_BOX]) and any(value % 1 for value in first)


def read_label_file(files: Files, path: str) -> LabelFile:
    """Read the lines' values. A repeated row counts once, as in Ultralytics."""
    lines, rows, bad = read_lines(files, path), dict[tuple[float, ...], Line](), []
    for line in enumerate(lines, 1):
        if values := _values(line[1]):
            rows.setdefault(values, line)
        elif not is_blank(line[1]):
            bad.append(line)
    if bad:
        titles = count_title_lines(lines) if rows else 0
        lost = [(number, text) for number, text in bad if number > titles or _has_shares(text)]
        report_lines(files, path, lost, "a class number from 0, then a box or a polygon")
    return LabelFile(path, rows)


def has_track_ids(label_files: Iterable[LabelFile]) -> bool:
    """Return whether rows plainly end in track ids, which a last value of 1 alone does not show."""
    lasts = [(len(values), values[-1]) for each in label_files for values in each.lines if len(values) > _BOX]
    return any(last.is_integer() and (last > 2 or (length == _BOX + 1 and last != 1)) for length, last in lasts)


def interpret(files: Files, label_files: list[LabelFile], keypoint_values: int, is_video: bool) -> list[list[Row]]:
    """Return each file's rows. One sequence's files are taken together, since a single row can be ambiguous."""
    lasts: tuple[list[float], list[float]] = [], []  # of the rows with an even and an odd number of further values
    for values in (values for each in label_files for values in each.lines):
        if further := _further_values(values, keypoint_values):
            lasts[further % 2].append(values[-1])
    are_whole = [all(map(float.is_integer, own)) for own in lasts]
    # A triangle is as long as a box with a confidence and an id, but only by chance do all its kind end in 0 or 1.
    ends_in_both = are_whole[0] and (is_video or keypoint_values > 0 or max(lasts[0], default=0) > 1)
    found = []
    for path, lines in label_files:
        rows, bad = [], dict[str, list[Line]]()
        for values, line in lines.items():
            try:
                rows.append(_row(values, keypoint_values, ends_in_both, ends_in_id=are_whole[1]))
            except ValueError as expected:
                bad.setdefault(str(expected), []).append(line)
        for wanted, own in bad.items():
            report_lines(files, path, own, wanted)
        found.append(rows)
    return found


def _row(values: tuple[float, ...], keypoint_values: int, ends_in_both: bool, ends_in_id: bool) -> Row:
    """A ValueError says what was expected of the row."""
    further, confidence, track = _further_values(values, keypoint_values), None, float(NO_TRACK)
    if keypoint_values and not 0 <= further <= 2:
        raise ValueError(f"a box and the {keypoint_values} values of kpt_shape")
    if not keypoint_values and further >= 6 and _has_visibilities(values):
        raise ValueError("a polygon, since key points need kpt_shape in the YAML file")
    end = len(values)
    if further % 2 and (ends_in_id or values[-1] > 1):
        track, end = values[-1], end - 1
    elif further % 2:
        confidence, end = values[-1], end - 1
    elif further and (ends_in_both or keypoint_values):
        confidence, track, end = values[-2], values[-1], end - 2
    shares = values[1 : _BOX if keypoint_values else end]
    if max(shares) > _PLAINLY_PIXELS or min(shares) < -_PLAINLY_PIXELS:
        raise ValueError("shares of the picture's width and height, not pixels")
    if not (track.is_integer() and NO_TRACK <= track < _LARGEST_NUMBER):
        raise ValueError("a confidence up to 1 or a whole track id at the end")
    if len(shares) == _BOX - 1:
        x, y, w, h = shares
        return Row(int(values[0]), (x - w / 2, y - h / 2, x + w / 2, y + h / 2), None, confidence, int(track))
    xs, ys = shares[::2], shares[1::2]
    return Row(int(values[0]), (min(xs), min(ys), max(xs), max(ys)), list(shares), confidence, int(track))


def _further_values(values: tuple[float, ...], keypoint_values: int) -> int:
    """Return how many values follow the box and its key points. A row that is a bare box may lack those."""
    return len(values) - _BOX - (keypoint_values if len(values) > _BOX + 1 else 0)


def _has_visibilities(values: tuple[float, ...]) -> bool:
    flags = values[_BOX + 2 :: 3]
    return 2 in flags and set(flags) <= {0, 1, 2}


def _has_shares(line: str) -> bool:
    return bool(re.search(r"\b0[.,]\d", line))


def _values(line: str) -> tuple[float, ...] | None:
    try:
        values = tuple(map(float, line.split()))
    except ValueError:
        values = tuple(split_numbers(line.replace(",", ".") if _DECIMAL_COMMAS.fullmatch(line) else line) or ())
    is_row = len(values) >= _BOX and values[0].is_integer() and 0 <= values[0] < _LARGEST_NUMBER
    return values if is_row and math.isfinite(sum(values)) else None
