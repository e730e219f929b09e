"""Whether folders of images are classes. Most are not: they hold videos, masks or labels of some other format."""

import re
from collections import Counter

from indexer.files import Files, join
from indexer.readers.imagenet.layout import SplitFolder, loose_images, split_folders

_FOLDERS_PROBED = 5
_WNID = re.compile(r"n\d{8}")
_OFFICIAL_IMAGE = re.compile(r"ILSVRC2012_(val|test)_\d+\.")
_NUMBERED_FRAME = re.compile(r"(frame|img|image)?[-_]?\d+\.\w+", re.IGNORECASE)
_NO_CLASS = re.compile(
    r"(jpeg)?(image|img|frame|color|rgb|depth|mask|label|gt|seg|inst|ann|annotation|input|target)s?", re.IGNORECASE
)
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
    if not splits[0].path or any(files.names(path, _LABEL_SUFFIXES) for path in filled):
        return False
    if 2 * sum(bool(_NO_CLASS.fullmatch(name)) for name in classes) >= len(classes):
        return False
    return sum(count > 1 for count in classes.values()) > 1 or _are_only_photos(files, splits, filled)


def _is_official(files: Files, split: SplitFolder) -> bool:
    return "CLS-LOC/" in split.path or any(map(_OFFICIAL_IMAGE.match, files.sample(split.path)))


def _are_only_photos(files: Files, splits: list[SplitFolder], folders: list[str]) -> bool:
    """Return whether these folders hold no numbered frames, and nothing lies beside them that may label them."""
    are_frames = any(all(map(_NUMBERED_FRAME.fullmatch, loose_images(files, path))) for path in folders)
    return not are_frames and len(files.folders()) == len(splits) and not files.names("", _LABEL_SUFFIXES[1:])
