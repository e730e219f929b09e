"""The VOC devkit layout: flat `JPEGImages/` and `Annotations/` of `<clip>+<timestamp>`, with boxes in pixels."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial

from indexer.errors import UnreadableFile
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.media.pictures import IMAGE_SUFFIXES
from indexer.parsing.lists import report_absent
from indexer.parsing.split_names import HELD_OUT, split_named
from indexer.parsing.text import read_lines
from indexer.readers.youtube_bb.clips import CLIP, read_xml_clip
from indexer.records import Frames, Sequence

_FILE = re.compile(rf"({CLIP})\+(\d{{1,18}})\.(\w+)")
_BASES = ("", "youtubebb2017", "youtubebbdevkit2017/youtubebb2017")
_LISTS = {"test": "val", "val": "val", "train": "train", "trainval": "train"}  # Its test is the official validation.


def detect(files: Files) -> bool:
    return _base(files) is not None


def scan(files: Files) -> Iterator[Job]:
    base = _base(files) or ""
    images = _by_clip(files, join(base, "JPEGImages"), IMAGE_SUFFIXES)
    documents = _by_clip(files, join(base, "Annotations"), {"xml"})
    names = images.keys() | documents.keys()
    members = {own: _listed_clips(files, join(base, f"ImageSets/Main/{own}.txt"), names) for own in _LISTS}
    for name in sorted(names):
        lists = tuple(own for own in _LISTS if name in members[own])
        read = partial(_read, name=name, base=base, images=images[name], documents=documents[name])
        yield Job(name, read, _LISTS[lists[0]] if lists else None, lists)


def _base(files: Files) -> str | None:
    return next((base for base in _BASES if any(map(_FILE.fullmatch, files.sample(join(base, "Annotations"))))), None)


def _by_clip(files: Files, folder: str, suffixes: Collection[str]) -> dict[str, dict[int, str]]:
    """Return each clip's file names by timestamp."""
    clips: dict[str, dict[int, str]] = defaultdict(dict)
    for match in map(_FILE.fullmatch, files.listing(folder)):
        if match and match[3].lower() in suffixes:
            clips[match[1]].setdefault(int(match[2]), match.string)
    return clips


def _listed_clips(files: Files, path: str, on_disk: set[str]) -> set[str]:
    try:
        clips = {line.strip().rpartition("+")[0] for line in read_lines(files, path)} if files.has(path) else set()
    except UnreadableFile as error:
        if split_named(path.rpartition("/")[2]) in HELD_OUT:  # Its clips would be trained on.
            raise
        files.report_unreadable(error)
        return set()
    report_absent(files, path, sorted(clips - on_disk - {""}), on_disk)
    return clips


def _read(files: Files, name: str, base: str, images: dict[int, str], documents: dict[int, str]) -> Sequence:
    times = sorted(images.keys() | documents.keys())
    paths = [join(base, "JPEGImages", images.get(time, f"{name}+{time}.jpg")) for time in times]
    labels = [join(base, "Annotations", documents[time]) if time in documents else None for time in times]
    return read_xml_clip(files, name, Frames(paths, [time in images for time in times], times), labels, fractions=False)
