"""`indexer.check`: comparing an index with the files on disk."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from indexer.arguments import as_index, as_list
from indexer.building.flatten import record_table
from indexer.building.freshness import changed_inputs
from indexer.checking.added_rows import added_earlier, rows_from_build
from indexer.checking.dataset_check import DatasetCheck
from indexer.checking.overlap import overlaps_across, overlaps_within
from indexer.checking.own_files import damaged_packs_and_mining, require_sound_tables, warn_if_unsealed
from indexer.checking.recording import record
from indexer.checking.tracks import unusable_tracks
from indexer.errors import Problem
from indexer.image_changes import ImageChanges
from indexer.index import Index, reopened
from indexer.packing.reading import lookup_path, shard_folder
from indexer.packing.shards import read_listings
from indexer.packing.sole_copies import SoleCopies, without_originals
from indexer.parallel import open_pool
from indexer.roots import is_lost, require_roots
from indexer.schema import TABLES
from indexer.splits import overlaps
from indexer.store.generations import next_generation


def check(
    index: Index | str | Path,
    *,
    datasets: str | Iterable[str] = (),
    decode: bool = False,
    update: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> pl.DataFrame:
    """Compare an index with the files on disk, and return the faults in the columns of `problems`.

    Every byte of the index itself is verified: a damaged table is an error, and a damaged pack or mining is a fault.
    Only the head of each image is read, unless `decode`. `update` checks the newest generation and publishes
    another, which records the faults and keeps loaders off the bad frames; open the index again to see it.
    `ray` is the HOST:PORT of a Ray cluster to read the files on.
    """
    index = as_index(index)
    found = [pl.DataFrame(TABLES["problems"].empty_table())]
    with ExitStack() as stack:
        draft = stack.enter_context(next_generation(index.path)) if update else None
        index = reopened(index) if draft else index
        names = as_list(datasets) or index.datasets
        require_sound_tables(index, names)
        warn_if_unsealed(index)
        loose = [name for name in names if not lookup_path(index.generation, name).exists()]
        require_roots(index, loose)
        folders = [index.roots[name] for name in names if not is_lost(index, name)] + [index.generation] * (
            loose != names
        )
        pool, shared_footage = stack.enter_context(open_pool(workers, ray, folders)), overlaps(index, names)
        for name in names:
            earlier = added_earlier(index.generation, "problems", name)
            findings = DatasetCheck(index, name, earlier, decode=decode).run(pool, progress)
            changes = ImageChanges(index, name, pool, thorough=decode)
            others = (
                *_stale(index, name),
                *overlaps_within(index, name),
                *overlaps_across(shared_footage, name),
                *unusable_tracks(index, name, findings),
            )
            found.append(pl.concat([findings.problems, pl.DataFrame(record_table("problems", name, others))]))
            if draft:
                record(draft, index, name, findings, found[-1])
                changes.record(draft)
            found.append(pl.DataFrame(record_table("problems", name, _outdated(changes))))
        found += damaged_packs_and_mining(index, names, pool, progress)
    return pl.concat(found).sort(TABLES["problems"].names, nulls_last=True)


def _stale(index: Index, dataset: str) -> Iterator[Problem]:
    root = index.roots[dataset]
    if is_lost(index, dataset):  # Only its pack is left.
        return iter(())
    sole_copies = without_originals(root, read_listings(shard_folder(index.generation, dataset)))
    changed = set(changed_inputs(index, dataset, SoleCopies.of(index.generation, dataset, root, sole_copies)))
    # A bad image that an earlier check noted, and that has since been mended, is no changed annotation.
    if noted := changed.intersection(added_earlier(index.generation, "inputs", dataset)["path"]):
        read = rows_from_build(index.generation, "inputs", dataset).filter(pl.col("path").is_in(list(noted)))
        changed -= noted.difference(read.collect()["path"])
    message = f"it has changed since the build, so {dataset} is stale; refresh it with `framedex build`"
    return (Problem(None, path or ".", None, "stale", "error", message) for path in changed)


def _outdated(changes: ImageChanges) -> Iterator[Problem]:
    message = "it has changed since it was packed or mined; `framedex build` takes its old pixels out of use"
    return (Problem(None, path, None, "stale", "error", message) for path in changes.changed)
