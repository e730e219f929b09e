"""Finding and reading a file in a dataset's pack."""

import hashlib
import os
import struct
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from indexer import limits
from indexer.errors import FramedexError, UnreadableFile
from indexer.media.disk import open_file, read_span, retrying
from indexer.media.pictures import Picture
from indexer.packing.tiles import TiledPicture

_HALVES = struct.Struct("<QQ")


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
        key = list(_HALVES.unpack(path_hash(path)))
        for column in range(self._keys.searchsorted(np.uint64(key[0])), len(self._keys)):
            found = self._lookup[:, column].tolist()
            if found[:2] == key:
                return Entry(*found[2:])
            if found[0] != key[0]:
                break
        return None

    def tiled_entries(self, paths: Sequence[str]) -> np.ndarray:
        """int64 (paths, 4): each `Entry`, with an open descriptor in place of its shard.

        A row is zeros unless the file is tiled and its shard opens. `picture` reads the others, or says why it cannot.
        """
        entries = self._likely_entries(paths)
        shards, lengths, heads = entries[:, 0], entries[:, 2], entries[:, 3]
        is_tiled, found = (heads > 0) & (lengths <= limits.BYTES_PER_IMAGE), np.zeros_like(entries)
        for shard in np.unique(shards[is_tiled]).tolist():
            with suppress(OSError):
                descriptor, own = self._descriptor(shard), is_tiled & (shards == shard)
                found[own, 0], found[own, 1:] = descriptor, entries[own, 1:]
        return found

    def picture(self, entry: Entry, path: str, stated_size: tuple[int, int] | None = None) -> Picture:
        data = self._read(entry)
        return TiledPicture(data, path) if entry.head else Picture(data, path, stated_size)

    def read(self, entry: Entry, path: str) -> bytes:
        return self.picture(entry, path).data if entry.head else self._read(entry)

    def _likely_entries(self, paths: Sequence[str]) -> np.ndarray:
        """int64 (paths, 4). Zeros for a file that is absent, or that `find` has to look further for."""
        keys = np.frombuffer(b"".join(map(path_hash, paths)), "<u8").reshape(-1, 2)
        if not len(self._keys):
            return np.zeros((len(keys), 4), np.int64)
        found = self._lookup[:, self._keys.searchsorted(keys[:, 0]).clip(max=len(self._keys) - 1)].T
        return found[:, 2:].astype(np.int64) * (found[:, :2] == keys).all(axis=1, keepdims=True)

    def _read(self, entry: Entry) -> bytes:
        path = self._shard_path(entry.shard)
        is_possible = entry.offset < 2**62 and entry.length <= limits.BYTES_PER_IMAGE
        data = retrying(lambda _: self._read_once(entry), path) if is_possible else None
        if data is None or len(data) != entry.length:
            raise UnreadableFile(path, "damaged_file", "the pack is cut off or garbled; copy or pack it again")
        return data

    def _read_once(self, entry: Entry) -> bytes:
        try:
            return read_span(self._descriptor(entry.shard), entry.offset, entry.length)
        except OSError:
            self._descriptors.pop(entry.shard, None)  # A network file system's handle may have gone stale.
            raise

    def _descriptor(self, shard: int) -> int:
        descriptor = self._descriptors.get(shard)
        if descriptor is None:
            descriptor = self._descriptors[shard] = open_file(self._shard_path(shard))
            weakref.finalize(self, os.close, descriptor)
        return descriptor

    def _shard_path(self, shard: int) -> str:
        return f"{self._folder}/{shard_name(shard)}"
