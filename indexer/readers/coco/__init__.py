"""COCO, LVIS, TAO and CocoVID: JSON files in the root, in `annotations/`, or beside each split's images."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath

import polars as pl

from indexer.errors import UnreadableFile
from indexer.facts import Facts
from indexer.files import Files, join
from indexer.jobs import Part
from indexer.parsing.split_names import STANDARD_SPLITS, in_split_order, plain_split, split_named
from indexer.parsing.text import ascii_of
from indexer.parsing.videos import video_names
from indexer.readers.coco.collecting import Collector
from indexer.readers.coco.images import ImageFinder

_OTHER_TASK = re.compile(r"(captions|person_keypoints|panoptic|stuff)(_.*)?|.*_(with_freeform|categories)")
_MINI = re.compile(r"(?<![a-z])mini")  # COCO's minival is a part of val.
_HALF = re.compile(r"(?<![a-z])half(?![a-z])", re.IGNORECASE)  # ByteTrack cuts each training video in two.
_SECTION = re.compile(r'"(images|annotations|categories|videos)"\s*:\s*\[')
_WHOLE_TRACKS = re.compile(r'"(file_names|bboxes|segmentations)"\s*:\s*\[')  # YouTube-VIS, which is another format.
_USUAL_FOLDER = re.compile(r"^([^/]*\.(?i:zip)/)?annotations/")
_HEAD_BYTES = 2**16
_FILES_PROBED = 20
_IMAGE = r"/((?:train|val|test)20\d\d/(?:COCO_\w+_)?\d{12}\.jpg)$"  # LVIS labels these too, from any copy.

FACTS = Facts(is_subsampled=True, sized_frames="every", footage_name="coco:" + pl.col("file").str.extract(_IMAGE))


def detect(files: Files) -> bool:
    return any(_looks_like_coco(files, path) for path in _annotation_files(files)[:_FILES_PROBED])


def root_of(file: Path) -> Path | None:
    """Return the root for an annotation file, or for an export's zip that needs the clip beside it."""
    files = Files(file.parent)
    try:
        if file.suffix.lower() == ".zip":
            return file.parent if _lone_export(files, file.name) and video_names(files, "") else None
        if file.suffix.lower() != ".json" or not _looks_like_coco(files, file.name):
            return None
    except UnreadableFile:  # What cannot be read is no evidence for a format.
        return None
    return file.parent.parent if file.parent.name == "annotations" else file.parent


def scan(files: Files, file: str | None = None, images: str | None = None, video: str | None = None) -> Iterator[Part]:
    paths = [_lone_export(files, file) or file] if file else sorted(_annotation_files(files), key=_precedence)
    collector = Collector(files, ImageFinder(files, images, video, len(paths) == 1))
    every_list: list[str] = []
    for path in paths:
        split = _split(path) or _split(files.root_name)
        name = _USUAL_FOLDER.sub("", path).rpartition(".")[0] or path
        # Only the held-out half tells which frames of train.json are not for training.
        lists = (name, "train") if _HALF.search(path) else (name,)
        every_list += filter(None, (*lists, split))
        yield Part(partial(collector.jobs, path, split, name), split, lists)
    if every_list:
        yield Part(collector.jobs_without_labels, lists=tuple(every_list))


def _annotation_files(files: Files) -> list[str]:
    folders = ["annotations", "", *in_split_order(filter(plain_split, files.folders()))]
    paths = (join(folder, name) for folder in folders for name in files.names(folder, ".json"))
    return [path for path in paths if not _OTHER_TASK.fullmatch(PurePosixPath(path).stem.lower())]


def _lone_export(files: Files, download: str) -> str | None:
    """Return the annotation file in a zip that holds nothing else."""
    if not download.lower().endswith(".zip") or list(files.listing(download)) != ["annotations"]:
        return None
    paths = [f"{download}/annotations/{name}" for name in files.names(f"{download}/annotations", ".json")]
    return paths[0] if len(paths) == 1 and _looks_like_coco(files, paths[0]) else None


def _looks_like_coco(files: Files, path: str) -> bool:
    head = ascii_of(files.head(path, _HEAD_BYTES))
    sections = _SECTION.findall(head)
    return "images" in sections or (bool(sections) and not _WHOLE_TRACKS.search(head))


def _split(path: str) -> str | None:
    return split_named(_MINI.sub("", path.lower()))


def _precedence(path: str) -> tuple[bool, int, bool, str]:
    """Return a sort key for annotation files.

    The first file to hold an image labels it: COCO's before LVIS's, held-out data before training data, and half of
    a video before the whole.
    """
    return "lvis" in path.lower(), (*STANDARD_SPLITS, None).index(_split(path)), not _HALF.search(path), path
