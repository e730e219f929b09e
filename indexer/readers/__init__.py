"""The formats, and their readers.

A reader is a module with two functions:

    detect(files) -> bool                       whether the root looks like this format; it must be cheap
    scan(files, **options) -> Iterable[Job]     the pieces to read, which run in parallel

It may declare `FACTS`, an `indexer.facts.Facts`. If a source may be a single file, `scan` takes its relative path as
the option `file`. These functions are optional:

    root_of(file) -> Path | None                the dataset's root, or None if the file is not of this format;
                                                a zip that no reader claims in this way is a root itself
    numbered_sequences(files) -> list[str]      the order of the sequences, if lists may name them by position
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import polars as pl
import pyarrow as pa

from indexer.errors import FramedexError
from indexer.facts import Facts
from indexer.files import Files
from indexer.jobs import Job, Part
from indexer.readers.installed import installed_formats, load_reader
from indexer.readers.table import InMemory
from indexer.schema import TABLES

# In the order of detection: a format comes before any whose layout is a part of its own, and one with
# huge folders before any that would list them.
FORMATS = (
    "candidates",
    "cityscapes",
    "co3d",
    "sa-v",
    "davis",
    "imagenet-vid",
    "nfs",
    "trackingnet",
    "youtube-bb",
    "youtube-vos",
    "youtube-vis",
    "vasttrack",
    "tnl2k",
    "got10k",
    "lasot",
    "cvat",
    "visdrone",
    "mot",
    "otb",
    "uav123",
    "vot",
    "coco",
    "yolo",
    "table",
    "folder",
    "imagenet",
)
# These ask so little of a folder that installed readers are tried before them.
GENERAL_FORMATS = ("table", "folder", "imagenet")

_NO_FACTS = Facts()

_log = logging.getLogger("framedex")


class Reader(Protocol):
    def detect(self, files: Files) -> bool: ...
    def scan(self, files: Files, **options: Any) -> Iterable[Job | Part]: ...


@dataclass(frozen=True)
class Located:
    """A source with nothing left to guess. A list or an option that is None is to be cleared."""

    name: str
    format: str
    root: Path
    lists: dict[str, Path | None]
    options: dict[str, Any]
    table: pl.DataFrame | None = field(default=None, compare=False, repr=False)

    @property
    def reader(self) -> Reader:
        reader: Any = reader_for(self.format) if self.table is None else InMemory(self.table)
        return reader


def known_formats() -> list[str]:
    """Return the built-in formats and the installed ones, in the order of detection."""
    installed = [format for format in installed_formats() if format not in FORMATS]
    return [*(format for format in FORMATS if format not in GENERAL_FORMATS), *installed, *GENERAL_FORMATS]


def reader_for(format: str) -> Reader:
    if format not in FORMATS:
        if format in (formats := known_formats()):
            return load_reader(format)
        raise FramedexError(f"There is no format {format!r}. The formats are: {', '.join(sorted(formats))}.")
    reader: Any = import_module(f"{__name__}.{format.replace('-', '_')}")
    return reader


def facts_of(format: str) -> Facts:
    """Return what the format's reader declares. An index opens without its plug-in reader, which then gives none."""
    try:
        return getattr(reader_for(format), "FACTS", _NO_FACTS)
    except FramedexError as error:
        warn_once(f"Datasets of the format {format} get the default facts until its reader is installed. {error}")
        return _NO_FACTS


@cache
def built_in_tables() -> dict[str, pa.Schema]:
    """Return the tables that the built-in readers declare. Any index has them, if only as empty ones."""
    return {table: schema for format in FORMATS for table, schema in facts_of(format).schemas().items()}


def schema_of(table: str) -> pa.Schema:
    """Return the schema of a core table, or of one that a built-in or an installed reader declares."""
    if table in TABLES:
        return TABLES[table]
    for format in (*FORMATS, *installed_formats()):
        if table in (facts := facts_of(format)).tables:
            return facts.schemas()[table]
    raise FramedexError(f"No reader declares a table {table!r}. Check its name, or install its reader.")


def written_tables(format: str) -> dict[str, pa.Schema]:
    """Return the tables that a dataset of this format writes: the core ones and its reader's own."""
    own = facts_of(format).schemas()
    for table in () if format in FORMATS else own:
        if own[table] != built_in_tables().get(table, own[table]):
            raise FramedexError(f"The reader {format} gives the built-in table {table} other columns. Rename it.")
    return TABLES | own


@cache
def warn_once(message: str) -> None:
    _log.warning("%s", message)
