"""What TNL2K and VastTrack share: a sequence's folder holds `imgs/`, `groundtruth.txt` and a sentence."""

import re
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.frames import NumberedImages, first_size, image_names
from indexer.parsing.one_object import find_file, labelled_frames, read_boxes, read_sentence, with_annotated
from indexer.parsing.split_names import split_named, strictest
from indexer.parsing.videos import video_names
from indexer.records import Frames, Sequence, Track, corners

_IMAGES = "imgs"
_BOX_FILES = ("groundtruth.txt", "Groundtruth.txt")
_PART = re.compile(r"part[-_ ]?\d+", re.IGNORECASE)
_IN_CLASS = re.compile(r"(.+)-\d+")
_NO_SPLIT = "unknown"
_DEEPEST = 4
_FOLDERS_PROBED = 10


def class_of(sequence: str) -> str | None:
    """Return `Aardwolf` for `Aardwolf-2`."""
    return found[1] if (found := _IN_CLASS.fullmatch(sequence)) else None


def detect(files: Files, is_own: Callable[[Files, str], bool]) -> bool:
    """Return whether one of the first sequences has this layout, and passes the format's own test."""
    return any(_has_layout(files, folder) and is_own(files, folder) for folder in _sequences(files, _FOLDERS_PROBED))


def scan(files: Files, sentence_file: str, *, has_classes: bool) -> Iterator[Job]:
    """Yield the sequences. Train and test look alike, so those whose folders name no split are held out."""
    unsure = 0
    for folder in _sequences(files):
        name, split = folder.rpartition("/")[2], _split(files, folder)
        unsure += split is None
        category = class_of(name) if has_classes else None
        read = partial(_read, name=name, folder=folder, sentence_file=sentence_file, category=category)
        yield Job(name, read, split, (split or _NO_SPLIT,))
    if unsure:
        cause = f"no folder's name says whether {unsure:,} sequences are train or test, so training leaves them out"
        remedy = f"put train or test in their folder's name, or load them with split={_NO_SPLIT!r}"
        files.report("unknown_split", f"{cause}; {remedy}", None, severity="warning")


def _sequences(files: Files, most: int | None = None, folder: str = "") -> Iterator[str]:
    """Yield the sequences' folders, through those of splits, unpacked zips and classes. Try `most` in each."""
    for name in files.folders(folder)[:most]:
        path = join(folder, name)
        if any(files.status(f"{path}/{entry}") for entry in (_IMAGES, *_BOX_FILES)) or _is_in_class(path):
            yield path
        elif path.count("/") < _DEEPEST and (
            split_named(name) or _PART.fullmatch(name) or name in map(class_of, files.sample(path))
        ):
            yield from _sequences(files, most, path)


def _is_in_class(path: str) -> bool:
    *parents, name = path.split("/")
    return [class_of(name)] == parents[-1:] and not split_named(name) and not _PART.fullmatch(name)


def _has_layout(files: Files, folder: str) -> bool:
    """Return whether the frames are in `imgs/`, or nowhere. One picture beside the labels is a preview."""
    if not find_file(files, folder, _BOX_FILES[:1]):
        return False
    inner = files.folders(folder)
    return _IMAGES in inner or not (inner or image_names(files, folder)[1:] or video_names(files, folder))


def _split(files: Files, folder: str) -> str | None:
    """Return the split that the folders around a sequence name, or else the root. A class such as `Train` is none."""
    *parents, name = folder.split("/")
    above = (*files.root.parts[:-1], files.root_name)
    outer = [each for each in above if each != class_of(name) and not _PART.fullmatch(each)]
    return strictest(split_named(each) for each in parents if each != class_of(name)) or split_named(outer[-1])


def _read(files: Files, name: str, folder: str, sentence_file: str, category: str | None) -> Sequence:
    path = find_file(files, folder, _BOX_FILES[:1]) or f"{folder}/{_BOX_FILES[0]}"
    images = NumberedImages(files, f"{folder}/{_IMAGES}", "%05d.jpg")
    boxes = read_boxes(files, path, images)
    if images.count_from(1) != len(boxes) == len(names := image_names(files, f"{folder}/{_IMAGES}")):
        # The official loaders go by order alone, and the names follow no one pattern.
        images.note_numbering(1, len(boxes))
        frames = Frames([f"{folder}/{_IMAGES}/{each}" for each in names], numbers=np.arange(len(names)) + 1)
        frames.size = first_size(files, frames)
    else:
        frames = labelled_frames(files, images, len(boxes), path)
    description = read_sentence(files, find_file(files, folder, (sentence_file,)))
    return with_annotated(files, Sequence(name, frames, [Track(corners(boxes))], category, description=description))
