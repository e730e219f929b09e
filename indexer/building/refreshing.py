"""How a dataset was built, and whether it has to be read again."""

import logging
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

from indexer.building.attaching import LOST
from indexer.building.freshness import changed_inputs
from indexer.errors import FramedexError
from indexer.packing.sole_copies import SoleCopies
from indexer.readers import Located
from indexer.source import Source
from indexer.store.checksums import DamagedIndex
from indexer.store.generations import require_sound
from indexer.store.manifest import Dataset
from indexer.tables import Tables

# Their causes, such as permissions, can go away without any file changing.
_PASSING_PROBLEMS = {"unreadable_file", "unreadable_sequence"}
_NOT_INHERITED = ("lists", "splits", "file", "in_memory")  # These say what the source is, and come with it.

_log = logging.getLogger("framedex")


def recorded_options(source: Located, splits: list[str]) -> dict[str, Any]:
    return {**source.options, "lists": {name: str(path) for name, path in source.lists.items()}, "splits": splits}


def recorded_source(name: str, dataset: Dataset) -> tuple[Source, list[str]]:
    """Return the source and the splits that the dataset was built from."""
    options = dict(dataset.options)
    lists, splits = options.pop("lists"), options.pop("splits")
    return Source(dataset.root, dataset.format, name=name, lists=lists, options=options), splits


def with_recorded(source: Located, old: Dataset | None) -> Located:
    """Return the source with the lists and options that the dataset had, unless it replaces or clears them."""
    lists: dict[str, Path | None] = {}
    options: dict[str, Any] = {}
    if old:
        lists = {name: _moved(Path(path), Path(old.root), source.root) for name, path in old.options["lists"].items()}
        if old.format == source.format:
            options = {key: value for key, value in old.options.items() if key not in _NOT_INHERITED}
    if kept := [*(lists.keys() - source.lists.keys()), *(options.keys() - source.options.keys())]:
        _log.info("%s keeps its recorded lists and options: %s.", source.name, ", ".join(sorted(kept)))
    return replace(
        source,
        lists={name: path for name, path in (lists | source.lists).items() if path is not None},
        options={key: value for key, value in (options | source.options).items() if value is not None},
    )


def _moved(file: Path, old_root: Path, root: Path) -> Path:
    """Return where a list file is now. One that lay in the dataset's folder has moved with it."""
    moved = root / file.relative_to(old_root) if file.is_relative_to(old_root) else file
    return moved if moved.exists() else file


def is_up_to_date(index: Tables, source: Located, splits: list[str], packed: SoleCopies | None) -> bool:
    name, old = source.name, index.manifest[source.name]
    asked = source.format, str(source.root), recorded_options(source, splits), version("framedex")
    if old.options.get("in_memory") or asked != (old.format, old.root, old.options, old.built_with):
        return False
    try:
        require_sound(index.generation, name)
        watched = index.table("inputs", name).filter(pl.col("path").is_in(list(old.attachments.values())))
        kinds = index.table("problems", name).select(pl.col("kind").unique()).collect()["kind"]
        return (
            len(watched.unique("path").collect()) == len(old.attachments)
            and not any(kind in _PASSING_PROBLEMS or kind.startswith(LOST) for kind in kinds)
            and not changed_inputs(index, name, packed)
        )
    except (OSError, ValueError, FramedexError, pl.exceptions.PolarsError):  # Reading mends the index's own files.
        return False


def leave_as_it_is(generation: Path, dataset: str, reason: str) -> None:
    """Say why a dataset cannot be read again. That is an error if it would have to be, to mend its files."""
    try:
        require_sound(generation, dataset, but_for="pack")
    except DamagedIndex as error:
        raise FramedexError(
            f"{error.path} {error.fault}, and cannot be mended, since {dataset} {reason}. Restore that file from a "
            f"copy, give the dataset's source again, or take it out with --remove {dataset}."
        ) from None
    _log.info("%s %s, so it stays as it is.", dataset, reason)
