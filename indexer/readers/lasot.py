"""LaSOT and its extension: `<class>/<class>-<k>/`, with or without the class level."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from indexer.errors import Problem, UnreadableFile
from indexer.facts import Facts
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.frames import NumberedImages
from indexer.parsing.lists import match_names, report_absent
from indexer.parsing.numbers import read_absence_flags, read_rows
from indexer.parsing.text import optional_lines, read_names
from indexer.readers.footage_names import by_published_name
from indexer.readers.lasot_split import is_extension, published_split
from indexer.records import Sequence, Track, corners

_SEQUENCE = re.compile(r"(.+)-\d+")
_LISTS = {"testing_set": "test", "training_set": "train"}
_FLAGS = ("full_occlusion", "out_of_view")
_FOLDERS_PROBED = 20

FACTS = Facts(published_split=published_split, footage_name=by_published_name("lasot"))


def detect(files: Files) -> bool:
    for _, (name, folder) in zip(range(_FOLDERS_PROBED), _sequence_folders(files), strict=False):
        inside = files.listing(folder)
        in_class_folder = folder == join(name.rpartition("-")[0], name)
        if "groundtruth.txt" in inside and (in_class_folder or "full_occlusion.txt" in inside):
            return True
    return False


def scan(files: Files) -> Iterator[Job]:
    folders = list(_sequence_folders(files))
    members, empty = {}, list[str]()
    for name in _LISTS:
        if files.has(path := f"{name}.txt"):
            members[name], absent = match_names(read_names(files, path), dict(folders), f"{files.root}/{path}")
            report_absent(files, path, absent, ())
            empty += [] if members[name] or absent else [path]
    if not set().union(*members.values()).issuperset(dict(folders)):
        for path in empty:
            message = "it is empty, so some sequences have no split; fetch it again"
            files.report("damaged_file", message, path, severity="warning")
    recorded = [flag for flag in _FLAGS if any(files.has(f"{folder}/{flag}.txt") for _, folder in folders)]
    for name, folder in folders:
        lists = tuple(own for own in members if name in members[own])
        if len(lists) > 1:
            message = "it is in both training_set.txt and testing_set.txt, and counts as test"
            files.problems.append(Problem(name, None, None, "split_overlap", "warning", message))
        split = _LISTS[lists[0]] if lists else "test" if is_extension(name) else None
        yield Job(name, partial(_read, name=name, folder=folder, recorded=recorded), split, lists)


def _sequence_folders(files: Files) -> Iterator[tuple[str, str]]:
    for outer in files.folders():
        if _SEQUENCE.fullmatch(outer) and not any(map(_SEQUENCE.fullmatch, files.folders(outer))):
            yield outer, outer
        else:
            yield from ((name, join(outer, name)) for name in files.folders(outer) if _SEQUENCE.fullmatch(name))


def _read(files: Files, name: str, folder: str, recorded: list[str]) -> Sequence:
    """Read one sequence. `recorded` are the flags that some sequence of this copy has a file for."""
    images = NumberedImages(files, f"{folder}/img", "%08d.jpg")
    boxes = read_rows(files, f"{folder}/groundtruth.txt", 4, len(images))
    if not len(boxes):
        raise UnreadableFile(f"{folder}/groundtruth.txt", "damaged_file", "it has no boxes; fetch it again")
    if images.count_from(1) > len(boxes):
        message = f"it has {len(boxes)} boxes for {images.count_from(1)} frames; the later frames are left out"
        files.report("count_mismatch", message, f"{folder}/groundtruth.txt", severity="warning")

    occluded, out_of_view = (
        read_absence_flags(files, f"{folder}/{flag}.txt", len(boxes), is_recorded=flag in recorded) for flag in _FLAGS
    )
    absent = np.any([flags != 0 for flags in (occluded, out_of_view) if flags is not None], axis=0)
    return Sequence(
        name,
        images.frames(range(1, len(boxes) + 1)),
        [Track(corners(boxes), absent=absent, occluded=occluded, out_of_view=out_of_view)],
        category=name.rpartition("-")[0],
        description=" ".join(optional_lines(files, f"{folder}/nlp.txt")) or None,
    )
