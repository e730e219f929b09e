"""The pairs that an index has stored, and the files that they rest on."""

import logging
from pathlib import Path
from typing import NamedTuple

import polars as pl

from indexer.media.video_names import FRAME_NAME
from indexer.originals import STAMPS, find_changes
from indexer.pool import Pool
from indexer.schema import DUPLICATES
from indexer.store.checksums import discard, is_expected, verified
from indexer.tables import Tables

ONE, OTHER = ["dataset", "sequence"], ["other_dataset", "other_sequence"]
PAIR = ONE + OTHER

NAMES = pl.Schema(dict.fromkeys(PAIR, pl.String))
PAIRS = pl.Schema(
    [*NAMES.items(), *dict.fromkeys(["frame", "other_frame", "shared_frames"], pl.Int32).items(), ("score", pl.Float64)]
)
EVIDENCE = pl.Schema([("dataset", pl.String), ("sequence", pl.String), ("frame", pl.Int32), *STAMPS.items()])

_log = logging.getLogger("framedex")


class Record(NamedTuple):
    """What `duplicates` has found. In each pair, the lower name comes first.

    Attributes:
        pairs: The pairs, each with a frame that both show.
        evidence: A stamp of each frame that proved a pair. It is null where the file could not be read again.
        rejected: The names of the pairs that the user says are different footage.
    """

    pairs: pl.DataFrame = PAIRS.to_frame()
    evidence: pl.DataFrame = EVIDENCE.to_frame()
    rejected: pl.DataFrame = NAMES.to_frame()

    def equals(self, other: "Record") -> bool:
        return all(ours.equals(theirs) for ours, theirs in zip(self, other, strict=True))

    def tidied(self) -> "Record":
        """Return it in order, with the first of any rows that repeat, and without rejected pairs or idle evidence."""
        pairs = self.pairs.unique(PAIR, keep="first").join(self.rejected, PAIR, "anti").sort(PAIR)
        paired = pl.concat([pairs.select(ONE), swapped(pairs).select(ONE)])
        evidence = self.evidence.unique([*ONE, "frame"], keep="first").join(paired, ONE, "semi")
        return Record(pairs, evidence.sort(*ONE, "frame"), self.rejected.unique().sort(PAIR))


def has_duplicates(generation: Path) -> bool:
    return is_expected(generation, _path(generation, "pairs"))


def read_duplicates(generation: Path) -> Record:
    return Record(*(_read(generation, name) for name in Record._fields)) if has_duplicates(generation) else Record()


def read_pairs(index: Tables) -> pl.DataFrame:
    """Return the stored pairs among the index's datasets."""
    pairs = _read(index.generation, "pairs") if has_duplicates(index.generation) else PAIRS.to_frame()
    return pairs.filter(pl.col("dataset").is_in(index.datasets), pl.col("other_dataset").is_in(index.datasets))


def write_duplicates(draft: Path, record: Record) -> None:
    discard(draft, draft / DUPLICATES)
    (draft / DUPLICATES).mkdir()
    for name, rows in record._asdict().items():
        rows.write_parquet(_path(draft, name))


def swapped(pairs: pl.DataFrame) -> pl.DataFrame:
    """Return the pairs with their two sides exchanged."""
    names = {name: name.removeprefix("other_") for name in pairs.columns if name.startswith("other_")}
    return pairs.rename(names | {own: other for other, own in names.items()}).select(pairs.columns)


def lower_first(pairs: pl.DataFrame) -> pl.DataFrame:
    dataset, sequence, other_dataset, other_sequence = map(pl.col, PAIR)
    is_lower = (dataset < other_dataset) | ((dataset == other_dataset) & (sequence < other_sequence))
    return pl.concat([pairs.filter(is_lower), swapped(pairs.filter(~is_lower))])


def renewed(record: Record, index: Tables, dataset: str, pool: Pool, thorough: bool = False) -> Record:
    """Return the record without the dataset's sequences in which most of the evidence has changed or is gone."""
    own = record.evidence.filter(dataset=dataset)
    if own.is_empty():
        return record
    frames = index.table("frames", dataset).filter(pl.col("sequence").is_in(own["sequence"].implode()))
    places = frames.select("sequence", FRAME_NAME, now="frame").unique(["sequence", "path"], keep="first").collect()
    own = own.join(places, ["sequence", "path"], "left")
    stamps = own.drop_nulls(["now", "size"]).select(STAMPS.names()).unique("path")
    changes = find_changes(index, dataset, stamps, pool, thorough)
    is_lost = pl.col("now").is_null() | pl.col("path").is_in(changes.changed)
    stale = own.filter(is_lost.mean().over(ONE) > 0.5).select(ONE).unique()  # One mended frame must open no leak.
    if len(stale):
        message = "Duplicates in %s whose pictures have changed are forgotten: %d. `framedex duplicates` looks again."
        _log.warning(message, dataset, len(stale))
    own, pairs = own.filter(~is_lost).join(stale, ONE, "anti").update(changes.touched, on="path"), record.pairs
    for _ in range(2):  # once for each side
        moved = pairs.join(stale, ONE, "anti").join(own.select(*ONE, "frame", "now"), [*ONE, "frame"], "left")
        pairs = swapped(moved.with_columns(frame=pl.coalesce("now", "frame")).drop("now"))
    own = own.with_columns(frame="now").drop("now")
    return Record(
        pairs, pl.concat([record.evidence.filter(pl.col("dataset") != dataset), own]), record.rejected
    ).tidied()


def _path(generation: Path, name: str) -> Path:
    return generation / DUPLICATES / f"{name}.parquet"


def _read(generation: Path, name: str) -> pl.DataFrame:
    return pl.read_parquet(verified(generation, _path(generation, name)), glob=False)
