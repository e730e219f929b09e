"""One shape of an export: its box, its flags and attributes, and its mask if it outlines an object."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import cv2
import numpy as np

from indexer import limits
from indexer.media.rle import Rle, from_segmentation
from indexer.parsing.placements import Placement

KINDS = ("box", "polygon", "ellipse", "mask")  # The others are lines, points, cuboids and tags, which have no box.

_FLAGS = {"1": True, "true": True, "0": False, "false": False}
_NUMBER = re.compile(r"[+-]?(\d{1,15}|(\d{1,15}\.\d*|\.\d+))", re.ASCII)
_AROUND = np.linspace(0, 2 * np.pi, 64, endpoint=False)

Corners = tuple[float, ...]


class Patch(NamedTuple):
    """A brush mask, as the runs of 0 and 1 along the rows of a rectangle."""

    left: int
    top: int
    width: int
    height: int
    runs: np.ndarray

    def pixels(self) -> np.ndarray:
        return np.repeat((np.arange(len(self.runs)) % 2).astype(np.uint8), self.runs).reshape(self.height, self.width)


class Shape(NamedTuple):
    """`corners` are those before the turn by `degrees`. `region` is an outline (n, 2), a brush mask or None."""

    frame: int
    corners: Corners
    degrees: float
    region: np.ndarray | Patch | None
    is_outside: bool
    is_occluded: bool
    is_key: bool
    attributes: dict[str, Any]


def read_shape(element: Element, frame: int, input_types: Mapping[str, str]) -> Shape:
    """Read an element of one of the `KINDS`. A missing value is a KeyError, and a garbled one a ValueError."""
    values, degrees = element.attrib, _number(element.get("rotation") or "0")
    region: np.ndarray | Patch | None = None
    if element.tag == "box":
        corners = tuple(_number(values[key]) for key in ("xtl", "ytl", "xbr", "ybr"))
    elif element.tag == "mask":
        region, degrees = _patch(values), 0
        x, y, width, height = cv2.boundingRect(region.pixels())
        corners = region.left + x, region.top + y, region.left + x + width, region.top + y + height
    else:
        region, degrees = _polygon(values["points"]) if element.tag == "polygon" else _ellipse(values, degrees), 0
        corners = (*region.min(axis=0), *region.max(axis=0))
    attributes = {
        name: _typed(each.text or "", input_types.get(name))
        for each in element
        if each.tag == "attribute" and (name := each.attrib["name"].strip())
    }
    flags = _flag(values, "outside", "0"), _flag(values, "occluded", "0"), _flag(values, "keyframe", "1")
    return Shape(frame, corners, degrees, region, *flags, attributes)


def mask_of(region: np.ndarray | Patch, placement: Placement) -> Rle:
    """Return the region in its frame's pixels. One that cannot be drawn is a ValueError."""
    width, height = placement.size
    if not isinstance(region, Patch):
        return from_segmentation([placement.points(region).ravel().tolist()], width, height)
    # Only the columns under the patch are drawn, each as a row. OpenCV counts from the centres of pixels.
    xs = placement.points(np.array([[0, 0], [region.width, region.height]]) + region[:2])[:, 0]
    first, last = (int(np.clip(x, 0, width - 1)) for x in (xs.min(), xs.max()))
    shift = placement.points(np.add([region[:2]], 0.5))[0] - (first + 0.5, 0.5)
    matrix = np.column_stack([placement.matrix[:, :2], shift])[[1, 0]]
    columns = cv2.warpAffine(region.pixels(), matrix, (height, last - first + 1), flags=cv2.INTER_NEAREST)
    changes = np.flatnonzero(np.diff(columns.ravel(), prepend=0, append=0)) + first * height
    runs = np.trim_zeros(np.diff(changes, prepend=0, append=width * height), "b")
    return from_segmentation({"size": [height, width], "counts": runs}, width, height)


def _polygon(points: str) -> np.ndarray:
    pairs = [[_number(value) for value in point.split(",")] for point in points.strip("; ").split(";")]
    if len(pairs) < 3 or any(len(pair) != 2 for pair in pairs):
        raise ValueError("its points are not three or more of x,y")
    return np.array(pairs)


def _ellipse(values: Mapping[str, str], degrees: float) -> np.ndarray:
    """Return an outline that includes the ellipse's outermost points, so that its extent is exact."""
    x, y, rx, ry = (_number(values[key]) for key in ("cx", "cy", "rx", "ry"))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    axes = np.array([[rx * cos, rx * sin], [-ry * sin, ry * cos]])
    outermost = np.arctan2(axes[1], axes[0])
    angles = np.sort(np.concatenate([_AROUND, outermost, outermost + np.pi]) % (2 * np.pi))
    return np.column_stack([np.cos(angles), np.sin(angles)]) @ axes + (x, y)


def _patch(values: Mapping[str, str]) -> Patch:
    left, top, width, height = (int(_number(values[key])) for key in ("left", "top", "width", "height"))
    runs = [int(run) for run in values["rle"].split(",")]
    if min(width, height) < 1 or max(width * height, abs(left), abs(top)) > limits.PIXELS_PER_IMAGE:
        raise ValueError(f"its rectangle is not within 1 to {limits.PIXELS_PER_IMAGE:,} pixels")
    if min(runs) < 0 or sum(runs) != width * height:
        raise ValueError(f"its runs do not add up to {width} x {height} pixels")
    return Patch(left, top, width, height, np.array(runs))


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]!r} is not a finite number")
    return number


def _flag(values: Mapping[str, str], key: str, default: str) -> bool:
    if (text := values.get(key, default).strip().lower()) not in _FLAGS:
        raise ValueError(f"its {key} is {text[:40]!r}, not 0 or 1")
    return _FLAGS[text]


def _typed(text: str, input_type: str | None) -> bool | int | float | str | None:
    """A value that does not fit its type stays text, so that nothing is lost."""
    if not (bare := text.strip()) or bare == "__undefined__":
        return None
    if input_type == "checkbox":
        return _FLAGS.get(bare.lower(), text)
    if input_type == "number" and _NUMBER.fullmatch(bare):
        return float(bare) if "." in bare else int(bare)
    return text
