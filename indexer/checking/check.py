"""`indexer.check`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from indexer.arguments import as_index, as_list
from indexer.building.flatten import record_table
from indexer.building.freshness import changed_inputs
from indexer.checking.ledger import added_earlier, rows_of_the_build
from indexer.checking.overlap import overlaps_across, overlaps_within
from indexer.checking.recording import record
from indexer.checking.survey import Survey
from indexer.checking.tracks import unusable_tracks
from indexer.errors import Problem
from indexer.index import Index
from indexer.parallel import open_pool
from indexer.roots import reopened, require_roots
from indexer.schema import ARRAYS, TABLES
from indexer.store.generations import next_generation
from indexer.store.mapped import MappedTable
from indexer.store.writer import array_path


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
        _require_own_files(index, names)
        require_roots(index, names)
        pool = stack.enter_context(open_pool(workers, ray, [index.roots[name] for name in names]))
        for name in names:
            findings = Survey(index, name, decode).run(pool, progress)
            others = (
                *_stale(index, name),
                *overlaps_within(index, name),
                *overlaps_across(index, name, [other for other in names if other != name]),
                *unusable_tracks(index, name, findings),
            )
            found.append(pl.concat([findings.problems, pl.DataFrame(record_table("problems", name, others))]))
            if draft:
                record(draft, index, name, findings, found[-1])
    return pl.concat(found).sort(TABLES["problems"].names, nulls_last=True)


def _require_own_files(index: Index, datasets: list[str]) -> None:
    """Each call raises for a missing or damaged file of the index."""
    for name in datasets:
        for table in TABLES:
            index.table(table, name)
        MappedTable([array_path(index.generation, array, name) for array in ARRAYS])


def _stale(index: Index, dataset: str) -> Iterator[Problem]:
    changed = set(changed_inputs(index.generation, dataset, index.roots[dataset]))
    # A bad image that an earlier check noted, and that has since been mended, is no changed annotation.
    if noted := changed.intersection(added_earlier(index.generation, "inputs", dataset)["path"]):
        read = rows_of_the_build(index.generation, "inputs", dataset).filter(pl.col("path").is_in(list(noted)))
        changed -= noted.difference(read.collect()["path"])
    message = f"it has changed since the build, so {dataset} is stale; refresh it with `framedex build`"
    return (Problem(None, path or ".", None, "stale", "error", message) for path in changed)
