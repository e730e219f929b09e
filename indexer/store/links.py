"""Hard links between generations and symbolic links to the current one, also on file systems that lack either."""

import errno
import logging
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from rich.filesize import decimal

from indexer.errors import FramedexError
from indexer.schema import DUPLICATES
from indexer.store.layout import CURRENT, MANIFEST, generations_in, is_duplicate, is_our_link, own_files

_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT)

_log = logging.getLogger("framedex")


def link_or_copy(sources: dict[Path, Path], quietly: bool = False) -> None:
    """Make each key a hard link to its value, or else a copy, for which the space is checked first."""
    copies = {}
    for folder in {destination.parent for destination in sources}:
        folder.mkdir(parents=True, exist_ok=True)
    for destination, source in sources.items():
        try:
            os.link(source, destination)
        except OSError:
            copies[destination] = source
    if copies and (size := require_space(next(iter(copies)).parent, copies.values())) and not quietly:
        _log.warning("This file system has no hard links, so %s of the index are copied.", decimal(size))
    for destination, source in copies.items():
        shutil.copyfile(source, destination)


def require_space(folder: Path, files: Iterable[Path]) -> int:
    """Return the size of the files, or raise if copies of them do not fit into the folder."""
    size = sum(path.stat().st_size for path in files)
    if size > (free := shutil.disk_usage(folder).free):
        raise FramedexError(f"{folder}: the copies need {decimal(size)}, and {decimal(free)} is free. Make room.")
    return size


def point_to(index: Path, generation: Path) -> None:
    """Make a generation the current one, with its tables and its manifest at `INDEX/<name>`."""
    generations = generations_in(index)
    for entry in index.iterdir():
        if not entry.is_symlink():  # A copy of the index has a plain folder or file where a link was.
            _remove_duplicates(entry, [each if entry.name == CURRENT else each / entry.name for each in generations])
    for entry in (index / name for name in (CURRENT, *(path.name for path in generation.iterdir()))):
        if entry.exists() and not entry.is_symlink():
            aside = entry.rename(entry.with_name(f"{entry.name}.kept-{uuid4().hex[:8]}"))
            _log.warning("%s held something that is not the index's own, which is now in %s.", entry, aside.name)
    link = index / f".{CURRENT}"
    link.unlink(missing_ok=True)
    try:
        link.symlink_to(Path(generation.parent.name, generation.name))
        for name in (path.name for path in generation.iterdir() if not os.path.lexists(index / path.name)):
            (index / name).symlink_to(f"{CURRENT}/{name}")
        link.replace(index / CURRENT)
    except OSError as error:
        if error.errno in _DISK_IS_FULL:
            raise
        _point_without_links(index, generation)


def _point_without_links(index: Path, generation: Path) -> None:
    """Without `current` the newest generation counts. Other programs get copies of its tables."""
    for entry in filter(is_our_link, index.iterdir()):
        entry.unlink()
    tables = [path for path in own_files(generation) if path.suffix == ".parquet" and path.parents[1] == generation]
    public = [generation / MANIFEST, *(path for path in tables if path.parent.name not in ("mining", DUPLICATES))]
    link_or_copy({index / path.relative_to(generation): path for path in public}, quietly=True)


def _remove_duplicates(path: Path, originals: list[Path]) -> None:
    """Delete those files at or under `path` that one of the `originals` has too, and the folders that this empties."""
    if not any(original.exists() for original in originals):
        return
    if path.is_symlink() or not path.is_dir():
        if is_duplicate(path, originals) or _is_link_as_text(path):
            path.unlink()
        return
    for inner in path.iterdir():
        _remove_duplicates(inner, [original / inner.name for original in originals])
    with suppress(OSError):  # The user has put something there.
        path.rmdir()


def _is_link_as_text(path: Path) -> bool:
    """Some programs unpack a link as a small file that holds its target."""
    is_small = path.is_file() and path.stat().st_size < 256
    return is_small and bool(re.fullmatch(rb"current/[^/\n]+|generations/\d+", path.read_bytes()))
