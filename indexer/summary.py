"""Counts that summarise an index. Only `sequences`, `tracks` and `problems` are read, never the large `boxes`."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from indexer.mining.store import Mined, is_mined
from indexer.tables import Tables

_SPLIT_ORDER = {"train": 0, "val": 1, "test": 2}


@dataclass(frozen=True)
class Counts:
    """The size of a dataset or a split.

    `visible_share` is the share of the boxes that are `visible`, from 0 to 1, or None without boxes.
    """

    sequences: int
    frames: int
    boxes: int
    visible_share: float | None
    problems: int


@dataclass(frozen=True)
class DatasetCounts:
    """A problem that belongs to no indexed sequence has no split, and counts in `total` alone."""

    name: str
    total: Counts
    splits: dict[str | None, Counts]


@dataclass(frozen=True)
class ProblemKind:
    kind: str
    severity: str
    count: int
    example: str


def counts(index: Tables, dataset: str) -> DatasetCounts:
    tracks, problems = index.table("tracks", dataset), index.table("problems", dataset)
    boxes = tracks.group_by("sequence").agg(pl.col("num_boxes", "num_visible").cast(pl.Int64).sum())
    sequences = (
        index.table("sequences", dataset)
        .select("sequence", "split", pl.col("num_frames").cast(pl.Int64))
        .join(boxes, on="sequence", how="left")
        .join(problems.group_by("sequence").len("problems"), on="sequence", how="left")
        .collect()
    )
    splits = {split: _add_up(rows, int(rows["problems"].sum())) for (split,), rows in sequences.group_by("split")}
    order = sorted(splits, key=lambda split: (_SPLIT_ORDER.get(split, len(_SPLIT_ORDER)), split or ""))
    total = _add_up(sequences, problems.select(pl.len()).collect().item())
    return DatasetCounts(dataset, total, {split: splits[split] for split in order})


def _add_up(sequences: pl.DataFrame, problems: int) -> Counts:
    frames, boxes, visible = sequences.select("num_frames", "num_boxes", "num_visible").sum().row(0)
    return Counts(len(sequences), frames, boxes, visible / boxes if boxes else None, problems)


def boxes_per_category(index: Tables) -> dict[str | None, int]:
    """Return each category's number of boxes in all datasets, the largest first.

    None stands for the tracks without a category.
    """
    totals = index.table("tracks").group_by("category").agg(pl.col("num_boxes").cast(pl.Int64).sum())
    return dict(totals.sort("num_boxes", "category", descending=[True, False]).collect().iter_rows())


def problem_kinds(index: Tables, datasets: Collection[str]) -> list[ProblemKind]:
    """Return the datasets' problems by kind: errors before warnings, and then the commonest first."""
    place = pl.concat_str(pl.coalesce("path", "sequence"), "line", separator=", line ", ignore_nulls=True)
    example = pl.concat_str("dataset", place.replace("", None), "message", separator=": ", ignore_nulls=True)
    kinds = (
        index.table("problems")
        .filter(pl.col("dataset").is_in(list(datasets)))
        .with_columns(example=example)
        .group_by("kind", "severity")
        .agg(pl.len().alias("count"), pl.col("example").first())
        .sort("severity", "count", "kind", descending=[False, True, False])
    )
    return [ProblemKind(**row) for row in kinds.collect().iter_rows(named=True)]


@dataclass(frozen=True)
class PackSummary:
    dataset: str
    files: int
    shards: int
    bytes: int


def packs(index: Tables) -> list[PackSummary]:
    """Return the size of each dataset's pack, if it has one."""
    totals = index.table("packed").group_by("dataset").agg(pl.len(), pl.col("file").n_unique(), pl.col("length").sum())
    return [PackSummary(*row) for row in totals.sort("dataset").collect().iter_rows()]


@dataclass(frozen=True)
class MiningSummary:
    """`source` says what made the embeddings, and `stale` are the datasets that have changed since."""

    items: int
    datasets: list[str]
    source: str
    has_features: bool
    stale: list[str]


def mining(index: Tables) -> MiningSummary | None:
    """Describe the index's mining, if it has one."""
    if not is_mined(index):
        return None
    record = Mined(index, datasets=[]).record
    stale = record.changed(index, record.digests)
    return MiningSummary(record.count, list(record.digests), record.source, record.has_features, stale)
