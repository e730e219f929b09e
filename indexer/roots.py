"""Datasets that have moved since they were indexed."""

import shlex
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from indexer.errors import FramedexError
from indexer.index import Index


def reopened(index: Index) -> Index:
    """The newest generation, with the roots that the user gave for those datasets that it still has."""
    newest = Index(index.path)
    for name, root in index.roots.items():
        if name in newest.roots and root != Path(index.manifest[name].root):
            newest.roots[name] = root
    return newest


def require_roots(index: Index, datasets: Iterable[str]) -> None:
    """One error now, rather than one for each frame."""
    if lost := [name for name in datasets if _is_lost(index, name)]:
        faults = " ".join(f"{index.roots[name]}: the root of {name} is missing or empty." for name in lost)
        flags = " ".join(f"--root {shlex.quote(f'{name}=NEW_ROOT')}" for name in lost)
        raise FramedexError(
            f"{faults} If it has moved, give {flags}, or in Python "
            f'indexer.open(path, roots={{"{lost[0]}": NEW_ROOT}}), or build again from there.'
        )


def _is_lost(index: Index, dataset: str) -> bool:
    frames, root = index.table("frames", dataset), index.roots[dataset]
    try:
        if root.is_dir() and any(root.iterdir()):
            return False
    except OSError as error:
        raise FramedexError(f"{root}: the root of {dataset} cannot be listed ({error.strerror}). Mend that.") from None
    return not frames.select(pl.col("path").str.starts_with("/").all()).collect().item()
