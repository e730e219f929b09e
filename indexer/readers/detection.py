"""Finding out which format a folder or a file holds, and which root was meant if it holds none."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from indexer.errors import FramedexError, UnreadableFile
from indexer.files import Files
from indexer.jobs import Job, Part
from indexer.media import zips
from indexer.readers import FORMATS, GENERAL_FORMATS, known_formats, reader_for, warn_once

_FOLDERS_SEARCHED = 20
_JOBS_TRIED = 20


def specific_formats() -> list[str]:
    return [format for format in known_formats() if format not in GENERAL_FORMATS]


def detect_folder(roots: list[Path], formats: Iterable[str]) -> tuple[str, Path] | None:
    """Return the first of the formats that claims one of the roots, and that root."""
    choices = [Files(root) for root in roots]
    return next(((format, each.root) for format in formats for each in choices if _ask(format, "detect", each)), None)


def detect_file(file: Path, formats: Iterable[str]) -> tuple[str, Path] | None:
    """Return the first of the formats that starts from this file, and the dataset's root."""
    return next(((format, root) for format in formats if (root := _ask(format, "root_of", file))), None)


def roots_within(root: Path) -> list[Path]:
    """Return the root, after the one folder that it holds if it is a zip of nothing else."""
    entries = Files(root).listing() if zips.is_zip(root) else {}
    return [root / name for name, is_folder in entries.items() if is_folder and len(entries) == 1] + [root]


def zips_in(folder: Path) -> list[Path]:
    return [folder / name for name in Files(folder).names("", ".zip")[:_FOLDERS_SEARCHED]]


def root_advice(root: Path, format: str | None = None) -> str:
    """Name the right root, if this one is a level or two off, or else the right format."""
    formats = [format] if format else [*specific_formats(), "imagenet"]
    if detect_folder([root], formats):
        return ""
    if advice := nearby_root(root, formats):
        return advice
    found = detect_folder([root], known_formats())
    return f"It looks like {found[0]}; give {found[0]}:{root}" if found and _trial(*found) is not None else ""


def nearby_root(root: Path, formats: list[str]) -> str:
    """Name a source near this root that does build, and by preference one whose frames are there."""
    children, without_frames = _folders(root), ""
    grandchildren = (inner for child in children for inner in _folders(child))
    for folder in (*children, *root.parents[:2], *grandchildren, *zips_in(root)):
        if (found := detect_folder(roots_within(folder), formats)) and (has_frames := _trial(*found)) is not None:
            advice = f"The root seems to be {folder}; give {found[0]}:{folder}"
            if has_frames:
                return advice
            without_frames = without_frames or advice
    return without_frames


def _folders(root: Path) -> list[Path]:
    return [root / name for name in Files(root).folders()[:_FOLDERS_SEARCHED]]


def _trial(format: str, root: Path) -> bool | None:
    """Read the first sequences. Return whether any of their frames exists, or None if none can be read."""
    has_frames: bool | None = None
    try:
        for job in islice(_jobs(reader_for(format).scan(Files(root))), _JOBS_TRIED):
            read = job.tried(Files(root, job.sequence))
            if read.frames["exists"].any():
                return True
            has_frames = False if len(read) else has_frames
    except FramedexError:  # A build from there would stop with this.
        return None
    return has_frames


def _jobs(found: Iterable[Job | Part]) -> Iterator[Job]:
    for each in found:
        yield from each.jobs() if isinstance(each, Part) else [each]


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
        warn_once(f"The reader {format} is left out of detection: {error}")
        return None
