"""The formats, and finding out which one a folder holds.

A reader is a module with two functions:

    detect(files) -> bool                       whether the root looks like this format; it must be cheap
    scan(files, **options) -> Iterable[Job]     the pieces to read, which run in parallel

It may declare `FACTS`, an `indexer.facts.Facts`. If a source may be a single file, `scan` takes its relative path as
the option `file`. These functions are optional:

    root_of(file) -> Path | None                the dataset's root, or None if the file is not of this format
    numbered_sequences(files) -> list[str]      the order of the sequences, if lists may name them by position
"""

import inspect
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any, Protocol

import polars as pl
import pyarrow as pa

from indexer.errors import FramedexError, UnreadableFile
from indexer.facts import Facts
from indexer.files import Files
from indexer.jobs import Job, Part
from indexer.readers.installed import installed_formats, load_reader
from indexer.readers.table import InMemory
from indexer.schema import TABLES
from indexer.source import Source, parse_source

# In the order of detection: a format comes before any whose layout is a part of its own, and one with
# huge folders before any that would list them.
FORMATS = (
    "candidates",
    "cityscapes",
    "co3d",
    "davis",
    "imagenet-vid",
    "trackingnet",
    "youtube-bb",
    "youtube-vos",
    "got10k",
    "lasot",
    "mot",
    "otb",
    "uav123",
    "vot",
    "coco",
    "table",
    "folder",
    "imagenet",
)
# These ask so little of a folder that installed readers are tried before them.
_GENERAL = ("table", "folder", "imagenet")

_FOLDERS_SEARCHED = 20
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
    return [*(format for format in FORMATS if format not in _GENERAL), *installed, *_GENERAL]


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
        _warn_once(f"Datasets of the format {format} get the default facts until its reader is installed. {error}")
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


def locate(source: str | Path | Source | pl.DataFrame) -> Located:
    if isinstance(source, pl.DataFrame):
        source = Source(".", table=source)
    if not isinstance(source, Source):
        source = parse_source(source, known_formats()) if isinstance(source, str) else Source(source)
    if source.format:
        reader_for(source.format)
    root = Path(source.path).expanduser().absolute()
    options = {key: str(value) if isinstance(value, PurePath) else value for key, value in source.options.items()}
    if source.table is not None:
        root = root.resolve()
        format, options["in_memory"] = _locate_folder(root, "table"), True
    elif options.get("in_memory"):
        raise FramedexError(f"{source.name or source.format} came from a DataFrame. Give it to indexer.build again.")
    elif root.is_file():
        file = root.parent.resolve() / root.name
        format, root = _locate_file(file, source.format)
        options["file"] = file.relative_to(root).as_posix()
    else:
        root = root.resolve()
        format = _locate_folder(root, source.format)
    lists = {name: None if path is None else Path(path).expanduser().resolve() for name, path in source.lists.items()}
    located = Located(source.name or format, format, root, lists, options, source.table)
    _check_options(located)
    return located


def _locate_folder(root: Path, format: str | None) -> str:
    if not root.is_dir():
        raise FramedexError(f"{root}: there is no such folder. Give the dataset's root.")
    found = format or _detect(root, known_formats())
    # A published dataset that is given a level off would pass for a folder, and lose its flags and splits.
    if not format and found == "folder" and (advice := _nearby_root(root, _specific_formats())):
        raise FramedexError(f"{root}: this is not a dataset's root. {advice}, or folder:{root} for plain folders.")
    if found:
        return found
    advice = root_advice(root) or f"Give it as FORMAT:PATH, with one of: {', '.join(sorted(known_formats()))}."
    raise FramedexError(f"{root}: the format is not recognised. {advice}")


def _locate_file(file: Path, format: str | None) -> tuple[str, Path]:
    if format and (root_of := getattr(reader_for(format), "root_of", None)):
        return format, root_of(file) or file.parent
    for candidate in () if format else known_formats():
        if root := _ask(candidate, "root_of", file):
            return candidate, root
    raise FramedexError(f"{file}: this is no file that {format or 'any format'} starts from. Give the dataset's root.")


def root_advice(root: Path, format: str | None = None) -> str:
    """Name the right root, if this one is a level or two off."""
    formats = [format] if format else [*_specific_formats(), "imagenet"]
    if _detect(root, formats):
        return ""
    if advice := _nearby_root(root, formats):
        return advice
    other = _detect(root, known_formats())
    return f"It looks like {other}; give {other}:{root}" if other else ""


def _specific_formats() -> list[str]:
    return [format for format in known_formats() if format not in _GENERAL]


def _nearby_root(root: Path, formats: list[str]) -> str:
    children = _folders(root)
    for folder in (*children, *root.parents[:2], *(inner for child in children for inner in _folders(child))):
        if found := _detect(folder, formats):
            return f"The root seems to be {folder}; give {found}:{folder}"
    return ""


def _folders(root: Path) -> list[Path]:
    return [root / name for name in Files(root).folders()[:_FOLDERS_SEARCHED]]


def _detect(root: Path, formats: Iterable[str]) -> str | None:
    files = Files(root)
    return next((format for format in formats if _ask(format, "detect", files)), None)


def _ask(format: str, question: str, subject: Files | Path) -> Any:
    """Call a reader's `detect` or `root_of`. Return None if it lacks that function or cannot read the files."""
    try:
        function = getattr(reader_for(format), question, None)
        return function(subject) if function else None
    except (UnreadableFile, PermissionError):  # What cannot be read is no evidence for a format.
        return None
    except Exception as error:
        if format in FORMATS:
            raise
        _warn_once(f"The reader {format} is left out of detection: {error}")
        return None


@cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)


def _check_options(source: Located) -> None:
    format, known = source.format, list(inspect.signature(source.reader.scan).parameters)[1:]
    for name in source.options:
        if name not in known:
            raise FramedexError(f"{format} has no option {name!r}. Its options are: {', '.join(known) or 'none'}.")
