"""A user's own videos: folders of images, each with one file that has a box per line."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from indexer.errors import UnreadableFile
from indexer.facts import Facts
from indexer.files import Files
from indexer.jobs import Job
from indexer.parsing.box_formats import BOX_COLUMNS, check_options, check_scale, column_name, to_corners
from indexer.parsing.frames import first_size, image_names
from indexer.parsing.lists import match_names, report_absent
from indexer.parsing.numbers import count_title_lines, read_flags, read_rows
from indexer.parsing.own_data import every_size
from indexer.parsing.split_names import STANDARD_SPLITS, are_splits, plain_split, root_split, split_named
from indexer.parsing.text import read_lines, read_names
from indexer.readers.folder.layout import Video, find_file, walk
from indexer.readers.folder.pairing import Images
from indexer.records import Sequence, Track

_FOLDERS_PROBED = 100
_OCCLUSION_FILES = ("full_occlusion.txt", "occlusion.txt", "occluded.txt")
_ABSENCE_FILES = ("absence.label", "absence.txt", "absent.txt")
_CATEGORY_FILES = ("category.txt", "class.txt")

FACTS = Facts(has_linked_folders=True)


def detect(files: Files) -> bool:
    return any(islice(walk(files), _FOLDERS_PROBED))


def scan(files: Files, box_format: str | None = None, normalized: bool | None = None) -> Iterator[Job]:
    check_options(box_format, normalized)
    videos = list(filter(None, walk(files)))
    names = _names(files, videos)
    listed = _split_lists(files, {*names, *(video.folder for video in videos)})
    split_levels = _split_levels(videos)
    for name, video in zip(names, videos, strict=True):
        splits = {split for split, members in listed.items() if {name, video.folder} & members}
        splits.update(_splits_of_parents(files, video.folder, split_levels))
        lists = tuple(split for split in STANDARD_SPLITS if split in splits)
        if len(lists) > 1:
            message = f"it is in {' and '.join(lists)}, and counts as {lists[0]}"
            files.report("split_overlap", message, video.folder, severity="warning")
        read = partial(_read, name=name, video=video, box_format=box_format, normalized=normalized)
        yield Job(name, read, lists[0] if lists else None, lists)


def _names(files: Files, videos: list[Video]) -> list[str]:
    """Return each folder's name, or its whole path where several share one."""
    names = [video.folder.rpartition("/")[2] or files.root.name for video in videos]
    counts = Counter(names)
    return [name if counts[name] == 1 else video.folder for name, video in zip(names, videos, strict=True)]


def _split_levels(videos: list[Video]) -> set[tuple[str, ...]]:
    """Return the folders, as their paths' parts, whose subfolders are splits."""
    subfolders = defaultdict(set)
    for video in videos:
        *parents, _ = video.folder.split("/")
        for depth, name in enumerate(parents):
            subfolders[*parents[:depth]].add(name)
    return {folder for folder, names in subfolders.items() if are_splits(names)}


def _splits_of_parents(files: Files, folder: str, split_levels: set[tuple[str, ...]]) -> list[str]:
    """Return the splits that the folders around a video name. The root counts only if no other does."""
    *parents, _ = folder.split("/")
    splits = list[str]()
    for depth, name in enumerate(parents):
        meaning = plain_split if splits else split_named  # Inside a split, `test_tube` is a class.
        if tuple(parents[:depth]) in split_levels and (split := meaning(name)):
            splits.append(split)
    return splits or list(filter(None, [folder and root_split(files.root.name)]))


def _split_lists(files: Files, known: set[str]) -> dict[str, set[str]]:
    listed: dict[str, set[str]] = {}
    for path in files.names("", ".txt"):
        if "" not in known and (split := plain_split(path[: -len(".txt")])):
            matched, absent = match_names(read_names(files, path), known, path)
            report_absent(files, path, absent, known)
            listed.setdefault(split, set()).update(matched)
    return listed


def _read(files: Files, name: str, video: Video, box_format: str | None, normalized: bool | None) -> Sequence:
    images = Images(files, video.images, image_names(files, video.images))
    numbers = read_rows(files, video.boxes, 4, images.implied_count)
    if np.isnan(numbers).all():
        raise UnreadableFile(video.boxes, "damaged_file", "it has no boxes; write four numbers on each frame's line")
    check_scale(numbers, normalized, video.boxes)
    box_format = box_format or _format_in_header(files, video.boxes)
    frames = images.paired_with(len(numbers), video.boxes)
    sizes = every_size(files, frames) if normalized else None
    frames.size = first_size(files, frames) if sizes is None else sizes

    occluded, out_of_view, absence = (
        read_flags(files, path, len(numbers)) if (path := find_file(files, video.folder, names)) else None
        for names in (_OCCLUSION_FILES, ("out_of_view.txt",), _ABSENCE_FILES)
    )
    track = Track(
        to_corners(numbers, box_format, None if sizes is None else sizes[: len(numbers)]),
        absent=np.any([flags != 0 for flags in (occluded, out_of_view, absence) if flags is not None], axis=0),
        occluded=occluded,
        out_of_view=out_of_view,
    )
    return Sequence(name, frames, [track], category=_category(files, video.folder))


def _format_in_header(files: Files, path: str) -> str:
    lines = read_lines(files, path)
    for number, line in enumerate(lines[: count_title_lines(lines)], 1):
        names = tuple(map(column_name, re.findall(r"\w+", line)))
        if names in BOX_COLUMNS:
            return BOX_COLUMNS[names]
        if usual := next((columns for columns in BOX_COLUMNS if sorted(columns) == sorted(names)), None):
            reason = f"the columns are in an unusual order; write them as {', '.join(usual)}"
            raise UnreadableFile(path, "damaged_file", reason, number)
    return "xywh"


def _category(files: Files, folder: str) -> str | None:
    path = find_file(files, folder, _CATEGORY_FILES)
    return next(iter(read_names(files, path)), None) if path else None
