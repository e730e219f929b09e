"""Embeddings that the user brings in a Parquet file or a Polars frame."""

import logging
from pathlib import Path

import numpy as np
import polars as pl

from indexer.errors import FramedexError
from indexer.index import Index
from indexer.mining.items import spread
from indexer.mining.store import KEY, KEY_TYPES

Supplied = str | Path | pl.DataFrame | pl.LazyFrame

_REMEDY = "Give one row per box: dataset, sequence, track, frame, and embedding as a list of numbers of one length."

_log = logging.getLogger("framedex")


def source_name(given: Supplied) -> str:
    """Return what messages call these embeddings."""
    return str(given) if isinstance(given, str | Path) else f"the {type(given).__name__} of embeddings"


def read_embeddings(
    given: Supplied, index: Index, boxes: pl.LazyFrame, per_track: int | None
) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the items, chosen among the `boxes` that have a row in `given`, and their embeddings (N, D)."""
    name = source_name(given)
    try:
        rows = _rows(given).with_row_index()
        keys = _checked_keys(name, rows, index)
        items = spread(boxes.join(keys.lazy(), on=KEY, maintain_order="left"), per_track).collect()
        if items.is_empty():
            raise FramedexError(f"{name}: no row names a visible box of the chosen datasets and splits. {_REMEDY}")
        chosen = rows.filter(pl.col("index").is_in(items["index"].implode()))
        vectors = chosen.select(pl.col("embedding").cast(pl.List(pl.Float32))).collect(engine="streaming").to_series()
    except (pl.exceptions.PolarsError, OSError) as error:
        raise FramedexError(f"{name}: {str(error).splitlines()[0]}. {_REMEDY}") from None
    lengths = vectors.list.len().fill_null(0).unique().sort().to_list()
    if len(lengths) > 1 or lengths == [0]:
        raise FramedexError(f"{name}: the embeddings have {lengths[0]} to {lengths[-1]} numbers. {_REMEDY}")
    return items.drop("index"), vectors.list.to_array(lengths[0]).to_numpy()[items["index"].rank("ordinal") - 1]


def _rows(given: Supplied) -> pl.LazyFrame:
    """Return the needed columns, in an order that is the same each time that they are read."""
    if isinstance(given, pl.DataFrame | pl.LazyFrame):
        # A query with a join or a grouping may order its rows differently in each run, so it runs only once.
        return given.lazy().select(*KEY, "embedding").collect().lazy()
    if not isinstance(given, str | Path):
        raise TypeError(f"embeddings must be a path, or a Polars DataFrame or LazyFrame, not {type(given).__name__}")
    if not (path := Path(given).expanduser()).is_file():
        raise FramedexError(f"{given}: there is no such file. Give a Parquet file of embeddings.")
    return pl.scan_parquet(path, glob=False, hive_partitioning=False).select(*KEY, "embedding")


def _checked_keys(name: str, rows: pl.LazyFrame, index: Index) -> pl.DataFrame:
    schema = rows.collect_schema()
    if not (schema["track"].is_integer() and schema["frame"].is_integer() and schema["embedding"].is_nested()):
        raise FramedexError(f"{name}: track and frame must be integers, and embedding a list. {_REMEDY}")
    keys = rows.select("index", *KEY).cast(KEY_TYPES).collect()
    if len(repeated := keys.select(KEY).filter(pl.struct(KEY).is_duplicated())):
        raise FramedexError(f"{name}: {repeated.row(0, named=True)} has several rows. {_REMEDY}")
    if len(unknown := keys.lazy().select(KEY).join(index.boxes, on=KEY, how="anti", maintain_order="left").collect()):
        message = "%s: %d rows name no box of the index, such as %s. `frame` counts from 0."
        _log.warning(message, name, len(unknown), unknown.row(0, named=True))
    return keys
