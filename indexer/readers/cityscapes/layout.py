"""Finding the packages, and matching their files by name."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from indexer.files import Files, join
from indexer.parsing.split_names import in_split_order

# The folders that may hold each kind of file, the preferred first. All but the first cover whole snippets.
_FOLDERS = {
    "leftImg8bit.png": ("leftImg8bit", "leftImg8bit_sequence", "sequence"),
    "gtFine_instanceIds.png": ("gtFine",),
    "gtCoarse_instanceIds.png": ("gtCoarse",),
    "disparity.png": ("disparity", "disparity_sequence"),
    "camera.json": ("camera",),
    "vehicle.json": ("vehicle", "vehicle_sequence"),
    "timestamp.txt": ("timestamp", "timestamp_sequence"),
}
_PACKAGES = tuple(folder for folders in _FOLDERS.values() for folder in folders)
_IMAGE = "leftImg8bit.png"
_NAME = re.compile(r"(.+_[0-9]{6})_([0-9]{6})_(.+)")
_BEFORE, _AFTER = 19, 10  # A snippet's frames around the annotated one.

Key = tuple[str, int]  # `<city>_<seq>` and the frame's number


@dataclass(frozen=True)
class Snippet:
    """The paths around one annotated frame. Those of several frames are by rising frame number."""

    name: str
    city: str
    number: int
    images: dict[int, str]
    missing: frozenset[int]
    labels: str | None
    disparity: str | None
    camera: str | None
    vehicle: dict[int, str]
    timestamps: dict[int, str]


def find_packages(files: Files) -> dict[str, list[str]]:
    """Return each package's folders: in the root, or under its zip's name, as in `camera_trainvaltest/camera`."""
    found: dict[str, list[str]] = {}
    for parent in ("", *(name for name in files.folders() if name.startswith(_PACKAGES))):
        for name in files.folders(parent):
            if name in _PACKAGES and in_split_order(files.folders(join(parent, name))):
                found.setdefault(name, []).append(join(parent, name))
    return found


def find_snippets(files: Files, whole: bool) -> Iterator[tuple[str, Snippet]]:
    """Yield each snippet with the name of its split's folder, by city and name.

    Unless `whole`, they have only their annotated frames.
    """
    packages = find_packages(files)
    names = {name for each in packages.values() for folder in each for name in files.folders(folder)}
    for split in sorted(in_split_order(sorted(names)), key=lambda name: name == "train_extra"):
        cities = {city for each in packages.values() for folder in each for city in files.folders(f"{folder}/{split}")}
        for name in sorted(cities):
            city = _City(files, packages, split, name, range(-_BEFORE, _AFTER + 1) if whole else range(1))
            yield from ((split, city.snippet(key)) for key in city.annotated())


class _City:
    def __init__(self, files: Files, packages: dict[str, list[str]], split: str, name: str, offsets: range) -> None:
        self._files, self._name, self._folder, self._offsets = files, name, f"{split}/{name}", offsets
        self._image_folder = packages.get("leftImg8bit", ["leftImg8bit"])[0]
        self._labels = "gtCoarse_instanceIds.png" if split == "train_extra" else "gtFine_instanceIds.png"
        self._paths = {
            package: self._list(packages.get(package, []), suffix)
            for suffix, folders in _FOLDERS.items()
            for package in folders
        }

    def annotated(self) -> list[Key]:
        named = {*self._paths["leftImg8bit"], *self._paths[_FOLDERS[self._labels][0]]}
        return sorted(named or _centres(self._paths["leftImg8bit_sequence"]))

    def snippet(self, key: Key) -> Snippet:
        recording, number = key
        images = self._around(key, _IMAGE)
        numbers = sorted({number, *images})
        if any((recording, each) in self._paths["leftImg8bit_sequence"] for each in images):
            numbers = list(range(numbers[0], numbers[-1] + 1))  # That package has no gaps of its own.
        return Snippet(
            f"{recording}_{number:06d}",
            self._name,
            number,
            {each: images.get(each) or self._missing_image(key, each, images) for each in numbers},
            frozenset(numbers).difference(images),
            self._expected(key, self._labels),
            self._expected(key, "disparity.png"),
            self._expected(key, "camera.json"),
            self._around(key, "vehicle.json"),
            self._around(key, "timestamp.txt"),
        )

    def _list(self, folders: list[str], suffix: str) -> dict[Key, str]:
        paths = {}
        for folder in (f"{each}/{self._folder}" for each in folders):
            for name in self._files.names(folder, suffix.lower()):
                if parts := _NAME.fullmatch(name):
                    paths[parts[1], int(parts[2])] = f"{folder}/{name}"
                else:
                    message = f"it is left out; name it <city>_<seq>_<frame>_{suffix}, with six digits each"
                    self._files.report("bad_name", message, f"{folder}/{name}")
        return paths

    def _path(self, key: Key, suffix: str) -> str | None:
        return next((self._paths[package][key] for package in _FOLDERS[suffix] if key in self._paths[package]), None)

    def _expected(self, key: Key, suffix: str) -> str | None:
        """An annotated frame's file. Its absence is a fault only if the city's other frames have theirs."""
        path, others = self._path(key, suffix), self._paths[_FOLDERS[suffix][0]]
        if path is None and others and suffix != _IMAGE:  # Missing images are reported for every format alike.
            missing = _beside(next(iter(others.values())), key, suffix)
            self._files.report("missing_file", "the file is missing; restore it", missing)
        return path

    def _around(self, key: Key, suffix: str) -> dict[int, str]:
        recording, centre = key
        paths = {
            number: self._expected(key, suffix) if number == centre else self._path((recording, number), suffix)
            for number in (centre + offset for offset in self._offsets)
        }
        return {number: path for number, path in paths.items() if path}

    def _missing_image(self, key: Key, number: int, images: dict[int, str]) -> str:
        others = (path for each, path in images.items() if each != key[1])
        neighbour = f"{self._image_folder}/{self._folder}/" if number == key[1] else next(others)
        return _beside(neighbour, (key[0], number), _IMAGE)


def _beside(neighbour: str, key: Key, suffix: str) -> str:
    return f"{neighbour.rpartition('/')[0]}/{key[0]}_{key[1]:06d}_{suffix}"


def _centres(frames: Iterable[Key]) -> Iterator[Key]:
    """Yield where the annotated frames lie in runs of consecutive frames, for a copy with no other sign of them."""
    for _, run in groupby(enumerate(sorted(frames)), lambda each: (each[1][0], each[1][1] - each[0])):
        yield from [key for _, key in run][_BEFORE :: _BEFORE + 1 + _AFTER]
