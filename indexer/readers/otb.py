"""OTB: `<video>/img/`, with `groundtruth_rect.txt` or one numbered box file per target."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from indexer.errors import UnreadableFile
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.frames import NumberedImages
from indexer.parsing.numbers import read_rows
from indexer.parsing.one_object import with_annotated
from indexer.parsing.split_folders import holds_sequence, split_folders
from indexer.records import Sequence, Track, corners

_BOX_FILE = re.compile(r"groundtruth_rect(?:\.([0-9]{1,9}))?\.txt")
# No file of the download says any of this.
_FIRST_LABELLED = {"David": 300, "BlurCar1": 247, "BlurCar3": 3, "BlurCar4": 18}
_ENDS_EARLY = {"Football1": 74, "Freeman3": 460, "Freeman4": 283, "Diving": 215}


def detect(files: Files) -> bool:
    return holds_sequence(files, _box_files)


def scan(files: Files) -> Iterator[Job]:
    for outer, split in split_folders(files, _is_video).items():
        for name in files.folders(outer):
            if _is_video(files, folder := join(outer, name)):
                yield Job(name, partial(_read, name=name, folder=folder), split or "test")


def _is_video(files: Files, folder: str) -> bool:
    return bool(_box_files(files, folder)) or "img" in files.listing(folder)


def _box_files(files: Files, folder: str) -> dict[int, str]:
    """Return a video's box files by track id."""
    matches = filter(None, map(_BOX_FILE.fullmatch, files.names(folder)))
    return {int(match[1] or 0): f"{folder}/{match[0]}" for match in matches}


def _read(files: Files, name: str, folder: str) -> Sequence:
    images = NumberedImages(files, f"{folder}/img", "%05d.jpg" if name == "Board" else "%04d.jpg")
    paths = _box_files(files, folder) or {0: f"{folder}/groundtruth_rect.txt"}
    boxes = {track: read_rows(files, path, 4, _ENDS_EARLY.get(name, len(images))) for track, path in paths.items()}
    count = max(map(len, boxes.values()))
    if not count:
        raise UnreadableFile(min(paths.values()), "damaged_file", "it has no boxes; fetch it again")

    if name not in _FIRST_LABELLED:
        images.note_numbering(1, None if name in _ENDS_EARLY else count)
    if name not in _FIRST_LABELLED | _ENDS_EARLY and not _is_whole(images.numbers, count):
        images.align(1, count)
    first = _first_labelled(name, images.numbers, count)
    start, on_disk = min([first, *images.numbers]), images.count_from(first)
    for track, own in boxes.items():
        if 0 < len(own) < max(on_disk, count) and len(own) != _ENDS_EARLY.get(name):  # Human4 has an empty file.
            message = f"it has {len(own)} boxes for {max(on_disk, count)} frames; fetch the video again"
            files.report("count_mismatch", message, paths[track])
    tracks = [Track(corners(own), np.arange(len(own)) + (first - start), track) for track, own in boxes.items()]
    return with_annotated(files, Sequence(name, images.frames(range(start, first + max(on_disk, count))), tracks))


def _is_whole(numbers: list[int], count: int) -> bool:
    return len(numbers) == count == numbers[-1] - numbers[0] + 1


def _first_labelled(name: str, numbers: list[int], count: int) -> int:
    """Return the number of the first box's frame. Going by numbers, boxes never slide when an image is missing."""
    if _is_whole(numbers, count) and name not in _ENDS_EARLY:
        return numbers[0]  # Whatever this copy counts from, it holds exactly the labelled frames.
    return _FIRST_LABELLED.get(name, min([1, *numbers]))
