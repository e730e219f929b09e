"""Asking a mining questions: the table `neighbours`, and live searches."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from indexer.errors import FramedexError
from indexer.index import Index
from indexer.mining.forest import Forest
from indexer.mining.store import KEY, KEY_TYPES, TRACK, Mined

_FAR_END = {name: f"neighbour_{name}" for name in KEY}
_PAIRS = pl.Schema({**KEY_TYPES, **{_FAR_END[name]: KEY_TYPES[name] for name in KEY}, "distance": pl.Float32()})
_PAIRS_AT_ONCE = 2**19


def mined_table(index: Index, name: str, dataset: str | None) -> pl.LazyFrame:
    mined = Mined(index, None if dataset is None else [dataset])
    # Neighbours reach into every mined dataset, so all of those have to be unchanged.
    table = _pairs(Mined(index)) if name == "neighbours" else mined.scan(name)
    return table if dataset is None else table.filter(dataset=dataset)


def _pairs(mined: Mined) -> pl.LazyFrame:
    """Named as they are read, since there may be hundreds of millions. A filter on the near end skips the rest."""

    def batches(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        near = items = mined.items()
        if predicate is not None and set(predicate.meta.root_names()) <= set(KEY):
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


def nearest_tracks(index: Index, dataset: str, sequence: str, track: int, frame: int, k: int) -> pl.DataFrame:
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    Mined(index, [dataset])  # Refuses a dataset that was left out.
    items, forest = _opened(index)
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


@lru_cache(maxsize=2)
def _opened(index: Index) -> tuple[pl.DataFrame, Forest]:
    mined = Mined(index)
    return mined.items(), mined.forest()
