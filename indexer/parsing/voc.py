"""Pascal VOC XML: one file per frame, with the image's size and its objects."""

import math
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.documents import read_xml

NO_BOX = (math.nan,) * 4


@dataclass(frozen=True)
class VocObject:
    """One object of a VOC file. `box` is x1, y1, x2, y2 as written. What the file leaves out is None or NaN."""

    name: str | None
    track: int | None
    box: tuple[float, ...]
    occluded: float
    truncated: float


@dataclass(frozen=True)
class VocFrame:
    """The contents of one VOC file. `size` is (width, height)."""

    size: tuple[int, int] | None
    objects: list[VocObject]


def read_voc(files: Files, path: str) -> VocFrame | None:
    """Read one frame's XML file. A damaged one is reported and gives None, so that it costs only its own frame."""
    try:
        root = read_xml(files, path)
        if root.tag != "annotation":
            raise ValueError(f"its root is <{root.tag[:40]}>, not <annotation>")
        return VocFrame(_size(root), [_object(element) for element in root.findall("object")])
    except UnreadableFile as error:
        files.report_unreadable(error)
    except ValueError as error:
        files.report("damaged_file", f"{error}; correct the file or fetch it again", path)
    return None


def _size(root: Element) -> tuple[int, int] | None:
    size = root.find("size")
    width, height = _number(size, "width"), _number(size, "height")
    if not (width >= 1 and height >= 1):
        return None
    if width * height > limits.PIXELS_PER_IMAGE:
        raise ValueError(f"its size of {width:g} x {height:g} is past the limit of {limits.PIXELS_PER_IMAGE:,} pixels")
    return int(width), int(height)


def _object(element: Element) -> VocObject:
    bounds, track = element.find("bndbox"), _number(element, "trackid")
    box = tuple(_number(bounds, tag) for tag in ("xmin", "ymin", "xmax", "ymax"))
    if 0 < sum(map(math.isnan, box)) < len(box):
        raise ValueError("a <bndbox> lacks one of xmin, ymin, xmax and ymax")
    return VocObject(
        element.findtext("name", "").strip() or None,
        int(track) if track.is_integer() and 0 <= track < 2**31 else None,
        box,
        _number(element, "occluded"),
        _number(element, "truncated"),
    )


def _number(parent: Element | None, tag: str) -> float:
    text = "" if parent is None else parent.findtext(tag, "").strip()
    try:
        return float(text or "nan")
    except ValueError:
        raise ValueError(f"<{tag}> holds {text[:40]!r}, which is not a number") from None
