"""Generations: files never change, and a new state of the index appears by swapping one link.

INDEX/current -> generations/000002
INDEX/boxes -> current/boxes, and likewise every table and the manifest
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from indexer.errors import FramedexError
from indexer.schema import TABLES
from indexer.store.manifest import MANIFEST, Dataset, read_manifest, write_manifest
from indexer.store.writer import table_path

_CURRENT, _GENERATIONS, _DRAFT, _LOCK = "current", "generations", "draft", ".lock"


def current_generation(index: Path) -> Path:
    if not (index / _CURRENT).is_dir():
        raise FramedexError(f"{index}: there is no index here. Make one with `framedex build {index} SOURCE`.")
    return (index / _CURRENT).resolve()


class Draft:
    """The next generation. It starts as hard links to the current one, so replace files, never edit them."""

    def __init__(self, folder: Path, previous: Path | None) -> None:
        self.folder = folder
        self.is_wanted = True  # A writer that finds nothing to do turns this off.
        self.datasets: dict[str, Dataset] = read_manifest(previous) if previous else {}
        if previous:
            shutil.copytree(previous, folder, copy_function=link_or_copy)
            (folder / MANIFEST).unlink()
        else:
            folder.mkdir()

    def drop(self, dataset: str) -> None:
        self.datasets.pop(dataset, None)
        for table in TABLES:
            table_path(self.folder, table, dataset).unlink(missing_ok=True)
        if (arrays := self.folder / "arrays" / dataset).exists():
            shutil.rmtree(arrays)


@contextmanager
def next_generation(index: Path) -> Iterator[Draft]:
    """Yields a draft, and publishes it if the block succeeds. One writer at a time."""
    try:
        with _locked(index):
            folder = index / _GENERATIONS / _DRAFT
            shutil.rmtree(folder, ignore_errors=True)  # Left by a build that was killed.
            try:
                draft = Draft(folder, current_generation(index) if (index / _CURRENT).exists() else None)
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


def prune_generations(index: Path) -> int:
    """Delete every generation but the current one, and return how many there were."""
    current_generation(index)
    with _locked(index):
        old = [path for path in _numbered(index / _GENERATIONS) if not path.samefile(current_generation(index))]
        for path in old:
            try:
                shutil.rmtree(path)
            except OSError as error:
                raise FramedexError(f"{path}: it cannot be deleted ({error}). Stop whatever reads it.") from error
    return len(old)


def _numbered(generations: Path) -> list[Path]:
    return [path for path in generations.iterdir() if path.name.isdecimal()]


@contextmanager
def _locked(index: Path) -> Iterator[None]:
    if index.exists() and not (index / _GENERATIONS).is_dir() and (index.is_file() or any(index.iterdir())):
        raise FramedexError(f"{index}: this exists and is not an index. Give a new or empty folder as INDEX.")
    if (index / _CURRENT).exists() and not (index / _CURRENT).is_symlink():
        raise FramedexError(
            f"{index}: this copy has lost its symbolic links, so it can be read but not changed. "
            "Copy the index with `cp -a` or `rsync -aH`."
        )
    (index / _GENERATIONS).mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(index / _LOCK, timeout=0):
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
            (index / path.name).symlink_to(f"{_CURRENT}/{path.name}")
    link = index / f".{_CURRENT}"
    link.unlink(missing_ok=True)
    link.symlink_to(generation.relative_to(index))
    link.replace(index / _CURRENT)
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
