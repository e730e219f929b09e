"""`indexer.pack`: copying the files that a pack lacks."""

import logging
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout
from rich.filesize import decimal

from indexer.arguments import as_index, as_list
from indexer.errors import FramedexError, UnreadableFile
from indexer.index import Index, reopened
from indexer.media.pictures import Picture
from indexer.media.storage import Location, Storage
from indexer.mining.record import note_changes, read_stamps
from indexer.originals import Stamp, find_changes, named_files, read_and_stamp
from indexer.packing.entries import entry_of
from indexer.packing.publishing import publish_entries
from indexer.packing.reading import shard_folder, shard_name
from indexer.packing.shards import ShardWriter, read_listings
from indexer.packing.sole_copies import without_originals
from indexer.parallel import open_pool
from indexer.pool import Pool
from indexer.progress import progress_bar
from indexer.roots import is_lost, require_roots
from indexer.store.generations import Draft, link_or_copy, next_generation

_FILES_PER_TASK = 32
_FILES_SAMPLED = 2000
_GROWTH = 1.1  # Seek tables, and the error of an estimate.
_SMALLEST_SHARD_BYTES, _MOST_SHARDS = 2**29, 64

_Entries = list[tuple[Stamp, bytes, int] | UnreadableFile]
_MakeEntries = Callable[[list[tuple]], _Entries]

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
    so the same call also resumes after an interruption. Copies of format 1 are made again, from the pack itself if the
    originals are gone. `ray` is the HOST:PORT of a Ray cluster to work on.
    """
    index = reopened(as_index(index))
    names = as_list(datasets) or index.datasets
    files = {name: named_files(index, name).filter("exists") for name in names}
    require_roots(index, [name for name in names if not shard_folder(index.generation, name).exists()])
    roots = [index.roots[name] for name in names if not is_lost(index, name)]
    with open_pool(workers, ray, roots) as pool, _work_folder(index) as work:
        kept, changed = {}, {}
        for name in names:
            kept[name], changed[name] = _still_valid(index, name, files[name], work / name, pool)
        lacking = {name: files[name].join(kept[name], "path", "anti", maintain_order="left") for name in names}
        originals = {name: Storage(index.roots[name]) for name in names}
        outdated = {name: kept[name].filter(pl.col("format").is_null()) for name in names}
        sizes = {name: _bytes_to_copy(lacking[name], originals[name], outdated[name]) for name in names}
        _check_space(work, sum(sizes.values()))
        for name in names:
            shard_bytes = max(sizes[name] // _MOST_SHARDS, _SMALLEST_SHARD_BYTES)
            with ShardWriter(work / name, shard_folder(index.generation, name), shard_bytes) as writer:
                faults = _copy(name, partial(_entries, originals[name]), lacking[name], writer, pool, progress)
                _report(name, index.roots[name], [*faults.values()], len(files[name]))
                if len(outdated[name]):
                    _copy_again(index, name, outdated[name], writer, pool, progress)
            new = read_listings(work / name).filter(pl.col("shard") >= writer.first_shard)
            kept[name] = pl.concat([kept[name], new]).unique("path", keep="last", maintain_order=True)
        with next_generation(index.path) as draft:
            for name in names:
                _publish(draft, index, name, kept[name], work / name)
                note_changes(draft, name, changed[name])
        for name in names:
            shutil.rmtree(work / name)
    return reopened(index)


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


def _still_valid(
    index: Index, dataset: str, files: pl.DataFrame, work: Path, pool: Pool
) -> tuple[pl.DataFrame, list[str]]:
    """Return the entries to keep, of the pack and of an interrupted run, and the files that have changed."""
    work.mkdir(exist_ok=True)
    entries = read_listings(shard_folder(index.generation, dataset), work)
    changes = find_changes(index, dataset, entries, pool, thorough=False)
    entries = changes.applied_to(entries)
    mined = find_changes(index, dataset, read_stamps(index.generation, dataset), pool, thorough=False)
    named, others = (entries.join(files, "path", how, maintain_order="left") for how in ("semi", "anti"))
    return pl.concat([named, without_originals(index.roots[dataset], others)]), changes.changed + mined.changed


def _bytes_to_copy(files: pl.DataFrame, storage: Storage, outdated: pl.DataFrame) -> int:
    """Estimate the size of the files' entries from a sample, since asking for the size of every file can take hours."""
    sample = files.select(Location._fields).sample(min(len(files), _FILES_SAMPLED), seed=0)
    statuses = map(storage.original_status, map(Location._make, sample.iter_rows()))
    new = sum(status[0] for status in statuses if status) * len(files) / max(len(sample), 1)
    return int((new + int(outdated["length"].sum())) * _GROWTH)


def _check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise FramedexError(
            f"{folder}: packing needs about {decimal(needed)}, and {decimal(free)} is free. "
            "Make room, or pack fewer datasets."
        )
    _log.info("Packing about %s.", decimal(needed))


def _copy(
    dataset: str, entries: _MakeEntries, files: pl.DataFrame, writer: ShardWriter, pool: Pool, progress: bool
) -> dict[str, UnreadableFile]:
    """Return the fault of each file that could not be copied, by its path."""
    tasks = (part.rows() for part in files.select(Location._fields).iter_slices(_FILES_PER_TASK))
    faults, paths = {}, iter(files["path"])
    with progress_bar(dataset, len(files), progress) as advance:
        for results in pool.map(entries, tasks):
            for result, path in zip(results, paths, strict=False):
                if isinstance(result, UnreadableFile):
                    faults[path] = result
                else:
                    writer.add(*result)
            advance(len(results))
    return faults


def _copy_again(
    index: Index, dataset: str, outdated: pl.DataFrame, writer: ShardWriter, pool: Pool, progress: bool
) -> None:
    """Replace entries of format 1: from originals that decode, or else from themselves. One that cannot be read stays.

    Those entries have no checksum that would show that an original has rotted since.
    """
    storage = Storage.of(index, dataset)
    files = outdated.select("path").join(named_files(index, dataset), "path", "left", maintain_order="left")
    faults = _copy(dataset, partial(_entries, Storage(storage.root), must_decode=True), files, writer, pool, progress)
    for stamp in map(Stamp._make, outdated.select(Stamp._fields).iter_rows()):
        if stamp.path in faults:
            try:
                writer.add(stamp, *entry_of(storage.read(Location(stamp.path))))
            except UnreadableFile as fault:
                _log.warning("Not packed again: %s", fault)


def _entries(storage: Storage, rows: list[tuple], must_decode: bool = False) -> _Entries:
    """Return each file's stamp, its entry and the length of that entry's head."""
    results: _Entries = []
    for location in map(Location._make, rows):
        try:
            data, stamp = read_and_stamp(storage, location)
            if must_decode:
                Picture(data, location.path).decode()
        except UnreadableFile as error:
            results.append(error.with_traceback(None))
        else:
            results.append((stamp, *entry_of(data)))
    return results


def _report(dataset: str, root: Path, faults: list[UnreadableFile], files: int) -> None:
    if faults and len(faults) == files:
        raise FramedexError(f"No file of {dataset} can be read; has {root} moved? The first: {faults[0]}")
    if faults:
        _log.warning("%d files of %s cannot be read and are not packed. The first: %s", len(faults), dataset, faults[0])


def _publish(draft: Draft, index: Index, dataset: str, entries: pl.DataFrame, work: Path) -> None:
    folder = shard_folder(draft.folder, dataset)
    is_same = draft.datasets.get(dataset) == index.manifest[dataset]
    if not is_same or not read_listings(folder).equals(read_listings(shard_folder(index.generation, dataset))):
        raise FramedexError(f"{index.path}: {dataset} was built or packed meanwhile. Run `framedex pack` again.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in map(shard_name, entries["shard"].unique()):
        if not (folder / name).exists():
            link_or_copy(str(work / name), str(folder / name))
    publish_entries(draft, dataset, entries)
