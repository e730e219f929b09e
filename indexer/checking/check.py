"""`indexer.check`."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from indexer.building.flatten import record_table
from indexer.building.freshness import changed_inputs
from indexer.checking.ledger import added_earlier, rows_of_the_build
from indexer.checking.overlap import overlaps_across, overlaps_within
from indexer.checking.recording import record
from indexer.checking.survey import Survey
from indexer.checking.tracks import unusable_tracks
from indexer.errors import FramedexError, Problem
from indexer.index import Index
from indexer.parallel import open_pool
from indexer.schema import TABLES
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

    Only the head of each image is read, unless `decode`. `update` checks the newest generation and publishes
    another, which records the faults and keeps loaders off the bad frames; open the index again to see it.
    `ray` is the HOST:PORT of a Ray cluster to read the files on.
    """
    index = index if isinstance(index, Index) else Index(index)
    found = [pl.DataFrame(TABLES["problems"].empty_table())]
    with ExitStack() as stack:
        draft = stack.enter_context(next_generation(index.path)) if update else None
        if draft:
            moved = {name: root for name, root in index.roots.items() if root != Path(index.manifest[name].root)}
            index = Index(index.path, roots=moved)
        names = list(dict.fromkeys([datasets] if isinstance(datasets, str) else datasets)) or index.datasets
        _require_roots(index, names)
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


def _require_roots(index: Index, names: list[str]) -> None:
    """One error now, rather than one for each frame."""
    lost = []
    for name in names:
        index.table("frames", name)  # Refuses an unknown name.
        root = index.roots[name]
        try:
            if not root.is_dir() or not any(root.iterdir()):
                lost.append(name)
        except OSError as error:
            raise FramedexError(f"{root}: the root of {name} cannot be listed ({error.strerror}). Mend that.") from None
    if lost:
        faults = " ".join(f"{index.roots[name]}: the root of {name} is missing or empty." for name in lost)
        flags = " ".join(f"--root {shlex.quote(f'{name}=NEW_ROOT')}" for name in lost)
        raise FramedexError(
            f"{faults} After a move, give {flags}, or in Python "
            f'indexer.open(path, roots={{"{lost[0]}": NEW_ROOT}}), or build again from there.'
        )


def _stale(index: Index, dataset: str) -> Iterator[Problem]:
    changed = set(changed_inputs(index.generation, dataset, index.roots[dataset]))
    # A bad image that an earlier check noted, and that has since been mended, is no changed annotation.
    if noted := changed.intersection(added_earlier(index.generation, "inputs", dataset)["path"]):
        read = rows_of_the_build(index.generation, "inputs", dataset).filter(pl.col("path").is_in(list(noted)))
        changed -= noted.difference(read.collect()["path"])
    message = f"it has changed since the build, so {dataset} is stale; refresh it with `framedex build`"
    return (Problem(None, path or ".", None, "stale", "error", message) for path in changed)
