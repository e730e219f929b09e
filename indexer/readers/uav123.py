"""UAV123 and UAV20L: `anno/<set>/<sequence>.txt`, each about a stretch of a video in `data_seq/UAV123/`."""

import re
from collections.abc import Iterator
from functools import partial

import polars as pl

from indexer.errors import UnreadableFile
from indexer.facts import Facts
from indexer.files import Files
from indexer.jobs import Job
from indexer.parsing.frames import NumberedImages
from indexer.parsing.numbers import read_rows
from indexer.records import Sequence, Track, corners

_SHORT, _LONG = "UAV123", "UAV20L"
_PIECE = re.compile(r"(.+)_([0-9]{1,9})")
# The frames on which a video's second and later pieces start.
_LATER_STARTS = {
    "bird1": (775, 1573),
    "car1": (751, 1627),
    "car6": (487, 1807, 2953, 3925),
    "car8": (1357,),
    "car16": (415,),
    "group1": (1333, 2515, 3925),
    "group2": (907, 1771),
    "group3": (1567, 2827, 4369),
    "person2": (1189,),
    "person4": (1501,),
    "person5": (877,),
    "person7": (1249,),
    "person8": (1075,),
    "person12": (601,),
    "person14": (847, 1813),
    "person17": (1501,),
    "person19": (1243, 2791),
    "truck4": (577,),
    "uav1": (1555, 2473),
}

# Its sequences are stretches of a video, so those of one folder are the same footage.
FACTS = Facts(footage_name="uav123:" + pl.col("path").str.extract(r"^(.*)/"))


def detect(files: Files) -> bool:
    return any(files.has(f"anno/{benchmark}") for benchmark in (_SHORT, _LONG))


def scan(files: Files) -> Iterator[Job]:
    for benchmark in (_SHORT, _LONG):
        for file in files.names(f"anno/{benchmark}", ".txt"):
            stem = file[: -len(".txt")]
            name = stem if benchmark == _SHORT else f"{_LONG}/{stem}"  # Some stems are in both.
            yield Job(name, partial(_read, name=name, stem=stem, path=f"anno/{benchmark}/{file}"), "test", (benchmark,))


def _read(files: Files, name: str, stem: str, path: str) -> Sequence:
    video, start = _stretch(stem, path)
    images = NumberedImages(files, f"data_seq/{_SHORT}/{video}", "%06d.jpg")
    boxes = read_rows(files, path, 4, len(images))
    if not len(boxes):
        raise UnreadableFile(path, "damaged_file", "it has no boxes; fetch it again")
    return Sequence(name, images.frames(range(start, start + len(boxes))), [Track(corners(boxes))])


def _stretch(stem: str, path: str) -> tuple[str, int]:
    """Return the video, and the number of the first box's frame."""
    piece = _PIECE.fullmatch(stem)
    if not piece:
        return stem, 1
    starts = dict(enumerate((1, *_LATER_STARTS.get(piece[1], ())), 1))
    if int(piece[2]) not in starts:
        reason = f"UAV123 has no such piece of {piece[1]}, so its first frame is unknown; restore the file's name"
        raise UnreadableFile(path, "bad_name", reason)
    return piece[1], starts[int(piece[2])]
