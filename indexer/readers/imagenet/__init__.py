"""ILSVRC classification, and any other folder of class folders. Images are listed but never opened."""

from collections.abc import Iterator
from functools import partial

from indexer.facts import Facts
from indexer.files import Files, join
from indexer.jobs import Job, Part
from indexer.readers.imagenet.evidence import detect
from indexer.readers.imagenet.labels import Label, label_images
from indexer.readers.imagenet.layout import SplitFolder, images_below, loose_images, split_folders
from indexer.records import Frames, Sequence

__all__ = ["FACTS", "detect", "scan"]

_IMAGES_PER_JOB = 2048

FACTS = Facts(sized_frames="none", has_linked_folders=True)


def scan(files: Files, labels: str | None = None) -> Iterator[Part]:
    splits = split_folders(files)
    loose = {each: loose_images(files, each.path) for each in splits}
    labelled = next((each for each in splits if each.split in ("val", None)), splits[0])
    folder_classes = sorted({name for each in splits for name in each.classes})
    classes, given = label_images(files, labels, loose[labelled], folder_classes)
    for each in splits:
        yield Part(partial(_jobs, files, each, classes, loose[each], given if each is labelled else {}), each.split)


def _jobs(
    files: Files, folder: SplitFolder, classes: list[str], loose: list[str], given: dict[str, Label]
) -> Iterator[Job]:
    positions = {name: position for position, name in enumerate(classes)}
    for name in folder.classes:
        label = Label(positions[name], name)
        yield Job(None, partial(_read_class, folder=join(folder.path, name), label=label), folder.split)

    unlabelled = [join(folder.path, name) for name in loose if name not in given]
    if unlabelled and folder.split != "test":
        message = f"{len(unlabelled):,} images, from this one on, have no class"
        remedy = "move them into class folders, or give their label file as the option labels"
        files.report("unlabelled_images", f"{message}; {remedy}", unlabelled[0], severity="warning")
    images: list[tuple[str, Label | None]] = [
        (join(folder.path, name), given[name]) for name in sorted(given, key=lambda name: (given[name].position, name))
    ]
    images += [(path, None) for path in unlabelled]
    for start in range(0, len(images), _IMAGES_PER_JOB):
        yield Job(None, partial(_read_loose, images=images[start : start + _IMAGES_PER_JOB]), folder.split)


def _read_class(files: Files, folder: str, label: Label) -> list[Sequence]:
    stills = [_still(path, label) for path in images_below(files, folder)]
    if not stills:
        message = "this class has no images but keeps its label; fill the folder, or remove it if it is no class"
        files.report("empty_class", message, folder, severity="warning")
    return stills


def _read_loose(files: Files, images: list[tuple[str, Label | None]]) -> list[Sequence]:
    return [_still(path, label) for path, label in images]


def _still(path: str, label: Label | None) -> Sequence:
    position, category = label or (None, None)
    return Sequence(path, Frames([path]), category=category, label=position, is_video=False)
