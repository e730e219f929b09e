"""Asking a mining questions: the table `neighbours`, and live searches."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from indexer.errors import FramedexError
from indexer.mining.forest import Forest
from indexer.mining.store import KEY, KEY_TYPES, TRACK, Mined
from indexer.tables import Tables

_FAR_END = {name: f"neighbour_{name}" for name in KEY}
_PAIRS = pl.Schema({**KEY_TYPES, **{_FAR_END[name]: KEY_TYPES[name] for name in KEY}, "distance": pl.Float32()})
_PAIRS_AT_ONCE = 2**19

_forests = WeakKeyDictionary[Tables, tuple[pl.DataFrame, Forest]]()


def mined_table(index: Tables, name: str, dataset: str | None) -> pl.LazyFrame:
    mined = Mined(index, None if dataset is None else [dataset])
    # Neighbours reach into every mined dataset, so all of those have to be unchanged.
    table = _pairs(Mined(index)) if name == "neighbours" else mined.scan(name)
    return table if dataset is None else table.filter(dataset=dataset)


def _pairs(mined: Mined) -> pl.LazyFrame:
    """Return the table `neighbours`, made as it is read, since it may have hundreds of millions of rows.

    A filter on the item's own columns skips the other items.
    """

    def batches(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        near = items = mined.items()
        # Polars applies the limit first and the filter to what it leaves, so a filter cannot skip items then.
        if predicate is not None and limit is None and set(predicate.meta.root_names()) <= set(KEY):
            near = items.filter(predicate)
        far = items.select(KEY).rename(_FAR_END)
        for part in near.iter_slices(max(_PAIRS_AT_ONCE // mined.neighbours.shape[1], 1)):
            numbers = part["item"].to_numpy()
            found = mined.neighbours[numbers]
            real = found >= 0
            pairs = part.select(KEY)[real.nonzero()[0]].hstack(far[found[real]])
            pairs = pairs.with_columns(distance=pl.Series(mined.distances[numbers][real]))
            if limit is not None:
                pairs, limit = pairs.head(limit), max(limit - len(pairs), 0)
            pairs = pairs if predicate is None else pairs.filter(predicate)
            yield pairs if columns is None else pairs.select(columns)
            if limit == 0:
                return

    return register_io_source(batches, schema=_PAIRS)


def nearest_tracks(index: Tables, dataset: str, sequence: str, track: int, frame: int, k: int) -> pl.DataFrame:
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    Mined(index, [dataset])  # Refuses a dataset that was left out.
    items, forest = _items_and_forest(index)
    own = (pl.col("dataset") == dataset) & (pl.col("sequence") == sequence) & (pl.col("track") == track)
    if (candidates := items.filter(own)).is_empty():
        raise FramedexError(
            f"Track {track} of {dataset}'s {sequence!r} has no item. The table `items` lists the mined tracks."
        )
    item = candidates["item"][int(np.abs(candidates["frame"].to_numpy().astype(np.int64) - frame).argmin())]
    count = 4 * k + len(candidates)
    while True:
        found, distances = forest.nearest(item, min(count, len(items)))
        rows = items[found].select(*KEY, distance=pl.Series(distances, dtype=pl.Float32))
        rows = rows.filter(~own).unique(TRACK, keep="first", maintain_order=True)
        if len(rows) >= k or count >= len(items):
            return rows.head(k)
        count *= 4


def _items_and_forest(index: Tables) -> tuple[pl.DataFrame, Forest]:
    if index not in _forests:
        mined = Mined(index)
        _forests[index] = mined.items(), mined.forest()
    return _forests[index]
