"""`indexer.build`: adding datasets to an index, and refreshing or removing them."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import polars as pl

from indexer.arguments import as_list
from indexer.building.attaching import attach, declared_attachment, is_attachment, receiver
from indexer.building.pruning import prune_generations
from indexer.building.refreshing import leave_as_it_is, recorded_source, with_recorded
from indexer.building.telling import tell_what_was_passed_over, tell_what_was_understood
from indexer.building.updating import Update
from indexer.errors import FramedexError
from indexer.index import Index
from indexer.media import zips
from indexer.packing.reading import shard_folder
from indexer.parallel import open_pool
from indexer.pool import Pool
from indexer.readers import Located
from indexer.readers.locating import locate
from indexer.source import Source
from indexer.store.checksums import discard
from indexer.store.generations import Draft, next_generation
from indexer.store.layout import current_generation, index_folder
from indexer.store.manifest import read_manifest_or_spare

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
    datasets out, and `prune` then deletes the old generations. With neither and no sources, all are refreshed, which
    also mends damaged tables and gives an older index its checksums.
    Pruning spares a generation that is open somewhere, and without `force` one that has a frame's only copy.
    `ray` is the HOST:PORT of a Ray cluster to read on, in place of this machine's cores.

    It ends by logging what each dataset holds, and warns of annotation files that it passed over.
    """
    path, wanted, removed = index_folder(path), as_list(splits), as_list(remove)
    if sources is not None:
        requests = _requested([sources] if isinstance(sources, SourceLike) else list(sources), wanted)
    elif wanted:
        raise FramedexError("Splits choose from a source. Give the source too.")
    else:
        generation = current_generation(path)
        requests = [] if removed or prune else _recorded(generation)

    datasets = [source for source, _ in requests if not is_attachment(source.format)]
    if requests or removed or not prune:
        with open_pool(workers, ray, [source.root for source in datasets]) as pool, next_generation(path) as draft:
            _remove(draft, removed)
            has_read = _read(draft, requests, force, pool, progress)
            if not draft.datasets:
                raise FramedexError(f"{path}: an index needs at least one dataset. To be rid of it, delete its folder.")
            draft.is_wanted = has_read or bool(removed)
    if prune:
        prune_generations(path, force)
    index = Index(path)
    _warn_of_unused_splits(index, [source.name for source in datasets], wanted)
    given = (receiver(each, index.manifest) if is_attachment(each.format) else each.name for each, _ in requests)
    for name in index.datasets if sources is None else dict.fromkeys(given):
        tell_what_was_understood(index, name)
        if any(source.name == name for source in datasets):
            tell_what_was_passed_over(index, name)
    return index


def _requested(sources: list[SourceLike], splits: list[str]) -> list[Request]:
    located = [locate(source) for source in sources]
    if not located:
        raise FramedexError("There is nothing to index. Give at least one source.")
    names = Counter(source.name for source in located if not is_attachment(source.format))
    for name, count in names.items():
        if count > 1:
            raise FramedexError(f"{count} sources are named {name}. Name each one, as NAME=FORMAT:PATH.")
    if not names and (splits or any(source.lists for source in located)):
        format, title = located[0].format, declared_attachment(located[0].format).title
        raise FramedexError(f"The {format} follow their {title} dataset. Give splits and lists when you build that.")
    return [(replace(source, lists={}) if is_attachment(source.format) else source, splits) for source in located]


def _recorded(generation: Path) -> list[Request]:
    requests = []
    for name, dataset in read_manifest_or_spare(generation).items():
        if dataset.options.get("in_memory"):
            leave_as_it_is(generation, name, "came from a DataFrame")
        elif not zips.exists(dataset.root) and shard_folder(generation, name).exists():
            leave_as_it_is(generation, name, "is packed and its root is gone")
        else:
            source, splits = recorded_source(name, dataset)
            requests.append((locate(source), splits))
    return requests


def _remove(draft: Draft, names: list[str]) -> None:
    for name in names:
        if name not in draft.datasets:
            raise FramedexError(f"There is no dataset {name!r} to remove. The index has: {', '.join(draft.datasets)}.")
        draft.drop(name)
        discard(draft.folder, shard_folder(draft.folder, name))


def _read(draft: Draft, requests: list[Request], force: bool, pool: Pool, progress: bool) -> bool:
    """Read the requested datasets into the draft, and return whether it has changed."""
    before, attached = dict(draft.datasets), [source for source, _ in requests if is_attachment(source.format)]
    has_changed, misses = bool(attached), Counter[Path]()
    for source, splits in (request for request in requests if not is_attachment(request[0].format)):
        update = Update(draft, with_recorded(source, before.get(source.name)), splits, pool, progress)
        has_changed |= update.run(force)
        misses.update(set(update.unmatched_lists))
    for path, count in misses.items():  # A list may go to every source, and be meant for one.
        if count == sum(str(path) in dataset.options["lists"].values() for dataset in draft.datasets.values()):
            raise FramedexError(f"{path}: this list names no sequence. Write one name on each line, as in `sequences`.")
    attach(draft, attached, before)
    return has_changed


def _warn_of_unused_splits(index: Index, datasets: list[str], wanted: list[str]) -> None:
    """Warn of each wanted split that matches nothing. A misspelt name would otherwise leave data out in silence."""
    if not wanted:
        return
    named = pl.concat(
        index.table(table, name).select("split") for table in ("sequences", "splits") for name in datasets
    )
    if unused := sorted(set(wanted) - set(named.unique().collect()["split"])):
        _log.warning("No sequence of %s is in the split %s.", ", ".join(datasets), " or ".join(unused))
