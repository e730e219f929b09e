"""Where the splits, the class folders and their images are."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from indexer.files import Files, join
from indexer.media.pictures import IMAGE_SUFFIXES
from indexer.parsing.split_names import are_splits, in_split_order, plain_split, root_split, split_named

_BASES = ("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC")  # Kaggle's copy.
_SUFFIXES = tuple(f".{suffix}" for suffix in IMAGE_SUFFIXES)


class SplitFolder(NamedTuple):
    split: str | None
    path: str
    classes: tuple[str, ...]


def split_folders(files: Files) -> list[SplitFolder]:
    """Return the splits' folders, in the order train, val, test. Without such folders, the root is the only one."""
    base = next((base for base in _BASES if files.has(base)), "")
    names = files.folders(base)
    found = [_split_folder(files, split_named(name), join(base, name)) for name in in_split_order(names)]
    others = [join(base, name) for name in names if not plain_split(name)]
    # Beside folders of images, a folder that is named `train` or `test_tube` is one more class.
    has_classes_in_splits = any(each.classes for each in found if each.path not in others)
    if has_classes_in_splits or (found and not any(loose_images(files, path) for path in others) and are_splits(names)):
        return found
    return [_split_folder(files, root_split(files.root_name), base)]


def _split_folder(files: Files, split: str | None, path: str) -> SplitFolder:
    classes = tuple(sorted(files.folders(path)))
    if classes == ("images",):  # Tiny ImageNet's flat splits. As a class, it would shift every label.
        return SplitFolder(split, join(path, "images"), ())
    return SplitFolder(split, path, classes)


def loose_images(files: Files, folder: str) -> list[str]:
    """Return the names of the images that lie directly in a folder, sorted as text."""
    return files.names(folder, _SUFFIXES)


def images_below(files: Files, folder: str, above: frozenset[Hashable] = frozenset()) -> Iterator[str]:
    """Yield the paths of the images at any depth.

    `above` identifies the enclosing folders, so that a looped link ends.
    """
    if (identity := files.identity(folder)) in above:
        return
    yield from (f"{folder}/{name}" for name in loose_images(files, folder))
    for name in files.folders(folder):
        yield from images_below(files, f"{folder}/{name}", above | {identity})
