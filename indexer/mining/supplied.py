"""Embeddings that the user brings in a Parquet file."""

import logging
from pathlib import Path

import numpy as np
import polars as pl

from indexer.errors import FramedexError
from indexer.index import Index
from indexer.mining.items import spread
from indexer.mining.store import KEY, KEY_TYPES

_REMEDY = "Give one row per box: dataset, sequence, track, frame, and embedding as a list of numbers of one length."

_log = logging.getLogger("framedex")


def read_embeddings(
    path: Path, index: Index, boxes: pl.LazyFrame, per_track: int | None
) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the items, chosen among the `boxes` that the file has a row for, and their embeddings (N, D)."""
    if not path.is_file():
        raise FramedexError(f"{path}: there is no such file. Give a Parquet file of embeddings.")
    try:
        file = pl.scan_parquet(path, glob=False, hive_partitioning=False).select(*KEY, "embedding").with_row_index()
        keys = _checked_keys(path, file, index)
        items = spread(boxes.join(keys.lazy(), on=KEY, maintain_order="left"), per_track).collect()
        if items.is_empty():
            raise FramedexError(f"{path}: no row names a visible box of the chosen datasets and splits. {_REMEDY}")
        chosen = file.filter(pl.col("index").is_in(items["index"].implode()))
        vectors = chosen.select(pl.col("embedding").cast(pl.List(pl.Float32))).collect(engine="streaming").to_series()
    except (pl.exceptions.PolarsError, OSError) as error:
        raise FramedexError(f"{path}: {str(error).splitlines()[0]}. {_REMEDY}") from None
    lengths = vectors.list.len().fill_null(0).unique().sort().to_list()
    if len(lengths) > 1 or lengths == [0]:
        raise FramedexError(f"{path}: the embeddings have {lengths[0]} to {lengths[-1]} numbers. {_REMEDY}")
    return items.drop("index"), vectors.list.to_array(lengths[0]).to_numpy()[items["index"].rank("ordinal") - 1]


def _checked_keys(path: Path, file: pl.LazyFrame, index: Index) -> pl.DataFrame:
    schema = file.collect_schema()
    if not (schema["track"].is_integer() and schema["frame"].is_integer() and schema["embedding"].is_nested()):
        raise FramedexError(f"{path}: track and frame must be integers, and embedding a list. {_REMEDY}")
    keys = file.select("index", *KEY).cast(KEY_TYPES).collect()
    if len(repeated := keys.select(KEY).filter(pl.struct(KEY).is_duplicated())):
        raise FramedexError(f"{path}: {repeated.row(0, named=True)} has several rows. {_REMEDY}")
    if len(unknown := keys.lazy().select(KEY).join(index.boxes, on=KEY, how="anti", maintain_order="left").collect()):
        message = "%s: %d rows name no box of the index, such as %s. `frame` counts from 0."
        _log.warning(message, path, len(unknown), unknown.row(0, named=True))
    return keys
