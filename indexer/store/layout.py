"""The names inside an index's folder, and how to tell an index from any other folder."""

import os
import re
from pathlib import Path

from indexer.schema import RESERVED_NAMES
from indexer.store.manifest import MANIFEST
from indexer.store.writer import table_path

CURRENT, GENERATIONS, LOCK = "current", "generations", ".lock"


def is_index(folder: str) -> bool:
    """Return whether the folder is an index. This is true from the start of its first build on."""
    return os.path.isdir(f"{folder}/{GENERATIONS}") and Path(folder, LOCK).exists()  # noqa: PTH112 - It is quicker.


def is_generation(folder: Path) -> bool:
    is_named_so = folder.parent.name == GENERATIONS and re.fullmatch(r"\d{6,}", folder.name)
    return bool(is_named_so) and (folder / MANIFEST).is_file() and (folder / "sequences").is_dir()


def reader_tables_in(generation: Path, dataset: str) -> list[str]:
    """Return the names of the tables, besides the core ones, that have a file for the dataset."""
    names = sorted(folder.name for folder in generation.iterdir() if folder.name not in RESERVED_NAMES)
    return [name for name in names if table_path(generation, name, dataset).is_file()]
