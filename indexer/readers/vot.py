"""VOT and DepthTrack: `<sequence>/`, with frames in it or in `color/`, and one `groundtruth` file per object."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files, join, natural_order
from indexer.jobs import Job
from indexer.parsing.frames import NumberedImages, check_stated_length, first_size, listed_frames
from indexer.parsing.lists import report_absent
from indexer.parsing.numbers import read_flags
from indexer.parsing.one_object import with_annotated
from indexer.parsing.regions import read_regions
from indexer.parsing.settings import Settings
from indexer.parsing.split_folders import holds_sequence, split_folders
from indexer.parsing.text import read_names
from indexer.records import Frames, Sequence, Track

_REGION_FILE = re.compile(r"groundtruth(_(?!_|ignore\.).+)?\.txt")  # `groundtruth__ignore.txt` is no object.
_OWN_ENTRY = re.compile(r"sequence|color|.+\.tag|(camera_motion|occlusion|\w+_change)\.label")
_PATTERN = re.compile(r"(?:([^%]*)/)?(([^%/]*)%0?[0-9]?d([^%/.]*)\.\w+)")


def detect(files: Files) -> bool:
    return holds_sequence(files, _is_own)


def scan(files: Files) -> Iterator[Job]:
    for outer, split in split_folders(files, _region_files).items():
        list_file = join(outer, "list.txt")
        listed = read_names(files, list_file) if "list.txt" in files.listing(outer) else []
        names = [name for name in files.folders(outer) if name in listed or _region_files(files, join(outer, name))]
        report_absent(files, list_file, listed, names)
        for name in names:
            yield Job(name, partial(_read, name=name, home=join(outer, name)), split or "test")


def _is_own(files: Files, home: str) -> bool:
    return bool(_region_files(files, home)) and any(map(_OWN_ENTRY.fullmatch, files.listing(home)))


def _region_files(files: Files, home: str) -> list[str]:
    return [f"{home}/{file}" for file in natural_order(filter(_REGION_FILE.fullmatch, files.names(home)))]


def _read(files: Files, name: str, home: str) -> Sequence:
    """Read the sequence whose folder is `home`."""
    settings = Settings(files, f"{home}/sequence")
    folder, pattern, is_plain = _frame_names(files, home, settings)
    images = NumberedImages(files, folder, pattern)
    paths = _region_files(files, home) or [f"{home}/groundtruth.txt"]
    regions = [read_regions(files, path, len(images)) for path in paths]
    counts = [len(boxes) for boxes, _ in regions]
    if not any(counts):
        raise UnreadableFile(paths[0], "damaged_file", "it has no regions; fetch it again")

    stated = settings.count("length", limits.FRAMES_PER_SEQUENCE)
    check_stated_length(stated, sum(counts) + len(files.listing(folder)), f"{home}/sequence")
    if is_plain:
        images.align_to_lines(1, stated or (max(counts) if max(counts) > 1 else None))
    length = max(*counts, images.count_from(1), stated)
    for path, count in zip(paths, counts, strict=True):
        if count not in (1, length):  # A set with hidden labels gives only the first.
            files.report("count_mismatch", f"it has {count} lines for {length} frames; fetch it again", path)
    frames = images.frames(range(1, length + 1)) if is_plain else _named_frames(files, folder, pattern, length)
    frames.size = frames.size or settings.size("width", "height")
    occluded = _occlusion(files, home, length)
    tracks = []
    for track, (boxes, labelled) in enumerate(regions):
        at = np.flatnonzero(labelled)
        tracks.append(Track(boxes[at], at, track, occluded=None if occluded is None else occluded[at]))
    return with_annotated(files, Sequence(name, frames, tracks))


def _frame_names(files: Files, home: str, settings: Settings) -> tuple[str, str, bool]:
    """Return the frames' folder, the pattern of their names, and whether those are bare numbers."""
    stated = settings.text("channels.color").replace("\\", "/").removeprefix("./")
    if found := _PATTERN.fullmatch(stated):
        return join(home, found[1]), found[2], not (found[3] or found[4])
    if stated:
        settings.reject("channels.color", "a pattern such as color/%08d.jpg")
    return f"{home}/color" if "color" in files.listing(home) else home, "%08d.jpg", True


def _named_frames(files: Files, folder: str, pattern: str, length: int) -> Frames:
    frames = listed_frames(files, [join(folder, pattern % number) for number in range(1, length + 1)])
    frames.numbers, frames.size = np.arange(1, length + 1), first_size(files, frames)
    return frames


def _occlusion(files: Files, home: str, length: int) -> np.ndarray | None:
    path = f"{home}/occlusion.{'tag' if 'occlusion.tag' in files.listing(home) else 'label'}"
    return read_flags(files, path, length, padded=True)
