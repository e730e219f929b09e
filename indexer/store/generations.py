"""Generations: files never change, and a new state of the index appears by swapping one link.

INDEX/current -> generations/000002
INDEX/boxes -> current/boxes, and likewise every table and the manifest
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from indexer.addresses import require_local
from indexer.errors import FramedexError
from indexer.schema import DUPLICATES, MINED_TABLES, TABLES
from indexer.store.checksums import discard, expected_files, fault_of, mender_of, unsealed_files, verified
from indexer.store.layout import (
    CHECKSUMS,
    CURRENT,
    GENERATIONS,
    LOCK,
    MANIFEST,
    SPARE_MANIFEST,
    find_generation,
    is_generation,
    is_our_link,
    own_files,
)
from indexer.store.links import link_or_copy, point_to
from indexer.store.locks import exclusive, unheld
from indexer.store.manifest import Dataset, read_manifest_or_spare, write_manifest
from indexer.store.upgrading import upgrade

_DRAFT = "draft"


class Draft:
    """The next generation. It starts as hard links to the current one, so `discard` a file before writing it.

    Attributes:
        is_wanted: Whether it is to be published. A writer that finds nothing to do turns this off.
        is_mending: Whether it is worth publishing even so, because it gains checksums or a sound manifest.
    """

    def __init__(self, folder: Path, previous: Path | None) -> None:
        self.folder, self.is_wanted, self.is_mending = folder, True, False
        self.datasets: dict[str, Dataset] = read_manifest_or_spare(previous) if previous else {}
        folder.mkdir()
        if previous:
            has_bad_manifest = any(fault_of(previous, previous / name) for name in (MANIFEST, SPARE_MANIFEST))
            self.is_mending = has_bad_manifest or bool(unsealed_files(previous))
            _link_files(previous, folder)
            upgrade(folder, self.datasets)

    def drop(self, dataset: str) -> None:
        self.datasets.pop(dataset, None)
        for path in (*_files_of(self.folder, dataset), self.folder / "arrays" / dataset):
            discard(self.folder, path)


def require_sound(generation: Path, dataset: str, but_for: str = "") -> None:
    """Raise if a table or an array of the dataset is damaged or lost, unless the command `but_for` mends it."""
    for path in _files_of(generation, dataset):
        if mender_of(generation, path) != but_for:
            verified(generation, path)


def _files_of(generation: Path, dataset: str) -> Iterator[Path]:
    for path in expected_files(generation):
        folder, *rest = path.relative_to(generation).parts
        is_table = rest == [f"{dataset}.parquet"] and folder not in ("mining", DUPLICATES, *MINED_TABLES)
        if is_table or (folder == "arrays" and rest[0] == dataset):
            yield path


@contextmanager
def next_generation(index: Path) -> Iterator[Draft]:
    """Yield a draft, and publish it if the block succeeds. There is one writer at a time."""
    folder = index / GENERATIONS / _DRAFT
    try:
        with write_lock(index):
            shutil.rmtree(folder, ignore_errors=True)  # Left by a build that was killed.
            try:
                draft = Draft(folder, _linked_generation(index, folder))
                yield draft
                if draft.is_wanted or draft.is_mending:
                    write_manifest(folder, draft.datasets)
                    _publish(index, folder)
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise FramedexError(
            f"{index}: the index cannot be written ({error}). Free some space or mend the permissions, "
            "then try again. Whatever the index held is unchanged."
        ) from error


def _linked_generation(index: Path, draft: Path) -> Path | None:
    """Return the current generation, after giving a copy of an index its usual layout again."""
    current = find_generation(index)
    if current and not is_our_link(index / CURRENT):
        if not is_generation(current):
            read_manifest_or_spare(current)  # A copy that a newer version wrote is left alone.
            _link_files(current, draft)
            current = _numbered(draft)
        point_to(index, current)
    return current


def _link_files(generation: Path, draft: Path) -> None:
    link_or_copy({draft / path.relative_to(generation): path for path in own_files(generation)})


def delete_unless_held(generation: Path) -> bool:
    """Delete an old generation, and return True, unless some process has it open. Call it under the write lock."""
    try:
        with unheld(generation) as is_free:
            if not is_free:
                return False
            shutil.rmtree(draft := generation.with_name(_DRAFT), ignore_errors=True)
            generation.rename(draft)  # If this is cut short, the next writer removes the rest.
        shutil.rmtree(draft)
    except OSError as error:
        raise FramedexError(f"{generation}: it cannot be deleted ({error}). Stop whatever reads it.") from error
    return True


def _is_ours(index: Path) -> bool:
    """Return whether a folder is an index, is empty, or holds only what a first build left when it was killed."""
    if not index.is_dir() or find_generation(index):
        return index.is_dir()
    draft = index / GENERATIONS / _DRAFT
    entries = [*index.iterdir(), *index.glob(f"{GENERATIONS}/*"), *draft.glob("*")]
    # A reader's tables can have any names, but are written after the core ones.
    tables = [path.name for path in draft.iterdir() if path.is_dir()] if (draft / "inputs").is_dir() else []
    names = ("", MANIFEST, SPARE_MANIFEST, CHECKSUMS, "arrays", *TABLES, *tables)
    expected = {index / GENERATIONS, index / LOCK, index / f"{LOCK}.held", *(draft / name for name in names)}
    return all(path in expected or is_our_link(path) for path in entries)


@contextmanager
def write_lock(index: Path) -> Iterator[None]:
    if require_local(index).exists() and not _is_ours(index):
        raise FramedexError(f"{index}: this exists and is not an index. Give a new or empty folder as INDEX.")
    (index / GENERATIONS).mkdir(parents=True, exist_ok=True)
    with exclusive(index / LOCK, f"{index}: another build is writing this index."):
        yield


def _publish(index: Path, draft: Path) -> None:
    generation = _numbered(draft)
    try:
        point_to(index, generation)
    except OSError:
        generation.rename(draft)  # A copy without its links would otherwise open it.
        raise
    _flush(index)


def _numbered(draft: Path) -> Path:
    """Make the draft the newest generation, and return that."""
    flush_all(draft)
    numbers = [int(path.name) for path in draft.parent.iterdir() if path.name.isdecimal()]
    generation = draft.rename(draft.with_name(f"{max(numbers, default=0) + 1:06d}"))
    _flush(generation.parent)
    return generation


def flush_all(folder: Path) -> None:
    """Wait until everything in a folder is on the disk."""
    for path in (*folder.rglob("*"), folder):
        _flush(path)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
