"""Values for `Facts.footage_name` that several formats share."""

import polars as pl

# For sequences whose names start with the id of the YouTube video that they were cut from.
BY_YOUTUBE_ID = "youtube:" + pl.col("sequence").str.extract(r"^([\w-]{11})(?:$|[_+])")


def by_published_name(format: str) -> pl.Expr:
    """Name footage by its sequence, for a format whose publisher gives each video a name of its own."""
    return pl.concat_str(pl.lit(format), "sequence", "num_frames", separator=":")
