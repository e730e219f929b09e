"""YOLO's text files, in the layouts of Ultralytics, Roboflow and Darknet, as a folder or as the downloaded zip."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

from indexer import limits
from indexer.errors import FramedexError
from indexer.facts import Facts
from indexer.files import Files, join
from indexer.jobs import Job, Part
from indexer.parsing.placements import Size
from indexer.parsing.split_names import HELD_OUT, split_named
from indexer.parsing.videos import video_names
from indexer.readers.yolo.description import (
    Description,
    class_names,
    description_files,
    is_description,
    read_description,
)
from indexer.readers.yolo.grouping import Export, find_videos, still_names
from indexer.readers.yolo.layout import Item, find_items, has_labels
from indexer.readers.yolo.sequences import SequenceReader, split_of

_STILLS_PER_JOB = 1024
_ENTRIES_PROBED = 20

FACTS = Facts(has_occlusion_labels=False, is_subsampled=True, sized_frames="every")


def detect(files: Files) -> bool:
    return _is_dataset(files, "") or any(_base_in(files, name) for name in _downloads(files)[:_ENTRIES_PROBED])


def root_of(file: Path) -> Path | None:
    files = Files(file.parent)
    is_yolo = _base_in(files, file.name) if file.suffix.lower() == ".zip" else is_description(files, file.name)
    return file.parent if is_yolo else None


def scan(
    files: Files, file: str | None = None, video: str | None = None, size: str | None = None
) -> Iterator[Job | Part]:
    stated_size, exports, readers = _parse_size(size), [], []
    for download, description in _descriptions(files, file):
        items = find_items(files, description)
        is_zip, name = download.lower().endswith(".zip"), download or files.root_name
        exports.append(Export(name[: -len(".zip")], "", items) if is_zip else Export(name, download, items))
        readers.append(SequenceReader(_with_names(files, description, items), stated_size))
        _report_overlap(files, description, items)
        if description.keypoint_values:
            message = "its key points are left out, as only their boxes are read"
            files.report("unsupported_shape", message, description.path, severity="warning")
    videos = find_videos(files, exports, video)
    framed = {item.path for each in videos for item in each.items.values()}
    stills = [[item for item in export.items if item.path not in framed] for export in exports]
    names = iter(still_names([item for own in stills for item in own]))
    for export, reader, own in zip(exports, readers, stills, strict=True):
        for each in (each for each in videos if each.export is export):
            subsets, alone = each.first.subsets, replace(each, export=export._replace(items=[]))
            yield Job(each.name, partial(reader.video, video=alone), split_of(subsets), subsets)
        named = sorted(zip(own, names, strict=False), key=lambda pair: pair[0].subsets)
        for subsets, run in groupby(named, lambda pair: pair[0].subsets):
            yield Part(partial(_still_jobs, reader, list(run)), split_of(subsets), subsets)


def _still_jobs(reader: SequenceReader, named: list[tuple[Item, str]]) -> Iterator[Job]:
    for start in range(0, len(named), _STILLS_PER_JOB):
        items, names = map(list, zip(*named[start : start + _STILLS_PER_JOB], strict=True))
        yield Job(None, partial(reader.stills, names=names, items=items))


def _descriptions(files: Files, file: str | None) -> list[tuple[str, Description]]:
    """Return each dataset of the source, with the zip or folder that it came in."""
    if file and not file.lower().endswith(".zip"):
        return [("", read_description(files, "", file))]
    if file:
        return [(file, read_description(files, _base_in(files, file) or file))]
    bases = {} if _is_dataset(files, "") else {name: _base_in(files, name) for name in _downloads(files)}
    found = [(name, read_description(files, base)) for name, base in bases.items() if base]
    return found or [("", read_description(files, ""))]


def _downloads(files: Files) -> list[str]:
    """Return the zips in the root that were not unpacked, and the folders too if clips lie beside them."""
    folders = files.folders() if video_names(files, "") or "videos" in files.listing() else []
    return [*(name for name in files.names("", ".zip") if name[: -len(".zip")] not in folders), *folders]


def _base_in(files: Files, download: str) -> str | None:
    """Return the zip or folder if it is a dataset, or else its only folder if that is one."""
    if _is_dataset(files, download):
        return download
    inner = [join(download, name) for name in files.folders(download)]
    return inner[0] if len(inner) == 1 and _is_dataset(files, inner[0]) else None


def _is_dataset(files: Files, base: str) -> bool:
    has_classes = {"classes.txt", "images", "labels"} <= files.listing(base).keys()
    return has_classes or bool(description_files(files, base)) or has_labels(files, base)


def _with_names(files: Files, description: Description, items: list[Item]) -> Description:
    """Take the classes from among the label files, where labelImg and Roboflow put them, if nothing else names them."""
    folders = dict.fromkeys(item.label.rpartition("/")[0] for item in items if item.label and not description.names)
    lists = {folder: names for folder in folders if (names := class_names(files, folder))}
    first = next(iter(lists), None)
    if other := next((folder for folder in lists if lists[folder] != lists[first or ""]), None):
        remedy = "Make the classes' numbers agree, or give each folder as a source of its own."
        raise FramedexError(f"{files.root}: {first or '.'} and {other} list different classes. {remedy}")
    return description if first is None else replace(description, names=lists[first])


def _report_overlap(files: Files, description: Description, items: list[Item]) -> None:
    shared = {own for own in {item.subsets for item in items} if split_of(own) in HELD_OUT}
    shared = {own for own in shared if "train" in map(split_named, own)}
    if count := sum(item.subsets in shared for item in items):
        message = f"{count:,} pictures are both in train and held out, so they are held out; give each split its own"
        files.report("split_overlap", message, description.path, severity="warning")


def _parse_size(size: str | None) -> Size | None:
    if size is None:
        return None
    sides = [int(side) for side in re.findall(r"-?[0-9]{1,18}", str(size))]
    if len(sides) != 2 or min(sides) < 1 or sides[0] * sides[1] > limits.PIXELS_PER_IMAGE:
        raise FramedexError(f"The option size must be a width and a height in pixels, such as 1280x720, not {size!r}.")
    return sides[0], sides[1]
