"""The names inside an index's folder, and how to tell an index from any other folder."""

import filecmp
import os
import re
from pathlib import Path

from indexer.addresses import place_named, require_local
from indexer.errors import FramedexError
from indexer.schema import RESERVED_NAMES
from indexer.store.writer import table_path

CURRENT, GENERATIONS, LOCK, CHECKSUMS = "current", "generations", ".lock", "checksums"
MANIFEST, SPARE_MANIFEST = "manifest.json", "manifest.spare"
ORIGIN = ".origin.json"  # Only the local copy of an index in a bucket has this.


def index_folder(path: str | Path) -> Path:
    """Return the absolute path of an index to write. Arrow would take a relative `run:1` for a URL."""
    return require_local(place_named(path))


def is_index(folder: str) -> bool:
    """Return whether the folder is an index. This is true from the start of its first build on."""
    if os.path.isdir(f"{folder}/{GENERATIONS}"):  # noqa: PTH112 - It is quicker.
        return Path(folder, LOCK).exists() or bool(generations_in(Path(folder)))
    return os.path.isfile(f"{folder}/{SPARE_MANIFEST}")  # noqa: PTH113


def is_generation(folder: Path) -> bool:
    is_named_so = folder.parent.name == GENERATIONS and re.fullmatch(r"\d{6,}", folder.name)
    return bool(is_named_so) and any(map(_holds_tables, (folder, folder / CHECKSUMS)))


def _holds_tables(folder: Path) -> bool:
    return (folder / "arrays").is_dir() and any(folder.glob("sequences/*.parquet*"))


def generations_in(index: Path) -> list[Path]:
    """Return the index's generations, from the oldest to the newest."""
    return sorted(filter(is_generation, index.glob(f"{GENERATIONS}/*")), key=lambda folder: int(folder.name))


def is_our_link(path: Path) -> bool:
    return path.is_symlink() and path.readlink().parent.name in (CURRENT, GENERATIONS)


def find_generation(index: Path) -> Path | None:
    """Return the folder of the current generation.

    The link `current` names it. Where links were lost or cannot be made, it is the newest. A plain copy is its own.
    """
    link = index.resolve() / CURRENT
    if not is_our_link(link):
        return _found_without_link(link.parent)
    if not link.is_dir():
        raise FramedexError(
            f"{link} leads to {link.readlink()}, which is missing. Copy the index again, or delete that link to use "
            "the newest generation that is left."
        )
    return link.parent / link.readlink()


def _found_without_link(index: Path) -> Path | None:
    if is_generation(index):
        raise FramedexError(f"{index}: this is one generation of an index. Give {index_of(index)} instead.")
    generations, followed = generations_in(index), index / CURRENT
    if not generations:
        return next(filter(_holds_tables, (index, followed)), None)
    if _holds_tables(followed) and not is_duplicate(followed / MANIFEST, [each / MANIFEST for each in generations]):
        return followed  # The copy followed the link, and lacks the generation that it led to.
    numbers = (int(path.name) for path in index.glob(f"{GENERATIONS}/{'[0-9]' * 6}"))
    if (newest := max(numbers, default=0)) > int(generations[-1].name):
        raise FramedexError(f"{index}: its newest generation, {newest:06d}, is incomplete. Copy the index again.")
    return generations[-1]


def is_duplicate(file: Path, originals: list[Path]) -> bool:
    """Return whether a file has the same bytes as any of the others."""
    others = [each for each in originals if each.is_file()] if file.is_file() else []
    return any(file.samefile(each) or filecmp.cmp(file, each, shallow=False) for each in others)


def current_generation(index: Path) -> Path:
    if (generation := find_generation(index)) is None:
        raise FramedexError(f"{index}: there is no index here. Make one with `framedex build {index} SOURCE`.")
    return generation


def numbered_generation(index: Path, number: int) -> Path:
    folders = generations_in(index.resolve()) or [current_generation(index)]
    kept = {own: folder for folder in folders if (own := generation_number(folder))}
    if number not in kept:
        raise FramedexError(
            f"{index} has no generation {number!r}. It was pruned, or belongs to another copy of the index. "
            f"This one has: {', '.join(map(str, kept)) or 'none'}."
        )
    return kept[number]


def generation_number(generation: Path) -> int | None:
    """A plain copy is generation 1, as its first change will name it. An index in a bucket has no numbers."""
    if generation.parent.name == GENERATIONS and generation.name.isdecimal():
        return int(generation.name)
    return None if (generation / ORIGIN).exists() or generation.name == CURRENT else 1


def index_of(generation: Path) -> Path:
    return generation.parents[1] if generation.parent.name == GENERATIONS else generation


def reader_tables_in(generation: Path, dataset: str) -> list[str]:
    """Return the names of the tables, besides the core ones, that have a file for the dataset."""
    names = sorted(folder.name for folder in generation.iterdir() if folder.name not in RESERVED_NAMES)
    return [name for name in names if table_path(generation, name, dataset).is_file()]


def own_files(generation: Path) -> list[Path]:
    """Return a generation's files, without what a user or a file manager has put beside them."""
    datasets = [path.stem for path in generation.glob("sequences/*.parquet")]
    tables = {table for dataset in datasets for table in reader_tables_in(generation, dataset)}
    if generation == index_of(generation) and (generation / SPARE_MANIFEST).exists():
        # Users may keep Parquet files of their own in a plain copy.
        tables = {table for table in tables if (generation / CHECKSUMS / table).is_dir()}
    found = [f"{generation}/{name}" for name in (MANIFEST, SPARE_MANIFEST) if (generation / name).is_file()]
    for name in RESERVED_NAMES - {CURRENT, GENERATIONS} | tables:
        for folder, _, files in os.walk(f"{generation}/{name}"):
            found += [f"{folder}/{file}" for file in files if not file.startswith(".")]
    return list(map(Path, sorted(found)))
