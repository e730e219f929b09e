"""The ways in which people write a box, for the formats that hold their own data."""

import re

import numpy as np

from indexer.errors import FramedexError, UnreadableFile
from indexer.records import corners

BOX_FORMATS = ("xywh", "xyxy", "cxcywh")
# Column names, and the format that they imply.
BOX_COLUMNS = {
    ("x1", "y1", "x2", "y2"): "xyxy",
    ("xmin", "ymin", "xmax", "ymax"): "xyxy",
    ("x", "y", "w", "h"): "xywh",
    ("cx", "cy", "w", "h"): "cxcywh",
}

_LARGEST_FRACTION = 1.05  # A box may reach a little past its image.
_PLAINLY_PIXELS = 4


def column_name(text: str) -> str:
    """Normalise a column's heading: `Visible Ratio` becomes `visible_ratio`."""
    return re.sub(r"[\s_-]+", "_", text.lower().strip(" \t\xa0\ufeff\u200b\"'#"))


def check_options(box_format: str | None, normalized: bool | None) -> None:
    if box_format not in (None, *BOX_FORMATS):
        raise FramedexError(f"The option box_format must be one of {', '.join(BOX_FORMATS)}, not {box_format!r}.")
    if normalized not in (None, True, False):
        raise FramedexError(f"The option normalized must be true or false, not {normalized!r}.")


def check_scale(numbers: np.ndarray, normalized: bool | None, path: str) -> None:
    """Refuse boxes (n, 4) that are plainly not in the unit that the user stated or left unsaid."""
    positive = numbers[np.isfinite(numbers) & (numbers > 0)]
    if not len(positive):
        return
    if normalized is None and positive.max() <= _LARGEST_FRACTION:
        reason = "the boxes all lie within 0 to 1, so they look normalised; give the option normalized=true"
        raise UnreadableFile(path, "wrong_scale", f"{reason}, or normalized=false if they are pixels")
    if normalized and np.median(positive) > _PLAINLY_PIXELS:
        reason = f"the boxes reach {positive.max():g}, so they look like pixels; leave out the option normalized"
        raise UnreadableFile(path, "wrong_scale", reason)


def to_corners(numbers: np.ndarray, box_format: str, sizes: np.ndarray | None = None) -> np.ndarray:
    """Convert boxes (n, 4) to x1, y1, x2, y2 in pixels. `sizes` (n, 2), as width and height, scales normalised ones."""
    with np.errstate(invalid="ignore", over="ignore"):
        if sizes is not None:
            numbers = numbers * np.tile(sizes, 2)
        if box_format == "cxcywh":
            numbers = np.hstack([numbers[:, :2] - numbers[:, 2:] / 2, numbers[:, 2:]])
    return numbers if box_format == "xyxy" else corners(numbers)


def upright_around(corners: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Return the upright boxes (n, 4) around boxes (n, 4) that are turned by `degrees` (n,) about their centres.

    Both are x1, y1, x2, y2. A box that is not turned, or has no positive width and height, stays exactly as it is.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        centres, halves = (corners[:, :2] + corners[:, 2:]) / 2, (corners[:, 2:] - corners[:, :2]) / 2
        angles = np.radians(degrees)[:, None]
        reach = halves * np.abs(np.cos(angles)) + halves[:, ::-1] * np.abs(np.sin(angles))
        is_turned = (angles != 0) & (halves > 0).all(axis=1, keepdims=True)
        return np.where(is_turned, np.hstack([centres - reach, centres + reach]), corners)
