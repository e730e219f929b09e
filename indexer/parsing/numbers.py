"""Files of numbers with one line per frame. A bad line becomes NaN and a problem, and keeps its place."""

import re
from contextlib import suppress

import numpy as np

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.text import read_lines

Line = tuple[int, str]  # Its number, from 1, and its text.

_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_NUMBER = re.compile(r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|nan|inf)", re.IGNORECASE | re.ASCII)
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_COMMA_FRACTION = re.compile(r"[+-]?\d[\d.]*,\d+")
_THOUSANDS = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in ".,"}
_TITLE_LINES = 4
_TITLE_START = 64
_REPORTED_LINES = 10


def split_numbers(line: str) -> list[float] | None:
    """Return the numbers on a line, between commas, semicolons or white space. None if it holds anything else."""
    return _numbers(_fields(line))


def split_rows(lines: list[str]) -> list[list[float] | None]:
    """Apply `split_numbers` to a file's lines, leaving out any column that is empty throughout."""
    rows = [_fields(line) for line in lines]
    filled = {column for row in rows if any(map(_NUMBER.fullmatch, row)) for column, field in enumerate(row) if field}
    return [_numbers([field for column, field in enumerate(row) if field or column in filled]) for row in rows]


def _numbers(fields: list[str]) -> list[float] | None:
    return [float(field) for field in fields] if all(map(_NUMBER.fullmatch, fields)) else None


def thousands_lines(files: Files, path: str, numbered: list[Line]) -> set[int]:
    """Report the lines on which `1.200` or `1,200` may mean 1200, and return their numbers.

    A comma is decimal if another number shows that, or if all have one. The other mark is then in doubt.
    """
    cells = {each: _cells(each[1]) for each in numbered if ";" in each[1] or "\t" in each[1]}
    every = [cell for row in cells.values() for cell in row]
    is_shown = any(_COMMA_FRACTION.fullmatch(cell) and not _THOUSANDS[","].fullmatch(cell) for cell in every)
    grouped = _THOUSANDS["." if is_shown or all("," in cell for cell in every) else ","]
    doubtful = [each for each, row in cells.items() if any(map(grouped.fullmatch, row))]
    report_lines(files, path, doubtful, "numbers without a thousands mark")
    return {number for number, _ in doubtful}


def _cells(line: str) -> list[str]:
    """Return a line's cells if semicolons or tabs divide it, rather than commas."""
    cells = [cell for each in re.split("[;\t]", line) if (cell := each.strip(' ",'))]
    return cells if len(cells) > 2 else []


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
    """Return how many lines at the top are words rather than data.

    A wordy first line is damage, not a title, when the file needs it to have `expected_rows`.
    """
    count = 0
    for line in lines[:_TITLE_LINES]:
        if len(lines) - count == expected_rows or not (_is_wordy(line) or (count and is_blank(line))):
            break
        count += 1
    return count


def is_blank(line: str) -> bool:
    """Return whether a line is empty, or has only separators, which is how a spreadsheet writes an empty row."""
    return not line.strip(' \t,;"')


def _is_wordy(line: str) -> bool:
    first = _fields(line[:_TITLE_START].lstrip(',; \t"'))[0]
    if _NUMBER.fullmatch(first) or not re.search(r"^#|[^\W\d]", first):
        return False
    return sum(bool(_NUMBER.fullmatch(field)) for field in _fields(line)) < 3  # More is a box with one bad number.


def read_frame_lines(files: Files, path: str, expected_rows: int | None) -> list[str]:
    """Return the lines, without the empty rows at the end that no frame is left for."""
    lines = read_lines(files, path)
    while len(lines) > (expected_rows or 0) and is_blank(lines[-1]):
        lines.pop()
    if len(lines) > limits.FRAMES_PER_SEQUENCE:
        reason = f"{len(lines):,} lines is past the limit of {limits.FRAMES_PER_SEQUENCE:,}; split the video"
        raise UnreadableFile(path, "over_limit", reason)
    return lines


def frame_lines(files: Files, path: str, lines: list[str], titles: int, expected_rows: int | None) -> list[Line]:
    """Return one line per frame. A blank line stands for a frame, unless the other lines alone give every frame one."""
    numbered = list(enumerate(lines[titles:], titles + 1))
    if not expected_rows or len(numbered) <= expected_rows:
        return numbered
    filled = [each for each in numbered if not is_blank(each[1])]
    if len(filled) != expected_rows:
        return numbered
    first = next(number for number, line in numbered if is_blank(line))
    message = f"{len(numbered) - len(filled)} blank lines are skipped, as the others match the frames; remove them"
    files.report("bad_line", message, path, first, severity="warning")
    return filled


def read_rows(files: Files, path: str, columns: int, expected_rows: int | None = None) -> np.ndarray:
    """Read a file of numbers as float64 (lines, columns), without any title."""
    lines = read_frame_lines(files, path, expected_rows)
    if not lines:
        return np.empty((0, columns))
    with suppress(ValueError):  # Nearly every file is clean, and NumPy reads those ten times faster.
        rows = np.loadtxt(lines, delimiter=",", comments=None, ndmin=2)
        if rows.shape == (len(lines), columns):
            return rows

    numbered = frame_lines(files, path, lines, count_title_lines(lines, expected_rows), expected_rows)
    rows, bad = np.full((len(numbered), columns), np.nan), []
    doubtful, parsed = thousands_lines(files, path, numbered), split_rows([line for _, line in numbered])
    for position, ((number, line), numbers) in enumerate(zip(numbered, parsed, strict=True)):
        if number in doubtful:
            continue
        if numbers is not None and len(numbers) == columns:
            rows[position] = numbers
        else:
            bad.append((number, line))
    report_lines(files, path, bad, f"{columns} numbers")
    return rows


def read_flags(files: Files, path: str, count: int, highest: int = 1, padded: bool = False) -> np.ndarray | None:
    """Read whole numbers from 0 to `highest`, on one line or one per line, as float32 (count,).

    Frames that the file leaves out or garbles are NaN, but a `padded` file may leave out the zeros at its end.
    A missing file gives None.
    """
    if not files.has(path):
        return None
    numbered = _flag_fields(files, path, count)
    fields = [field for _, field in numbered]
    meaning = {field: _flag(field, highest) for field in set(fields)}
    flags = np.full(count, 0 if padded else np.nan, np.float32)
    flags[: len(fields)] = [meaning[field] for field in fields[:count]]

    garbled = np.flatnonzero(np.isnan(flags[: len(fields)])).tolist()
    report_lines(files, path, [numbered[position] for position in garbled], f"a whole number from 0 to {highest}")
    if len(fields) > count or (len(fields) < count and not padded):
        message = f"it has {len(fields)} flags for {count} boxes; fetch the sequence's labels again"
        files.report("count_mismatch", message, path)
    return flags


def read_absence_flags(
    files: Files, path: str, count: int, *, is_recorded: bool, highest: int = 1
) -> np.ndarray | None:
    """Read flags that tell where the target is hidden. `is_recorded` says that other sequences have such a file.

    If they do and this one is missing, every flag is NaN, so that no hidden target passes for a present one.
    """
    flags = read_flags(files, path, count, highest)
    if flags is None and is_recorded:
        files.report("missing_file", "the file is missing, so no frame counts as present; restore it", path)
        return np.full(count, np.nan, np.float32)
    if flags is None:
        message = "no sequence has this file, so its flag is null and hides no box; restore it if the dataset has one"
        files.report("missing_file", message, path, severity="warning")
    return flags


def _flag_fields(files: Files, path: str, count: int) -> list[Line]:
    lines = read_frame_lines(files, path, count)
    filled = [each for each in enumerate(lines, 1) if not is_blank(each[1])]
    if len(filled) <= _TITLE_LINES + 1 and (data := filled[count_title_lines([line for _, line in filled]) :]):
        (number, line), *others = data
        if not others and len(fields := _fields(line)) > 1:
            return [(number, field) for field in fields]
    return frame_lines(files, path, lines, count_title_lines(lines, count), count)


def _flag(field: str, highest: int) -> float:
    numbers = split_numbers(field)
    return numbers[0] if numbers and len(numbers) == 1 and numbers[0] in range(highest + 1) else np.nan


def report_lines(files: Files, path: str, bad: list[Line], expected: str) -> None:
    """Report lines that should have held `expected`: the first few, then a count."""
    for number, text in bad[:_REPORTED_LINES]:
        files.report("bad_line", f"expected {expected}, found {text[:60]!r}; correct the line", path, number)
    if rest := bad[_REPORTED_LINES:]:
        files.report("bad_line", f"{len(rest):,} more lines from here on lack {expected}", path, rest[0][0])
