"""Deciding whether a dataset has to be read again."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from indexer.building.freshness import changed_inputs
from indexer.errors import FramedexError
from indexer.readers import Located
from indexer.schema import ARRAYS
from indexer.source import Source
from indexer.store.manifest import Dataset
from indexer.store.mapped import MappedTable
from indexer.store.writer import array_path, content_digest, table_path

# Their causes, such as permissions, can go away without any file changing.
_PASSING_PROBLEMS = {"unreadable_file", "unreadable_sequence", "lost_candidates"}


def recorded_options(source: Located, splits: list[str]) -> dict[str, Any]:
    return {**source.options, "lists": {name: str(path) for name, path in source.lists.items()}, "splits": splits}


def recorded_source(name: str, dataset: Dataset) -> tuple[Source, list[str]]:
    """The source and the splits that the dataset was built from."""
    options = dict(dataset.options)
    lists, splits = options.pop("lists"), options.pop("splits")
    return Source(dataset.root, dataset.format, name=name, lists=lists, options=options), splits


def is_up_to_date(generation: Path, old: Dataset, source: Located, splits: list[str]) -> bool:
    asked = source.format, str(source.root), recorded_options(source, splits), version("framedex")
    if old.options.get("in_memory") or asked != (old.format, old.root, old.options, old.built_with):
        return False
    try:
        for array in ARRAYS:
            MappedTable([array_path(generation, array, source.name)])
        pq.read_metadata(table_path(generation, "packed", source.name))  # No digest covers it.
        if not all(_is_an_input(generation, source.name, file) for file in old.attachments.values()):
            return False
        kinds = pq.read_table(table_path(generation, "problems", source.name), columns=["kind"])["kind"].unique()
        is_whole = content_digest(generation, source.name) == old.digest
        is_settled = _PASSING_PROBLEMS.isdisjoint(kinds.to_pylist())
        return is_whole and is_settled and not changed_inputs(generation, source.name, source.root)
    except (OSError, ValueError, FramedexError):  # The index's own files are damaged, and reading mends that.
        return False


def _is_an_input(generation: Path, dataset: str, file: str) -> bool:
    return file in pq.read_table(table_path(generation, "inputs", dataset), columns=["path"])["path"].to_pylist()
