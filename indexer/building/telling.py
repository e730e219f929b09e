"""What a build says at its end: what it understood of each dataset, and what it passed over."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath

import polars as pl

from indexer import summary
from indexer.readers.passed_over import passed_over
from indexer.store.checksums import DamagedIndex
from indexer.tables import Tables

REPORT = logging.getLogger("framedex.build")

_FILES_NAMED = 6


def tell_what_was_understood(index: Tables, dataset: str) -> None:
    if REPORT.isEnabledFor(logging.INFO):
        for line in _understood(index, dataset):
            REPORT.info("%s", line)


def tell_what_was_passed_over(index: Tables, dataset: str) -> None:
    recorded = index.manifest[dataset]
    if "file" in recorded.options or "in_memory" in recorded.options:  # The user said which labels to read.
        return
    if paths := passed_over(index.roots[dataset], recorded.format, partial(_unread, index, dataset)):
        named = ", ".join(paths[:_FILES_NAMED]) + " and more" * (len(paths) > _FILES_NAMED)
        REPORT.warning("  %s passed over these annotation files: %s", dataset, named)


def _understood(index: Tables, dataset: str) -> list[str]:
    counts = summary.counts(index, dataset)
    total, format = counts.total, index.manifest[dataset].format
    sizes = _counted(total.sequences, "sequence"), _counted(total.frames, "frame"), _counted(total.boxes, "box", "es")
    splits = ", ".join(f"{each.sequences:,} {split or 'without a split'}" for split, each in counts.splits.items())
    lines = [
        f"{dataset}: {', '.join(sizes)}, {_counted(total.problems, 'problem')}",
        f"  read as {format}: {_counted(_rows(index, 'tracks', dataset), 'track')}; sequences: {splits}",
    ]
    for table in index.manifest[dataset].attachments:
        lines.append(f"  {_counted(_rows(index, table, dataset), 'frame')} with {table}")
    return lines


def _rows(index: Tables, table: str, dataset: str) -> int:
    return index.table(table, dataset).select(pl.len()).collect().item()


def _counted(count: int, noun: str, plural_ending: str = "s") -> str:
    return f"{count:,} {noun}{plural_ending * (count != 1)}"


def _unread(index: Tables, dataset: str, paths: list[str]) -> list[str]:
    """Return those of the paths in the dataset's root that no dataset of the index has read."""
    root, path = index.roots[dataset], pl.col("path")
    unread = pl.LazyFrame({"own": paths}).with_columns(path=f"{root}/" + pl.col("own"))
    for name in index.datasets:
        other = index.roots[name]
        if root.is_relative_to(other) or other.is_relative_to(root):
            absolute = pl.when(path.str.starts_with("/")).then(path).otherwise(f"{other}/" + path)
            with suppress(DamagedIndex):  # That is another dataset's, and no reason to fail a finished build.
                read = index.table("inputs", name).filter(kind="file").select(path=absolute)
                unread = unread.join(read, "path", "anti", maintain_order="left")
    left = unread.collect()["own"].to_list()
    if index.manifest[dataset].options["splits"]:  # The other splits' files, of the same kinds, were not asked for.
        suffixes = index.table("inputs", dataset).filter(kind="file").select(path.str.extract(r"(\.\w+)$").unique())
        skipped = set(suffixes.collect()["path"])
        return [each for each in left if PurePosixPath(each).suffix not in skipped]
    return left
