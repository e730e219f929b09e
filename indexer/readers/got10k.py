"""GOT-10k: `<split>/<sequence>/`, or one split's folder alone, with frames beside their labels."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from indexer.errors import FramedexError
from indexer.facts import Facts
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.frames import NumberedImages
from indexer.parsing.lists import report_absent
from indexer.parsing.numbers import read_absence_flags, read_flags, read_rows
from indexer.parsing.one_object import with_annotated
from indexer.parsing.split_names import plain_split, root_split
from indexer.parsing.text import optional_lines, read_names
from indexer.readers.footage_names import by_published_name
from indexer.records import Sequence, Track, corners

FACTS = Facts(has_split_lists=True, footage_name=by_published_name("got10k"))

_SEQUENCE = re.compile(r"GOT-10k_(Train|Val|Test)_\d+")
_CONTAINER = re.compile(r"full_data|GOT-10k_Train_split_\d+")
_DEEPEST = 4
_FULL_COVER = 8
_HIGHEST_FLAGS = {"absence.label": 1, "cover.label": _FULL_COVER}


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
        paths = {name: join(folder, name) for name in files.folders(folder)}
        recorded = [file for file in _HIGHEST_FLAGS if any(files.has(f"{path}/{file}") for path in paths.values())]
        for name, path in paths.items():
            if _SEQUENCE.fullmatch(name) or name in named or "groundtruth.txt" in files.listing(path):
                found.add(name)
                split = _split(files, folder, name)
                yield Job(
                    name, partial(_read, name=name, folder=path, recorded=recorded), split, (split,) if split else ()
                )
    for folder, names in listed.items():
        report_absent(files, join(folder, "list.txt"), names, found)


def numbered_sequences(files: Files) -> list[str]:
    """Return the sequences in the order that pytracking's split files count in."""
    for folder in _containers(files):
        if "list.txt" in files.listing(folder) and _split(files, folder) in ("train", None):
            return read_names(files, join(folder, "list.txt"))
    raise FramedexError(f"{files.root}: a list of positions needs train/list.txt. Restore it, or list names.")


def _containers(files: Files, folder: str = "") -> Iterator[str]:
    """Yield the folders that may hold sequences, however the download was unpacked."""
    yield folder
    if folder.count("/") < _DEEPEST:
        for name in files.folders(folder):
            path = join(folder, name)
            if _CONTAINER.fullmatch(name) or (plain_split(name) and not files.has(f"{path}/groundtruth.txt")):
                yield from _containers(files, path)


def _split(files: Files, folder: str, sequence: str = "") -> str | None:
    """Return the split that the nearest folder names, or else the sequence's official name, or else the root."""
    official = _SEQUENCE.fullmatch(sequence)
    by_folders = map(plain_split, reversed([files.root_name, *folder.split("/")]))
    return next(filter(None, [*by_folders, official and official[1].lower(), root_split(files.root_name)]), None)


def _read(files: Files, name: str, folder: str, recorded: list[str]) -> Sequence:
    """Read one sequence. `recorded` are the flag files that some sequence beside this one has."""
    images = NumberedImages(files, folder, "%08d.jpg")
    boxes = read_rows(files, f"{folder}/groundtruth.txt", 4, len(images))
    images.align_to_lines(1, len(boxes) if len(boxes) > 1 else None)
    on_disk = images.count_from(1)
    if len(boxes) != 1 and on_disk > len(boxes):  # A test sequence has only its first box.
        message = f"it has {len(boxes)} boxes for {on_disk} frames; fetch the sequence again"
        files.report("count_mismatch", message, f"{folder}/groundtruth.txt")

    absence, cover = (
        read_absence_flags(files, f"{folder}/{file}", len(boxes), is_recorded=file in recorded, highest=highest)
        if len(boxes) > 1
        else read_flags(files, f"{folder}/{file}", len(boxes), highest)
        for file, highest in _HIGHEST_FLAGS.items()
    )
    track = Track(corners(boxes), truncated=read_flags(files, f"{folder}/cut_by_image.label", len(boxes)))
    track.absent = absent = np.zeros(len(boxes), bool)
    if absence is not None:
        absent |= absence != 0
    if cover is not None:
        absent |= ~(cover > 0)
        track.visible_ratio = cover / _FULL_COVER
        track.occluded = np.where(np.isnan(cover), np.nan, cover < _FULL_COVER)
    frames = images.frames(range(1, max(on_disk, len(boxes)) + 1))
    return with_annotated(files, Sequence(name, frames, [track], category=_object_class(files, folder)))


def _object_class(files: Files, folder: str) -> str | None:
    entries = (line.partition(":") for line in optional_lines(files, f"{folder}/meta_info.ini"))
    return next((value.strip() for key, _, value in entries if key.strip() == "object_class"), None)
