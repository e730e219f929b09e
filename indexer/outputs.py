"""The one rule for files written outside an index: framedex overwrites only what it wrote itself."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import polars as pl

from indexer.errors import FramedexError
from indexer.index import Index
from indexer.store.layout import is_generation

# What framedex writes near the start or the end of an export, a sheet and a page.
EXPORTED, DRAWN, _PAGE_TITLE = "Exported by framedex", "Drawn by framedex", " · framedex</title>"
_SIGNED_WITHIN_BYTES = 2**12


def require_writable(out: Path, index: Index, force: bool) -> None:
    """Raise unless `out` is new, or is an earlier output.

    `force` allows any other file, but never one of an index or of its datasets.
    """
    if out.exists() and not out.is_file():
        raise FramedexError(
            f"{out}: it cannot be written, since it is not a regular file. Give the name of the file to write."
        )
    is_foreign = out.exists() and not is_own_output(out)
    if any(map(is_generation, out.resolve().parents)) or (is_foreign and _lies_in(out, index.path)):
        raise FramedexError(f"{out}: this belongs to an index, and is never overwritten. Give another path.")
    for name in index.datasets:
        if (is_foreign and _lies_in(out, index.roots[name])) or _is_named(out, index, name):
            raise FramedexError(f"{out}: this belongs to {name}, and is never overwritten. Give another path.")
    if is_foreign and not force:
        raise FramedexError(f"{out} exists, and framedex did not write it. Give another path, or --force.")


@contextmanager
def replacing(out: Path, index: Index, force: bool) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `out` if the block succeeds. The arguments are `require_writable`'s."""
    try:
        require_writable(out, index, force)
        out = out.resolve()
        out.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            draft = out.with_name(f".{uuid4().hex}.partial")
            file = stack.enter_context(draft.open("xb"))
            stack.callback(draft.unlink, missing_ok=True)
            yield file
            file.flush()
            os.fsync(file.fileno())
            draft.replace(out)
    except OSError as error:
        raise FramedexError(f"{out}: it cannot be written ({error}). Free some space or give another path.") from None


def is_own_output(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_SIGNED_WITHIN_BYTES)
        file.seek(max(path.stat().st_size - _SIGNED_WITHIN_BYTES, 0))
        ends = start + file.read()
    return any(signature.encode() in ends for signature in (EXPORTED, DRAWN, _PAGE_TITLE))


def _lies_in(path: Path, folder: Path) -> bool:
    """Return whether the path is inside the folder, either as it is written or with its links followed."""
    spelled = Path(os.path.normpath(path.absolute()))
    return any(parent.resolve() == folder.resolve() for parent in (*spelled.parents, *path.resolve().parents))


def _is_named(out: Path, index: Index, dataset: str) -> bool:
    """Return whether the dataset's tables name this file, wherever it lies and even if it is missing."""
    root = index.roots[dataset]
    if not out.exists() and not _lies_in(out, root):
        return False
    inputs = index.table("inputs", dataset).filter(kind="file").select("path")
    named = (index.table(table, dataset).select(path=column) for table, column in index.file_columns(dataset))
    paths = pl.concat([inputs, *named])
    names = {out.name, out.resolve().name}
    alike = paths.filter(pl.any_horizontal(pl.col("path").str.ends_with(name) for name in names))
    return any((root / path).resolve() == out.resolve() for path in alike.unique().collect(engine="streaming")["path"])
