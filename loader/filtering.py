"""Evaluating `where`. Polars runs here, once, and never per sample."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from indexer import FramedexError, Index
from indexer.store.writer import ROWS_PER_GROUP


def passing_boxes(index: Index, dataset: str, where: pl.Expr) -> np.ndarray:
    """One flag per row of the dataset's `boxes` table. Null counts as false, as in a Polars filter.

    Polars would read ahead by hundreds of megabytes, in every rank at once. So it only gets the whole table for an
    expression that compares rows with one another.
    """
    boxes = index.table("boxes", dataset)
    tracks = index.table("tracks", dataset).select("category", "num_boxes").collect()
    track_stops = tracks["num_boxes"].to_numpy().cumsum(dtype=np.int64)  # Boxes come track by track.
    passes = np.empty(track_stops.max(initial=0), bool)
    is_row_by_row = _is_row_by_row(where, {**boxes.collect_schema(), "category": pl.String()})
    at_once = ROWS_PER_GROUP if is_row_by_row else len(passes) + 1
    for start in range(0, max(len(passes), 1), at_once):
        piece = boxes.slice(start, at_once)
        if "category" in where.meta.root_names():
            counts = np.diff(track_stops.clip(start, start + at_once), prepend=start)
            piece = piece.with_columns(category=np.arange(len(counts), dtype=np.uint32).repeat(counts))
            piece = piece.with_columns(pl.lit(tracks["category"]).gather(pl.col("category")))
        passes[start : start + at_once] = passing(piece, where, "box", also=["category"])
    return passes


def passing(rows: pl.LazyFrame, where: pl.Expr, noun: str, also: Iterable[str] = ()) -> np.ndarray:
    """One flag per row. `also` names further columns that `where` could have used."""
    try:
        passes = rows.with_columns(passes=where.fill_null(False)).select("passes").collect(engine="streaming")
    except pl.exceptions.PolarsError as error:
        columns = ", ".join(dict.fromkeys([*rows.collect_schema(), *also]))
        raise FramedexError(f"where failed: {str(error).splitlines()[0]}. It can use: {columns}.") from None
    if passes["passes"].dtype != pl.Boolean:
        raise FramedexError(f"where must be true or false for each {noun}, but it gives {passes['passes'].dtype}.")
    return passes["passes"].to_numpy()


def _is_row_by_row(where: pl.Expr, schema: dict[str, pl.DataType]) -> bool:
    try:
        return where.meta.is_row_separable(schema=schema)
    except pl.exceptions.PolarsError:  # Evaluating it names the fault.
        return False
