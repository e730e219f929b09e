"""`indexer.duplicates`, and taking back what it found."""

import logging
from pathlib import Path

import polars as pl

from indexer.arguments import as_index
from indexer.errors import FramedexError
from indexer.footage import footage_numbers
from indexer.index import Index, reopened
from indexer.matching.record import (
    NAMES,
    ONE,
    OTHER,
    PAIR,
    Record,
    has_duplicates,
    lower_first,
    read_duplicates,
    renewed,
    swapped,
    write_duplicates,
)
from indexer.matching.search import Search
from indexer.parallel import open_pool
from indexer.pool import Pool
from indexer.schema import DUPLICATES
from indexer.splits import sequence_splits
from indexer.store.checksums import DamagedIndex, discard
from indexer.store.generations import next_generation

_log = logging.getLogger("framedex")


def duplicates(index: str | Path | Index, *, workers: int | None = None, progress: bool = False) -> pl.DataFrame:
    """Find the same footage under two names, also where it was resized, recompressed or trimmed.

    Each pair is a row: `dataset`, `sequence` and `split`, the same three with `other_` in front, `leak`, a `frame` and
    an `other_frame` that show the same picture, an estimate of the `shared_frames`, and a `score` of up to 1.
    In a leak the other sequence is held out and the first is not. Leaks come first.

    The pairs are stored in a new generation, so open the index again: training and the hard negatives then treat each
    as one footage. An index that cannot be written gives a warning and the same rows.
    """
    index = as_index(index)
    with open_pool(workers, None, ()) as pool:
        found = Search(index, pool, progress).run()
        try:
            with next_generation(index.path) as draft:
                earlier = _earlier(draft.folder)
                record = _joined(found, earlier, index, pool)
                draft.is_wanted = earlier is None or not record.equals(earlier)
                write_duplicates(draft.folder, record)
        except FramedexError as error:
            _log.warning("The duplicates are not stored, so training does not leave them out. %s", error)
            record = _joined(found, _earlier(index.generation), index, pool)
    return described(index, record.pairs)


def reject_duplicates(index: str | Path | Index, pairs: pl.DataFrame) -> Index:
    """Say that some rows of `duplicates` are different footage, and return the index without them.

    Only the four columns of names are read, and their two sides may be in either order. No later search pairs them.
    """
    if not isinstance(pairs, pl.DataFrame):
        raise TypeError(f"pairs must be a Polars DataFrame, as `indexer.duplicates` gives, not {type(pairs).__name__}")
    index = as_index(index)
    if missing := [name for name in PAIR if name not in pairs.columns]:
        raise FramedexError(f"The pairs lack {', '.join(missing)}. Give rows of `indexer.duplicates`.")
    pairs = lower_first(pairs.select(PAIR).cast(NAMES).fill_null(""))
    with next_generation(index.path) as draft:
        record = read_duplicates(draft.folder)
        if len(unknown := pairs.join(pl.concat([record.pairs.select(PAIR), record.rejected]), PAIR, "anti")):
            names = "{}/{} and {}/{}".format(*unknown.row(0))
            raise FramedexError(f"{index.path} does not pair {names}. `framedex duplicates` lists its pairs.")
        write_duplicates(draft.folder, record._replace(rejected=pl.concat([record.rejected, pairs])).tidied())
    index = reopened(index)
    _warn_if_still_joined(index, pairs)
    return index


def forget_duplicates(index: str | Path | Index) -> Index:
    """Take out all that `duplicates` stored, and which pairs were rejected. Return the index without them."""
    index = as_index(index)
    with next_generation(index.path) as draft:
        draft.is_wanted = has_duplicates(draft.folder)
        discard(draft.folder, draft.folder / DUPLICATES)
    return reopened(index)


def described(index: Index, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return stored pairs as `duplicates` does."""
    splits = pl.concat(sequence_splits(index, name).select(*ONE, "split", "held_out") for name in index.datasets)
    pairs = pairs.join(splits, ONE).join(splits.rename(lambda name: f"other_{name}"), OTHER)
    is_backwards = pl.col("held_out") & ~pl.col("other_held_out")
    pairs = pl.concat([pairs.filter(~is_backwards), swapped(pairs.filter(is_backwards))])
    pairs = pairs.with_columns(leak=pl.col("held_out") != pl.col("other_held_out"))
    pairs = pairs.sort(~pl.col("leak"), pl.col("split").eq_missing(pl.col("other_split")), *PAIR)
    return pairs.select(*ONE, "split", *OTHER, "other_split", "leak", "frame", "other_frame", "shared_frames", "score")


def _earlier(generation: Path) -> Record | None:
    try:
        return read_duplicates(generation) if has_duplicates(generation) else None
    except DamagedIndex as error:
        _log.warning("%s %s, so any pairs that you rejected have to be rejected again.", error.path.name, error.fault)
        return None


def _joined(found: Record, earlier: Record | None, index: Index, pool: Pool) -> Record:
    """Earlier pairs stay while their pictures are unchanged, so that a disk that is away opens no leak."""
    earlier = earlier or Record()
    for dataset in index.datasets:
        earlier = renewed(earlier, index, dataset, pool)
    return Record(*map(pl.concat, zip(found, earlier, strict=True))).tidied()


def _warn_if_still_joined(index: Index, pairs: pl.DataFrame) -> None:
    numbers = pl.concat(
        index.table("sequences", name).select(ONE).collect().with_columns(footage=own)
        for name, own in footage_numbers(index).items()
    )
    others = numbers.rename(dict(zip(ONE, OTHER, strict=True)))
    if len(joined := pairs.join(numbers, ONE).join(others, [*OTHER, "footage"])):
        message = "%s/%s and %s/%s are still one footage, through a file, a name or a third sequence that they share."
        _log.warning(message, *joined.select(PAIR).row(0))
