"""Signs that a mask of object ids was spoilt: ids blended by a resize or a blur, and stray pixels."""

from enum import IntEnum

import cv2
import numpy as np

from indexer.parsing.masks import Runs

_WIDEST_RIM = 2  # pixels
_LEAST_RIM_PIXELS = 4  # on one side
# Shares of an edge that has a rim. Real masks stay under 0.1 on some side, and resized ones have 0.2 or more on each.
_SOME, _NEARLY_ALL = 0.12, 0.9
_COLUMNS_PER_RECTANGLE = 4  # at which its runs begin, with a rim
_MOST_STRAYS, _PIXELS_PER_STRAY = 10, 10
_LEAST_GAP = 4  # pixels
_LEAST_STRETCH = 0.25  # of the box's side


class Blending(IntEnum):
    NONE = 0
    POSSIBLE = 1  # A thin object that lies along another looks the same.
    CERTAIN = 2


def blending(ids: np.ndarray, runs: Runs) -> Blending:
    """Tell whether a mask's ids were averaged, as by a bilinear resize.

    Averaging gives an object a thin rim of lower ids, through which its edge falls to what lies outside. A curved
    object has that rim here and there on every side. An upright rectangle has it all along some sides.
    """
    if len(runs.ids) < 2:
        return Blending.NONE
    sides = [_edges(runs, step, runs.ids) for step in (1, -1)]
    rimmed, edges = np.sum(sides, axis=(0, 2))
    if rimmed < _SOME * edges and len(np.unique(runs.x)) > _COLUMNS_PER_RECTANGLE * len(runs.ids):
        return Blending.NONE  # Nearly every sound mask ends here, which saves a pass down its columns.
    down = Runs(cv2.transpose(ids))
    rimmed, edges = np.stack(sides + [_edges(down, step, runs.ids) for step in (1, -1)], axis=1)  # (sides, ids)
    has_some = _has_rim(rimmed.sum(axis=1), edges.sum(axis=1), _SOME)
    is_seen = edges.sum(axis=1) >= _LEAST_RIM_PIXELS  # The picture's border may hide a side.
    is_curved = has_some[is_seen].all() and has_some.sum() >= 2
    is_rectangle = (_has_rim(rimmed, edges, _NEARLY_ALL) & has_some[:, None]).sum(axis=0).max() >= 2
    return Blending.CERTAIN if is_curved or is_rectangle else Blending.POSSIBLE if has_some.any() else Blending.NONE


def _has_rim(rimmed: np.ndarray, edges: np.ndarray, share: float) -> np.ndarray:
    return rimmed >= np.maximum(share * edges, _LEAST_RIM_PIXELS)


def _edges(runs: Runs, step: int, ids: np.ndarray) -> np.ndarray:
    """Count the places where rows rise to each of the `ids`, from the left if `step` is 1 and from the right if -1.

    The result is (2, n): those that rise through a rim, and all that have room for one between their two ids.
    """
    values, lengths, rows = runs.values[::step].astype(np.int32), runs.lengths[::step], runs.y[::step]
    rise = np.diff(values) * (rows[1:] == rows[:-1])
    is_rimmed = (rise > 0) & (lengths[:-1] <= _WIDEST_RIM) & np.append(False, rise[:-1] > 0)
    owner = np.searchsorted(ids, values[1:])
    return np.stack([np.bincount(owner[chosen], minlength=len(ids)) for chosen in (is_rimmed, is_rimmed | (rise > 1))])


def stretched(runs: Runs) -> list[int]:
    """Return the ids whose boxes would be much smaller without a few pixels that lie far from the rest."""
    if not len(runs.ids):
        return []
    own = runs.values > 0
    owner, x, y, lengths = np.searchsorted(runs.ids, runs.values[own]), runs.x[own], runs.y[own], runs.lengths[own]
    width, height = runs.boxes[:, 2:].max(axis=0) + 1
    starts, cells = owner * width + x, len(runs.ids) * width
    per_column = np.cumsum(np.bincount(starts, minlength=cells) - np.bincount(starts + lengths, minlength=cells))
    per_row = np.bincount(owner * height + y, lengths, len(runs.ids) * height)
    return [
        value
        for value, (x1, y1, x2, y2), columns, rows in zip(
            runs.ids.tolist(),
            runs.boxes.tolist(),
            per_column.reshape(-1, width),
            per_row.reshape(-1, height),
            strict=True,
        )
        if _has_outliers(columns[x1:x2]) or _has_outliers(rows[y1:y2])
    ]


def _has_outliers(counts: np.ndarray) -> bool:
    """`counts` has an object's pixels in each column of its box, or in each row."""
    if len(counts) - np.count_nonzero(counts) <= _LEAST_GAP:
        return False
    totals = np.cumsum(counts)
    few = min(totals[-1] // _PIXELS_PER_STRAY, _MOST_STRAYS)
    first, last = np.searchsorted(totals, [few + 1, totals[-1] - few])
    gap = (counts[:first] == 0).sum() + (counts[last:] == 0).sum()
    return gap > max(_LEAST_STRETCH * (last - first + 1), _LEAST_GAP)
