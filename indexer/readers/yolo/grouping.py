"""Which pictures are the frames of one video, which YOLO's files only show by their names and track ids."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from indexer.errors import UnreadableFile
from indexer.files import Files, join
from indexer.parsing.clip_matching import Clip, Wanted, match_clips
from indexer.parsing.sequence_names import first_unique
from indexer.readers.yolo.layout import Item, subset_of
from indexer.readers.yolo.rows import has_track_ids, read_label_file

_NUMBERED = re.compile(r"(|.*\D)([0-9]{1,9})")
_EXPORTED = re.compile(r"frame_[0-9]{6}")
_FILES_PROBED = 32


class Export(NamedTuple):
    """One dataset of a source. `folder` is where the user put it, and so where its clip may lie."""

    name: str
    folder: str
    items: list[Item]


@dataclass
class Video:
    """The `items` by their frame's number. In a `clip`, the first frame has the number `origin`."""

    export: Export
    prefix: str
    items: dict[int, Item]
    is_certain: bool
    clip: Clip | None = None
    name: str = ""

    @property
    def first(self) -> Item:
        return next(iter(self.items.values()))

    @property
    def is_from_cvat(self) -> bool:
        return bool(_EXPORTED.fullmatch(self.first.stem))

    @property
    def origin(self) -> int:
        return 0 if self.is_from_cvat or 0 in self.items else 1


def find_videos(files: Files, exports: list[Export], video: str | None) -> list[Video]:
    """Return the runs of CVAT's `frame_%06d`, and other numbered runs that have track ids or a clip of their name."""
    runs = [run for export in exports for run in _runs(files, export)]
    needy = [run for run in runs if _may_have_clip(run) and (video or not _has_pictures(run))]
    wanted = [
        Wanted(run.export.folder, "", (run.export.name,), min(run.items))
        if run.is_from_cvat
        else Wanted(run.export.folder, run.prefix, (), min(run.items))
        for run in needy
    ]
    for run, clip in zip(needy, match_clips(files, wanted, video), strict=True):
        run.clip = clip if clip and (clip.is_named or run.is_certain) else None
    videos = [run for run in runs if run.is_certain or run.clip]
    names = [each.clip.stem if each.clip else _own_name(each) for each in videos]
    choices: list[tuple[str, ...]] = [
        (name, join(*each.first.subsets, name), join(_folder(each.first), *each.first.subsets, name))
        for each, name in zip(videos, names, strict=True)
    ]
    for each, name in zip(videos, first_unique(choices), strict=True):
        each.name = name
    return videos


def still_names(items: list[Item]) -> list[str]:
    return first_unique([(item.stem, join(*item.subsets, item.stem), item.path) for item in items])


def _runs(files: Files, export: Export) -> Iterator[Video]:
    by_folder: dict[str, list[tuple[re.Match[str], Item]]] = defaultdict(list)
    for item in export.items:
        if found := _NUMBERED.fullmatch(item.stem):
            by_folder[_folder(item)].append((found, item))
    for own in by_folder.values():
        is_tracked, runs = _is_tracked(files, [item for _, item in own]), defaultdict(list)
        for found, item in own:
            if is_tracked or not item.exists or _EXPORTED.fullmatch(item.stem):
                runs[found[1], item.subsets].append((int(found[2]), item))
        for (prefix, _), run in runs.items():
            if len(items := dict(sorted(run, key=lambda pair: pair[0]))) == len(run):  # Else the numbers are no order.
                is_certain = is_tracked or all(_EXPORTED.fullmatch(item.stem) for item in items.values())
                yield Video(export, prefix.removesuffix("_"), items, is_certain)


def _is_tracked(files: Files, items: list[Item]) -> bool:
    paths = [item.label for item in items if item.label]
    quiet = Files(files.root, packed=files.packed)  # A file's faults are reported when its sequence is read.
    for path in islice(paths, 0, None, len(paths) // _FILES_PROBED + 1):
        try:
            if has_track_ids([read_label_file(quiet, path)]):
                return True
        except UnreadableFile:
            continue
    return False


def _may_have_clip(run: Video) -> bool:
    """Return whether the numbers are known to count a clip's frames: CVAT's, or the unpadded ones of Ultralytics."""
    return run.is_from_cvat or all(item.stem == f"{run.prefix}_{number}" for number, item in run.items.items())


def _has_pictures(run: Video) -> bool:
    return any(item.exists for item in run.items.values())


def _own_name(video: Video) -> str:
    if video.prefix and not video.is_from_cvat:
        return video.prefix
    last = _folder(video.first).rpartition("/")[2]
    return video.export.name if last in ("", "images") or subset_of(last) else last


def _folder(item: Item) -> str:
    return item.path.rpartition("/")[0]
