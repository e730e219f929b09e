"""A user's own videos: folders of images or video files, each with one file that has a box per line."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from indexer.errors import FramedexError, UnreadableFile
from indexer.facts import Facts
from indexer.files import Files
from indexer.jobs import Job
from indexer.parsing.box_formats import BOX_COLUMNS, check_options, check_scale, column_name, to_corners
from indexer.parsing.frames import first_size, image_names
from indexer.parsing.numbers import count_title_lines, read_flags, read_rows
from indexer.parsing.one_object import find_file, read_sentence, with_annotated
from indexer.parsing.own_data import every_size
from indexer.parsing.split_names import STANDARD_SPLITS
from indexer.parsing.text import read_lines, read_names
from indexer.parsing.videos import is_video, video_frames
from indexer.readers.folder.layout import Video, videos_by_folder, videos_in
from indexer.readers.folder.pairing import Images, check_clip_length
from indexer.readers.folder.splits import split_lists, splits_by_place
from indexer.readers.folder.unlabelled import are_plain_clips, keep_and_report
from indexer.records import Sequence, Track

_FOLDERS_PROBED = 100
_OCCLUSION_FILES = ("full_occlusion.txt", "occlusion.txt", "occluded.txt")
_ABSENCE_FILES = ("absence.label", "absence.txt", "absent.txt")
_FLAG_FILES = (_OCCLUSION_FILES, ("out_of_view.txt",), _ABSENCE_FILES)
_CATEGORY_FILES = ("category.txt", "class.txt")
_SENTENCE_FILES = ("description.txt", "nlp.txt", "language.txt")

FACTS = Facts(has_linked_folders=True)


def detect(files: Files) -> bool:
    found: dict[str, list[Video]] = {}
    for folder, videos in islice(videos_by_folder(files), _FOLDERS_PROBED):
        if any(video.boxes for video in videos):
            return True
        found[folder] = videos
    return are_plain_clips(files, found)


def root_of(file: Path) -> Path | None:
    return file.parent if is_video(file.name) else None


def scan(
    files: Files, box_format: str | None = None, normalized: bool | None = None, file: str | None = None
) -> Iterator[Job]:
    check_options(box_format, normalized)
    found = dict(videos_by_folder(files)) if file is None else {"": videos_in(files, "")}
    videos = [video for own in found.values() for video in own]
    names = _names(files, videos)
    named = list(zip(names, videos, strict=True))
    listed, by_place = split_lists(files, videos, names), splits_by_place(files, {video.place for video in videos})
    if file is not None:
        named = [_only_clip(file, named)]
    kept = set(keep_and_report(files, found, [video for _, video in named]))
    for name, video in named:
        if video not in kept:
            continue
        splits = {*by_place[video.place], *(split for split, places in listed.items() if video.place in places)}
        lists = tuple(split for split in STANDARD_SPLITS if split in splits)
        if len(lists) > 1:
            message = f"it is in {' and '.join(lists)}, and counts as {lists[0]}"
            files.report("split_overlap", message, video.place, severity="warning")
        read = partial(_read, name=name, video=video, box_format=box_format, normalized=normalized)
        yield Job(name, read, lists[0] if lists else None, lists)


def _names(files: Files, videos: list[Video]) -> list[str]:
    """Return each video's name, or its whole path where several share one."""
    names = [video.place.rpartition("/")[2] or files.root_name for video in videos]
    counts, places = Counter(names), Counter(video.place for video in videos)
    return [
        name if counts[name] == 1 else video.place if places[video.place] == 1 else video.footage
        for name, video in zip(names, videos, strict=True)
    ]


def _only_clip(file: str, named: list[tuple[str, Video]]) -> tuple[str, Video]:
    for name, video in named:
        if video.footage == file:
            return name, video
    cause = "it is no video file" if not is_video(file) else "the boxes beside it may belong to other footage"
    raise FramedexError(f"{file}: {cause}. Give its folder, or put a clip and its box file in a folder of their own.")


def _read(files: Files, name: str, video: Video, box_format: str | None, normalized: bool | None) -> Sequence:
    if video.boxes is None:
        return Sequence(name, video_frames(files, video.footage))
    if video.is_clip:
        frames = video_frames(files, video.footage)
        numbers = _numbers(files, video.boxes, len(frames), normalized)
        check_clip_length(files, len(numbers), len(frames), video.boxes)
        sizes = np.tile(np.asarray(frames.size), (len(frames), 1)) if normalized else None
    else:
        images = Images(files, video.footage, image_names(files, video.footage))
        numbers = _numbers(files, video.boxes, images.implied_count, normalized)
        frames = images.paired_with(len(numbers), video.boxes)
        sizes = every_size(files, frames) if normalized else None
        frames.size = first_size(files, frames) if sizes is None else sizes

    side_file = partial(_side_file, files, video)
    count, box_format = min(len(numbers), len(frames)), box_format or _format_in_header(files, video.boxes)
    flags = (read_flags(files, path, len(numbers)) if (path := side_file(names)) else None for names in _FLAG_FILES)
    occluded, out_of_view, absence = (None if own is None else own[:count] for own in flags)
    track = Track(
        to_corners(numbers[:count], box_format, None if sizes is None else sizes[:count]),
        absent=np.any([own != 0 for own in (occluded, out_of_view, absence) if own is not None], axis=0),
        occluded=occluded,
        out_of_view=out_of_view,
    )
    category = next(iter(read_names(files, path)), None) if (path := side_file(_CATEGORY_FILES)) else None
    description = read_sentence(files, side_file(_SENTENCE_FILES))
    return with_annotated(files, Sequence(name, frames, [track], category, description=description))


def _numbers(files: Files, path: str, frames: int, normalized: bool | None) -> np.ndarray:
    numbers = read_rows(files, path, 4, frames)
    if np.isnan(numbers).all():
        raise UnreadableFile(path, "damaged_file", "it has no boxes; write four numbers on each frame's line")
    check_scale(numbers, normalized, path)
    return numbers


def _side_file(files: Files, video: Video, names: tuple[str, ...]) -> str | None:
    return None if video.side_folder is None else find_file(files, video.side_folder, names)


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
