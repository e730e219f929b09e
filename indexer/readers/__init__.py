"""The formats, and finding out which one a folder holds.

A reader is a module with two functions:

    detect(files) -> bool                       whether the root looks like this format; it must be cheap
    scan(files, **options) -> Iterable[Job]     the pieces to read, which run in parallel

It sets `HAS_SPLITS` if a complete copy of the dataset says which sequences are for testing. If a source may be a single
file, `scan` takes its relative path as the option `file`, and there is a third function:

    root_of(file) -> Path | None                the dataset's root, or None if the file is not of this format
"""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from indexer.errors import FramedexError, UnreadableFile
from indexer.files import Files
from indexer.records import Job, Part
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
    "coco",
    "imagenet",
)

_FOLDERS_SEARCHED = 20


class Reader(Protocol):
    def detect(self, files: Files) -> bool: ...
    def scan(self, files: Files, **options: Any) -> Iterable[Job | Part]: ...


@dataclass(frozen=True)
class Located:
    """A source with nothing left to guess."""

    name: str
    format: str
    root: Path
    lists: dict[str, Path]
    options: dict[str, Any]

    @property
    def reader(self) -> Reader:
        return reader_for(self.format)


def reader_for(format: str) -> Reader:
    if format not in FORMATS:
        raise FramedexError(f"There is no format {format!r}. The formats are: {', '.join(sorted(FORMATS))}.")
    reader: Any = import_module(f"{__name__}.{format.replace('-', '_')}")
    return reader


def locate(source: str | Path | Source) -> Located:
    if not isinstance(source, Source):
        source = parse_source(source, FORMATS) if isinstance(source, str) else Source(source)
    if source.format:
        reader_for(source.format)
    root, options = Path(source.path).expanduser().absolute(), dict(source.options)
    if root.is_file():
        file = root.parent.resolve() / root.name
        format, root = _locate_file(file, source.format)
        options["file"] = file.relative_to(root).as_posix()
    else:
        root = root.resolve()
        format = _locate_folder(root, source.format)
    _check_options(format, options)
    lists = {name: Path(path).expanduser().resolve() for name, path in source.lists.items()}
    return Located(source.name or format, format, root, lists, options)


def _locate_folder(root: Path, format: str | None) -> str:
    if not root.is_dir():
        raise FramedexError(f"{root}: there is no such folder. Give the dataset's root.")
    if found := format or _detect(root, FORMATS):
        return found
    advice = root_advice(root) or f"Give it as FORMAT:PATH, with one of: {', '.join(sorted(FORMATS))}."
    raise FramedexError(f"{root}: the format is not recognised. {advice}")


def _locate_file(file: Path, format: str | None) -> tuple[str, Path]:
    for candidate in (format,) if format else FORMATS:
        root_of = getattr(reader_for(candidate), "root_of", None)
        if root_of and ((root := root_of(file)) or format):
            return candidate, root or file.parent
    raise FramedexError(f"{file}: this is no file that {format or 'any format'} starts from. Give the dataset's root.")


def root_advice(root: Path, format: str | None = None) -> str:
    """Name the right root, if this one is a level or two off."""
    formats = (format,) if format else FORMATS
    if _detect(root, formats):
        return ""
    children = _folders(root)
    for folder in (*children, *root.parents[:2], *(inner for child in children for inner in _folders(child))):
        if found := _detect(folder, formats):
            return f"The root seems to be {folder}; give {found}:{folder}"
    other = _detect(root, FORMATS)
    return f"It looks like {other}; give {other}:{root}" if other else ""


def _folders(root: Path) -> list[Path]:
    return [root / name for name in Files(root).folders()[:_FOLDERS_SEARCHED]]


def _detect(root: Path, formats: Iterable[str]) -> str | None:
    files = Files(root)
    for format in formats:
        try:
            if reader_for(format).detect(files):
                return format
        except (UnreadableFile, PermissionError):  # What cannot be read is no evidence for a format.
            continue
    return None


def _check_options(format: str, options: Iterable[str]) -> None:
    known = list(inspect.signature(reader_for(format).scan).parameters)[1:]
    for name in options:
        if name not in known:
            raise FramedexError(f"{format} has no option {name!r}. Its options are: {', '.join(known) or 'none'}.")
