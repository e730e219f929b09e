"""VOT's ground truth: on each line a rectangle, a polygon, a mask, a point or a code."""

import math

import numpy as np

from indexer import limits
from indexer.files import Files
from indexer.parsing.numbers import (
    count_title_lines,
    frame_lines,
    read_frame_lines,
    report_lines,
    split_numbers,
    thousands_lines,
)

Box = tuple[float, ...]

_NO_BOX = (math.nan,) * 4
_UNKNOWN, _NOT_VISIBLE = [0], [1]


def read_regions(files: Files, path: str, expected_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each line's enclosing box (n, 4) as x1, y1, x2, y2, or NaN, and whether the frame is labelled."""
    lines = read_frame_lines(files, path, expected_rows)
    titles = count_title_lines([_unmarked(line) for line in lines], expected_rows)
    numbered = frame_lines(files, path, lines, titles, expected_rows)
    boxes, labelled, bad = np.full((len(numbered), 4), np.nan), np.ones(len(numbered), bool), []
    doubtful = thousands_lines(files, path, numbered)
    for position, (number, line) in enumerate(numbered):
        if number in doubtful:
            continue
        is_mask = line != _unmarked(line)
        numbers = split_numbers(_unmarked(line)) or []
        if numbers == _UNKNOWN and not is_mask:
            labelled[position] = False
        elif box := (_mask_box if is_mask else _shape_box)(numbers):
            boxes[position] = box
        else:
            bad.append((number, line))
    report_lines(files, path, bad, "a rectangle, a polygon, a mask or the code 0 or 1")
    return boxes, labelled


def _unmarked(line: str) -> str:
    """Return the line without the `m` that marks a mask."""
    bare = line.lstrip(' \t"')
    return bare[1:] if bare.startswith("m") else line


def _shape_box(numbers: list[float]) -> Box | None:
    if numbers == _NOT_VISIBLE or any(map(math.isnan, numbers)):
        return _NO_BOX
    if not numbers or len(numbers) % 2:
        return None
    xs, ys = numbers[::2], numbers[1::2]
    return (xs[0], ys[0], sum(xs), sum(ys)) if len(numbers) == 4 else (min(xs), min(ys), max(xs), max(ys))


def _mask_box(numbers: list[float]) -> Box | None:
    """Return the box around a mask, without decoding it.

    The numbers are a patch's x, y, w, h, then its runs of 0 and 1 in turn, along the rows.
    """
    if len(numbers) < 4 or not all(map(float.is_integer, numbers)) or min(numbers[2:]) < 0:
        return None
    x, y, width, height, *runs = numbers
    if not sum(runs) <= width * height <= limits.PIXELS_PER_IMAGE:
        return None
    lengths = np.array(runs[1::2])
    last = np.cumsum(runs)[1::2][lengths > 0] - 1
    if not len(last):
        return _NO_BOX
    (top, left), (bottom, right) = np.divmod(last - lengths[lengths > 0] + 1, width), np.divmod(last, width)
    wraps = (top < bottom).any()  # A run that goes on in the next row touches both sides.
    x1, x2 = (0, width) if wraps else (left.min(), right.max() + 1)
    return x + x1, y + top[0], x + x2, y + bottom[-1] + 1
