"""Whether folders of images are classes. Most are not: they hold videos, masks or labels of some other format."""

import re
from collections import Counter
from collections.abc import Collection

from indexer.files import Files, join
from indexer.parsing.frames import image_size
from indexer.readers.imagenet.layout import SplitFolder, loose_images, split_folders

_FOLDERS_PROBED = 5
_IMAGES_PROBED = 8
_WNID = re.compile(r"n\d{8}")
_OFFICIAL_IMAGE = re.compile(r"ILSVRC2012_(val|test)_\d+\.")
_NUMBER = re.compile(r"\d+")
_NO_CLASS = re.compile(
    r"(?<![a-z])((jpeg)?image|img|frame|color|rgb|depth|mask|label|gt|seg|inst|ann|annotation|input|target"
    r"|seq|sequence|vid|video|clip)s?(?![a-z])",
    re.IGNORECASE,
)
_NO_BOXES = re.compile(r"readme|licen[cs]e|classes|notes|(train|val|test)\.txt", re.IGNORECASE)
_LABEL_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".xml", ".yaml", ".mat")


def detect(files: Files) -> bool:
    splits = split_folders(files)
    if any(_is_official(files, each) for each in splits):
        return True
    probed = [join(each.path, name) for each in splits for name in each.classes[:_FOLDERS_PROBED]]
    filled = [path for path in probed if files.listing(path)]
    if not filled or not all(loose_images(files, path) or loose_images(files, f"{path}/images") for path in filled):
        return False
    classes = Counter(name for each in splits for name in each.classes)
    if 2 * sum(bool(_WNID.fullmatch(name)) for name in classes) > len(classes):
        return True
    if any(files.names(path, _LABEL_SUFFIXES) for path in filled):
        return False
    if 2 * sum(bool(_NO_CLASS.search(name)) for name in classes) >= len(classes):
        return False
    # Classes recur in the splits, as videos do not: several of them, or all of a split's.
    recur = [[classes[name] > 1 for name in each.classes] for each in splits]
    recur_in_splits = any(sum(own) > 1 or (own and all(own)) for own in recur)
    return len(classes) > 1 and (recur_in_splits or _are_only_photos(files, splits, filled))


def _is_official(files: Files, split: SplitFolder) -> bool:
    return "CLS-LOC/" in split.path or any(map(_OFFICIAL_IMAGE.match, files.sample(split.path)))


def _are_only_photos(files: Files, splits: list[SplitFolder], folders: list[str]) -> bool:
    """Return whether the pictures are neither frames nor masks, and nothing beside them may be their labels."""
    has_other_folders = bool(splits[0].path) and len(files.folders()) > len(splits)
    if has_other_folders or any(not _NO_BOXES.match(name) for name in files.names("", _LABEL_SUFFIXES)):
        return False
    sizes = {path: _first_sizes(files, path) for path in folders}
    stems = {path: frozenset(name.rpartition(".")[0] for name in loose_images(files, path)) for path in folders}
    # A video's frames share a size, and differ in name only by a number. Masks repeat another folder's names and sizes.
    videos = [path for path in folders if len(stems[path]) > 1 and _are_alike(stems[path], sizes[path])]
    distinct = {(path.rpartition("/")[0], stems[path], sizes[path]) for path in folders}
    return 2 * len(videos) < len(folders) and len(distinct) == len(folders)


def _first_sizes(files: Files, folder: str) -> tuple[tuple[int, int] | None, ...]:
    return tuple(image_size(files, join(folder, name)) for name in loose_images(files, folder)[:_IMAGES_PROBED])


def _are_alike(stems: Collection[str], sizes: Collection[tuple[int, int] | None]) -> bool:
    return len({_NUMBER.sub("0", stem) for stem in stems}) == 1 and len(set(sizes) - {None}) <= 1
