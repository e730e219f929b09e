"""Finding a YOLO dataset's pictures, and the label file of each."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from indexer.files import Files, join, natural_order
from indexer.media.pictures import IMAGE_SUFFIXES
from indexer.parsing.frame_names import stem_of
from indexer.parsing.numbers import report_lines
from indexer.parsing.split_names import plain_split, split_named, strictest
from indexer.parsing.text import read_lines
from indexer.parsing.trees import walk
from indexer.readers.yolo.description import Description
from indexer.readers.yolo.rows import looks_like_labels

_PICTURE_SUFFIXES = tuple(f".{suffix}" for suffix in IMAGE_SUFFIXES)
_USUAL_SUFFIXES = (".jpg", ".jpeg", ".png", ".JPG", ".PNG")
_DARKNET_FOLDER = re.compile(r"obj_(.+)_data")
_NO_LABEL_FILE = re.compile(r"(?i)classes|labels|readme.*|licen[cs]e|train|val|valid|validation|test")
_OF_LABELS = re.compile(r"(?i)label|annot")  # Another folder may hold a model's predictions.
_FOLDERS_PROBED = 10
_STRAY_DEPTH = 3


class Item(NamedTuple):
    """A picture, on disk or not, and its label file if it has one. It `is_labelled` if any in its folder has."""

    stem: str
    path: str
    exists: bool
    label: str | None
    is_labelled: bool
    subsets: tuple[str, ...]


def has_labels(files: Files, base: str, folder: str = "", depth: int = 2) -> bool:
    """Return whether YOLO's rows lie where YOLO puts them, from a look at a few files."""
    names, parts = files.sample(join(base, folder)), folder.split("/")
    for stem in (name[:-4] for name in names if name.lower().endswith(".txt")):
        path = join(base, folder, stem)
        is_placed = _is_for_labels(folder) or any(files.status(path + suffix) for suffix in _USUAL_SUFFIXES)
        if is_placed and looks_like_labels(files, f"{path}.txt"):
            return True
    inner = [name for name in names if "." not in name] if folder else files.folders(base)
    usual = [name for name in inner if "labels" in parts or name in ("images", "labels", "obj") or subset_of(name)]
    return depth > 0 and any(has_labels(files, base, join(folder, name), depth - 1) for name in usual[:_FOLDERS_PROBED])


def subset_of(folder_name: str) -> str | None:
    """Return the subset that a folder's name stands for."""
    if found := _DARKNET_FOLDER.fullmatch(folder_name):
        return found[1]
    return folder_name if plain_split(folder_name) else None


def find_items(files: Files, description: Description) -> list[Item]:
    return _Finder(files, description).items()


class _Finder:
    def __init__(self, files: Files, description: Description) -> None:
        self._files, self._description, self._base = files, description, description.base
        # For each folder of pictures, the subsets of all of it, and the file name and subsets of each listed stem.
        self._whole: dict[str, list[str]] = {}
        self._listed: dict[str, dict[str, tuple[str, list[str]]]] = defaultdict(dict)

    def items(self) -> list[Item]:
        for subset, entries in (self._description.subsets or self._bare_lists()).items():
            for entry in entries:
                self._add_entry(subset, entry)
        if not self._whole and not self._listed:
            self._add_folder(self._base, None)
        folders = natural_order({*self._whole, *self._listed})
        items = [item for folder in folders for item in self._items_in(folder)]
        claimed = {item.label.rpartition("/")[0] for item in items if item.exists and item.label}
        return [item for item in items if item.exists or not claimed or self._is_missed(item, claimed)]

    def _is_missed(self, item: Item, claimed: set[str]) -> bool:
        """Return whether a picture should be there, and does not merely stand for a label file in a stray folder."""
        if item.label is None or item.path.rpartition("/")[0] in self._listed:
            return True
        folder = item.label.rpartition("/")[0]
        return folder not in claimed and _is_for_labels(folder)

    def _bare_lists(self) -> dict[str, list[str]]:
        """Return the lists such as `train.txt`, for a dataset whose description names none."""
        names = (name for name in self._files.names(self._base, ".txt") if plain_split(name[:-4]))
        return {name[:-4]: [name] for name in names if not looks_like_labels(self._files, join(self._base, name))}

    def _add_entry(self, subset: str, entry: str) -> None:
        is_list = entry.lower().endswith(".txt")
        for path in self._readings(entry, self._description.top):
            if is_list and self._files.has(path):
                return self._add_list(subset, path)
            if not is_list and self._is_there(path):
                return self._add_folder(path, subset)
        message = f"its {subset} is {entry[:200]}, which is not in its folder; correct it, or move this file there"
        return self._files.report("missing_file", message, self._description.path)

    def _readings(self, written: str, top: str = "") -> Iterator[str]:
        """Yield what a path may mean here: it is often from another machine, so its first parts are dropped in turn."""
        paths = (posixpath.join(top.replace("\\", "/"), written.replace("\\", "/")), written.replace("\\", "/"))
        for path in dict.fromkeys(paths):
            parts = [part for part in posixpath.normpath(path).split("/") if part not in ("", ".", "..")]
            if not parts or parts[-1] == self._files.root_name:
                parts.append("")  # It may name the dataset's own folder.
            # A split's name near the end is never dropped, or what is left could be another split's folder.
            kept = max((at for at in range(len(parts))[-2:] if plain_split(parts[at])), default=len(parts) - 1)
            yield from (join(self._base, *parts[start:]) for start in range(kept + 1))

    def _add_folder(self, top: str, subset: str | None) -> None:
        found = {*walk(self._files, top), *walk(self._files, self._twin(top))}
        for folder in {each if self._has_pictures(each) else self._pictures_folder(each) for each in found}:
            self._whole.setdefault(folder, []).extend([subset] if subset else self._subsets_in(folder))

    def _has_pictures(self, folder: str) -> bool:
        return bool(self._files.names(folder, _PICTURE_SUFFIXES))

    def _subsets_in(self, folder: str) -> list[str]:
        parts = [self._files.root_name, *folder.split("/")]
        return [subset for part in parts if (subset := subset_of(part))]

    def _add_list(self, subset: str, path: str) -> None:
        folders, bad = dict[str, str](), []
        for number, line in enumerate(read_lines(self._files, path), 1):
            written, _, name = line.strip(' \t,;"').replace("\\", "/").rpartition("/")
            if name.lower().endswith(_PICTURE_SUFFIXES):
                if written not in folders:
                    folders[written] = self._listed_folder(path, subset, written, name)
                self._listed[folders[written]].setdefault(stem_of(name), (name, []))[1].append(subset)
            elif written or name:
                bad.append((number, line))
        report_lines(self._files, path, bad, "a picture's path")

    def _listed_folder(self, path: str, subset: str, written: str, name: str) -> str:
        """Return the folder that the list at `path` means, judging by one picture's `name`."""
        readings = list(self._readings(written, path[len(self._base) :].rpartition("/")[0]))
        usual = [join(self._base, each) for each in ("", "images", f"images/{subset}")]
        used = (each for each in (*readings, *usual) if self._holds(each, name))
        return next(chain(used, filter(self._is_there, readings)), readings[-1])

    def _is_there(self, folder: str) -> bool:
        return bool(self._files.listing(folder) or self._files.listing(self._twin(folder)))

    def _holds(self, folder: str, name: str) -> bool:
        label = f"{stem_of(name)}.txt"
        return name in self._files.listing(folder) or label in self._files.listing(self._twin(folder))

    def _items_in(self, folder: str) -> Iterator[Item]:
        pictures: dict[str, list[str]] = defaultdict(list)
        for name in self._files.names(folder, _PICTURE_SUFFIXES):
            pictures[stem_of(name)].append(name)
        whole, listed = self._whole.get(folder), self._listed.get(folder, {})
        subsets = [*(whole or ()), *(subset for _, own in listed.values() for subset in own)]
        labels = self._labels(folder, {*pictures, *listed}, set(subsets))
        if not labels and not subsets and "images" not in folder.split("/"):
            return  # Nothing says that these are the dataset's pictures, and not plots or previews.
        if not labels and (count := len(pictures if whole else listed or pictures)):
            message = f"its {count:,} pictures have no label files; put them in {self._twin(folder) or '.'}"
            is_test = strictest(map(plain_split, subsets)) == "test"
            self._files.report("missing_file", message, folder or None, severity="warning" if is_test else "error")
        stems = {*listed, *(() if whole is None else pictures or labels)}
        if whole is not None and (orphans := sorted(labels.keys() - stems)):
            message = f"{len(orphans):,} label files, from this one on, have no picture; restore the pictures"
            self._files.report("missing_frames", message, labels[orphans[0]])
        for stem in sorted(stems):
            written, lists = listed.get(stem, (f"{stem}.jpg", []))
            for name in pictures.get(stem) or [written]:
                own = tuple(dict.fromkeys([*(whole or ()), *lists]))
                yield Item(stem, join(folder, name), stem in pictures, labels.get(stem), bool(labels), own)

    def _labels(self, folder: str, stems: set[str], subsets: set[str]) -> dict[str, str]:
        """Return the label files by stem: those in the folder's twin, else beside the pictures, else in a stray one."""
        for place in (self._twin(folder), folder):
            labels = self._label_files(place, stems)
            if not stems.isdisjoint(labels):
                return labels
            if not stems and any(looks_like_labels(self._files, path) for path in labels.values()):
                return labels
        if not stems:
            return {}
        split = strictest(map(plain_split, subsets))
        fitting = [each for each in self._stray_folders if not stems.isdisjoint(self._label_files(each))]
        own = [each for each in fitting if _split_in(each) == split]
        own = own or [each for each in fitting if not _split_in(each)]
        if len(own) == 1 and _OF_LABELS.search(own[0]):
            message = f"{self._twin(folder)} has no label files for it, so those in {own[0]} are read"
            self._files.report("other_layout", message, folder or None, severity="warning")
            return self._label_files(own[0], stems)
        if fitting:
            message = f"it is passed over; if it labels {folder or '.'}, rename it {self._twin(folder)}"
            self._files.report("other_layout", message, fitting[0], severity="warning")
        return {}

    def _label_files(self, folder: str, stems: Collection[str] = ()) -> dict[str, str]:
        """Return the text files by stem, without the likes of `train.txt` unless a picture has that stem."""
        paths = {name[:-4]: join(folder, name) for name in self._files.names(folder, ".txt")}
        return {stem: path for stem, path in paths.items() if stem in stems or not _NO_LABEL_FILE.fullmatch(stem)}

    @cached_property
    def _stray_folders(self) -> list[str]:
        """The folders of label files that no pictures have a claim to."""
        return [
            folder
            for folder in walk(self._files, self._base, _STRAY_DEPTH)
            if not self._has_pictures(self._pictures_folder(folder))
            and any(looks_like_labels(self._files, path) for path in self._label_files(folder).values())
        ]

    def _twin(self, folder: str) -> str:
        return self._with_last(folder, "images", "labels")

    def _pictures_folder(self, folder: str) -> str:
        return self._with_last(folder, "labels", "images")

    def _with_last(self, folder: str, old: str, new: str) -> str:
        """Return the path with its last part `old` below the base changed to `new`."""
        before, found, after = f"/{folder[len(self._base) :].strip('/')}/".rpartition(f"/{old}/")
        return join(self._base, before.strip("/"), new, after.strip("/")) if found else folder


def _is_for_labels(folder: str) -> bool:
    return any(part == "labels" or _DARKNET_FOLDER.fullmatch(part) for part in folder.split("/"))


def _split_in(folder: str) -> str | None:
    return strictest(map(split_named, folder.split("/")))
