"""GOT-10k: `<split>/<sequence>/`, or one split's folder alone, with frames beside their labels."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from indexer.errors import FramedexError
from indexer.files import Files, join
from indexer.parsing.frames import NumberedImages
from indexer.parsing.lists import report_absent
from indexer.parsing.numbers import read_flags, read_rows
from indexer.parsing.text import read_lines, read_names
from indexer.records import Job, Sequence, Track, corners

HAS_SPLITS = True

_SEQUENCE = re.compile(r"GOT-10k_(Train|Val|Test)_\d+")
_SPLIT_FOLDER = re.compile(r"(train|val|test)(_data)?")
_CONTAINER = re.compile(r"full_data|(train|val|test)(_data)?|GOT-10k_Train_split_\d+")
_DEEPEST = 4
_FULL_COVER = 8


def detect(files: Files) -> bool:
    return any(
        _SEQUENCE.fullmatch(name) or {"absence.label", "cover.label"} & files.listing(join(folder, name)).keys()
        for folder in _containers(files)
        for name in files.folders(folder)[:1]
    )


def scan(files: Files) -> Iterator[Job]:
    found: set[str] = set()
    listed = {}
    for folder in _containers(files):
        if "list.txt" in files.listing(folder):
            listed[folder] = read_names(files, join(folder, "list.txt"))
        named = set(listed.get(folder, ()))
        for name in files.folders(folder):
            path = join(folder, name)
            if _SEQUENCE.fullmatch(name) or name in named or "groundtruth.txt" in files.listing(path):
                found.add(name)
                split = _split(files, path)
                yield Job(name, partial(_read, name=name, folder=path), split, (split,) if split else ())
    for folder, names in listed.items():
        report_absent(files, join(folder, "list.txt"), names, found)


def numbered_sequences(files: Files) -> list[str]:
    """The order that pytracking's split files count in."""
    for folder in _containers(files):
        if "list.txt" in files.listing(folder) and _split(files, folder) in ("train", None):
            return read_names(files, join(folder, "list.txt"))
    raise FramedexError(f"{files.root}: a list of positions needs train/list.txt. Restore it, or list names.")


def _containers(files: Files, folder: str = "") -> Iterator[str]:
    """The folders that may hold sequences, however the download was unpacked."""
    yield folder
    if folder.count("/") < _DEEPEST:
        for name in filter(_CONTAINER.fullmatch, files.folders(folder)):
            yield from _containers(files, join(folder, name))


def _split(files: Files, path: str) -> str | None:
    parts = [files.root.name, *path.split("/")]
    matches = [*map(_SPLIT_FOLDER.fullmatch, reversed(parts)), _SEQUENCE.fullmatch(parts[-1])]
    return next((match[1].lower() for match in matches if match), None)


def _read(files: Files, name: str, folder: str) -> Sequence:
    images = NumberedImages(files, folder, "%08d.jpg")
    boxes = read_rows(files, f"{folder}/groundtruth.txt", 4, len(images))
    on_disk = images.count_from(1)
    if len(boxes) != 1 and on_disk > len(boxes):  # A test sequence has only its first box.
        message = f"it has {len(boxes)} boxes for {on_disk} frames; fetch the sequence again"
        files.report("count_mismatch", message, f"{folder}/groundtruth.txt")

    absence = read_flags(files, f"{folder}/absence.label", len(boxes))
    cover = read_flags(files, f"{folder}/cover.label", len(boxes), highest=_FULL_COVER)
    track = Track(corners(boxes), truncated=read_flags(files, f"{folder}/cut_by_image.label", len(boxes)))
    track.absent = absent = np.zeros(len(boxes), bool)
    if absence is not None:
        absent |= absence != 0
    if cover is not None:
        absent |= ~(cover > 0)
        track.visible_ratio = cover / _FULL_COVER
        track.occluded = np.where(np.isnan(cover), np.nan, cover < _FULL_COVER)
    if len(boxes) > 1 and (absence is None or cover is None):
        path = f"{folder}/{'absence' if absence is None else 'cover'}.label"
        message = "the file is missing, so hidden targets count as present; restore it"
        files.report("missing_file", message, path, severity="warning")
    frames = images.frames(range(1, max(on_disk, len(boxes)) + 1))
    return Sequence(name, frames, [track], category=_object_class(files, folder))


def _object_class(files: Files, folder: str) -> str | None:
    if "meta_info.ini" not in files.listing(folder):
        return None
    entries = (line.partition(":") for line in read_lines(files, f"{folder}/meta_info.ini"))
    return next((value.strip() for key, _, value in entries if key.strip() == "object_class"), None)
