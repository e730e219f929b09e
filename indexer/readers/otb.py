"""OTB: `<video>/img/`, with `groundtruth_rect.txt` or one numbered box file per target."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.jobs import Job
from indexer.parsing.frames import NumberedImages
from indexer.parsing.numbers import read_rows
from indexer.records import Sequence, Track, corners

_BOX_FILE = re.compile(r"groundtruth_rect(?:\.([0-9]{1,9}))?\.txt")
_FOLDERS_PROBED = 20
# No file of the download says any of this.
_FIRST_LABELLED = {"David": 300, "BlurCar1": 247, "BlurCar3": 3, "BlurCar4": 18}
_ENDS_EARLY = {"Football1": 74, "Freeman3": 460, "Freeman4": 283, "Diving": 215}


def detect(files: Files) -> bool:
    return any(_box_files(files, name) for name in files.folders()[:_FOLDERS_PROBED])


def scan(files: Files) -> Iterator[Job]:
    for name in files.folders():
        if _box_files(files, name) or "img" in files.listing(name):
            yield Job(name, partial(_read, name=name), "test")


def _box_files(files: Files, name: str) -> dict[int, str]:
    """Return a video's box files by track id."""
    matches = filter(None, map(_BOX_FILE.fullmatch, files.names(name)))
    return {int(match[1] or 0): f"{name}/{match[0]}" for match in matches}


def _read(files: Files, name: str) -> Sequence:
    images = NumberedImages(files, f"{name}/img", "%05d.jpg" if name == "Board" else "%04d.jpg")
    paths = _box_files(files, name) or {0: f"{name}/groundtruth_rect.txt"}
    boxes = {track: read_rows(files, path, 4, _ENDS_EARLY.get(name, len(images))) for track, path in paths.items()}
    count = max(map(len, boxes.values()))
    if not count:
        raise UnreadableFile(min(paths.values()), "damaged_file", "it has no boxes; fetch it again")

    first = _first_labelled(name, images.numbers, count)
    start, on_disk = min([first, *images.numbers]), images.count_from(first)
    for track, own in boxes.items():
        if 0 < len(own) < max(on_disk, count) and len(own) != _ENDS_EARLY.get(name):  # Human4 has an empty file.
            message = f"it has {len(own)} boxes for {max(on_disk, count)} frames; fetch the video again"
            files.report("count_mismatch", message, paths[track])
    tracks = [Track(corners(own), np.arange(len(own)) + (first - start), track) for track, own in boxes.items()]
    return Sequence(name, images.frames(range(start, first + max(on_disk, count))), tracks)


def _first_labelled(name: str, numbers: list[int], count: int) -> int:
    """Return the number of the first box's frame. Going by numbers, boxes never slide when an image is missing."""
    if len(numbers) == count == numbers[-1] - numbers[0] + 1 and name not in _ENDS_EARLY:
        return numbers[0]  # Whatever this copy counts from, it holds exactly the labelled frames.
    return _FIRST_LABELLED.get(name, min([1, *numbers]))
