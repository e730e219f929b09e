"""Files with one line for each object in each frame: `frame,id,x,y,w,h` and up to four more numbers."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from indexer import limits
from indexer.columns import run_lengths
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.numbers import Line, count_title_lines, is_blank, report_lines, split_numbers, thousands_lines
from indexer.parsing.text import ascii_of, read_lines

FRAME, ID, BOX, FLAG, CLASS = 0, 1, slice(2, 6), 6, 7
FEWEST_COLUMNS, MOST_COLUMNS = 6, 10
_UNTRACKED = -1
_BYTES_PROBED = 1024
# A cell such as `"1,200"` between commas, or `1 200` between semicolons. It would pass for two columns.
_BROKEN_NUMBER = re.compile(r'(^|,)"-?\d+,[\d.]+"(,|$)|(^|[;\t])"?-?\d{1,3}[^\S\t]\d{3}([.,]\d+)?"?([;\t]|$)')


@dataclass
class Rows:
    """A file's sound lines, by id and then by frame.

    `values` is (n, 10), with NaN where a line is shorter. Its frames count from 1, whatever the `first` of the file is.
    """

    values: np.ndarray
    first: int = 1

    def __len__(self) -> int:
        return len(self.values)

    @property
    def last(self) -> int:
        return int(self.values[:, FRAME].max(initial=0))

    def by_track(self) -> list[np.ndarray]:
        return np.split(self.values, np.cumsum(run_lengths(self.values[:, ID])))[:-1]


NO_ROWS = Rows(np.empty((0, MOST_COLUMNS)))


def first_row(files: Files, path: str) -> list[float]:
    """Return the numbers on the first line that has only numbers, for detection. It is empty if there is none."""
    try:
        lines = ascii_of(files.head(path, _BYTES_PROBED)).splitlines()
    except UnreadableFile:  # What cannot be read is no evidence.
        return []
    return next(filter(None, map(split_numbers, lines)), [])


def read_rows(files: Files, path: str, length: int = 0) -> Rows:
    """Read a video's file. `length` is the number of its frames, or 0 if that is not known.

    Each line names its own frame, so a bad one costs only itself.
    """
    numbered = _data_lines(files, path)
    if not numbered:
        files.report("damaged_file", "it has no boxes; fetch it again", path)
    return _rows(files, path, numbered, _parse(files, path, numbered), length)


def read_still_rows(files: Files, path: str) -> Rows:
    """Read a still's file, whose lines lack the frame and the id. Each is a track of its own."""
    numbered = _data_lines(files, path)
    return _rows(files, path, numbered, _parse(files, path, numbered, (1, _UNTRACKED)), 1)


def _data_lines(files: Files, path: str) -> list[Line]:
    lines = read_lines(files, path)
    titles = count_title_lines(lines)
    numbered = list(enumerate(lines[titles:], titles + 1))
    filled = [each for each in numbered if not is_blank(each[1])]
    if blank := [number for number, line in numbered if filled and number < filled[-1][0] and is_blank(line)]:
        message = f"{len(blank)} blank lines are skipped, as each line names its frame; remove them"
        files.report("bad_line", message, path, blank[0], severity="warning")
    return filled


def _parse(files: Files, path: str, numbered: list[Line], lead: tuple[int, ...] = ()) -> np.ndarray:
    """Return each line's numbers (n, 10) after those of `lead`. A line that is reported has none."""
    values = np.full((len(numbered), MOST_COLUMNS), np.nan)
    fewest, most = FEWEST_COLUMNS - len(lead), MOST_COLUMNS - len(lead)
    with suppress(ValueError):  # Nearly every file is clean, and NumPy reads those many times faster.
        clean = (
            np.loadtxt([line for _, line in numbered], delimiter=",", comments=None, ndmin=2) if numbered else values
        )
        if len(clean) == len(numbered) and fewest <= clean.shape[1] <= most and np.isfinite(clean[:, 0]).all():
            values[:, : len(lead)], values[:, len(lead) : len(lead) + clean.shape[1]] = lead, clean
            return values
    doubtful, bad, lengths = thousands_lines(files, path, numbered), [], {}
    for at, (number, line) in enumerate(numbered):
        if number in doubtful:
            continue
        row = None if _BROKEN_NUMBER.search(line) else split_numbers(line)
        if row and fewest <= len(row) <= most and np.isfinite(row[0]):
            values[at, : len(lead) + len(row)], lengths[at] = (*lead, *row), len(row)
        else:
            bad.append((number, line))
    is_last_short = lengths.pop(len(numbered) - 1, most) < min(lengths.values(), default=0)
    if is_last_short and not files.read(path).endswith((b"\n", b"\r")):
        values[-1] = np.nan  # Its last number may have lost digits.
        files.report("bad_line", "the file is cut off within this line; fetch it again", path, numbered[-1][0])
    report_lines(files, path, bad, f"{'a box' if lead else 'a frame, an id, a box'} and up to 4 more numbers")
    return values


def _rows(files: Files, path: str, numbered: list[Line], values: np.ndarray, length: int) -> Rows:
    frames, ids = values[:, FRAME], values[:, ID]
    is_sound = (frames >= 0) & (frames <= limits.FRAMES_PER_SEQUENCE) & (np.abs(ids) < 2**52)
    is_sound &= (frames == np.floor(frames)) & (ids == np.floor(ids))
    # Counted from 0, no line names frame `length`. If one does, those of frame 0 are strays.
    first = 0 if 0 in frames[is_sound] and not (length and frames[is_sound].max() == length) else 1
    is_sound &= frames >= first
    unsound = np.flatnonzero(~is_sound & ~np.isnan(frames))
    report_lines(files, path, [numbered[at] for at in unsound], f"a frame from {first} and an id, as whole numbers")

    is_lone = is_sound & (ids == _UNTRACKED)
    ids[is_lone] = ids[is_sound].max(initial=_UNTRACKED) + 1 + np.arange(is_lone.sum())
    frames += 1 - first
    sound = np.flatnonzero(is_sound)
    order = sound[np.lexsort((frames[sound], ids[sound]))]
    is_repeat = np.zeros(len(order), bool)
    is_repeat[1:] = (np.diff(ids[order]) == 0) & (np.diff(frames[order]) == 0)
    repeated = [numbered[at] for at in np.sort(order[is_repeat])]
    report_lines(files, path, repeated, "a frame and id that no earlier line has")
    return Rows(values[order[~is_repeat]], first)
