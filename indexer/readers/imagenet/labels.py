"""The label file of a flat `val`, in each of its forms."""

import io
import os
import re
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from indexer.errors import FramedexError, UnreadableFile
from indexer.files import Files, join
from indexer.media import zips
from indexer.parsing.lists import report_absent
from indexer.parsing.text import read_lines

_USUAL_FILES = (
    "LOC_val_solution.csv",
    "imagenet2012_validation_labels.txt",
    "imagenet_2012_validation_synset_labels.txt",
    "val.txt",
    "val/val.txt",
    "val/val_annotations.txt",
    "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt",
    "ILSVRC2012_validation_ground_truth.txt",
)
_DEVKIT_CLASSES = 1000
_NAMED_LINE = re.compile(r"(.+?\.[A-Za-z]{3,4}|[^\s,;]+)[\s,;]+([^\s,;]+).*")
_NUMBER = re.compile(r"-?\d{1,9}")
_OFFICIAL_NAME = re.compile(r"ILSVRC2012_val_(\d{8})\.\w+")
_OTHER_FORMS = "give a file with one wnid per line, or with an image's name and its class on each, as the option labels"


class Label(NamedTuple):
    position: int
    category: str | None


Labelling = tuple[list[str], dict[str, Label]]


def label_images(files: Files, stated: str | None, images: list[str], classes: list[str]) -> Labelling:
    """Return the folders' sorted `classes` joined by the label file's, and the label of each image that it covers."""
    if stated is not None:
        return _from_stated_file(files, stated, images, classes)
    for path in _USUAL_FILES if images else ():
        if files.has(path):
            try:
                return _from_file(files, path, images, classes)
            except UnreadableFile as error:
                files.report_unreadable(error)
    return classes, {}


def _from_stated_file(files: Files, stated: str, images: list[str], classes: list[str]) -> Labelling:
    file = Path(os.path.normpath(files.root / Path(stated).expanduser()))
    if not zips.exists(file):
        raise FramedexError(f"{file}: there is no such file. Give the option labels relative to {files.root}.")
    if not images:
        raise FramedexError(f"{file}: no images lie directly in val, so it labels nothing. Drop the option labels.")
    source = files if file.is_relative_to(files.root) else files.whole_file_system()
    try:
        return _from_file(source, file.relative_to(source.root).as_posix(), images, classes)
    except UnreadableFile as error:
        raise FramedexError(f"{str(source.root).rstrip('/')}/{error}") from None


def _from_file(files: Files, path: str, images: list[str], classes: list[str]) -> Labelling:
    lines = [line.strip(" \t,;") for line in read_lines(files, path)]
    if not lines:
        raise UnreadableFile(path, "damaged_file", "it has no labels; fetch it again")
    if _NAMED_LINE.fullmatch(lines[0]):
        by_stem = _by_stem(path, lines)
        report_absent(files, path, by_stem, {_stem(name) for name in images})
        values = list(by_stem.values())
        given = {name: by_stem[stem] for name in images if (stem := _stem(name)) in by_stem}
        if any(map(_NUMBER.fullmatch, values)) and not set(values) <= set(classes):
            _check_positions(path, values, classes)
            return classes, {name: Label(int(n), classes[int(n)] if classes else None) for name, n in given.items()}
    else:
        values = _bare_classes(files, path, lines)
        given = _in_name_order(path, values, images)
    classes = sorted({*classes, *values})
    labels = {name: Label(position, name) for position, name in enumerate(classes)}
    return classes, {name: labels[value] for name, value in given.items()}


def _stem(path: str) -> str:
    """Return a file's name without folder and suffix, in which label files may differ from the disk."""
    return re.sub(r"^.*[/\\]|\.[A-Za-z]{3,4}$", "", path)


def _by_stem(path: str, lines: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        if not line or (number == 1 and line.lower().startswith(("imageid", "image,", "filename", "file_name"))):
            continue
        fields = _NAMED_LINE.fullmatch(line)
        if not fields:
            raise UnreadableFile(path, "damaged_file", "this is not an image's name and a class; correct it", number)
        if found.setdefault(_stem(fields[1]), fields[2]) != fields[2]:
            raise UnreadableFile(path, "damaged_file", "an earlier line gives this image another class", number)
    return found


def _check_positions(path: str, values: list[str], classes: list[str]) -> None:
    count = len(classes) or _DEVKIT_CLASSES
    for value in values:
        if not _NUMBER.fullmatch(value) or not 0 <= int(value) < count:
            cause = f"its class {value:.30} is not a position from 0 to {count - 1} among the sorted classes"
            raise UnreadableFile(path, "unknown_class", f"{cause}; restore missing class folders, or {_OTHER_FORMS}")


def _bare_classes(files: Files, path: str, lines: list[str]) -> list[str]:
    """Return the classes of a file with one per line.

    Bare numbers are the devkit's ids, whose order is unrelated to that of the wnids.
    """
    are_ids = bool(_NUMBER.fullmatch(lines[0]))
    wnids = _devkit_wnids(files, path) if are_ids else {}
    for number, line in enumerate(lines, 1):
        if not (line in wnids if are_ids else line and not _NAMED_LINE.fullmatch(line)):
            expected = "an id in meta.mat" if are_ids else "one class"
            raise UnreadableFile(path, "damaged_file", f"this is not {expected}; correct it", number)
    return [wnids.get(line, line) for line in lines]


def _devkit_wnids(files: Files, path: str) -> dict[str, str]:
    meta = join(path.rpartition("/")[0], "meta.mat")
    cause = "bare numbers are the devkit's own ids, which only its meta.mat maps to classes"
    if not files.has(meta):
        raise UnreadableFile(path, "missing_file", f"{cause}; put meta.mat beside this file, or {_OTHER_FORMS}")
    try:
        matlab = import_module("scipy.io")
    except ImportError:
        raise UnreadableFile(path, "needs_scipy", f"{cause}; install scipy to read it, or {_OTHER_FORMS}") from None
    data = io.BytesIO(files.read(meta))
    try:
        synsets = matlab.loadmat(data, squeeze_me=True, variable_names=["synsets"])["synsets"]
        return {str(int(each["ILSVRC2012_ID"])): str(each["WNID"]) for each in synsets if not each["num_children"]}
    except Exception as error:  # SciPy has no one error for a damaged file.
        raise UnreadableFile(meta, "damaged_file", f"it cannot be read ({error}); fetch the devkit again") from None


def _in_name_order(path: str, values: list[str], images: list[str]) -> dict[str, str]:
    """Give each image the label on its line.

    An official name states its line, so labels never shift in a partial copy.
    """
    lines = [int(found[1]) for name in images if (found := _OFFICIAL_NAME.fullmatch(name))]
    if len(lines) == len(images) and 0 < min(lines) <= max(lines) <= len(values):
        return {name: values[line - 1] for name, line in zip(images, lines, strict=True)}
    if len(values) != len(images):
        reason = f"it has {len(values):,} lines for {len(images):,} images, so they cannot be paired; restore both"
        raise UnreadableFile(path, "count_mismatch", reason)
    return dict(zip(sorted(images), values, strict=True))
