"""Evaluating `where`. Polars runs here, once, and never per sample."""

from collections.abc import Callable, Iterable
from functools import cache, partial

import numpy as np
import polars as pl

from indexer.errors import FramedexError
from indexer.index import Index
from indexer.store.writer import ROWS_PER_GROUP


def column_tables(table: Callable[[str], pl.LazyFrame], *names: str) -> dict[str, str]:
    """Return, for each column of the named tables, the first of them that has it."""
    tables: dict[str, str] = {}
    for name in names:
        tables |= {column: name for column in table(name).collect_schema() if column not in tables}
    return tables


def passing_boxes(index: Index, dataset: str, where: pl.Expr) -> np.ndarray:
    """Return one flag per row of the dataset's `boxes` table. Null counts as false, as in a Polars filter.

    Polars would read ahead by hundreds of megabytes, in every rank at once. So it only gets the whole table for an
    expression that compares rows with one another.
    """
    table = cache(partial(index.table, dataset=dataset))  # Every piece reuses the same scans.
    tables = column_tables(table, "boxes", "frames", "tracks", "sequences")
    schema = {column: table(name).collect_schema()[column] for column, name in tables.items()}
    joined = {column: tables[column] for column in where.meta.root_names() if tables.get(column, "boxes") != "boxes"}
    # Boxes come track by track, and tracks and frames sequence by sequence.
    track_stops = table("tracks").select("num_boxes").collect().to_series().to_numpy().cumsum(dtype=np.int64)
    num_tracks, num_frames = table("sequences").select("num_tracks", "num_frames").collect().to_numpy().T
    sequence_of_track, first_rows = np.arange(len(num_tracks)).repeat(num_tracks), num_frames.cumsum() - num_frames

    passes = np.empty(track_stops.max(initial=0), bool)
    at_once = ROWS_PER_GROUP if _is_row_by_row(where, schema) else len(passes) + 1
    for start in range(0, max(len(passes), 1), at_once):
        piece = table("boxes").slice(start, at_once)
        for column, name in joined.items():
            rows = np.arange(len(track_stops)).repeat(np.diff(track_stops.clip(start, start + at_once), prepend=start))
            rows = rows if name == "tracks" else sequence_of_track[rows]
            rows = first_rows[rows] + piece.select("frame").collect()["frame"].to_numpy() if name == "frames" else rows
            piece = piece.with_columns(_cells(table(name).select(column), rows))
        passes[start : start + at_once] = passing(piece, where, "box", also=tables)
    return passes


def _cells(column: pl.LazyFrame, rows: np.ndarray) -> pl.Series:
    low, high = (rows.min(), rows.max() + 1) if len(rows) else (0, 0)
    return column.slice(low, high - low).collect().to_series().gather(rows - low)


def passing(rows: pl.LazyFrame, where: pl.Expr, noun: str, also: Iterable[str] = ()) -> np.ndarray:
    """Return one flag per row. `also` names further columns that `where` could have used."""
    try:
        passes = rows.with_columns(passes=where.fill_null(False)).select("passes").collect(engine="streaming")
    except pl.exceptions.PolarsError as error:
        raise failure_of("where", error, [*rows.collect_schema(), *also]) from None
    if passes["passes"].dtype != pl.Boolean:
        raise FramedexError(f"where must be true or false for each {noun}, but it gives {passes['passes'].dtype}.")
    return passes["passes"].to_numpy()


def failure_of(argument: str, error: Exception, columns: Iterable[str]) -> FramedexError:
    """Return the error for a user's expression. Polars would list only the columns that it was handed."""
    cause = str(error).splitlines()[0].partition("; valid columns")[0]
    return FramedexError(f"{argument} failed: {cause}. It can use: {', '.join(dict.fromkeys(columns))}.")


def _is_row_by_row(where: pl.Expr, schema: dict[str, pl.DataType]) -> bool:
    try:
        return where.meta.is_row_separable(schema=schema)
    except pl.exceptions.PolarsError:  # Evaluating it names the fault.
        return False
