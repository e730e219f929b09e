"""Evaluating the loader's `weights`. Polars runs here, once, and never per sample."""

from typing import NamedTuple

import numpy as np
import polars as pl

from indexer import FramedexError, Index
from indexer.filtering import column_tables, failure_of


class Weights(NamedTuple):
    """Each track's weight, and that of each sequence without any. It is NaN if it is null or was not chosen."""

    of_tracks: np.ndarray
    of_trackless: np.ndarray  # one for every sequence


def evaluate(index: Index, dataset: str, weights: pl.Expr, chosen: np.ndarray, has_box: np.ndarray) -> Weights:
    """Return one dataset's weights. `chosen` flags its sequences, and `has_box` the tracks that the choice keeps.

    The expression sees those tracks apart from the rest, so that a count or a mean in it is over what is trained on.
    """
    tracks, sequences = (index.table(name, dataset) for name in ("tracks", "sequences"))
    tables = column_tables(lambda name: index.table(name, dataset), "tracks", "sequences")
    num_tracks = sequences.select("num_tracks").collect().to_series().to_numpy()
    # A sequence without tracks has one row, which holds only its own columns.
    sequence = np.arange(len(num_tracks)).repeat(num_tracks.clip(1))
    is_track, is_kept = num_tracks[sequence] > 0, np.zeros(len(sequence), bool)
    is_kept[is_track] = has_box
    track = pl.Series(is_track.cumsum() - 1).set(pl.Series(~is_track), None)

    def cells(name: str) -> pl.Series:
        if tables[name] == "sequences":
            return sequences.select(name).collect().to_series().gather(sequence)
        own = tracks.select(name).collect().to_series().gather(track)
        if is_track.all() or name not in ("dataset", "sequence", "category"):
            return own
        return own.zip_with(pl.Series(is_track), sequences.select(name).collect().to_series().gather(sequence))

    # Any other name is left for Polars to refuse. A pattern or selector names no column, and so gets them all.
    named = [name for name in tables if name in weights.meta.root_names()]
    rows = pl.DataFrame([cells(name) for name in named or tables])
    values = np.full(len(sequence), np.nan)
    for group in (is_kept, chosen[sequence] & ~is_kept):
        if group.any():
            values[group] = _numbers(rows.filter(group), weights, list(tables))
    # Only ratios matter. A power of two changes none of them, and keeps sums from overflowing.
    values = np.ldexp(values, -np.frexp(np.abs(values[np.isfinite(values)]).max(initial=0))[1])
    of_trackless = np.full(len(num_tracks), np.nan)
    of_trackless[sequence[~is_track]] = values[~is_track]
    return Weights(values[is_track], of_trackless)


def _numbers(rows: pl.DataFrame, weights: pl.Expr, columns: list[str]) -> np.ndarray:
    try:
        values = rows.with_columns(weights=weights)["weights"]
    except pl.exceptions.PolarsError as error:
        raise failure_of("weights", error, columns) from None
    if not (values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null)):
        raise FramedexError(f"weights must be a number for each track, but it gives {values.dtype}.")
    return values.cast(pl.Float64).to_numpy()
