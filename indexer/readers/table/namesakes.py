"""Telling apart different sequences that have the same name in two splits."""

import polars as pl

from indexer.parsing.split_names import split_named


def told_apart(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows with such sequences renamed to `<split>/<name>`.

    One video whose frames are dealt out to several splits keeps its name, so that none of it is trained on. It takes
    evidence to divide a name: the splits share no file, and each has its own video, its own folder of that name, or
    its own image for one frame.
    """
    places = {name: split_named(name) or name for name in rows["split"].drop_nulls().unique()}
    if len(set(places.values())) < 2:
        return rows
    place, sequence = pl.col("split").replace_strict(places, default=None).alias("place"), pl.col("sequence")
    in_both = rows.with_columns(place).drop_nulls("place").filter(pl.col("place").n_unique().over("sequence") > 1)

    def is_in_two_splits(key: pl.Expr) -> pl.Expr:
        return pl.struct(key, "place").n_unique() > key.n_unique()

    file, folder = pl.col("path").str.extract("([^/]*)$"), pl.col("path").str.extract("^(.*)/")
    has_own_folders = (folder.str.extract("([^/]*)$") == sequence).fill_null(False).all() & ~is_in_two_splits(folder)
    differs = pl.col("in_video").any() | has_own_folders | is_in_two_splits(pl.coalesce("frame", file))
    names = in_both.group_by("sequence").agg(differs=differs & ~is_in_two_splits(pl.col("path"))).filter("differs")
    renamed = pl.when(sequence.is_in(names["sequence"].implode())).then(place + "/" + sequence)
    return rows.with_columns(sequence=pl.coalesce(renamed, sequence))
