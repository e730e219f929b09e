"""Siam R-CNN's layout: `annotations/<clip>/<stem>.xml` and `frames/<clip>/<stem>.jpg`, with boxes as fractions."""

import re
from collections.abc import Iterable, Iterator
from functools import partial

from indexer.errors import UnreadableFile
from indexer.files import Files, join, natural_order
from indexer.jobs import Job
from indexer.parsing.frames import image_names
from indexer.parsing.split_names import root_split
from indexer.parsing.text import read_names
from indexer.readers.youtube_bb.clips import CLIP, read_xml_clip
from indexer.records import Frames, Sequence

_PARTS = ("yt_bb_detection_validation", "yt_bb_detection_train")
_LIST = "sets/clips.txt"
_TIMESTAMP = re.compile(r"(?<!\d)\d{1,18}$")
_DEEPEST = 3


def detect(files: Files) -> bool:
    return bool(_parts(files))


def scan(files: Files) -> Iterator[Job]:
    for part in _parts(files):
        split, listed = root_split(part or files.root_name), join(part, _LIST)
        clips = read_names(files, listed) if files.has(listed) else _walk(files, join(part, "annotations"))
        for clip in dict.fromkeys(clip.replace("\\", "/").removeprefix("./").rstrip("/") for clip in clips):
            last = clip.rpartition("/")[2]
            name = last if re.fullmatch(CLIP, last) else clip
            yield Job(name, partial(_read, name=name, part=part, clip=clip), split, (split,) if split else ())


def _parts(files: Files) -> list[str]:
    """Return the root itself, or the folders in it that hold a split each."""
    if files.has("annotations") and (
        files.has(_LIST)
        or files.root_name in _PARTS
        or any(re.fullmatch(CLIP, name) for name in files.sample("annotations"))
    ):
        return [""]
    return [part for part in _PARTS if files.has(f"{part}/annotations")]


def _walk(files: Files, tree: str, folder: str = "") -> Iterator[str]:
    for name in files.folders(join(tree, folder)):
        path = join(folder, name)
        if re.fullmatch(CLIP, name) or files.names(join(tree, path), ".xml"):
            yield path
        elif path.count("/") < _DEEPEST:
            yield from _walk(files, tree, path)


def _read(files: Files, name: str, part: str, clip: str) -> Sequence:
    labels, folder = join(part, "annotations", clip), join(part, "frames", clip)
    documents, images = _by_stem(labels, files.names(labels, ".xml")), _by_stem(folder, image_names(files, folder))
    if not documents:
        raise UnreadableFile(labels, "missing_sequence", "the clip has no XML files; restore them or unlist it")
    stems = natural_order(documents.keys() | images.keys())
    paths = [images.get(stem, f"{folder}/{stem}.jpg") for stem in stems]
    frames = Frames(paths, [stem in images for stem in stems], _timestamps(stems))
    return read_xml_clip(files, name, frames, [documents.get(stem) for stem in stems], fractions=True)


def _by_stem(folder: str, names: Iterable[str]) -> dict[str, str]:
    return {name.rpartition(".")[0]: join(folder, name) for name in names}


def _timestamps(stems: list[str]) -> list[int] | None:
    """Return the numbers that the stems end in, if they all do and those rise."""
    times = [int(match[0]) for match in map(_TIMESTAMP.search, stems) if match]
    return times if len(times) == len(stems) and times == sorted(set(times)) else None
