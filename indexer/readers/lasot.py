"""LaSOT and its extension: `<class>/<class>-<k>/`, with or without the class level."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from indexer.errors import Problem, UnreadableFile
from indexer.files import Files, join
from indexer.parsing.frames import NumberedImages
from indexer.parsing.lists import report_absent
from indexer.parsing.numbers import read_flags, read_rows
from indexer.parsing.text import read_lines, read_names
from indexer.records import Job, Sequence, Track, corners

HAS_SPLITS = True

_SEQUENCE = re.compile(r"(.+)-\d+")
_LISTS = {"testing_set": "test", "training_set": "train"}
_EXTENSION_SEQUENCE = re.compile(
    r"(atv|badminton|cosplay|dancingshoe|footbag|frisbee|jianzi|lantern|misc|opossum|paddle|raccoon|rhino"
    r"|skatingshoe|wingsuit)-\d+"
)
_FOLDERS_PROBED = 20


def detect(files: Files) -> bool:
    for _, (name, folder) in zip(range(_FOLDERS_PROBED), _sequence_folders(files), strict=False):
        inside = files.listing(folder)
        in_class_folder = folder == join(name.rpartition("-")[0], name)
        if "groundtruth.txt" in inside and (in_class_folder or "full_occlusion.txt" in inside):
            return True
    return False


def scan(files: Files) -> Iterator[Job]:
    folders = list(_sequence_folders(files))
    members = {}
    for name in _LISTS:
        if f"{name}.txt" in files.listing():
            listed = read_names(files, f"{name}.txt")
            report_absent(files, f"{name}.txt", listed, dict(folders))
            members[name] = set(listed)
    if not set().union(*members.values()).issuperset(dict(folders)):
        for name in (name for name in members if not members[name]):
            message = "it is empty, so some sequences have no split; fetch it again"
            files.report("damaged_file", message, f"{name}.txt", severity="warning")
    is_extension = all(_EXTENSION_SEQUENCE.fullmatch(name) for name, _ in folders)
    for name, folder in folders:
        lists = tuple(own for own in members if name in members[own])
        if len(lists) > 1:
            message = "it is in both training_set.txt and testing_set.txt, and counts as test"
            files.problems.append(Problem(name, None, None, "split_overlap", "warning", message))
        split = _LISTS[lists[0]] if lists else "test" if is_extension else None
        yield Job(name, partial(_read, name=name, folder=folder), split, lists)


def _sequence_folders(files: Files) -> Iterator[tuple[str, str]]:
    for outer in files.folders():
        if _SEQUENCE.fullmatch(outer) and not any(map(_SEQUENCE.fullmatch, files.folders(outer))):
            yield outer, outer
        else:
            yield from ((name, join(outer, name)) for name in files.folders(outer) if _SEQUENCE.fullmatch(name))


def _read(files: Files, name: str, folder: str) -> Sequence:
    images = NumberedImages(files, f"{folder}/img", "%08d.jpg")
    boxes = read_rows(files, f"{folder}/groundtruth.txt", 4, len(images))
    if not len(boxes):
        raise UnreadableFile(f"{folder}/groundtruth.txt", "damaged_file", "it has no boxes; fetch it again")
    if images.count_from(1) > len(boxes):
        message = f"it has {len(boxes)} boxes for {images.count_from(1)} frames; the later frames are left out"
        files.report("count_mismatch", message, f"{folder}/groundtruth.txt", severity="warning")

    occluded, out_of_view = (
        _flags(files, f"{folder}/{flag}.txt", len(boxes)) for flag in ("full_occlusion", "out_of_view")
    )
    absent = np.any([flags != 0 for flags in (occluded, out_of_view) if flags is not None], axis=0)
    has_description = files.has(f"{folder}/nlp.txt")
    return Sequence(
        name,
        images.frames(range(1, len(boxes) + 1)),
        [Track(corners(boxes), absent=absent, occluded=occluded, out_of_view=out_of_view)],
        category=name.rpartition("-")[0],
        description=" ".join(read_lines(files, f"{folder}/nlp.txt")) if has_description else None,
    )


def _flags(files: Files, path: str, count: int) -> np.ndarray | None:
    flags = read_flags(files, path, count)
    if flags is None:
        message = "the file is missing, so hidden targets count as present; restore it"
        files.report("missing_file", message, path, severity="warning")
    return flags
