"""LaSOT and its extension: `<class>/<class>-<k>/`, with or without the class level."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from indexer.errors import Problem
from indexer.facts import Facts
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.frames import NumberedImages
from indexer.parsing.lists import match_names, report_absent
from indexer.parsing.numbers import read_absence_flags
from indexer.parsing.one_object import labelled_frames, read_boxes, read_sentence, with_annotated
from indexer.parsing.split_names import root_split, strictest
from indexer.parsing.text import read_names
from indexer.parsing.videos import video_names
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
        in_class_folder = folder.split("/")[-2:] == [name.rpartition("-")[0], name]
        is_clip = "img" not in inside and video_names(files, folder)
        if "groundtruth.txt" in inside and (in_class_folder or "full_occlusion.txt" in inside) and not is_clip:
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
        split = _LISTS[lists[0]] if lists else "test" if is_extension(name) else _split_of_folder(files, folder)
        yield Job(name, partial(_read, name=name, folder=folder, recorded=recorded), split, lists)


def _sequence_folders(files: Files, folder: str = "") -> Iterator[tuple[str, str]]:
    for outer in files.folders(folder):
        path = join(folder, outer)
        if names := list(filter(_SEQUENCE.fullmatch, files.folders(path))):
            yield from ((name, join(path, name)) for name in names)
        elif _SEQUENCE.fullmatch(outer):
            yield outer, path
        elif not folder and root_split(outer):
            yield from _sequence_folders(files, path)


def _split_of_folder(files: Files, folder: str) -> str | None:
    """Return the split that a folder around the sequence names. LaSOT has a class `train`, which names none."""
    *parents, name = folder.split("/")
    around = [files.root_name, *parents]
    if around[-1] == name.rpartition("-")[0]:
        around.pop()
    split = next(filter(None, map(root_split, reversed(around))), None)
    return split and strictest([split, published_split(name)])


def _read(files: Files, name: str, folder: str, recorded: list[str]) -> Sequence:
    """Read one sequence. `recorded` are the flags that some sequence of this copy has a file for."""
    images = NumberedImages(files, f"{folder}/img", "%08d.jpg")
    boxes = read_boxes(files, path := f"{folder}/groundtruth.txt", images)
    frames = labelled_frames(files, images, len(boxes), path)
    occluded, out_of_view = (
        read_absence_flags(files, f"{folder}/{flag}.txt", len(boxes), is_recorded=flag in recorded) for flag in _FLAGS
    )
    absent = np.any([flags != 0 for flags in (occluded, out_of_view) if flags is not None], axis=0)
    sequence = Sequence(
        name,
        frames,
        [Track(corners(boxes), absent=absent, occluded=occluded, out_of_view=out_of_view)],
        category=name.rpartition("-")[0],
        description=read_sentence(files, f"{folder}/nlp.txt"),
    )
    return with_annotated(files, sequence)
