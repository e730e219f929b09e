"""ImageNet VID: `Data/VID/<split>/…/<snippet>/`, with one XML file per frame in `Annotations/VID/`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from indexer.facts import Facts
from indexer.files import Files, join, natural_order
from indexer.jobs import Job
from indexer.parsing.frame_names import by_number
from indexer.parsing.frames import NumberedImages
from indexer.parsing.split_names import split_named
from indexer.parsing.voc import VocFrame, VocObject, read_voc
from indexer.readers.footage_names import by_published_name
from indexer.records import Sequence, Track

FACTS = Facts(
    has_occlusion_labels=False,
    sized_frames="every",
    has_split_lists=True,
    footage_name=by_published_name("imagenet-vid"),
)

_DATA, _ANNOTATIONS = "Data/VID", "Annotations/VID"
_SNIPPET = re.compile(r"ILSVRC\d+_(train|val|test)_\d+")
_DEEPEST = 4
_CLASSES = {
    "n01503061": "bird",
    "n01662784": "turtle",
    "n01674464": "lizard",
    "n01726692": "snake",
    "n02062744": "whale",
    "n02084071": "dog",
    "n02118333": "fox",
    "n02121808": "domestic cat",
    "n02129165": "lion",
    "n02129604": "tiger",
    "n02131653": "bear",
    "n02324045": "rabbit",
    "n02342885": "hamster",
    "n02355227": "squirrel",
    "n02374451": "horse",
    "n02391049": "zebra",
    "n02402425": "cattle",
    "n02411705": "sheep",
    "n02419796": "antelope",
    "n02484322": "monkey",
    "n02503517": "elephant",
    "n02509815": "red panda",
    "n02510455": "giant panda",
    "n02691156": "airplane",
    "n02834778": "bicycle",
    "n02924116": "bus",
    "n02958343": "car",
    "n03790512": "motorcycle",
    "n04468005": "train",
    "n04530566": "watercraft",
}


def detect(files: Files) -> bool:
    return files.has(_DATA) or files.has(_ANNOTATIONS)


def scan(files: Files) -> Iterator[Job]:
    for folder in natural_order({*_snippets(files, _DATA), *_snippets(files, _ANNOTATIONS)}):
        name = folder.rpartition("/")[2]
        official = _SNIPPET.fullmatch(name)  # The name outlasts the habit of moving val into train.
        split = official[1] if official else split_named(folder.partition("/")[0]) if "/" in folder else None
        yield Job(name, partial(_read, name=name, folder=folder, split=split), split, (split,) if split else ())


def _snippets(files: Files, tree: str, folder: str = "") -> Iterator[str]:
    """Yield the snippets' folders, relative to `tree`. One with an official name is not listed here."""
    for name in files.folders(join(tree, folder)):
        path = join(folder, name)
        if _SNIPPET.fullmatch(name) or _has_frames(files, join(tree, path)):
            yield path
        elif path != "snippets" and path.count("/") < _DEEPEST:
            yield from _snippets(files, tree, path)


def _has_frames(files: Files, folder: str) -> bool:
    names = files.names(folder)
    return bool(by_number(names) or by_number(names, {"xml"}))


def _read(files: Files, name: str, folder: str, split: str | None) -> Sequence:
    images, labels = NumberedImages(files, join(_DATA, folder), "%06d.JPEG"), join(_ANNOTATIONS, folder)
    documents = by_number(files.names(labels), {"xml"})
    frames = images.frames(range(max([*images.numbers, *documents], default=-1) + 1))
    if split != "test" and (missing := len(frames) - len(documents)):
        message = f"{missing} of {len(frames)} frames have no XML file, and so no boxes; restore the files"
        files.report("missing_file", message, labels)

    frames.size = sizes = np.tile(np.asarray(frames.size or (0, 0)), (len(frames), 1))
    frames.annotated = annotated = np.zeros(len(frames), bool)
    seen: dict[int, dict[int, VocObject]] = defaultdict(dict)
    for number, document in sorted(documents.items()):
        path = join(labels, document)
        if frame := read_voc(files, path):
            sizes[number] = frame.size or sizes[number]
            objects = _by_track(files, frame, path)
            annotated[number] = len(objects) == len(frame.objects)
            for track, found in objects.items():
                seen[track][number] = found
    return Sequence(name, frames, [_track(track, objects) for track, objects in seen.items()])


def _by_track(files: Files, frame: VocFrame, path: str) -> dict[int, VocObject]:
    objects = {found.track: found for found in reversed(frame.objects) if found.track is not None}
    if lost := len(frame.objects) - len(objects):
        message = f"{lost} objects lack a <trackid> of their own and are left out; correct the file"
        files.report("damaged_file", message, path)
    return objects


def _track(track: int, objects: dict[int, VocObject]) -> Track:
    synset = next(iter(objects.values())).name
    occluded = np.array([found.occluded for found in objects.values()])
    boxes = np.array([found.box for found in objects.values()])
    category = synset and _CLASSES.get(synset, synset)
    return Track(boxes, np.array(list(objects)), track, category, obscured=occluded, occluded=occluded)
