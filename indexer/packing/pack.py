"""`indexer.pack`: making a pack, and taking one out of use."""

import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from filelock import FileLock, Timeout
from rich.filesize import decimal

from indexer.arguments import as_index, as_list
from indexer.errors import FramedexError, UnreadableFile
from indexer.index import Index
from indexer.packing.originals import Original, named_files, pack_files
from indexer.packing.reading import Entry, lookup_path, path_hash, shard_folder, shard_name
from indexer.packing.shards import ShardWriter, listing_path, read_listings
from indexer.packing.tiles import find_jpegtran
from indexer.parallel import Pool, open_pool
from indexer.progress import progress_bar
from indexer.roots import reopened, require_roots
from indexer.store.generations import Draft, link_or_copy, next_generation
from indexer.store.rewriting import replace_table

_FILES_PER_TASK = 32
_FILES_SAMPLED = 2000
_GROWTH = 1.1  # Markers and offsets, and the error of an estimate.
_SMALLEST_SHARD_BYTES, _MOST_SHARDS = 2**29, 64

_log = logging.getLogger("framedex")


def pack(
    index: str | Path | Index,
    *,
    datasets: str | Iterable[str] = (),
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Index:
    """Copy the frames, masks and depth of `datasets` (by default, all) into the index, and return it.

    Loaders then read from the copies, and give the same pixels. Only files that are new or have changed are copied,
    so the same call also resumes after an interruption. `ray` is the HOST:PORT of a Ray cluster to work on.
    """
    find_jpegtran()
    index = as_index(index)
    names = as_list(datasets) or index.datasets
    files = {name: named_files(index, name) for name in names}
    require_roots(index, [name for name in names if not shard_folder(index.generation, name).exists()])
    with open_pool(workers, ray, [index.roots[name] for name in names]) as pool, _work_folder(index) as work:
        originals = {name: _originals(index, name, files[name], work / name) for name in names}
        sizes = {name: _bytes_to_copy(originals[name], index.roots[name]) for name in names}
        _check_space(work, sum(sizes.values()))
        for name in names:
            with ShardWriter(work / name, max(sizes[name] // _MOST_SHARDS, _SMALLEST_SHARD_BYTES)) as writer:
                _copy(name, index.roots[name], originals[name], writer, pool, progress)
        with next_generation(index.path) as draft:
            for name in names:
                if draft.datasets.get(name) != index.manifest[name]:
                    raise FramedexError(f"{index.path}: {name} was built again meanwhile. Run `framedex pack` again.")
                _publish(draft, name, files[name], work / name)
        for name in names:
            shutil.rmtree(work / name)
    return reopened(index)


def set_pack_aside(draft: Draft, dataset: str) -> None:
    """Loaders go back to the loose files. The shards stay, so that packing again copies only what changed."""
    if (lookup := lookup_path(draft.folder, dataset)).exists():
        _log.warning("%s reads loose files until `framedex pack` has copied whatever changed.", dataset)
        lookup.unlink()
        replace_table(draft.folder, "packed", dataset, [])


@contextmanager
def _work_folder(index: Index) -> Iterator[Path]:
    folder = index.path / "generations" / "packing"
    try:
        folder.mkdir(exist_ok=True)
        with FileLock(folder / ".lock", timeout=0):
            yield folder
    except Timeout:
        raise FramedexError(f"{index.path} is being packed already. Try again when that ends.") from None
    except OSError as error:
        raise FramedexError(f"{folder}: packing stopped ({error}). Mend that, and run it again to go on.") from error


def _originals(index: Index, dataset: str, files: pl.DataFrame, work: Path) -> pl.DataFrame:
    """The files, each with what an earlier or an interrupted run knew of it."""
    work.mkdir(exist_ok=True)
    for path in sorted(shard_folder(index.generation, dataset).glob("*")):
        if not (work / path.name).exists():
            link_or_copy(str(path), str(work / path.name))
    return files.join(read_listings(work), "path", "left", maintain_order="left").select(Original._fields)


def _bytes_to_copy(originals: pl.DataFrame, root: Path) -> int:
    """Estimated from a sample, since asking for the size of every file can take hours."""
    sample = originals.sample(min(len(originals), _FILES_SAMPLED), seed=0)
    statuses = [(each, each.status(root)) for each in map(Original._make, sample.iter_rows())]
    changed = sum(now[0] for each, now in statuses if now and now != (each.size, each.modified_ns))
    return int(changed * _GROWTH * len(originals) / max(len(sample), 1))


def _check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise FramedexError(
            f"{folder}: packing needs about {decimal(needed)}, and {decimal(free)} is free. "
            "Make room, or pack fewer datasets."
        )
    _log.info("Packing about %s.", decimal(needed))


def _copy(dataset: str, root: Path, originals: pl.DataFrame, writer: ShardWriter, pool: Pool, progress: bool) -> None:
    tasks = (list(map(Original._make, part.iter_rows())) for part in originals.iter_slices(_FILES_PER_TASK))
    first_fault, faults = None, 0
    with progress_bar(dataset, len(originals), progress) as advance:
        for number, results in enumerate(pool.map(partial(pack_files, root), tasks)):
            for result in results:
                if isinstance(result, UnreadableFile):
                    first_fault, faults = first_fault or result, faults + 1
                else:
                    writer.add(*result)
            advance(min(_FILES_PER_TASK, len(originals) - number * _FILES_PER_TASK))
    if faults and faults == len(originals):
        raise FramedexError(f"No file of {dataset} can be read; has {root} moved? The first: {first_fault}")
    if faults:
        _log.warning("%d files of %s cannot be read and are not packed. The first: %s", faults, dataset, first_fault)


def _publish(draft: Draft, dataset: str, files: pl.DataFrame, work: Path) -> None:
    entries = files.join(read_listings(work), "path", maintain_order="left")
    folder = shard_folder(draft.folder, dataset)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    names = {shard: shard_name(shard) for shard in entries["shard"].unique()}
    for shard, name in names.items():
        for path in (work / name, listing_path(work, shard)):
            link_or_copy(str(path), str(folder / path.name))

    file = pl.lit(f"packs/{dataset}/") + pl.col("shard").replace_strict(names, return_dtype=pl.String)
    rows = entries.with_columns(dataset=pl.lit(dataset), file=file)
    replace_table(draft.folder, "packed", dataset, [rows.to_arrow()])
    lookup = lookup_path(draft.folder, dataset)
    lookup.unlink(missing_ok=True)  # It may be a hard link into a published generation.
    hashes = np.frombuffer(b"".join(map(path_hash, entries["path"])), "<u8").reshape(-1, 2)
    columns = np.hstack([hashes, entries.select(Entry._fields).to_numpy().astype("<u8")])
    np.save(lookup, np.ascontiguousarray(columns[np.argsort(hashes[:, 0])].T))
