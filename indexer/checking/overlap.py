"""Finding videos that are both in the training split and held out."""

from collections.abc import Iterator

import polars as pl

from indexer.errors import Problem
from indexer.index import Index

_KIND = "train_test_overlap"


def overlaps_within(index: Index, dataset: str) -> Iterator[Problem]:
    """Yield a problem for each sequence that is on both a train list and a test list.

    Lists of single frames do not count, since they divide sequences on purpose.
    """
    lists = index.table("splits", dataset).filter(pl.col("frame").is_null())
    named = pl.concat(rows.select("sequence", "split") for rows in (index.table("sequences", dataset), lists))
    sides = {side: pl.col("split").filter(pl.col("split").str.contains(f"(?i)^{side}")) for side in ("train", "test")}
    both = named.group_by("sequence").agg(**{side: names.min() for side, names in sides.items()}).drop_nulls()
    for sequence, train, test in both.collect().iter_rows():
        message = f"it is in both {train} and {test}; take it off one list"
        yield Problem(sequence, None, None, _KIND, "warning", message)


def overlaps_across(overlaps: pl.DataFrame, dataset: str) -> Iterator[Problem]:
    """Yield the dataset's rows of `indexer.splits.overlaps` as problems."""
    for _, sequence, twin in overlaps.filter(dataset=dataset).iter_rows():
        message = f"its footage is held out as {twin}, so training leaves it out"
        yield Problem(sequence, None, None, _KIND, "warning", message)
