"""The packed files whose originals are gone. They still belong to their dataset, and nothing may delete them."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile

import polars as pl

from indexer.addresses import is_address, under
from indexer.media import bucket, zips
from indexer.media.video_names import file_of, is_video, video_and_number
from indexer.packing.reading import Pack

_PARTS = pl.col("path").str.extract_groups(r"(?s)^(?<folder>.*/)?(?<name>[^/]*)$").struct.unnest()


def without_originals(root: Path, entries: pl.DataFrame) -> pl.DataFrame:
    """Return the entries whose `path` is not under `root`. It lists each folder once, and looks at no file."""
    gone = [
        folder + name
        for folder, names in _by_folder(entries)
        if not zips.zip_around(f"{root / folder}/")
        for there in [set(_files_in(under(root, folder)))]
        for name in set(names)
        if file_of(name) not in there
    ]
    return entries.filter(pl.col("path").is_in(pl.Series(gone, dtype=pl.String).implode()))


def _by_folder(entries: pl.DataFrame) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder, which is empty or ends in a slash, with the names in it."""
    return entries.select(_PARTS).group_by(pl.col("folder").fill_null("")).agg("name").iter_rows()


def _files_in(folder: Path) -> list[str]:
    if is_address(folder):
        return [name for name, is_folder in bucket.listing(str(folder)).items() if not is_folder]
    try:
        with os.scandir(folder) as found:
            return [entry.name for entry in found if entry.is_file()]
    except OSError:  # Originals that are out of reach are as good as gone.
        return []


class SoleCopies:
    """The packed files whose originals are gone, as a tree that can be listed and read. Paths are absolute.

    `folders` has, for each folder, its path as the pack knows it and the names in it, joined by slashes.
    """

    def __init__(self, generation: Path, dataset: str, folders: dict[str, list[tuple[str, str]]]) -> None:
        self._generation, self._dataset, self._folders = generation, dataset, folders
        self._pack: Pack | None = None
        self._file: str | None = None
        self._inner: dict[str, dict[str, bool]] = defaultdict(dict)
        for folder in map(Path, folders):
            for inner in (folder, *folder.parents[:-1]):
                self._inner[str(inner.parent)][inner.name] = not inner.name.lower().endswith(".zip")

    @classmethod
    def of(cls, generation: Path, dataset: str, root: Path, entries: pl.DataFrame) -> "SoleCopies":
        folders = defaultdict(list)
        for folder, names in _by_folder(entries):
            folders[_normal(str(under(root, folder)))].append((folder, "/".join(names)))
        return cls(generation, dataset, dict(folders))

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Make this pickle as the name of a temporary file during the block.

        It may list millions of names, and is sent with each task.
        """
        with NamedTemporaryFile("w", dir=self._generation) as file:
            json.dump(self._folders, file)
            file.flush()
            self._file = os.path.abspath(file.name)  # noqa: PTH100
            yield

    def __reduce__(self) -> tuple[object, tuple[str | None, str]]:
        return _from_file, (self._file, self._dataset)

    def listing(self, folder: str) -> dict[str, bool]:
        """Return each name in a folder, and whether it is a folder."""
        key = _normal(folder)
        files = (file_of(name) for _, names in self._folders.get(key, ()) for name in names.split("/"))
        return dict.fromkeys(files, False) | self._inner.get(key, {})

    def members(self, archive: str) -> list[str]:
        """Return the paths of the files in a zip, or in one of its folders."""
        return [
            path
            for name, is_folder in self.listing(archive).items()
            for path in ([f"{name}/{inner}" for inner in self.members(f"{archive}/{name}")] if is_folder else [name])
        ]

    def has(self, path: str) -> bool:
        folder, name = os.path.split(_normal(path))
        if name in self._inner.get(folder, ()) or self._packed_path(path) is not None:
            return True
        return is_video(path) and bool(self.frame_numbers(path))

    def frame_numbers(self, video: str) -> list[int]:
        """Return the numbers of a video file's frames that are here."""
        folder, name = os.path.split(_normal(video))
        names = (each for _, names in self._folders.get(folder, ()) for each in names.split("/"))
        frames = (video_and_number(each) for each in names if each.startswith(name))
        return sorted(frame[1] for frame in frames if frame and frame[0] == name)

    def read(self, path: str) -> bytes | None:
        if (packed := self._packed_path(path)) is None:
            return None
        self._pack = self._pack or Pack(self._generation, self._dataset)
        entry = self._pack.find(packed)
        return entry and self._pack.read(entry, path)

    def _packed_path(self, path: str) -> str | None:
        folder, name = os.path.split(_normal(path))
        return next((own + name for own, names in self._folders.get(folder, ()) if f"/{name}/" in f"/{names}/"), None)


@lru_cache(maxsize=1)
def _from_file(file: str, dataset: str) -> SoleCopies:
    return SoleCopies(Path(file).parent, dataset, json.loads(Path(file).read_bytes()))


def _normal(path: str) -> str:
    return os.path.normpath("/" + path.lstrip("/"))
