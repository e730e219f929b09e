"""`indexer.build`."""

import logging
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from indexer.attaching import CANDIDATES, attach
from indexer.errors import FramedexError
from indexer.index import Index
from indexer.parallel import worker_count
from indexer.readers import locate
from indexer.reading import read_dataset
from indexer.source import Source
from indexer.store.generations import next_generation

SourceLike = str | Path | Source

_log = logging.getLogger("framedex")


def build(
    path: str | Path,
    sources: SourceLike | Iterable[SourceLike],
    *,
    splits: str | Iterable[str] = (),
    workers: int | None = None,
    progress: bool = False,
) -> Index:
    """Add the sources to the index at `path`, or refresh them, and leave its other datasets as they are.

    A source is a `Source`, a path, or a string such as "lasot:/data/lasot" or "mine=lasot:/data/mine".
    `splits` keeps only those splits or lists. A faulty sequence becomes a row in `problems`. A source with
    nothing readable raises `FramedexError`, and the index stays as it was.
    """
    located = [locate(source) for source in ([sources] if isinstance(sources, SourceLike) else sources)]
    if not located:
        raise FramedexError("There is nothing to index. Give at least one source.")
    attached = [source for source in located if source.format == CANDIDATES]
    located = [source for source in located if source.format != CANDIDATES]
    for name, count in Counter(source.name for source in located).items():
        if count > 1:
            raise FramedexError(f"{count} sources are named {name}. Name each one, as NAME=FORMAT:PATH.")
    if splits and not located:
        raise FramedexError("Candidates follow their LaSOT dataset's sequences. Give the splits when you build that.")
    wanted = [splits] if isinstance(splits, str) else list(splits)

    with next_generation(Path(path)) as draft:
        before = dict(draft.datasets)
        for source in located:
            if (old := draft.datasets.get(source.name)) and old.root != str(source.root):
                _log.warning("%s now comes from %s in place of %s.", source.name, source.root, old.root)
            draft.drop(source.name)
            draft.datasets[source.name] = read_dataset(source, wanted, draft.folder, worker_count(workers), progress)
        attach(draft, attached, before)
    index = Index(path)
    _warn_of_unused_splits(index, [source.name for source in located], wanted)
    return index


def _warn_of_unused_splits(index: Index, datasets: list[str], wanted: list[str]) -> None:
    """A misspelt name beside a right one would otherwise leave data out in silence."""
    if not wanted:
        return
    named = pl.concat(
        index.table(table, name).select("split") for table in ("sequences", "splits") for name in datasets
    )
    if unused := sorted(set(wanted) - set(named.unique().collect()["split"])):
        _log.warning("No sequence of %s is in the split %s.", ", ".join(datasets), " or ".join(unused))
