"""`indexer.build`."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import polars as pl

from indexer.arguments import as_list
from indexer.building.attaching import CANDIDATES, attach
from indexer.building.reading import read_dataset
from indexer.building.refreshing import is_up_to_date, recorded_source
from indexer.checking.ledger import has_findings
from indexer.errors import FramedexError
from indexer.index import Index
from indexer.packing.pack import set_pack_aside
from indexer.packing.reading import shard_folder
from indexer.parallel import Pool, open_pool
from indexer.readers import Located, locate
from indexer.source import Source
from indexer.store.generations import Draft, next_generation, prune_generations
from indexer.store.manifest import Dataset

SourceLike = str | Path | Source | pl.DataFrame
Request = tuple[Located, list[str]]  # a source, and the splits wanted from it

_log = logging.getLogger("framedex")


def build(
    path: str | Path,
    sources: SourceLike | Iterable[SourceLike] | None = None,
    *,
    splits: str | Iterable[str] = (),
    force: bool = False,
    remove: str | Iterable[str] = (),
    prune: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Index:
    """Add the sources to the index at `path`, or refresh them, and leave its other datasets as they are.

    A source is a `Source`, a path, a DataFrame, or a string such as "lasot:/data/lasot" or "mine=lasot:/data/mine".
    `splits` keeps only those splits or lists. A faulty sequence becomes a row in `problems`. A source with
    nothing readable raises `FramedexError`, and the index stays as it was.

    A dataset whose files and options are unchanged is not read again, unless `force` is set. `remove` takes
    datasets out, and `prune` then deletes the old generations. With neither and no sources, all are refreshed.
    `ray` is the HOST:PORT of a Ray cluster to read on, in place of this machine's cores.
    """
    path, wanted, removed = Path(path), as_list(splits), as_list(remove)
    if sources is not None:
        requests = _requested([sources] if isinstance(sources, SourceLike) else list(sources), wanted)
    elif wanted:
        raise FramedexError("Splits choose from a source. Give the source too.")
    else:
        recorded = Index(path).manifest  # It has to exist.
        requests = [] if removed or prune else _recorded(recorded)

    if requests or removed:
        roots = [source.root for source, _ in requests if source.format != CANDIDATES]
        with open_pool(workers, ray, roots) as pool, next_generation(path) as draft:
            _remove(draft, removed)
            has_read = _read(draft, requests, force, pool, progress)
            if not draft.datasets:
                raise FramedexError(f"{path}: an index needs at least one dataset. To be rid of it, delete its folder.")
            draft.is_wanted = has_read or bool(removed)
    if prune:
        _log.info("Old generations deleted: %d.", prune_generations(path))
    index = Index(path)
    _warn_of_unused_splits(index, [source.name for source, _ in requests if source.format != CANDIDATES], wanted)
    return index


def _requested(sources: list[SourceLike], splits: list[str]) -> list[Request]:
    located = [locate(source) for source in sources]
    if not located:
        raise FramedexError("There is nothing to index. Give at least one source.")
    names = Counter(source.name for source in located if source.format != CANDIDATES)
    for name, count in names.items():
        if count > 1:
            raise FramedexError(f"{count} sources are named {name}. Name each one, as NAME=FORMAT:PATH.")
    if not names and (splits or any(source.lists for source in located)):
        raise FramedexError("Candidates follow their LaSOT dataset. Give splits and lists when you build that.")
    return [(replace(source, lists={}) if source.format == CANDIDATES else source, splits) for source in located]


def _recorded(datasets: dict[str, Dataset]) -> list[Request]:
    requests = []
    for name, dataset in datasets.items():
        if dataset.options.get("in_memory"):
            _log.info("%s came from a DataFrame, and stays as it is.", name)
        else:
            source, splits = recorded_source(name, dataset)
            requests.append((locate(source), splits))
    return requests


def _remove(draft: Draft, names: list[str]) -> None:
    for name in names:
        if name not in draft.datasets:
            raise FramedexError(f"There is no dataset {name!r} to remove. The index has: {', '.join(draft.datasets)}.")
        draft.drop(name)
        shutil.rmtree(shard_folder(draft.folder, name), ignore_errors=True)


def _read(draft: Draft, requests: list[Request], force: bool, pool: Pool, progress: bool) -> bool:
    """Returns whether anything was read."""
    before, attached = dict(draft.datasets), [source for source, _ in requests if source.format == CANDIDATES]
    has_read = bool(attached)
    for source, splits in (request for request in requests if request[0].format != CANDIDATES):
        old = before.get(source.name)
        if old and not force and is_up_to_date(draft.folder, old, source, splits):
            _log.info("%s is unchanged.", source.name)
            continue
        if old:
            _warn_of_changes(draft, old, source)
            set_pack_aside(draft, source.name)
        draft.drop(source.name)
        draft.datasets[source.name], has_read = read_dataset(source, splits, draft.folder, pool, progress), True
    attach(draft, attached, before)
    return has_read


def _warn_of_changes(draft: Draft, old: Dataset, source: Located) -> None:
    if old.root != str(source.root):
        _log.warning("%s now comes from %s in place of %s.", source.name, source.root, old.root)
    if has_findings(draft.folder, source.name):
        _log.warning("%s forgets the faults that a check recorded. Run `framedex check --update` again.", source.name)


def _warn_of_unused_splits(index: Index, datasets: list[str], wanted: list[str]) -> None:
    """A misspelt name beside a right one would otherwise leave data out in silence."""
    if not wanted:
        return
    named = pl.concat(
        index.table(table, name).select("split") for table in ("sequences", "splits") for name in datasets
    )
    if unused := sorted(set(wanted) - set(named.unique().collect()["split"])):
        _log.warning("No sequence of %s is in the split %s.", ", ".join(datasets), " or ".join(unused))
