"""One sequence's entry in KeepTrack's JSON, checked, and with its states worked out where it has none."""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

# The values of `frame_state` and `subseq_state` in the table `candidates`.
FRAME_STATES, SUBSEQ_STATES = ("H", "G", "K", "J"), ("HH", "HK", "HG")

Report = Callable[[str], None]

_LISTS = ("index", "search_area_box", "target_anno_coord", "target_candidate_scores", "target_candidate_coords")
_NEAR_CELLS, _FAR_CELLS, _CONFIDENT_SCORE = 2, 4, 0.25
_LARGEST = 1e30  # It has to fit float32.


class _Frame(NamedTuple):
    """One frame's entry. `search_area` is x, y, w, h, cells are (row, column), and candidates come by falling score."""

    search_area: list[float]
    target: list[float]
    scores: list[float]
    cells: list[list[float]]


def candidate_rows(entry: Any, num_frames: int, visible: Collection[int], report: Report) -> list[dict[str, Any]]:
    """Return a sequence's rows of `candidates`, without `dataset` and `sequence`.

    `visible` holds the frames that show the target.
    """
    if entry == {}:
        return []
    if fault := _entry_fault(entry):
        report(f"the sequence's candidates are left out: {fault}")
        return []
    frames = _frames(entry, num_frames, report)
    if entry.get("frame_states"):
        states = _stored_states(entry, frames, report)
    else:
        states = {at: state for at, frame in frames.items() if at in visible and (state := _state_of(frame))}
    pairs = {at: pair for at in states if (pair := states[at] + states.get(at + 1, "")) in SUBSEQ_STATES}
    if entry.get("subseq_states") or (entry.get("frame_states") and "subseq_states" in entry):
        pairs = _stored_pairs(entry, pairs, report)
    return [_row(at, frames[at], states[at], pairs.get(at)) for at in sorted(states)]


def _entry_fault(entry: Any) -> str | None:
    if not isinstance(entry, dict):
        return "its entry is no JSON object"
    if missing := [name for name in _LISTS if not isinstance(entry.get(name), list)]:
        return f"it has no list {missing[0]}"
    if len({len(entry[name]) for name in _LISTS}) > 1:
        return "its lists differ in length (" + ", ".join(f"{name} {len(entry[name])}" for name in _LISTS) + ")"
    for name in ("frame_states", "subseq_states"):
        table = entry.get(name) or {}
        if not isinstance(table, dict) or not all(map(_is_positions, table.values())):
            return f"{name} does not map states to lists of frames"
    return None


def _frames(entry: dict[str, Any], num_frames: int, report: Report) -> dict[int, _Frame]:
    frames: dict[int, _Frame] = {}
    for at, *values in zip(*(entry[name] for name in _LISTS), strict=True):
        frame = _Frame(*values)
        if type(at) is not int or not 0 <= at < num_frames:
            report(f"frame {at!r:.40} is left out: the sequence has frames 0 to {num_frames - 1}")
        elif at in frames:
            report(f"a second entry for frame {at} is left out")
        elif fault := _frame_fault(frame):
            report(f"frame {at} is left out: {fault}")
        else:
            order = sorted(range(len(frame.scores)), key=frame.scores.__getitem__, reverse=True)
            frames[at] = frame._replace(scores=[frame.scores[k] for k in order], cells=[frame.cells[k] for k in order])
    return frames


def _frame_fault(frame: _Frame) -> str | None:
    if not _is_numbers(frame.search_area, 4) or min(frame.search_area[2:]) <= 0:
        return "its search area is not x, y, w, h with a positive size"
    if not _is_numbers(frame.target, 2):
        return "its target_anno_coord is not a row and a column"
    if not isinstance(frame.cells, list) or not all(_is_numbers(cell, 2) for cell in frame.cells):
        return "its candidates' coordinates are not rows and columns"
    if not _is_numbers(frame.scores, len(frame.cells)):
        return f"its {len(frame.cells)} candidates do not have one finite score each"
    return None


def _is_numbers(values: Any, count: int) -> bool:
    if not isinstance(values, list) or len(values) != count:
        return False
    return all(type(value) in (int, float) and abs(value) < _LARGEST for value in values)


def _is_positions(values: Any) -> bool:
    return isinstance(values, list) and all(type(value) is int for value in values)


def _state_of(frame: _Frame) -> str | None:
    if len(frame.scores) < 2:
        return None
    distances = [math.dist(frame.target, cell) for cell in frame.cells]
    nearest, second = sorted(distances)[:2]
    is_confident = frame.scores[0] >= _CONFIDENT_SCORE
    if nearest > _FAR_CELLS:
        return "J" if is_confident else None
    if nearest > _NEAR_CELLS or second <= _FAR_CELLS:
        return None
    if frame.scores[distances.index(nearest)] == frame.scores[0]:
        return "H" if is_confident else "G"
    return "K" if is_confident else None


def _stored_states(entry: dict[str, Any], frames: Collection[int], report: Report) -> dict[int, str]:
    states: dict[int, str] = {}
    listed = set(filter(lambda at: type(at) is int, entry["index"]))
    for state, at in _members(entry["frame_states"]):
        if state not in FRAME_STATES:
            report(f"frame {at} is left out: its state {state!r:.40} is none of {', '.join(FRAME_STATES)}")
        elif at not in listed:
            report(f"frame {at} is left out: it has the state {state} but is not in index")
        elif at in frames and states.setdefault(at, state) != state:
            report(f"the state {state} of frame {at} is left out: the frame is already {states[at]}")
    if stateless := set(frames) - {at for _, at in _members(entry["frame_states"])}:
        report(f"{len(stateless)} frames, such as {min(stateless)}, are left out: they are not in frame_states")
    return states


def _stored_pairs(entry: dict[str, Any], possible: dict[int, str], report: Report) -> dict[int, str]:
    pairs = {}
    for state, at in _members(entry["subseq_states"] or {}):
        if possible.get(at) == state:
            pairs[at] = state
        else:
            report(f"the state {state!r:.40} of frame {at} is left out: frames {at} and {at + 1} are no such pair")
    return pairs


def _members(table: dict[str, list[int]]) -> Iterator[tuple[str, int]]:
    return ((state, at) for state, positions in table.items() for at in positions)


def _row(at: int, frame: _Frame, state: str, pair: str | None) -> dict[str, Any]:
    x, y, width, height = map(float, frame.search_area)
    return {
        "frame": at,
        "frame_state": state,
        "subseq_state": pair,
        "search_x1": x,
        "search_y1": y,
        "search_x2": x + width,
        "search_y2": y + height,
        "target_row": float(frame.target[0]),
        "target_column": float(frame.target[1]),
        "candidate_scores": [float(score) for score in frame.scores],
        "candidate_rows": [float(row) for row, _ in frame.cells],
        "candidate_columns": [float(column) for _, column in frame.cells],
    }
