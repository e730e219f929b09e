"""`indexer.pack`: copying the files that a pack lacks."""

import logging
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl
from rich.filesize import decimal

from indexer.addresses import under
from indexer.arguments import as_index, as_list
from indexer.errors import FramedexError, UnreadableFile
from indexer.index import Index, reopened
from indexer.media.pictures import Picture
from indexer.media.storage import Location, Storage
from indexer.media.video import VideoPicture
from indexer.media.video_names import FILE_OF, IN_VIDEO, NAMES_VIDEO_FRAME, video_and_number
from indexer.mining.record import note_changes, read_stamps
from indexer.originals import Stamp, find_changes, named_files, read_and_stamp, stamp_of
from indexer.packing.entries import entry_of
from indexer.packing.publishing import publish_entries
from indexer.packing.reading import lookup_path, shard_folder, shard_name
from indexer.packing.shards import ShardWriter, read_listings, unfinished_listings
from indexer.packing.sole_copies import without_originals
from indexer.packing.verifying import damaged_entries
from indexer.packing.video_frames import DEFAULT_QUALITY, jpeg_of
from indexer.parallel import open_pool
from indexer.pool import Pool
from indexer.progress import progress_bar
from indexer.roots import is_lost, require_roots
from indexer.store.checksums import DamagedIndex, verified
from indexer.store.generations import Draft, next_generation
from indexer.store.layout import GENERATIONS, LOCK
from indexer.store.links import link_or_copy
from indexer.store.locks import exclusive

_FILES_PER_TASK, _VIDEO_FRAMES_PER_TASK = 32, 128  # A task has to decode from a key frame to its first frame.
_FILES_SAMPLED, _VIDEO_FRAMES_SAMPLED = 2000, 16
_GROWTH = 1.1  # Seek tables, and the error of an estimate.
_SMALLEST_SHARD_BYTES, _MOST_SHARDS = 2**29, 64

_LOSSY = (
    "Frames of video files (%s) become JPEGs of quality %d, so the pack will grow by about %s. This is lossy: loaders "
    "then give slightly other pixels than the videos do. --quality sets another."
)

_Entries = list[tuple[Stamp, bytes, int, int | None] | UnreadableFile]
_MakeEntries = Callable[[list[tuple]], _Entries]

_log = logging.getLogger("framedex")


def pack(
    index: str | Path | Index,
    *,
    datasets: str | Iterable[str] = (),
    quality: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Index:
    """Copy the frames, masks and depth of `datasets` (by default, all) into the index, and return it.

    Loaders then read from the copies, and give the same pixels. Only files that are new or have changed are copied,
    so the same call also resumes after an interruption. The pack is verified, and damaged copies are made again. So are
    those of format 1, from the pack itself if the originals are gone.
    Frames of video files are the exception: they become JPEGs of `quality`, from 1 to 100, which is lossy. Those
    of another quality are made again. Without it, new frames get the quality of the packed ones, or else 90.
    `ray` is the HOST:PORT of a Ray cluster to work on.
    """
    if quality is not None and (isinstance(quality, bool) or quality not in range(1, 101)):
        raise ValueError(f"quality must be a whole number from 1 to 100, not {quality!r}")
    index = reopened(as_index(index))
    names = as_list(datasets) or index.datasets
    index = _with_sound_lookups(index, names)
    files = {name: named_files(index, name).filter("exists") for name in names}
    require_roots(index, [name for name in names if not shard_folder(index.generation, name).exists()])
    roots = [index.roots[name] for name in names if not is_lost(index, name)]
    roots += [index.path] * any(shard_folder(index.generation, name).exists() for name in names)
    with open_pool(workers, ray, roots) as pool, _work_folder(index) as work:
        kept, changed, damaged, lacking, outdated = {}, {}, {}, {}, {}
        for name in names:
            kept[name], changed[name], damaged[name] = _still_valid(index, name, files[name], work, pool, progress)
            sound = kept[name].filter(~pl.col("path").is_in(damaged[name]))
            fitting = sound.filter(pl.col("quality").fill_null(quality) == quality) if quality else sound
            lacking[name] = files[name].join(fitting, "path", "anti", maintain_order="left")
            outdated[name] = sound.filter(pl.col("format").is_null())
        earlier = (latest for each in kept.values() for latest in each["quality"].drop_nulls().tail(1))
        new_quality = int(quality or next(earlier, DEFAULT_QUALITY))
        sizes = {name: _bytes_to_copy(index, name, lacking[name], outdated[name], new_quality) for name in names}
        _check_space(work, sum(sizes.values()))
        if count := sum(len(each.filter(NAMES_VIDEO_FRAME)) for each in lacking.values()):
            _log.warning(_LOSSY, f"{count:,}", new_quality, decimal(sum(sizes.values())))
        for name in names:
            shard_bytes = max(sizes[name] // _MOST_SHARDS, _SMALLEST_SHARD_BYTES)
            with ShardWriter(work / name, shard_folder(index.generation, name), shard_bytes) as writer:
                entries = partial(_entries, Storage(index.roots[name]), quality=new_quality)
                faults = _copy(name, entries, lacking[name], writer, pool, progress)
                damaged[name] = [path for path in damaged[name] if faults.pop(path, None)]
                _report(name, index.roots[name], [*faults.values()], len(files[name]))
                if len(outdated[name]):
                    _copy_again(index, name, outdated[name], writer, pool, progress)
            new = unfinished_listings(work / name).filter(pl.col("shard") >= writer.first_shard)
            kept[name] = pl.concat([kept[name], new]).unique("path", keep="last", maintain_order=True)
        with next_generation(index.path) as draft:
            for name in names:
                _publish(draft, index, name, kept[name], work / name)
                note_changes(draft, name, changed[name])
        for name in names:
            shutil.rmtree(work / name)
    if lost := [under(index.roots[name], path) for name in names for path in damaged[name]]:
        raise FramedexError(
            f"{index.path} is packed, but {len(lost):,} of its copies are damaged and have no readable original, such "
            f"as {lost[0]}. Restore those and pack again, or first leave them out with `framedex check --update`."
        )
    return reopened(index)


def _with_sound_lookups(index: Index, datasets: list[str]) -> Index:
    """Write any damaged lookup array again from the listings, since packing may have to read from the pack."""
    for name in datasets:
        try:
            if Storage.of(index, name).pack:
                verified(index.generation, lookup_path(index.generation, name))
        except DamagedIndex:
            with next_generation(index.path) as draft:
                publish_entries(draft, name, read_listings(shard_folder(draft.folder, name)))
            index = reopened(index)
    return index


@contextmanager
def _work_folder(index: Index) -> Iterator[Path]:
    folder = index.path / GENERATIONS / "packing"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with exclusive(folder / LOCK, f"{index.path} is being packed already."):
            yield folder
    except OSError as error:
        raise FramedexError(f"{folder}: packing stopped ({error}). Mend that, and run it again to go on.") from error


def _still_valid(
    index: Index, dataset: str, files: pl.DataFrame, work: Path, pool: Pool, progress: bool
) -> tuple[pl.DataFrame, list[str], list[str]]:
    """Return the entries to keep, of the pack and of an interrupted run, and the changed files and damaged entries.

    A damaged entry stays until it is replaced or `check --update` has taken its frame out of use.
    """
    (work / dataset).mkdir(exist_ok=True)
    folder, resumed = shard_folder(index.generation, dataset), unfinished_listings(work / dataset)
    resumed = resumed.filter(~pl.col("path").is_in(list(damaged_entries(work / dataset, resumed, pool, progress))))
    published = read_listings(folder).join(resumed, "path", "anti", maintain_order="left")
    damaged = pl.col("path").is_in(list(damaged_entries(folder, published, pool, progress)))
    # Without a checksum only the copy can tell whether a file has changed, and a damaged one is replaced either way.
    entries = pl.concat([published, resumed])
    changes = find_changes(index, dataset, entries.filter(~damaged | pl.col("checksum").is_not_null()), pool, False)
    entries = changes.applied_to(entries)
    mined = find_changes(index, dataset, read_stamps(index.generation, dataset), pool, thorough=False)
    named, others = (entries.join(files, "path", how, maintain_order="left") for how in ("semi", "anti"))
    kept = pl.concat([named, without_originals(index.roots[dataset], others.filter(~damaged))])
    return kept, changes.changed + mined.changed, named.filter(damaged)["path"].to_list()


def _bytes_to_copy(index: Index, dataset: str, files: pl.DataFrame, outdated: pl.DataFrame, quality: int) -> int:
    """Estimate the size of the files' entries from a sample, since asking for the size of every file can take hours."""
    storage, (frames, files) = Storage(index.roots[dataset]), _video_frames_and_others(files)
    sample = files.sample(min(len(files), _FILES_SAMPLED), seed=0)
    statuses = map(storage.original_status, map(Location._make, sample.iter_rows()))
    new = sum(status[0] for status in statuses if status) * len(files) / max(len(sample), 1)
    new += _bytes_to_encode(frames, index.table("frames", dataset), storage, quality) if len(frames) else 0
    return int((new + int(outdated["length"].sum())) * _GROWTH)


def _bytes_to_encode(frames: pl.DataFrame, table: pl.LazyFrame, storage: Storage, quality: int) -> float:
    """Estimate the size of video frames as JPEGs. The sample is spread over their pixels, as videos differ in size."""
    area = (pl.col("width").cast(pl.Int64) * pl.col("height")).max().alias("pixels")
    videos = table.filter(IN_VIDEO).group_by("path").agg(area).collect()
    pixels = frames.select(FILE_OF).join(videos, "path", "left", maintain_order="left")["pixels"].fill_null(1)
    share = pixels.sum() / _VIDEO_FRAMES_SAMPLED
    places = pixels.cum_sum().search_sorted((pl.int_range(_VIDEO_FRAMES_SAMPLED, eager=True) + 0.5) * share)
    encoded = zip(_entries(storage, frames[places].rows(), quality=quality), pixels[places], strict=True)
    return sum(len(entry[1]) * share / own for entry, own in encoded if isinstance(entry, tuple))


def _video_frames_and_others(files: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    locations = files.select(Location._fields)
    return locations.filter(NAMES_VIDEO_FRAME), locations.filter(~NAMES_VIDEO_FRAME)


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
    frames, others = _video_frames_and_others(files)
    parts = chain(frames.iter_slices(_VIDEO_FRAMES_PER_TASK), others.iter_slices(_FILES_PER_TASK))
    tasks, faults, paths = (part.rows() for part in parts), {}, chain(frames["path"], others["path"])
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


def _entries(
    storage: Storage, rows: list[tuple], must_decode: bool = False, quality: int = DEFAULT_QUALITY
) -> _Entries:
    """Return each file's stamp, its entry, the length of that entry's head, and the quality if it was encoded."""
    results: _Entries = []
    for location in map(Location._make, rows):
        try:
            if frame := video_and_number(storage.absolute(location.path)):
                stamp = stamp_of(storage, location)
                data = jpeg_of(VideoPicture(*frame), quality)
            else:
                data, stamp = read_and_stamp(storage, location)
            if must_decode:
                Picture(data, location.path).decode()
        except UnreadableFile as error:
            results.append(error.with_traceback(None))
        else:
            results.append((stamp, *entry_of(data), quality if frame else None))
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
    names = map(shard_name, entries["shard"].unique())
    link_or_copy(
        {folder / name: work / name for name in names if (work / name).exists() and not (folder / name).exists()}
    )
    publish_entries(draft, dataset, entries)
