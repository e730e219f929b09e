"""Embeddings and features that the user brings: in a Parquet file, a Polars frame, or arrays."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from indexer.errors import FramedexError
from indexer.index import Index
from indexer.mining.items import spread
from indexer.mining.jitter import JITTERS, ious_with
from indexer.mining.publishing import Features
from indexer.mining.store import BOX, KEY, KEY_TYPES
from indexer.mining.work import Work

Table = str | Path | pl.DataFrame | pl.LazyFrame
Array = Any  # of NumPy or torch, which is not imported for this

_NUMBERS_AT_ONCE = 2**22

_log = logging.getLogger("framedex")


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or hasattr(value, "detach")


class Supplied:
    """Rows that name boxes: those of `items`, or of a table of `embeddings`. Each array has one row for each."""

    def __init__(
        self, items: Table | None, embeddings: Table | Array | None, features: Array | None, jittered: Array | None
    ) -> None:
        self._is_table = embeddings is not None and not is_array(embeddings)
        kinds = "a path, a Polars DataFrame or LazyFrame"
        if self._is_table and not isinstance(embeddings, Table):
            raise TypeError(f"embeddings must be an array, a tensor, {kinds}, not {type(embeddings).__name__}")
        if items is not None and not isinstance(items, Table):
            raise TypeError(f"items must be {kinds}, not {type(items).__name__}")
        if self._is_table == (items is not None):
            raise FramedexError(
                "A file or frame of embeddings names its own boxes. Leave out `items`, or give an array in memory."
                if self._is_table
                else "Arrays need `items`: a frame with the dataset, sequence, track and frame of each of their rows."
            )
        self._table, noun = (embeddings, "embeddings") if self._is_table else (items, "items")
        is_file = isinstance(self._table, str | Path)
        self._name = str(self._table) if is_file else f"the {type(self._table).__name__} of {noun}"
        self.source = self._name if self._is_table else "the array of embeddings"
        self._embeddings, self._features, self._jittered = None if self._is_table else embeddings, features, jittered

    def choose(self, index: Index, boxes: pl.LazyFrame, per_track: int | None) -> pl.DataFrame:
        """Return the items, chosen among the `boxes` that have a row. That row's number is their column `row`."""
        try:
            self._rows = self._read().with_row_index("row")
            keys = self._checked_keys(index)
        except (pl.exceptions.PolarsError, OSError) as error:
            raise self._wrong(str(error).splitlines()[0]) from None
        _check_shape("embeddings", self._embeddings, len(keys), "D")
        _check_shape("features", self._features, len(keys), JITTERS, "C", "h", "w")
        _check_shape("jitter", self._jittered, len(keys), JITTERS, 4)
        items = spread(boxes.join(keys.lazy(), on=KEY, maintain_order="left"), per_track).collect()
        if items.is_empty():
            raise self._wrong("no row names a visible box of the chosen datasets and splits")
        return items

    def embeddings(self, items: pl.DataFrame) -> np.ndarray:
        """Return the items' embeddings (N, D)."""
        if not self._is_table:
            return _taken(self._embeddings, items["row"].to_numpy())
        chosen = self._rows.filter(pl.col("row").is_in(items["row"].implode()))
        try:
            lists = chosen.select(pl.col("embedding").cast(pl.List(pl.Float32))).collect(engine="streaming").to_series()
        except (pl.exceptions.PolarsError, OSError) as error:
            raise self._wrong(str(error).splitlines()[0]) from None
        lengths = lists.list.len().fill_null(0).unique().sort().to_list()
        if len(lengths) > 1 or lengths == [0]:
            raise self._wrong(f"the embeddings have {lengths[0]} to {lengths[-1]} numbers")
        vectors, places = np.empty((len(items), lengths[0]), np.float32), np.argsort(items["row"].to_numpy())
        for part in _parts(vectors):
            vectors[places[part]] = lists[part].list.to_array(lengths[0]).to_numpy()
        return vectors

    def features(self, items: pl.DataFrame, work: Work) -> Features | None:
        """Copy the items' features, if any were given, into the work folder. They may be larger than memory."""
        if self._features is None:
            return None
        rows = items["row"].to_numpy()
        copies = _taken(self._jittered, rows)
        is_box = np.isfinite(copies).all(axis=2) & (copies[..., 2:] >= copies[..., :2]).all(axis=2)
        _require(is_box.all(axis=1), rows, "jitter", "no box", "Give x1, y1, x2 and y2, in the frame's pixels")
        (pooled,) = work.arrays("supplied", supplied_features=((len(rows), *self._features.shape[1:]), np.float16))
        for part in _parts(pooled):
            values = _taken(self._features, rows[part])
            fits = (np.abs(values) <= np.finfo(np.float16).max).all(axis=(1, 2, 3, 4))
            _require(fits, rows[part], "features", "NaN or too large for float16", "Scale them down")
            pooled[part] = values
        return Features(pooled, copies, ious_with(items.select(BOX).to_numpy(), copies))

    def _read(self) -> pl.LazyFrame:
        """Return the needed columns, in an order that is the same each time that they are read."""
        columns = [*KEY, "embedding"] if self._is_table else KEY
        if isinstance(self._table, pl.DataFrame | pl.LazyFrame):
            # A query with a join or a grouping may order its rows differently in each run, so it runs only once.
            return self._table.lazy().select(columns).collect().lazy()
        if not (path := Path(self._name).expanduser()).is_file():
            raise FramedexError(f"{self._name}: there is no such file. Give a Parquet file.")
        return pl.scan_parquet(path, glob=False, hive_partitioning=False).select(columns)

    def _checked_keys(self, index: Index) -> pl.DataFrame:
        schema = self._rows.collect_schema()
        if not (schema["track"].is_integer() and schema["frame"].is_integer()):
            raise self._wrong("track and frame must be integers")
        if self._is_table and not schema["embedding"].is_nested():
            raise self._wrong("embedding must be a list")
        keys = self._rows.select("row", *KEY).cast(KEY_TYPES).collect()
        if len(repeated := keys.select(KEY).filter(pl.struct(KEY).is_duplicated())):
            raise self._wrong(f"{repeated.row(0, named=True)} has several rows")
        unknown = keys.lazy().select(KEY).join(index.boxes, on=KEY, how="anti", maintain_order="left").collect()
        if len(unknown):
            message = "%s: %d rows name no box of the index, such as %s. `frame` counts from 0."
            _log.warning(message, self._name, len(unknown), unknown.row(0, named=True))
        return keys

    def _wrong(self, cause: str) -> FramedexError:
        embedding = ", and embedding as a list of numbers of one length" * self._is_table
        return FramedexError(f"{self._name}: {cause}. Give one row per box: {', '.join(KEY)}{embedding}.")


def _check_shape(name: str, array: Array | None, *wanted: int | str) -> None:
    """Raise unless the array holds numbers and has this shape, in which a letter stands for any size."""
    if array is None:
        return
    shape = tuple(array.shape)
    fits = (size > 0 if isinstance(each, str) else size == each for size, each in zip(shape, wanted, strict=False))
    if len(shape) != len(wanted) or not all(fits):
        expected = ", ".join(map(str, wanted))
        raise FramedexError(f"The array `{name}` has the shape {shape}. Give ({expected}), with a row for each item.")
    if isinstance(array, np.ndarray) and array.dtype.kind not in "fiub":
        raise FramedexError(f"The array `{name}` holds {array.dtype}. Give real numbers.")


def _require(is_sound: np.ndarray, rows: np.ndarray, name: str, fault: str, remedy: str) -> None:
    if not is_sound.all():
        raise FramedexError(f"Row {rows[is_sound.argmin()]} of the array `{name}` is {fault}. {remedy}.")


def _taken(array: Array, rows: np.ndarray) -> np.ndarray:
    """Return a float32 copy of these rows."""
    rows = rows.astype(np.int64)
    if isinstance(array, np.ndarray):
        return np.ascontiguousarray(array[rows], np.float32)
    return array.detach()[rows].cpu().float().contiguous().numpy()


def _parts(array: np.ndarray) -> list[slice]:
    size = max(_NUMBERS_AT_ONCE // math.prod(array.shape[1:]), 1)
    return [slice(start, start + size) for start in range(0, len(array), size)]
