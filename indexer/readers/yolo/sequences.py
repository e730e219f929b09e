"""From pictures and label files to sequences, as columns. This part runs in parallel."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from indexer.columns import Sequences, objects, owners, run_lengths, starts
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.media.rle import Rle, from_segmentation
from indexer.parsing.clip_matching import clip_frames, report_no_clip
from indexer.parsing.placements import Placement, Size, place_boxes, shown_picture
from indexer.parsing.split_names import split_named, strictest
from indexer.readers.yolo.description import Description
from indexer.readers.yolo.grouping import Video
from indexer.readers.yolo.layout import Item
from indexer.readers.yolo.rows import NO_TRACK, LabelFile, Row, interpret, read_label_file
from indexer.records import BadSequence

_UNKNOWN = (0, 0)


class _Frame(NamedTuple):
    path: str
    exists: bool
    number: int
    placement: Placement
    label: str | None
    annotated: bool


class _Box(NamedTuple):
    track: int
    frame: int
    row: Row
    placement: Placement
    mask: Rle | None


class _Read(NamedTuple):
    name: str
    subsets: tuple[str, ...]
    frames: list[_Frame]
    boxes: list[_Box]


@dataclass(frozen=True)
class SequenceReader:
    """Reads the sequences of one dataset. `size` is the user's, for pictures that are not there."""

    description: Description
    size: Size | None

    def stills(self, files: Files, names: list[str], items: list[Item]) -> Sequences:
        read = []
        for name, item in zip(names, items, strict=True):
            files.sequence = name
            placement = _placement(files, item) or _of_shares(self.size or _UNKNOWN)
            frames = [_Frame(item.path, item.exists, 0, placement, item.label, item.is_labelled)]
            read.append(_Read(name, item.subsets, frames, self._boxes(files, frames, is_video=False)))
        return self._as_columns(files, read, is_video=False)

    def video(self, files: Files, video: Video) -> Sequences:
        frames = _clip_frames(files, video) if video.clip else self._picture_frames(files, video)
        read = _Read(video.name, video.first.subsets, frames, self._boxes(files, frames, is_video=True))
        return self._as_columns(files, [read], is_video=True).within_limits(partial(_report_too_large, files))

    def _picture_frames(self, files: Files, video: Video) -> list[_Frame]:
        placements = [_placement(files, item) for item in video.items.values()]
        if (known := next(filter(None, placements), None)) is None:
            report_no_clip(files, video.first.label or video.first.path)
        other = _of_shares(known.size if known else self.size or _UNKNOWN)
        return [
            _Frame(item.path, item.exists, number, placement or other, item.label, item.is_labelled)
            for (number, item), placement in zip(video.items.items(), placements, strict=True)
        ]

    def _boxes(self, files: Files, frames: list[_Frame], is_video: bool) -> list[_Box]:
        """Return the boxes by track and then frame. Each row without a track id is a track of its own."""
        labelled: dict[int, LabelFile] = {}
        for position, frame in enumerate(frames):
            try:
                if frame.label:
                    labelled[position] = read_label_file(files, frame.label)
            except UnreadableFile as error:
                files.report_unreadable(error)
                frames[position] = frame._replace(annotated=False)
        rows = interpret(files, list(labelled.values()), self.description.keypoint_values, is_video)
        spare, boxes = 1 + max((row.track for own in rows for row in own), default=NO_TRACK), []
        for (position, (path, _)), own in zip(labelled.items(), rows, strict=True):
            placement, seen = frames[position].placement, {NO_TRACK}
            for row in own:
                track, spare = (spare, spare + 1) if row.track in seen else (row.track, spare)
                if is_video and track != row.track != NO_TRACK:
                    message = f"it has track {row.track} twice, so the later box is a track of its own; correct the id"
                    files.report("bad_line", message, path, severity="warning")
                seen.add(track)
                mask = _mask(files, path, row.outline, placement) if row.outline else None
                boxes.append(_Box(track, position, row, placement, mask))
        if unsized := [box for box in boxes if box.placement.size == _UNKNOWN]:
            cause = "no picture gives the size, so the boxes stay shares of it and are never drawn"
            message = f"{cause}; add the pictures or the clip, or give the option size, as in size=1280x720"
            files.report("unknown_size", message, frames[unsized[0].frame].label, severity="warning")
        return sorted(boxes, key=lambda box: box[:2])

    def _as_columns(self, files: Files, read: list[_Read], is_video: bool) -> Sequences:
        frames, boxes = [each for own in read for each in own.frames], [each for own in read for each in own.boxes]
        owner, track = owners(np.array([len(own.boxes) for own in read])), np.array([b.track for b in boxes], np.int64)
        box_counts = run_lengths(owner, track)
        firsts, classes = starts(box_counts), [box.row.number for box in boxes]
        # A tracker may change its mind about an object's class from frame to frame.
        categories = [
            self._category(
                classes[first] if count == 1 else Counter(classes[first : first + count]).most_common()[0][0]
            )
            for first, count in zip(firsts.tolist(), box_counts.tolist(), strict=True)
        ]
        self._report_unknown_classes(files, read)
        corners, confidences = np.array([box.row.corners for box in boxes]), [box.row.confidence for box in boxes]
        matrices = np.array([box.placement.matrix for box in boxes])
        return Sequences(
            {
                "name": objects(own.name for own in read),
                "split": objects(split_of(own.subsets) for own in read),
                "lists": objects(own.subsets for own in read),
                "is_video": np.full(len(read), is_video, object),
                "num_frames": np.array([len(own.frames) for own in read]),
                "num_tracks": np.bincount(owner[firsts], minlength=len(read)),
            },
            {
                "path": objects(frame.path for frame in frames),
                "exists": np.array([frame.exists and frame.placement.size != _UNKNOWN for frame in frames]),
                "size": np.array([frame.placement.size for frame in frames], np.int32),
                **{name: np.array([getattr(frame, name) for frame in frames]) for name in ("number", "annotated")},
            },
            {"id": track[firsts], "category": objects(categories), "num_boxes": box_counts},
            {
                "frame": np.array([box.frame for box in boxes], np.int32),
                "corners": place_boxes(corners.reshape(-1, 4), matrices.reshape(-1, 2, 3)),
                "mask": objects(box.mask for box in boxes),
            },
            {"confidence": objects(confidences)} if confidences.count(None) < len(boxes) else {},
        )

    def _category(self, number: int) -> str:
        return self.description.names.get(number) or f"class {number}"

    def _report_unknown_classes(self, files: Files, read: list[_Read]) -> None:
        names = self.description.names
        for own in read if names else ():
            if box := next((box for box in own.boxes if box.row.number not in names), None):
                files.sequence = own.name
                message = f"class {box.row.number} is none of the {len(names)} named ones, which count from 0; name it"
                files.report("unknown_class", message, own.frames[box.frame].label, severity="warning")


@lru_cache
def split_of(subsets: tuple[str, ...]) -> str | None:
    return strictest(map(split_named, subsets))


@lru_cache
def _of_shares(size: Size, orientation: int = 1) -> Placement:
    return Placement.of(size, (1, 1), orientation)


def _placement(files: Files, item: Item) -> Placement | None:
    shown = shown_picture(files, item.path) if item.exists else None
    return _of_shares(*shown) if shown else None


def _clip_frames(files: Files, video: Video) -> list[_Frame]:
    """Return every frame of the clip. Ultralytics looks at them all, and CVAT lists those that its job covers."""
    assert video.clip is not None
    frames = clip_frames(files, video.clip, max(video.items) - video.origin + 1)
    placement, found = _of_shares(tuple(np.asarray(frames.size).tolist())), []
    for position, exists in enumerate(np.asarray(frames.exists).tolist()):
        item = video.items.get(position + video.origin)
        annotated = item.is_labelled if item else not video.is_from_cvat
        found.append(_Frame(video.clip.path, exists, position, placement, item.label if item else None, annotated))
    return found


def _mask(files: Files, path: str, outline: list[float], placement: Placement) -> Rle | None:
    if placement.size == _UNKNOWN:
        return None
    try:
        return from_segmentation([placement.points(np.reshape(outline, (-1, 2))).ravel().tolist()], *placement.size)
    except ValueError as error:
        files.report("bad_mask", f"a polygon keeps its box but has no mask: {error}; correct it", path)
        return None


def _report_too_large(files: Files, row: int, error: BadSequence) -> None:
    files.report_unreadable(error)
