"""SA-V's training set: `<video>_manual.json` and `<video>_auto.json`, with an mp4 or a folder of its frames."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from indexer.errors import UnreadableFile
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.documents import RECORD_FAULTS, cause_of, read_json
from indexer.parsing.frame_names import stem_of
from indexer.parsing.frames import NumberedImages, check_stated_length
from indexer.parsing.segmentations import read_segmentations
from indexer.parsing.split_names import root_split, split_named, strictest
from indexer.parsing.text import ascii_of
from indexer.parsing.videos import video_frames, video_names
from indexer.readers.coco.fields import whole
from indexer.readers.sa_v.videos import IMAGE_PATTERN, STRIDE, extracted_frames, masked_track
from indexer.records import Frames, Sequence, Track

_LABELS = re.compile(r"(.+)_(manual|auto)\.json", re.IGNORECASE)
_OFFICIAL_NAME = re.compile(r"sav_\d{6}")
_LEVELS = 3  # The root, `sav_train` and `sav_000`.
_HEAD_BYTES = 2**12
_FIRST_AUTOMATIC_ID = 1000  # Both files count their ids from 0.


@dataclass
class _Video:
    """The paths of one video's files."""

    labels: dict[str, str] = field(default_factory=dict)  # by "manual" and "auto"
    file: str | None = None
    folder: str | None = None


def detect(files: Files, folder: str = "", levels: int = _LEVELS) -> bool:
    entries = files.sample(folder)
    for name in filter(_LABELS.fullmatch, entries):
        if _OFFICIAL_NAME.match(name) or '"masklet' in ascii_of(files.head(join(folder, name), _HEAD_BYTES)):
            return True
    inner = (name for name in entries if levels > 1 and (name.startswith("sav") or root_split(name) or not folder))
    return any(detect(files, join(folder, name), levels - 1) for name in inner)


def jobs(files: Files, automatic: bool) -> Iterator[Job]:
    for name, video in _videos(files):
        folder = min(video.labels.values()).rpartition("/")[0]
        split = strictest(map(root_split, folder.split("/"))) or root_split(files.root_name) or "train"
        if not automatic:
            video.labels.pop("auto", None)
        if video.labels:
            yield Job(name, partial(_read, name=name, video=video, split=split), split)


def _videos(files: Files) -> Iterator[tuple[str, _Video]]:
    """Find the labelled videos. Users often keep the mp4 files or their frames in a tree of their own."""
    labels: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    video_files, folders = defaultdict(list), defaultdict(list)
    level, names = [""], set()
    for _ in range(_LEVELS):
        inner = []
        for folder in level:
            for found in filter(None, map(_LABELS.fullmatch, files.names(folder, ".json"))):
                labels[folder, found[1]][found[2].lower()] = join(folder, found[0])
                names.add(found[1])
            for name in video_names(files, folder):
                video_files[stem_of(name)].append(join(folder, name))
            for name in files.folders(folder):
                folders[name].append(join(folder, name))
                inner.append((name, join(folder, name)))
        level = [path for name, path in inner if name not in names and not _OFFICIAL_NAME.fullmatch(name)]
    for (folder, name), own in labels.items():
        yield name, _Video(own, _nearest(video_files[name], folder), _nearest(folders[name], folder))


def _nearest(paths: list[str], folder: str) -> str | None:
    """Return the path that shares the most folders with the labels' own."""
    return max(paths, key=lambda path: len({*path.split("/")[:-1]} & {*folder.split("/")}), default=None)


class _Labels:
    """One JSON file. `entries[k][j]` is the mask of `ids[j]` in frame 4k, or None where it was not labelled."""

    def __init__(self, files: Files, path: str, is_automatic: bool) -> None:
        self.path, self.is_automatic = path, is_automatic
        content = read_json(files, path)
        try:
            self.length, *size = (_count(content, f"video_{key}") for key in ("frame_count", "width", "height"))
            self.size, self.split = (size[0], size[1]), split_named(content.get("video_split") or "")
            self.ids = [whole(id, 31) for id in content["masklet_id"]]
            self.entries: list[list[Any]] = [[None] * len(self.ids) if e is None else e for e in content["masklet"]]
            self._check()
        except RECORD_FAULTS as error:
            reason = f"these are not SA-V's masklets: {cause_of(error)}; correct the file or fetch it again"
            raise UnreadableFile(path, "damaged_file", reason) from None
        check_stated_length(self.length, len(self.entries), path)

    def _check(self) -> None:
        if len(set(self.ids)) < len(self.ids) or not all(0 <= id < _FIRST_AUTOMATIC_ID for id in self.ids):
            raise ValueError(f"its ids are not distinct numbers from 0 to {_FIRST_AUTOMATIC_ID - 1}")
        if not all(isinstance(entry, list) and len(entry) == len(self.ids) for entry in self.entries):
            raise ValueError(f"an entry of `masklet` is not a list of {len(self.ids)} masks, one for each id")
        if self.ids and abs(len(self.entries) - len(range(0, self.length, STRIDE))) > 1:
            raise ValueError(
                f"its {len(self.entries):,} entries are not one for every fourth of {self.length:,} frames"
            )

    def tracks(self, files: Files, frames: Frames) -> tuple[list[Track], np.ndarray]:
        """Return the tracks, and the frames in which every one of them is known, if only to be out of sight."""
        positions = np.flatnonzero(np.asarray(frames.numbers) % STRIDE == 0).tolist()
        entries = dict(zip(positions, self.entries, strict=False))
        is_known = np.zeros(len(frames), bool)
        is_known[[position for position, entry in entries.items() if None not in entry]] = True
        tracks = []
        for place, id in enumerate(self.ids):
            own = {position: entry[place] for position, entry in entries.items() if entry[place] is not None}
            rows, masks, damaged = read_segmentations(files, self.path, f"masklet {id}", own, self.size)
            is_known[damaged] = False
            tracks.append(masked_track(id + _FIRST_AUTOMATIC_ID * self.is_automatic, rows, masks, self.is_automatic))
        return tracks, is_known


def _count(content: Any, key: str) -> int:
    """Return a count or a size, which the published files write as floats."""
    if not isinstance(value := content[key], int | float) or not 1 <= value < 2**31 or value % 1:
        raise ValueError(f"its `{key}` is {value!a:.30}, not a whole number above 0")
    return int(value)


def _read(files: Files, name: str, video: _Video, split: str) -> list[Sequence]:
    found: list[_Labels] = []
    for kind in sorted(video.labels, reverse=True):
        try:
            labels = _Labels(files, video.labels[kind], kind == "auto")
            if found and (labels.length, labels.size) != (found[0].length, found[0].size):
                reason = f"its video's length or size is not that in {found[0].path}; fetch both again"
                raise UnreadableFile(labels.path, "damaged_file", reason)
            found.append(labels)
        except UnreadableFile as error:
            files.report_unreadable(error)
    if not found:
        return []
    frames = _frames(files, name, video, found[0])
    read = [labels.tracks(files, frames) for labels in found if labels.ids]
    frames.annotated = np.logical_and.reduce([is_known for _, is_known in read]) if read else False
    tracks = [track for own, _ in read for track in own]
    return [Sequence(name, frames, tracks, split=strictest([split, found[0].split]))]


def _frames(files: Files, name: str, video: _Video, labels: _Labels) -> Frames:
    """Return the extracted frames, which are quicker to read, or else those of the video file."""
    path = video.file or join(labels.path.rpartition("/")[0], f"{name}.mp4")
    frames = Frames([path] * labels.length, False, np.arange(labels.length))
    if video.folder and (images := NumberedImages(files, video.folder, IMAGE_PATTERN)):
        path, frames = video.folder, _from_folder(images, video.folder, labels.length)
    elif video.file:
        try:
            frames = video_frames(files, path)
        except UnreadableFile as error:
            files.report_unreadable(error)
        if abs(len(frames) - labels.length) >= STRIDE:
            reason = f"it has {len(frames):,} frames, and its labels are for {labels.length:,}"
            raise UnreadableFile(path, "length_mismatch", f"{reason}; use the video as it was published")
    if frames.size is not None and (size := tuple(np.asarray(frames.size).tolist())) != labels.size:
        reason = "its frames are {} x {}, and their masks {} x {}".format(*size, *labels.size)
        raise UnreadableFile(path, "size_mismatch", f"{reason}; use the frames at their published size")
    frames.size = labels.size
    return frames


def _from_folder(images: NumberedImages, folder: str, length: int) -> Frames:
    """Return the extracted frames. The official script numbers them by video frame, and other tools count from 1."""
    labelled = len(range(0, length, STRIDE))
    if 1 < len(images) == labelled and images.count_from(0) in (labelled, labelled + 1):
        reason = f"its {labelled:,} images may be every fourth frame or the first ones; name each by its video frame"
        raise UnreadableFile(folder, "ambiguous_layout", f"{reason}, as in 00000.jpg and 00004.jpg")
    images.align_to_lines(0, length)
    return extracted_frames(images, length)
