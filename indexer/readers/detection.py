"""Finding out which format a folder or a file holds."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.media import zips
from indexer.readers import FORMATS, reader_for, warn_once

_LABEL_FOLDERS = ("annotations", "gt", "labels")  # All that an export without pictures has at its top.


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
    tops = [name for name, is_folder in entries.items() if is_folder and name.lower() not in _LABEL_FOLDERS]
    return [root / tops[0], root] if tops and len(entries) == 1 else [root]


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
