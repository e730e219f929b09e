"""UAV123, UAV20L and UAV123 at 10 fps: `anno/<set>/<sequence>.txt`, each about a stretch of a video in `data_seq/`."""

import re
from collections.abc import Iterator
from functools import partial

import polars as pl

from indexer.errors import UnreadableFile
from indexer.facts import Facts
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.frames import NumberedImages, image_size
from indexer.parsing.one_object import read_boxes, with_annotated
from indexer.parsing.split_names import root_split
from indexer.records import Sequence, Track, corners

_SHORT, _LONG, _SLOW = "UAV123", "UAV20L", "UAV123_10fps"
_FRAME = "%06d.jpg"
_PUBLISHED = re.compile(r"(bike|bird|boat|building|car|group|person|truck|uav|wakeboard)[1-9][0-9]?(_[1-5s])?")
_SIZES = ((1280, 720), (720, 480))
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
FACTS = Facts(footage_name="uav123:" + pl.col("path").str.extract(r"([^/]*)/[^/]*$"))


def detect(files: Files) -> bool:
    return any(files.has(f"anno/{benchmark}") for benchmark in (_SHORT, _LONG, _SLOW)) or _is_flat_copy(files)


def scan(files: Files) -> Iterator[Job]:
    taken: set[str] = set()
    for benchmark in (_SHORT, _LONG, _SLOW):
        videos = f"data_seq/{_SLOW if benchmark == _SLOW else _SHORT}"
        paths = _box_files(files, f"anno/{benchmark}")
        prefix = benchmark if benchmark == _LONG or taken & paths.keys() else ""  # Some stems are in several sets.
        for stem, path in paths.items():
            taken.add(name := join(prefix, stem))
            read = partial(_read, name=name, path=path, videos=videos, step=3 if benchmark == _SLOW else 1)
            yield Job(name, read, "test", (benchmark,))
    step = 3 if re.search(r"10[ _-]?fps", files.root_name, re.IGNORECASE) else None
    for name, path in () if taken else _box_files(files, "").items():
        if _PUBLISHED.fullmatch(name):
            yield Job(name, partial(_read, name=name, path=path, videos="", step=step), "test")


def _box_files(files: Files, folder: str) -> dict[str, str]:
    return {file[: -len(".txt")]: join(folder, file) for file in files.names(folder, ".txt")}


def _is_flat_copy(files: Files) -> bool:
    """Return whether the root holds UAV123's videos beside their box files.

    Anybody may call a video `car1`, so the root's name or the frames' size must be UAV123's too.
    """
    videos = _box_files(files, "").keys() & files.folders()
    if not all(map(_PUBLISHED.fullmatch, videos)) or root_split(files.root_name) == "train":
        return False
    firsts = [path for video in videos if files.has(path := f"{video}/{_FRAME % 1}")]
    is_named = re.search(r"uav[ _-]?(123|20l)", files.root_name, re.IGNORECASE)
    return bool(firsts) and bool(is_named or {image_size(files, path) for path in firsts} <= {*_SIZES, None})


def _read(files: Files, name: str, path: str, videos: str, step: int | None) -> Sequence:
    """Read one sequence. Its video, in the folder `videos`, has every `step`-th frame of the 30 fps one."""
    stem = name.rpartition("/")[2]
    piece = None if files.has(join(videos, stem)) else _PIECE.fullmatch(stem)
    images = NumberedImages(files, join(videos, piece[1] if piece else stem), _FRAME)
    boxes = read_boxes(files, path, images)
    if piece:
        start = _start(piece[1], int(piece[2]), step, path)
        images.align_to_lines(1)
    else:
        start = 1
        images.align_to_lines(1, len(boxes))
    frames = images.frames(range(start, start + len(boxes)))
    return with_annotated(files, Sequence(name, frames, [Track(corners(boxes))]))


def _start(video: str, piece: int, step: int | None, path: str) -> int:
    """Return the number of the frame on which a piece of a video starts."""
    starts = dict(enumerate((1, *_LATER_STARTS.get(video, ())), 1))
    if piece not in starts:
        reason = f"UAV123 has no such piece of {video}, so its first frame is unknown; restore the file's name"
        raise UnreadableFile(path, "bad_name", reason)
    if piece > 1 and step is None:
        remedy = f"use the folders anno/ and data_seq/ of the download, or name the root {_SLOW} if it is that"
        raise UnreadableFile(path, "ambiguous_layout", f"its first frame depends on the frame rate; {remedy}")
    return (starts[piece] - 1) // (step or 1) + 1
