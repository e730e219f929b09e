"""From one clip's annotation records to its boxes."""

import re
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from indexer.files import Files
from indexer.media.rle import Rle, extents, from_segmentation
from indexer.parsing.documents import storable
from indexer.readers.coco.fields import first, parsed, take_each
from indexer.readers.coco.records import Clip

Corners = tuple[float, float, float, float]

# The optional keys of an annotation, and the fields of `Track` that they fill.
_MARKS = {
    "iscrowd": "is_crowd",
    "source_iscrowd": "is_crowd",  # An export marks every ignored box as a crowd, and keeps the truth here.
    "ignore": "absent",
    "occluded": "occluded",
    "obscured": "obscured",
    "out_of_view": "out_of_view",
    "truncated": "truncated",
    "visibility": "visible_ratio",
}
_NO_BOX: tuple[Any, ...] = (None, [], [0, 0, 0, 0])
_UNTRACKED = -1
_PLAIN_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class Box(NamedTuple):
    track: Any  # a number; while the clip is being read, also a name or a token
    frame: int
    corners: Corners
    category: str | None
    marks: dict[str, float]  # fields of `Track`, and `rotation` in degrees
    mask: Rle | None
    columns: dict[str, Any] | None


class BoxReader:
    def __init__(self, files: Files, path: str, categories: dict[Any, str], clip: Clip) -> None:
        self._files, self._path, self._categories, self._clip = files, path, categories, clip
        self._boxes: dict[tuple[Any, int], Box] = {}  # by track and frame

    def boxes(self) -> list[Box]:
        """Return the clip's boxes, in order of track and then frame."""
        for frame, image in enumerate(self._clip.images):
            records = parsed(self._files, self._path, image.annotations)
            take_each(self._files, self._path, "annotations", records, partial(self._add, frame))
        if any(not isinstance(track, int) for track, _ in self._boxes):
            self._number_tracks()
        return [self._boxes[key] for key in sorted(self._boxes)]

    def _number_tracks(self) -> None:
        """Give the tracks that have no number the lowest ones that are free, in order of appearance."""
        tracks = dict.fromkeys(track for track, _ in self._boxes)
        free = (number for number in count() if number not in tracks)
        numbers = {track: track if isinstance(track, int) else next(free) for track in tracks}
        boxes = (box._replace(track=numbers[box.track]) for box in self._boxes.values())
        self._boxes = {(box.track, box.frame): box for box in boxes}

    def _add(self, frame: int, record: dict[str, Any]) -> None:
        track, corners = self._track(record, frame), self._corners(record, frame)
        marks = {name: float(record[key]) for key, name in _MARKS.items() if record.get(key) is not None}
        columns = _take_attributes(record, corners, marks) if "attributes" in record else None
        kind = record.get("category_id")
        category = None if kind is None else self._categories.get(kind) or f"class {kind!a:.30}"
        mask = self._mask(record, frame, corners)
        self._boxes[track, frame] = Box(track, frame, corners, category, marks, mask, columns)

    def _track(self, record: dict[str, Any], frame: int) -> Any:
        """Return the track's number or name, or a new token for a box that is a track of its own."""
        given = record.get("source_track")  # An export's ids are unique in the file, so it keeps the old ones here.
        if not self._clip.is_video:
            track = _number_or_name(record.get("id") if given is None else given)
            return object() if track is None or (track, frame) in self._boxes else track
        if given is None:
            given = _track_id(record)
            if given is None or _number_or_name(given) == _UNTRACKED:
                return object()
        if (track := _number_or_name(given), frame) in self._boxes:
            raise ValueError(f"object {track!a:.30} has an earlier box in this image")
        return track

    def _corners(self, record: dict[str, Any], frame: int) -> Corners:
        bbox = record.get("bbox")
        if bbox in _NO_BOX and (segmentation := record.get("segmentation")) and segmentation != [[]]:
            return _extent(segmentation, self._clip.images[frame].size)
        if not isinstance(bbox, list) or len(bbox) != 4:
            raise ValueError("its bbox is not four numbers")
        x, y, width, height = map(float, bbox)
        return x, y, x + width, y + height

    def _mask(self, record: dict[str, Any], frame: int, corners: Corners) -> Rle | None:
        segmentation = record.get("segmentation")
        if not segmentation or segmentation == [[]] or (self._clip.is_video and _is_box(segmentation, corners)):
            return None
        try:
            return from_segmentation(segmentation, *self._clip.images[frame].size)
        except ValueError as error:
            message = f"annotation {record.get('id')!a:.30} keeps its box but has no mask: {error}; correct it"
            self._files.report("bad_mask", message, self._path)
            return None


def _track_id(record: dict[str, Any]) -> Any:
    """Return the id of a video's annotation. CVAT has it among the attributes, and gives a lone shape none."""
    attributes = record.get("attributes")
    if isinstance(attributes, dict) and record.get("track_id") is None and record.get("instance_id") is None:
        return attributes.get("track_id")
    return first(record, "track_id", "instance_id")


def _number_or_name(id: Any) -> int | str | None:
    """Return an id as a number if int64 holds it exactly, and otherwise as text. `7` and `007` stay two ids."""
    if type(id) is int and id.bit_length() < 64:
        return id
    if id is None:
        return None
    name = str(int(id) if isinstance(id, float) and id.is_integer() else id)
    return int(name) if _PLAIN_NUMBER.fullmatch(name) else name


def _take_attributes(record: dict[str, Any], corners: Corners, marks: dict[str, float]) -> dict[str, Any] | None:
    """Put the attributes that CVAT gives every shape into `marks`, and return the others, which are the user's."""
    if not isinstance(attributes := record["attributes"], dict):
        return None
    own = {storable(name): value for name, value in attributes.items() if name not in ("track_id", "keyframe")}
    segmentation = record.get("segmentation")
    if isinstance(own.get("occluded"), bool | int):
        marks["occluded"] = float(own.pop("occluded"))
        if isinstance(segmentation, dict):  # CVAT calls every brush mask a crowd, though it is one object.
            marks["is_crowd"] = 0
    with suppress(KeyError, TypeError, ValueError):  # A rotation such as "left" is the user's own attribute.
        degrees = float(own["rotation"])
        del own["rotation"]
        if not segmentation or segmentation == [[]] or _is_box(segmentation, corners):  # An outline is turned already.
            marks["rotation"] = degrees
    return {name: storable(value) if isinstance(value, str) else value for name, value in own.items()}


def _extent(segmentation: Any, size: tuple[int, int]) -> Corners:
    """Return the box around the points of polygons, or around the pixels of an RLE."""
    if not isinstance(segmentation, list):
        boxes, _ = extents([from_segmentation(segmentation, *size)])
        return tuple(boxes[0].tolist())
    polygons = [each for each in segmentation if isinstance(each, list) and len(each) >= 6 and len(each) % 2 == 0]
    if not polygons:
        raise ValueError("it has no bbox, and its segmentation is no list of polygons")
    points = np.array([float(value) for polygon in polygons for value in polygon]).reshape(-1, 2)
    return (*points.min(axis=0).tolist(), *points.max(axis=0).tolist())


def _is_box(segmentation: Any, corners: Corners) -> bool:
    """Return whether a segmentation is only the box's corners, which TAO writes in place of masks."""
    x1, y1, x2, y2 = corners
    return segmentation == [[x1, y1, x2, y1, x2, y2, x1, y2]]
