"""Which root was meant, when the given one is a level or two off. A root is only advised after reading from it."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from indexer.columns import Sequences
from indexer.errors import FramedexError
from indexer.files import Files
from indexer.jobs import Part
from indexer.parsing.split_names import plain_split
from indexer.readers import GENERAL_FORMATS, known_formats, reader_for
from indexer.readers.detection import detect_folder, roots_within

_FOLDERS_SEARCHED = 20
_JOBS_TRIED = 20


def specific_formats() -> list[str]:
    return [format for format in known_formats() if format not in GENERAL_FORMATS]


def root_advice(root: Path, format: str | None = None) -> str:
    """Name the right root, or else the right format. Return "" if there is none to name."""
    formats = [format] if format else [*specific_formats(), "imagenet"]
    if detect_folder([root], formats):
        return ""
    if advice := nearby_root(root, formats) or _first_that_builds(_zips(root), formats):
        return advice
    found = detect_folder([root], known_formats())
    return f"It looks like {found[0]}; give {found[0]}:{root}" if found and any(_trials(*found)) else ""


def nearby_root(root: Path, formats: list[str]) -> str:
    """Name the root of a dataset that lies in this folder, or that this folder is a part of."""
    children = _folders(root)
    grandchildren = [inner for child in children for inner in _folders(child)]
    names = frozenset(folder.name for folder in (root.parent, root, *children, *grandchildren))
    return (
        _first_that_builds(children, formats)
        or _enclosing(root, formats, names)
        or _first_that_builds(grandchildren, formats)
    )


def _folders(root: Path) -> list[Path]:
    return [root / name for name in Files(root).folders()[:_FOLDERS_SEARCHED]]


def _zips(root: Path) -> list[Path]:
    return [root / name for name in Files(root).names("", ".zip")[:_FOLDERS_SEARCHED]]


def _first_that_builds(folders: list[Path], formats: list[str]) -> str:
    """Advise one of these roots that can be read, and by preference one whose frames are there."""
    without_frames = ""
    for folder in folders:
        found = detect_folder(roots_within(folder), formats)
        # A lone `train/` may pass for class folders where the whole tree does not.
        if found and not (found[0] in GENERAL_FORMATS and plain_split(folder.name)):
            for read, _ in _trials(*found):
                if read.frames["exists"].any():
                    return _advice(found[0], folder)
                without_frames = without_frames or _advice(found[0], folder)
    return without_frames


def _enclosing(root: Path, formats: list[str], names: frozenset[str]) -> str:
    """Advise a folder above the root whose dataset has files in the root, and so is no mere neighbour."""
    for parent in root.parents[:2]:
        if found := detect_folder([parent], formats):
            for read, files in _trials(*found, names):
                paths = (*read.frames["path"], *(seen.path for seen in files.inputs if seen.kind == "file"))
                if any(path.startswith(f"{root.relative_to(parent)}/") for path in paths):
                    return _advice(found[0], parent)
    return ""


def _advice(format: str, root: Path) -> str:
    return f"The root seems to be {root}; give {format}:{root}"


def _trials(format: str, root: Path, first: frozenset[str] = frozenset()) -> Iterator[tuple[Sequences, Files]]:
    """Read a few jobs, starting with the sequences named in `first`. Yield what is readable, and the files used."""
    with suppress(FramedexError):  # A build from there would stop with this.
        files = Files(root)
        found = list(reader_for(format).scan(files))
        found.sort(key=lambda each: isinstance(each, Part) or each.sequence not in first)
        jobs = (job for each in found for job in (each.jobs() if isinstance(each, Part) else [each]))
        for job in islice(jobs, _JOBS_TRIED):
            if read := job.tried(files):
                yield read, files
