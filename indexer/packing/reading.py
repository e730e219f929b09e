"""Finding and reading a file in a dataset's pack."""

import hashlib
import os
import shlex
import struct
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.media import bucket
from indexer.media.disk import open_file, read_span, retrying
from indexer.packing.entries import file_in
from indexer.store.checksums import CheckedFile, is_expected
from indexer.store.layout import index_of
from indexer.store.mapped import MappedArray
from indexer.store.uploads import shards_in_bucket

_HALVES = struct.Struct("<QQ")
_IN_BUCKET = -2


class Entry(NamedTuple):
    """Where one file lies in a pack. `head` is the length of the entry's head, as `entries.py` has it."""

    shard: int
    offset: int
    length: int
    head: int


def shard_folder(generation: Path, dataset: str) -> Path:
    return generation / "packs" / dataset


def shard_name(shard: int) -> str:
    return f"{shard:05d}.pack"


def lookup_path(generation: Path, dataset: str) -> Path:
    """Return the path of the array in which a pack's files are looked up. It exists only if the dataset is packed.

    The array is uint64 (6, files): both halves of each path's hash, sorted by the first, and then its `Entry`.

    It lies with the arrays, so that it goes when the dataset is read again.
    """
    return generation / "arrays" / dataset / "pack.npy"


def path_hash(path: str) -> bytes:
    return hashlib.blake2b(path.encode(), digest_size=16).digest()


class Pack:
    """Reads the files of one dataset's pack. It is safe in any thread or fork, and pickles as its paths."""

    def __init__(self, generation: Path, dataset: str) -> None:
        self._arguments, self._shards = (generation, dataset), Shards(shard_folder(generation, dataset))
        self._array = MappedArray(CheckedFile(generation, lookup_path(generation, dataset)))
        self._lookup = self._array.unverified
        if self._lookup.dtype != "<u8" or self._lookup.shape[:-1] != (6,):
            raise self._array.file.error("is damaged, since it has another shape or type than it should")
        self._keys = self._lookup[0]
        self.addresses = {_IN_BUCKET - shard: address for shard, address in self._shards.addresses.items()}
        self._row_starts = np.arange(len(self._lookup)) * len(self._keys)

    @classmethod
    def of(cls, generation: Path, dataset: str) -> Self | None:
        return cls(generation, dataset) if is_expected(generation, lookup_path(generation, dataset)) else None

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return Pack, self._arguments

    def find(self, path: str) -> Entry | None:
        key = list(_HALVES.unpack(path_hash(path)))
        for column in range(self._keys.searchsorted(np.uint64(key[0])), len(self._keys) + 1):
            self._verify(column)
            if column == len(self._keys):
                break
            found = self._lookup[:, column].tolist()
            if found[:2] == key:
                return Entry(*found[2:])
            if found[0] != key[0]:
                break
        return None

    def spans(self, paths: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return which paths are in the pack, and their `Entry` as int64 (found, 4) with a descriptor for its shard.

        That is -1 for a shard that does not open, and `read` says why. For a shard in a bucket it is a lower number,
        which `addresses` knows.
        """
        keys = np.frombuffer(b"".join(map(path_hash, paths)), "<u8").reshape(-1, 2)
        self._verify(columns := self._keys.searchsorted(keys[:, 0]))
        found = self._lookup[:, columns.clip(max=len(self._keys) - 1)].T
        is_packed, entries = found[:, 0] == keys[:, 0], found[:, 2:].astype(np.int64)
        shares_half = is_packed & (found[:, 1] != keys[:, 1])  # of its hash with another path
        for at in np.flatnonzero(shares_half).tolist():
            entry = self.find(paths[at])
            is_packed[at], entries[at] = entry is not None, entry or 0
        entries, shards = entries[is_packed], entries[is_packed, 0]
        entries[:, 0] = -1
        for shard in np.unique(shards).tolist():
            with suppress(OSError):
                entries[shards == shard, 0] = self._shards.descriptor(shard)
        return is_packed, entries

    def read(self, entry: Entry, path: str, stored: bytes | None = None) -> bytes:
        """Return the copy of the file at `path`. `stored` are the entry's bytes, if they have been read already."""
        return self._shards.read(entry, path, stored)

    def _verify(self, columns: int | np.ndarray) -> None:
        """Verify the columns at which searches ended, and those before them. If both are sound, a search was right."""
        if not self._array.file.is_all_verified:
            around = np.add.outer(columns, (-1, 0)).clip(0, len(self._keys) - 1)
            self._array.verify_cells(np.add.outer(self._row_starts, around))


class Shards:
    """Reads entries from the shards in a folder, each of which is opened once.

    Attributes:
        addresses: Where each shard is, by its number, if the folder is the local copy of one in a bucket.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._descriptors = folder, dict[int, int]()
        elsewhere = shards_in_bucket(folder.parents[1]).items()
        self.addresses = {int(path.stem): address for path, (address, _) in elsewhere if path.parent == folder}

    def read(self, entry: Entry, path: str, stored: bytes | None = None) -> bytes:
        """Do the same as `Pack.read`."""
        shard, fault = self._path(entry.shard), "cut off"
        if stored is None and entry.offset < 2**62 and entry.length <= limits.BYTES_PER_IMAGE * 2:
            try:
                stored = retrying(lambda _: self._read_once(entry), shard)
            except UnreadableFile as error:
                if error.kind != "missing_file":
                    raise
                fault = "lost with this shard"
        if stored is not None and len(stored) == entry.length:
            if (data := file_in(stored, entry.head)) is not None:
                return data
            fault = "garbled"
        command = shlex.join(["framedex", "pack", str(index_of(self._folder.parents[1]))])
        remedy = f"run `{command}` to copy the original again"
        if self.addresses:
            remedy = "delete this object if it is there, and run `framedex copy` to upload it again"
        raise UnreadableFile(shard, "damaged_file", f"its copy of {path} is {fault}; {remedy}")

    def descriptor(self, shard: int) -> int:
        if shard in self.addresses:
            return _IN_BUCKET - shard
        descriptor = self._descriptors.get(shard)
        if descriptor is None:
            descriptor = self._descriptors[shard] = open_file(self._path(shard))
            weakref.finalize(self, os.close, descriptor)
        return descriptor

    def _read_once(self, entry: Entry) -> bytes:
        if address := self.addresses.get(entry.shard):
            return bucket.read(address, limit=entry.length, span=(entry.offset, entry.length))
        descriptor = self.descriptor(entry.shard)
        try:
            return read_span(descriptor, entry.offset, entry.length)
        except OSError:
            # A network file system's handle may have gone stale. Planned reads hold its number, so that is kept.
            os.dup2(fresh := open_file(self._path(entry.shard)), descriptor, inheritable=False)
            os.close(fresh)
            raise

    def _path(self, shard: int) -> str:
        return self.addresses.get(shard) or f"{self._folder}/{shard_name(shard)}"
