"""Which boxes are mined."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from indexer.errors import FramedexError
from indexer.filtering import passing_boxes
from indexer.index import FIRST_ROW, Index
from indexer.mining.store import BOX, KEY, TRACK
from indexer.schema import Slot
from indexer.splits import ALL, members_of, require_known
from indexer.store.mapped import MappedTable
from indexer.store.writer import array_path

_REQUIRED = Slot.VISIBLE | Slot.ON_DISK | Slot.IN_IMAGE


def usable_boxes(index: Index, datasets: list[str], splits: list[str], where: pl.Expr | str | None) -> pl.LazyFrame:
    """Return the boxes that may be items, in the tables' order. No `splits` means all."""
    sequences, where = _sequences_in(index, datasets, splits), _as_expression(where)
    boxes = pl.concat(
        index.table("boxes", name).select(*KEY, *BOX).filter(_usable(index, name, where)) for name in datasets
    )
    return boxes.join(sequences, on=["dataset", "sequence"], how="semi", maintain_order="left")


def spread(boxes: pl.LazyFrame, per_track: int | None) -> pl.LazyFrame:
    """Cut each track into `per_track` equal runs of boxes, and keep the middle box of each. None keeps all."""
    if per_track is None:
        return boxes
    position, count = pl.int_range(pl.len()), pl.len().cast(pl.Int64)

    def middles_before(position: pl.Expr) -> pl.Expr:
        return (2 * position * per_track + count - 1) // (2 * count)

    return boxes.filter((middles_before(position + 1) > middles_before(position)).over(TRACK))


def frame_rows(index: Index, datasets: Iterable[str], items: pl.DataFrame) -> np.ndarray:
    """Return each item's row in a `FrameStore` of these datasets."""
    sequences = pl.concat(index.table("sequences", name) for name in datasets)
    starts = sequences.select("dataset", "sequence", start=FIRST_ROW)
    joined = items.lazy().join(starts, on=["dataset", "sequence"], maintain_order="left")
    return joined.select(pl.col("start") + pl.col("frame")).collect().to_series().to_numpy()


def _as_expression(where: pl.Expr | str | None) -> pl.Expr | None:
    if where is None or isinstance(where, pl.Expr):
        return where
    if not isinstance(where, str):
        raise TypeError(f"where must be a Polars expression or a condition in SQL, not {where!r}")
    try:
        return pl.sql_expr(where)
    except pl.exceptions.PolarsError as error:
        remedy = "Give a condition in SQL, such as: x2 - x1 > 32 AND category = 'cat'"
        raise FramedexError(f"where cannot be read ({str(error).splitlines()[0]}). {remedy}") from None


def _usable(index: Index, dataset: str, where: pl.Expr | None) -> pl.Expr:
    """Return a filter on the dataset's `boxes` that keeps those that can be mined."""
    slots = MappedTable([array_path(index.generation, "slots", dataset)])
    usable = slots.holds(lambda flags: flags & (_REQUIRED | Slot.CROWD) == _REQUIRED, "flags")
    usable = usable[slots.holds(lambda flags: flags & Slot.ANNOTATED > 0, "flags")]
    return pl.lit(pl.Series(usable if where is None else usable & passing_boxes(index, dataset, where)))


def _sequences_in(index: Index, datasets: list[str], splits: list[str]) -> pl.LazyFrame:
    require_known(index, datasets, splits)
    members = members_of(index, dict.fromkeys(datasets, splits or [ALL]), training=True)
    return pl.concat(index.table("sequences", name).filter(pl.Series(own.sequences)) for name, own in members.items())
