"""Finding and reading a file in a dataset's pack."""

import hashlib
import os
import weakref
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from indexer import limits
from indexer.errors import FramedexError, UnreadableFile
from indexer.media.disk import open_file, read_span, retrying
from indexer.media.pictures import Picture
from indexer.packing.tiles import TiledPicture


class Entry(NamedTuple):
    """`head` is 0 for a file that is stored as it is."""

    shard: int
    offset: int
    length: int
    head: int


def shard_folder(generation: Path, dataset: str) -> Path:
    return generation / "packs" / dataset


def shard_name(shard: int) -> str:
    return f"{shard:05d}.pack"


def lookup_path(generation: Path, dataset: str) -> Path:
    """uint64 (6, files): both halves of each path's hash, sorted by the first, and then its `Entry`.

    It lies with the arrays, so that it goes when the dataset is read again.
    """
    return generation / "arrays" / dataset / "pack.npy"


def path_hash(path: str) -> bytes:
    return hashlib.blake2b(path.encode(), digest_size=16).digest()


class Pack:
    """It is safe in any thread or fork, and pickles as its paths. Each shard is opened once."""

    def __init__(self, generation: Path, dataset: str) -> None:
        self._arguments, self._folder = (generation, dataset), shard_folder(generation, dataset)
        path = lookup_path(generation, dataset)
        try:
            self._lookup = np.asarray(np.load(path, mmap_mode="r"))
        except (OSError, ValueError, EOFError) as error:
            raise FramedexError(f"{path}: it cannot be read ({error}). Run `framedex pack` again.") from None
        self._keys = self._lookup[0]
        self._descriptors: dict[int, int] = {}

    @classmethod
    def of(cls, generation: Path, dataset: str) -> Self | None:
        return cls(generation, dataset) if lookup_path(generation, dataset).exists() else None

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return Pack, self._arguments

    def find(self, path: str) -> Entry | None:
        digest = path_hash(path)
        key = [int.from_bytes(digest[:8], "little"), int.from_bytes(digest[8:], "little")]
        for column in range(self._keys.searchsorted(np.uint64(key[0])), len(self._keys)):
            found = self._lookup[:, column].tolist()
            if found[:2] == key:
                return Entry(*found[2:])
            if found[0] != key[0]:
                break
        return None

    def picture(self, entry: Entry, path: str, stated_size: tuple[int, int] | None = None) -> Picture:
        if entry.head:
            return TiledPicture(partial(self._read, entry), entry.head, path)
        return Picture(self._read(entry, 0, entry.length), path, stated_size)

    def read(self, entry: Entry, path: str) -> bytes:
        return self.picture(entry, path).data if entry.head else self._read(entry, 0, entry.length)

    def _read(self, entry: Entry, offset: int, length: int) -> bytes:
        path = f"{self._folder}/{shard_name(entry.shard)}"
        is_inside = 0 <= length <= min(entry.length - offset, limits.BYTES_PER_IMAGE)
        data = retrying(self._read_once, path, entry.shard, entry.offset + offset, length) if is_inside else b""
        if len(data) != length:
            raise UnreadableFile(path, "damaged_file", "the pack is cut off or garbled; copy or pack it again")
        return data

    def _read_once(self, path: str, shard: int, offset: int, length: int) -> bytes:
        descriptor = self._descriptors.get(shard)
        if descriptor is None:
            descriptor = self._descriptors[shard] = open_file(path)
            weakref.finalize(self, os.close, descriptor)
        try:
            return read_span(descriptor, offset, length)
        except OSError:
            self._descriptors.pop(shard, None)  # A network file system's handle may have gone stale.
            raise
