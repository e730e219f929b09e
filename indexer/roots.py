"""Datasets that have moved since they were indexed."""

import shlex
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from indexer.addresses import ABSOLUTE, is_address
from indexer.errors import FramedexError
from indexer.media import bucket, zips
from indexer.media.disk import archive_of
from indexer.tables import Tables


def require_roots(index: Tables, datasets: Iterable[str]) -> None:
    """Raise if a dataset's root is missing or empty: one error now, rather than one for each frame."""
    if lost := [name for name in datasets if is_lost(index, name)]:
        faults = " ".join(f"{index.roots[name]}: the root of {name} is missing or empty." for name in lost)
        flags = " ".join(f"--root {shlex.quote(f'{name}=NEW_ROOT')}" for name in lost)
        raise FramedexError(
            f"{faults} If it has moved, give {flags}, or in Python "
            f'indexer.open(path, roots={{"{lost[0]}": NEW_ROOT}}), or build again from there.'
        )


def is_lost(index: Tables, dataset: str) -> bool:
    """Return whether the dataset's root is missing or empty, and its frames' paths depend on it."""
    frames, root = index.table("frames", dataset), index.roots[dataset]
    try:
        if _has_files(root):
            return False
    except OSError as error:
        raise FramedexError(f"{root}: the root of {dataset} cannot be listed ({error.strerror}). Mend that.") from None
    return not frames.select(pl.col("path").str.contains(ABSOLUTE).all()).collect().item()


def _has_files(root: Path) -> bool:
    if is_address(root):
        is_in_zip = ".zip/" in f"{root}/".lower() and zips.exists(archive_of(f"{root}/"))
        return is_in_zip or not bucket.is_empty(str(root))
    return zips.exists(root) if zips.zip_around(f"{root}/") else root.is_dir() and any(root.iterdir())
