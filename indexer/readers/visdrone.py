"""VisDrone: each download, such as `VisDrone2019-MOT-val/`, has `annotations/` with `sequences/` or `images/`."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.frame_names import stem_of
from indexer.parsing.frames import NumberedImages, image_names, image_size
from indexer.parsing.one_object import labelled_frames, read_boxes
from indexer.parsing.split_names import root_split
from indexer.readers.mot.rows import BOX, CLASS, FLAG, FRAME, ID, NO_ROWS, Rows, first_row, read_rows, read_still_rows
from indexer.readers.mot.timeline import last_from_one, numbered_frames
from indexer.records import Frames, Sequence, Track, corners

_CLASSES = (
    *("ignored region", "pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle"),
    *("bus", "motor", "others"),
)
_CATEGORIES = dict(enumerate(_CLASSES))
_IGNORED_REGION = 0
_TRUNCATION, _OCCLUSION = 8, 9
_LABELS, _FIRST_BOXES, _VIDEOS, _STILLS = "annotations", "initialization", "sequences", "images"
_OWN_NAME = re.compile(r"uav[0-9]{7}_[0-9]{5}_[sv]|[0-9]{7}_[0-9]{5}_d_[0-9]{7}")
_OWN_FRAME = re.compile(r"(img)?[0-9]{7}\.jpg")
_DEEPEST = 2  # Unpacking often puts a download's folder inside another of the same name.


def detect(files: Files) -> bool:
    return any(_is_visdrone(files, folder) for folder, _ in _downloads(files, "", None))


def scan(files: Files) -> Iterator[Job]:
    for folder, split in _downloads(files, "", root_split(files.root_name)):
        lists = tuple(dict.fromkeys(filter(None, (split, folder.rpartition("/")[2]))))
        labels = _label_files(files, join(folder, _FIRST_BOXES)) | _label_files(files, join(folder, _LABELS))
        stills = {stem_of(name): name for name in image_names(files, join(folder, _STILLS))}
        has_stills = files.has(join(folder, _STILLS)) and not files.has(join(folder, _VIDEOS))
        for name in sorted({*labels, *(stills if has_stills else files.folders(join(folder, _VIDEOS)))}):
            if name not in labels and split in ("train", "val"):
                path = join(folder, _LABELS, f"{name}.txt")
                files.report("missing_file", "the file is missing, so there are no boxes; restore it", path)
            if has_stills:
                read = partial(_read_still, image=join(folder, _STILLS, stills.get(name, f"{name}.jpg")))
            else:
                read = partial(_read_video, folder=join(folder, _VIDEOS, name))
            yield Job(name, partial(read, name=name, path=labels.get(name)), split, lists)


def _downloads(files: Files, folder: str, split: str | None, depth: int = 0) -> Iterator[tuple[str, str | None]]:
    """Yield the folders that may be one unpacked download each, with their splits."""
    if any(files.has(join(folder, name)) for name in (_VIDEOS, _STILLS, _LABELS)):
        yield folder, split
    for name in files.folders(folder) if depth < _DEEPEST else ():
        if root_split(name) or "visdrone" in name.lower():
            yield from _downloads(files, join(folder, name), root_split(name) or split, depth + 1)


def _label_files(files: Files, folder: str) -> dict[str, str]:
    return {stem_of(name): join(folder, name) for name in files.names(folder, ".txt")}


def _is_visdrone(files: Files, folder: str) -> bool:
    """Return whether the names are VisDrone's too. Others use these folders, and mean other things by ten columns."""
    is_named = "visdrone" in join(files.root_name, folder).lower()
    videos = files.sample(join(folder, _VIDEOS))
    labels = [name for name in files.sample(join(folder, _LABELS)) if name.endswith(".txt")]
    if not labels:
        return any(_OWN_NAME.fullmatch(name) for name in videos) and (
            files.has(join(folder, _FIRST_BOXES)) or files.listing(folder).keys() == {_VIDEOS}
        )
    name = stem_of(min(labels))
    has_own_frames = any(map(_OWN_FRAME.fullmatch, files.sample(join(folder, _VIDEOS, name))))
    columns = (7, 8) if not videos and files.has(join(folder, _STILLS)) else (4, 9, 10)
    return (is_named or has_own_frames or bool(_OWN_NAME.fullmatch(name))) and any(
        len(first_row(files, join(folder, _LABELS, each))) in columns for each in labels
    )


def _read_video(files: Files, name: str, folder: str, path: str | None) -> Sequence:
    if path and (name.endswith("_s") if _OWN_NAME.fullmatch(name) else len(first_row(files, path)) == 4):
        return _read_one_object(files, name, NumberedImages(files, folder, "img%07d.jpg"), path)
    images = NumberedImages(files, folder, "%07d.jpg")
    rows = read_rows(files, path, last_from_one(images)) if path else NO_ROWS
    return Sequence(name, numbered_frames(files, images, rows, path or folder, 0, None), _tracks(rows))


def _read_one_object(files: Files, name: str, images: NumberedImages, path: str) -> Sequence:
    boxes = read_boxes(files, path, images)
    if len(boxes) == 1:  # The challenge gives only the first.
        frames = numbered_frames(files, images, NO_ROWS, path, 0 if len(images) else 1, None)
        if len(frames) > 1 and path.split("/")[-2] == _LABELS:
            message = f"it has 1 box for {len(frames):,} frames, so the later frames have none; fetch it again"
            files.report("count_mismatch", message, path, severity="warning")
    else:
        frames = labelled_frames(files, images, len(boxes), path)
    return Sequence(name, frames, [Track(corners(boxes))])


def _read_still(files: Files, name: str, image: str, path: str | None) -> Sequence:
    exists = files.has(image)
    frames = Frames([image], exists, size=image_size(files, image) if exists else None, annotated=bool(path))
    return Sequence(name, frames, _tracks(read_still_rows(files, path) if path else NO_ROWS), is_video=False)


def _tracks(rows: Rows) -> list[Track]:
    return [
        Track(
            corners(own[:, BOX]),
            own[:, FRAME].astype(np.int64) - 1,
            int(own[0, ID]),
            _CATEGORIES.get(kind := own[0, CLASS], f"class {kind:g}" if kind > 0 else None),
            absent=(own[:, FLAG] == 0) | (own[:, CLASS] == _IGNORED_REGION),
            truncated=_flags(own[:, _TRUNCATION]),
            occluded=_flags(own[:, _OCCLUSION]),
        )
        for own in rows.by_track()
    ]


def _flags(degrees: np.ndarray) -> np.ndarray:
    """Return 1 for any degree above 0, and NaN where it is -1 or left out."""
    return np.where(degrees >= 0, degrees > 0, np.nan)
