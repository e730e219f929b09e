"""Videos that would be both trained and tested on."""

from collections.abc import Iterator

import polars as pl

from indexer.errors import Problem
from indexer.index import Index

_KIND = "train_test_overlap"
# Formats whose publishers give each video a name of its own. In a user's folders, two may share one by chance.
_UNIQUELY_NAMED = ("lasot", "got10k", "davis", "youtube-vos", "imagenet-vid")
_NAMED_BY_YOUTUBE_ID = ("trackingnet", "youtube-bb")
_YOUTUBE_ID = r"^([\w-]{11})(?:$|[_+])"


def overlaps_within(index: Index, dataset: str) -> Iterator[Problem]:
    """Lists of single frames do not count: CO3D divides its sequences on purpose."""
    lists = index.table("splits", dataset).filter(pl.col("frame").is_null())
    named = pl.concat(rows.select("sequence", "split") for rows in (index.table("sequences", dataset), lists))
    sides = {side: pl.col("split").filter(pl.col("split").str.contains(f"(?i)^{side}")) for side in ("train", "test")}
    both = named.group_by("sequence").agg(**{side: names.min() for side, names in sides.items()}).drop_nulls()
    for sequence, train, test in both.collect().iter_rows():
        message = f"it is in both {train} and {test}; take it off one list"
        yield Problem(sequence, None, None, _KIND, "warning", message)


def overlaps_across(index: Index, dataset: str, others: list[str]) -> Iterator[Problem]:
    """The dataset's training sequences that one of the others holds for testing."""
    if not others:
        return
    training = _identities(index, dataset, ~pl.col("split").is_in(["val", "test"]).fill_null(False))
    testing = pl.concat(_identities(index, other, pl.col("split") == "test") for other in others)
    twin = pl.concat_str("sequence_right", pl.lit(" of "), "dataset_right").min()
    for sequence, name in training.join(testing, on="identity").group_by("sequence").agg(twin).collect().iter_rows():
        message = f"it is the same video as the test sequence {name}; leave it out of training"
        yield Problem(sequence, None, None, _KIND, "warning", message)


def _identities(index: Index, dataset: str, chosen: pl.Expr) -> pl.LazyFrame:
    """`dataset`, `sequence` and `identity`: texts that two sequences share only if they show one video."""
    format, path = index.manifest[dataset].format, pl.col("path")
    identities = [pl.when(path.str.starts_with("/")).then(path).otherwise(f"{index.roots[dataset].resolve()}/" + path)]
    if format in _UNIQUELY_NAMED:
        identities.append(pl.concat_str(pl.lit(format), "sequence", "num_frames", separator=":"))
    if format in _NAMED_BY_YOUTUBE_ID:
        identities.append("youtube:" + pl.col("sequence").str.extract(_YOUTUBE_ID))
    first_frames = index.table("frames", dataset).filter(frame=0).select("sequence", "path")
    rows = index.table("sequences", dataset).filter(chosen).join(first_frames, on="sequence")
    return pl.concat(rows.select("dataset", "sequence", identity=identity) for identity in identities)
