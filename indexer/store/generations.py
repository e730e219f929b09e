"""Generations: files never change, and a new state of the index appears by swapping one link.

INDEX/current -> generations/000002
INDEX/boxes -> current/boxes, and likewise every table and the manifest
"""

import fcntl
import os
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from indexer.errors import FramedexError
from indexer.schema import TABLES
from indexer.store.layout import CURRENT, GENERATIONS, LOCK, is_generation, reader_tables_in
from indexer.store.manifest import MANIFEST, Dataset, format_version, read_manifest, write_manifest
from indexer.store.upgrading import upgrade_format_1
from indexer.store.writer import table_path

_DRAFT = "draft"


def current_generation(index: Path) -> Path:
    if not (index / CURRENT).is_dir():
        raise FramedexError(f"{index}: there is no index here. Make one with `framedex build {index} SOURCE`.")
    return (index / CURRENT).resolve()


class Hold:
    """A shared lock on a generation, which keeps it from being pruned for as long as this object lives."""

    def __init__(self, generation: Path) -> None:
        self._generation = generation
        with suppress(OSError):  # Some file systems have no locks, and a missing manifest is named when it is read.
            descriptor = os.open(generation / MANIFEST, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Hold, (self._generation,)


class Draft:
    """The next generation. It starts as hard links to the current one, so replace files, never edit them."""

    def __init__(self, folder: Path, previous: Path | None) -> None:
        self.folder = folder
        self.is_wanted = True  # A writer that finds nothing to do turns this off.
        self.datasets: dict[str, Dataset] = read_manifest(previous) if previous else {}
        if previous:
            shutil.copytree(previous, folder, copy_function=link_or_copy)
            (folder / MANIFEST).unlink()
            for name in self.datasets if format_version(previous) == 1 else ():
                upgrade_format_1(folder, name)
        else:
            folder.mkdir()

    def drop(self, dataset: str) -> None:
        self.datasets.pop(dataset, None)
        for table in (*TABLES, *reader_tables_in(self.folder, dataset)):
            table_path(self.folder, table, dataset).unlink(missing_ok=True)
        if (arrays := self.folder / "arrays" / dataset).exists():
            shutil.rmtree(arrays)


@contextmanager
def next_generation(index: Path) -> Iterator[Draft]:
    """Yield a draft, and publish it if the block succeeds. There is one writer at a time."""
    try:
        with write_lock(index):
            folder = index / GENERATIONS / _DRAFT
            shutil.rmtree(folder, ignore_errors=True)  # Left by a build that was killed.
            try:
                draft = Draft(folder, current_generation(index) if (index / CURRENT).exists() else None)
                yield draft
                if draft.is_wanted:
                    write_manifest(folder, draft.datasets)
                    _publish(index, folder)
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise FramedexError(
            f"{index}: the index cannot be written ({error}). Free some space or mend the permissions, "
            "then try again. Whatever the index held is unchanged."
        ) from error


def old_generations(index: Path) -> list[Path]:
    current = current_generation(index)
    return sorted(path for path in _numbered(index / GENERATIONS) if is_generation(path) and not path.samefile(current))


def delete_unless_held(generation: Path) -> bool:
    """Delete an old generation, and return True, unless some process has it open. Call it under the write lock."""
    try:
        # NFS locks a file for one holder alone only if it is open for writing. Nothing is written.
        with (generation / MANIFEST).open("r+b") as manifest:
            try:
                fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            except OSError:  # This file system has no locks.
                pass
            shutil.rmtree(draft := generation.with_name(_DRAFT), ignore_errors=True)
            generation.rename(draft)  # If this is cut short, the next writer removes the rest.
        shutil.rmtree(draft)
    except OSError as error:
        raise FramedexError(f"{generation}: it cannot be deleted ({error}). Stop whatever reads it.") from error
    return True


def _numbered(generations: Path) -> list[Path]:
    return [path for path in generations.iterdir() if path.name.isdecimal()]


def _is_ours(index: Path) -> bool:
    """Return whether a folder is an index, is empty, or holds only what a first build left when it was killed."""
    if (index / CURRENT / MANIFEST).exists() and (index / GENERATIONS).is_dir():
        return True
    if not index.is_dir():
        return False
    draft = index / GENERATIONS / _DRAFT
    entries = [*index.iterdir(), *index.glob(f"{GENERATIONS}/*"), *draft.glob("*")]
    # A reader's tables can have any names, but are written after the core ones.
    tables = [path.name for path in draft.iterdir() if path.is_dir()] if (draft / "inputs").is_dir() else []
    in_draft = (f"{GENERATIONS}/{_DRAFT}/{name}" for name in ("", MANIFEST, "arrays", *TABLES, *tables))
    expected = {index / name for name in (GENERATIONS, LOCK, *in_draft)}
    return all(path in expected or is_generation(path) or _is_our_link(path) for path in entries)


def _is_our_link(path: Path) -> bool:
    return path.is_symlink() and path.readlink().parent.name in (CURRENT, GENERATIONS)


@contextmanager
def write_lock(index: Path) -> Iterator[None]:
    if index.exists() and not _is_ours(index):
        raise FramedexError(f"{index}: this exists and is not an index. Give a new or empty folder as INDEX.")
    if (index / CURRENT).exists() and not (index / CURRENT).is_symlink():
        raise FramedexError(
            f"{index}: this copy has lost its symbolic links, so it can be read but not changed. "
            "Copy the index with `cp -a` or `rsync -aH`."
        )
    (index / GENERATIONS).mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(index / LOCK, timeout=0):
            yield
    except Timeout:
        raise FramedexError(f"{index}: another build is writing this index. Try again when it ends.") from None


def _publish(index: Path, draft: Path) -> None:
    for path in (*draft.rglob("*"), draft):
        _flush(path)
    numbers = [int(path.name) for path in _numbered(draft.parent)]
    generation = draft.rename(draft.with_name(f"{max(numbers, default=0) + 1:06d}"))
    _flush(generation.parent)
    for path in generation.iterdir():
        if not (index / path.name).is_symlink():
            (index / path.name).symlink_to(f"{CURRENT}/{path.name}")
    link = index / f".{CURRENT}"
    link.unlink(missing_ok=True)
    link.symlink_to(generation.relative_to(index))
    link.replace(index / CURRENT)
    _flush(index)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:  # Some file systems have no hard links.
        shutil.copyfile(source, destination)
