"""The checksums of an index's files, which keep damaged bytes from batches and from native code.

`checksums/<file>.crc` holds a uint32 CRC-32 for each block of `<file>`, and the manifest lists those files, so that the
loss of either shows. Any other file is not *sealed*: it was written by format 1 or into a draft, and only its structure
can be checked. Shards have checksums in their entries.
"""

import json
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from deflate import crc32

from indexer.errors import FramedexError
from indexer.schema import DUPLICATES, MINED_TABLES
from indexer.store.layout import CHECKSUMS, MANIFEST, ORIGIN, SPARE_MANIFEST, index_of, own_files

BLOCK_BYTES = 2**16

_MISMATCH = "is damaged, since it does not match its checksums"
_PARQUET_END, _NEVER_MATCHED = b"PAR1", b"\0"
_SEALED_SUFFIXES = (".parquet", ".arrow", ".npy", ".ann", ".json", ".spare")


class DamagedIndex(FramedexError):
    """A file of the index itself is damaged or missing. Unlike a bad frame, this is never skipped."""

    path: Path
    fault: str


def damaged(generation: Path, path: Path, fault: str, command: str | None = None) -> DamagedIndex:
    """Return the error for a file that `fault` describes, as in "is missing"."""
    command = command or shlex.join(["framedex", mender_of(generation, path), str(index_of(generation))])
    remedy = f"Run `{command}` to mend it."
    if (generation / ORIGIN).exists():
        remedy = "Delete it, and it is downloaded again. If that does not help, upload the index to a new address."
    error = DamagedIndex(f"{path}: this file of the index {fault}. {remedy}")
    error.path, error.fault = path, fault
    return error


def mender_of(generation: Path, path: Path) -> str:
    """Return the command that writes the file again."""
    folder = path.relative_to(generation).parts[0]
    if folder in ("mining", *MINED_TABLES):
        return "mine"
    if folder == DUPLICATES:
        return folder
    return "pack" if folder in ("packs", "packed") or path.name == "pack.npy" else "build"


def is_sealed(generation: Path, path: Path) -> bool:
    """Return whether the file has checksums, or has lost them. Deleting their whole folder unseals every file."""
    return _sums_path(generation, path).exists() or ((generation / CHECKSUMS).is_dir() and path in _listed(generation))


def is_expected(generation: Path, path: Path) -> bool:
    """Return whether the generation has the file, or has lost it."""
    return path.exists() or _sums_path(generation, path).exists() or path in _listed(generation)


def fault_of(generation: Path, path: Path) -> str | None:
    """Read a whole file, and return what is wrong with it, if anything."""
    try:
        if (stored := _stored_sums(generation, path)) is not None:
            return None if stored == _sums_of(path) else _MISMATCH
        with path.open("rb") as file:
            file.seek(max(file.seek(0, 2) - len(_PARQUET_END), 0))
            return "is cut off" if path.suffix == ".parquet" and file.read() != _PARQUET_END else None
    except OSError as error:
        return _unreadable(error)


def verified(generation: Path, path: Path, command: str | None = None) -> Path:
    """Return `path`, or raise if the file is damaged."""
    if fault := fault_of(generation, path):
        raise damaged(generation, path, fault, command)
    return path


def expected_files(generation: Path) -> list[Path]:
    """Return the files that a generation has or has lost, besides its shards."""
    files, folder = own_files(generation), f"{generation / CHECKSUMS}/"
    sums = (name for name in map(str, files) if name.startswith(folder) and name.endswith(".crc"))
    sealed = (generation / name.removeprefix(folder).removesuffix(".crc") for name in sums)
    others = (path for path in files if path.suffix in _SEALED_SUFFIXES)
    return sorted({*sealed, *others, *_listed(generation)}, key=str)


def unsealed_files(generation: Path) -> list[Path]:
    return [path for path in expected_files(generation) if not is_sealed(generation, path)]


def seal(draft: Path) -> None:
    """Give checksums to the files that lack them. A kept file keeps its own, so its damage goes on showing."""
    for path in unsealed_files(draft):
        _write_sums(draft, path, _sums_of(path))


def inherit(draft: Path) -> None:
    """Take over from the manifest that a draft was copied with. What is lost stays so until it is written again."""
    listed, was_sealed = _listed(draft), (draft / CHECKSUMS).is_dir()
    for name in (MANIFEST, SPARE_MANIFEST):
        discard(draft, draft / name)
    for path in listed:
        if not _sums_path(draft, path).exists() and (was_sealed or not path.exists()):
            mark_damaged(draft, path)


def mark_damaged(draft: Path, path: Path) -> None:
    """Give a file checksums that it cannot match."""
    _sums_path(draft, path).unlink(missing_ok=True)
    _write_sums(draft, path, _NEVER_MATCHED)


def discard(draft: Path, path: Path) -> None:
    """Take a file or a folder out of a draft, with its checksums.

    Call it before writing any file, since the old one may be a hard link into a published generation.
    """
    for each in (path, _sums_path(draft, path), draft / CHECKSUMS / path.relative_to(draft)):
        if each.is_dir():
            shutil.rmtree(each)
        elif each.exists():
            each.unlink()


class CheckedFile:
    """A mapped file, whose blocks are verified as they are first used. It is safe in any thread or fork.

    Attributes:
        data: All its bytes, of which only those that were verified may be used.
        is_sealed: Whether it has checksums.
        sums: The checksum of each block, or none.
        is_all_verified: Whether nothing is left to verify.
    """

    def __init__(self, generation: Path, path: Path, command: str | None = None) -> None:
        self.error = partial(damaged, generation, path, command=command)
        if generation == index_of(generation) and (generation / CHECKSUMS).is_symlink():
            raise FramedexError(f"{generation}: this plain copy has been changed since it was opened. Open it again.")
        try:
            stored = _stored_sums(generation, path)
            with pa.memory_map(str(path)) as file:
                self.data = file.read_buffer()
        except OSError as error:
            raise self.error(_unreadable(error)) from None
        self.is_sealed, blocks = stored is not None, -(-len(self.data) // BLOCK_BYTES)
        if stored is not None and (len(stored) != 4 * blocks or not blocks):
            raise self.error(_MISMATCH)
        self.sums, self._bytes = np.frombuffer(stored or b"", "<u4"), memoryview(self.data)
        self._is_unverified = np.full(blocks, self.is_sealed)
        self.is_all_verified = not self.is_sealed

    def verify(self, starts: int | np.ndarray, length: int) -> None:
        """Raise if any of the spans of `length` bytes from `starts` is damaged."""
        if not self.is_all_verified and not self.are_sound(starts, length).all():
            raise self.error(_MISMATCH)

    def are_sound(self, starts: int | np.ndarray, length: int) -> np.ndarray:
        """Return whether each of the spans of `length` bytes from `starts` is undamaged."""
        steps = np.minimum(np.arange(0, length + BLOCK_BYTES, BLOCK_BYTES), max(length - 1, 0))
        blocks = np.minimum(np.add.outer(starts, steps) // BLOCK_BYTES, len(self._is_unverified) - 1)
        if len(new := blocks[self._is_unverified[blocks]]):
            for block in set(new.tolist()):
                if crc32(self._bytes[block * BLOCK_BYTES : (block + 1) * BLOCK_BYTES]) == self.sums[block]:
                    self._is_unverified[block] = False
            self.is_all_verified = not self._is_unverified.any()
        return ~self._is_unverified[blocks].any(axis=-1)


def _listed(generation: Path) -> set[Path]:
    for manifest in (generation / MANIFEST, generation / SPARE_MANIFEST):
        with suppress(OSError, ValueError, TypeError, AttributeError):  # Reading the manifest names its fault.
            sums = _sums_path(generation, manifest)
            if not sums.exists() or sums.read_bytes() == _sums_of(manifest):
                names = map(Path, json.loads(manifest.read_bytes()).get("files", ()))
                return {generation / name for name in names if not name.is_absolute() and ".." not in name.parts}
    return set()


def _sums_path(generation: Path, path: Path) -> Path:
    return generation / CHECKSUMS / f"{path.relative_to(generation)}.crc"


def _stored_sums(generation: Path, path: Path) -> bytes | None:
    try:
        return _sums_path(generation, path).read_bytes()
    except FileNotFoundError:
        return _NEVER_MATCHED if is_sealed(generation, path) else None


def _write_sums(draft: Path, path: Path, sums: bytes) -> None:
    file = _sums_path(draft, path)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(sums)


def _sums_of(path: Path) -> bytes:
    with path.open("rb") as file:
        blocks: Iterator[bytes] = iter(partial(file.read, BLOCK_BYTES), b"")
        return np.fromiter(map(crc32, blocks), "<u4").tobytes()


def _unreadable(error: OSError) -> str:
    return "is missing" if isinstance(error, FileNotFoundError) else f"cannot be read ({error.strerror or error})"
