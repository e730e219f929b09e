"""Files of numbers with one line per frame. A bad line becomes NaN and a problem, and keeps its place."""

import re
from contextlib import suppress

import numpy as np

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.text import read_lines

_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_NUMBER = re.compile(r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|nan|inf)", re.IGNORECASE | re.ASCII)
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_TITLE_LINES = 4
_TITLE_START = 64
_REPORTED_LINES = 10


def split_numbers(line: str) -> list[float] | None:
    """The numbers on a line, between commas, semicolons or white space. None if it holds anything else."""
    fields = _fields(line)
    return [float(field) for field in fields] if all(map(_NUMBER.fullmatch, fields)) else None


def _fields(line: str) -> list[str]:
    line = line.replace('"', "").strip().rstrip(",; \t")
    if not any(mark in line for mark in "; \t"):
        return line.split(",")
    if ";" in line or "\t" in line:
        cells = re.split("[;\t]", line)
        if len(cells) > 2 and all(cell.count(",") <= 1 for cell in cells):
            line = _DECIMAL_COMMA.sub(".", line)
    return _SEPARATOR.split(line)


def count_title_lines(lines: list[str], expected_rows: int | None = None) -> int:
    """How many lines at the top are words rather than data.

    A wordy first line is damage, not a title, when the file needs it to have `expected_rows`.
    """
    count = 0
    for line in lines[:_TITLE_LINES]:
        if len(lines) - count == expected_rows or not (_is_wordy(line) or (count and not line.strip())):
            break
        count += 1
    return count


def _is_wordy(line: str) -> bool:
    first = _fields(line[:_TITLE_START])[0]
    if _NUMBER.fullmatch(first) or not re.search(r"^#|[^\W\d]", first):
        return False
    return sum(bool(_NUMBER.fullmatch(field)) for field in _fields(line)) < 3  # More is a box with one bad number.


def read_rows(files: Files, path: str, columns: int, expected_rows: int | None = None) -> np.ndarray:
    """(lines, columns) float64, without any title."""
    lines = read_lines(files, path)
    if len(lines) > limits.FRAMES_PER_SEQUENCE:
        reason = f"{len(lines):,} lines is past the limit of {limits.FRAMES_PER_SEQUENCE:,}; split the video"
        raise UnreadableFile(path, "over_limit", reason)
    if not lines:
        return np.empty((0, columns))
    with suppress(ValueError):  # Nearly every file is clean, and NumPy reads those ten times faster.
        rows = np.loadtxt(lines, delimiter=",", comments=None, ndmin=2)
        if rows.shape == (len(lines), columns):
            return rows

    titles = count_title_lines(lines, expected_rows)
    rows, bad = np.full((len(lines) - titles, columns), np.nan), []
    for position, line in enumerate(lines[titles:]):
        numbers = split_numbers(line)
        if numbers is not None and len(numbers) == columns:
            rows[position] = numbers
        else:
            bad.append((titles + position + 1, line))
    report_lines(files, path, bad, f"{columns} numbers")
    return rows


def read_flags(files: Files, path: str, count: int, highest: int = 1) -> np.ndarray | None:
    """(count,) float32 whole numbers from 0 to `highest`, written on one line or one per line.

    Frames that the file leaves out or garbles are NaN. A missing file gives None.
    """
    if not files.has(path):
        return None
    lines = read_lines(files, path)
    titles = count_title_lines(lines, count)
    on_one_line = len(lines) - titles == 1
    fields = _fields(lines[-1]) if on_one_line else lines[titles:]
    meaning = {field: _flag(field, highest) for field in set(fields)}
    flags = np.full(count, np.nan, np.float32)
    flags[: len(fields)] = [meaning[field] for field in fields[:count]]

    garbled = np.flatnonzero(np.isnan(flags[: len(fields)])).tolist()
    bad = [(titles + (1 if on_one_line else position + 1), fields[position]) for position in garbled]
    report_lines(files, path, bad, f"a whole number from 0 to {highest}")
    if len(fields) != count:
        message = f"it has {len(fields)} flags for {count} boxes; fetch the sequence's labels again"
        files.report("count_mismatch", message, path)
    return flags


def _flag(field: str, highest: int) -> float:
    numbers = split_numbers(field)
    return numbers[0] if numbers and len(numbers) == 1 and numbers[0] in range(highest + 1) else np.nan


def report_lines(files: Files, path: str, bad: list[tuple[int, str]], expected: str) -> None:
    """Report (line number, text) pairs that should have held `expected`: the first few, then a count."""
    for number, text in bad[:_REPORTED_LINES]:
        files.report("bad_line", f"expected {expected}, found {text[:60]!r}; correct the line", path, number)
    if rest := bad[_REPORTED_LINES:]:
        files.report("bad_line", f"{len(rest):,} more lines from here on lack {expected}", path, rest[0][0])
