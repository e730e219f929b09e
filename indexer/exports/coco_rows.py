"""The rows that a COCO export holds, a few sequences at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from indexer.errors import FramedexError
from indexer.index import Index
from indexer.schema import TABLES
from indexer.splits import ALL, Members, members_of, require_known

_ROWS_PER_BATCH = 2**16
_FRAME, _TRACK = ["sequence", "frame"], ["sequence", "track"]


class Batch(NamedTuple):
    """Rows of one dataset. Each has an `id`: its place, from 1, in the whole index's table."""

    dataset: str
    sequences: pl.DataFrame
    frames: pl.DataFrame
    tracks: pl.DataFrame
    boxes: pl.DataFrame


class Selection:
    """What the SQL query, the datasets and the splits all name. `missing_frames` counts those not on disk."""

    def __init__(
        self, index: Index, sql: str | None, datasets: Sequence[str], splits: Sequence[str], keeps_missing: bool
    ) -> None:
        self._index, self._keeps_missing, self.missing_frames = index, keeps_missing, 0
        for name in datasets:
            index.table("sequences", name)  # Refuses an unknown name.
        self._named = None if sql is None else _keys(index.sql(sql))
        named = index.datasets if self._named is None else self._named["dataset"].unique().to_list()
        self.datasets = [name for name in index.datasets if name in named and name in (datasets or named)]
        require_known(index, self.datasets, splits)
        self._members = members_of(index, dict.fromkeys(self.datasets, list(splits) or [ALL]), training=True)

    def batches(self) -> Iterator[Batch]:
        earlier: Counter[str] = Counter()
        for dataset in self._index.datasets:
            if dataset in self.datasets:
                yield from self._batches_of(dataset, earlier)
            for table in Batch._fields[1:]:
                earlier[table] += self._index.table(table, dataset).select(pl.len()).collect().item()

    def _batches_of(self, dataset: str, earlier: Counter[str]) -> Iterator[Batch]:
        named = None if self._named is None else self._named.filter(dataset=dataset).drop("dataset")
        for spans in _spans(self._index, dataset):
            tables = (
                self._index.table(table, dataset)
                .select(TABLES[table].names)  # An own column could have the name of one of COCO's.
                .slice(start, length)
                .collect()
                .with_columns(id=pl.int_range(pl.len()) + (earlier[table] + start + 1))
                for table, (start, length) in spans.items()
            )
            # In COCO only a video ties frames together, so a snippet with one labelled frame counts as one.
            is_video = pl.col("is_video") | (pl.col("num_frames") > 1)
            batch = Batch(dataset, next(tables).with_columns(is_video), *tables)
            batch = _in_splits(batch, self._members[dataset], spans)
            batch = batch if named is None else _in_query(batch, named)
            self.missing_frames += len(batch.frames.filter(exists=False))
            yield _pruned(batch if self._keeps_missing else batch._replace(frames=batch.frames.filter("exists")))


def _keys(result: pl.DataFrame) -> pl.DataFrame:
    types = {"dataset": pl.String, "sequence": pl.String, "track": pl.Int64, "frame": pl.Int32}
    keys = result.select(name for name in types if name in result.columns)
    if keys.columns[:2] != ["dataset", "sequence"]:
        raise FramedexError(
            f"The query returns {', '.join(result.columns)}. "
            "It must return dataset and sequence, and may return track and frame."
        )
    for column in keys:
        is_text = types[column.name] is pl.String
        if column.has_nulls() or not (column.dtype == pl.String if is_text else column.dtype.is_integer()):
            kind = "text" if is_text else "whole numbers"
            raise FramedexError(f"The query's column {column.name} must hold {kind} and no null. Select it as stored.")
    return keys.select(column.cast(types[column.name], strict=False) for column in keys)


def _spans(index: Index, dataset: str) -> Iterator[dict[str, tuple[int, int]]]:
    """Yield each batch's (first row, length) in each table. All tables keep the order of the sequences."""
    boxes = index.table("tracks", dataset).group_by("sequence").agg(boxes=pl.col("num_boxes").sum())
    sizes = (
        index.table("sequences", dataset)
        .select(TABLES["sequences"].names)
        .join(boxes, on="sequence", how="left", maintain_order="left")
        .select(sequences=pl.lit(1), frames="num_frames", tracks="num_tracks", boxes=pl.col("boxes").fill_null(0))
        .cast(pl.Int64)
        .group_by(batch=(pl.col("frames") + pl.col("boxes")).cum_sum() // _ROWS_PER_BATCH, maintain_order=True)
        .sum()
        .drop("batch")
    )
    starts: Counter[str] = Counter()
    for lengths in sizes.collect().iter_rows(named=True):
        yield {table: (starts[table], length) for table, length in lengths.items()}
        starts.update(lengths)


def _in_splits(batch: Batch, members: Members, spans: dict[str, tuple[int, int]]) -> Batch:
    (sequence, sequences), (frame, frames) = spans["sequences"], spans["frames"]
    chosen = np.repeat(members.sequences[sequence : sequence + sequences], batch.sequences["num_frames"].to_numpy())
    if members.frames is not None:
        chosen &= members.frames[frame : frame + frames]
    return batch._replace(frames=batch.frames.filter(chosen))


def _in_query(batch: Batch, named: pl.DataFrame) -> Batch:
    named = _among(named, batch.sequences, ["sequence"])
    if "track" not in named.columns:
        return batch._replace(frames=_among(batch.frames, named, named.columns))
    boxes = _among(batch.boxes, named, named.columns)
    return batch._replace(frames=_among(batch.frames, boxes, _FRAME), boxes=boxes)


def _pruned(batch: Batch) -> Batch:
    """Return the batch without the boxes and sequences whose frames are all left out."""
    boxes = _among(batch.boxes, batch.frames, _FRAME)
    return batch._replace(
        sequences=_among(batch.sequences, batch.frames, ["sequence"]),
        tracks=_among(batch.tracks, boxes.filter("valid"), _TRACK),
        boxes=boxes,
    )


def _among(rows: pl.DataFrame, others: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    return rows.join(others.select(key), on=key, how="semi", maintain_order="left")
