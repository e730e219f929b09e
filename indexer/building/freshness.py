"""Whether a dataset's files still are what the build read."""

import os
import shlex
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from indexer.addresses import Address, bucket_and_key, is_absolute, is_address
from indexer.errors import FramedexError, UnreadableFile
from indexer.files import Files, Input, join
from indexer.index import Index
from indexer.media import zips
from indexer.media.pictures import IMAGE_SUFFIXES, is_image
from indexer.media.storage import Location, Storage
from indexer.outputs import is_own_output
from indexer.packing.sole_copies import SoleCopies
from indexer.parsing.videos import VIDEO_SUFFIXES, note_video
from indexer.store.writer import table_path
from indexer.tables import Tables

_INPUTS_AT_ONCE = 2**10
_ENTRIES_PROBED = 1000
_READ = ("file", "video")  # The kinds of input whose content decides the tables.
_DATA_SUFFIXES = {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, "txt", "csv", "xml", "json", "jgz", "zip", "yaml", "yml"}


def changed_inputs(index: Tables, dataset: str, packed: SoleCopies | None) -> list[str]:
    """Return the files and folders that would now give other tables. One that was only touched or copied would not."""
    root = index.roots[dataset]
    return sorted({seen.path for seen in _suspects(index, dataset) if _has_changed(seen, *_place(seen, root, packed))})


def require_current_labels(index: Index, datasets: Iterable[str], goes_on: Callable[[], bool] = lambda: True) -> None:
    """Raise if annotations were edited, added or removed since the build. It stops early once `goes_on` says no.

    Frames are not compared: a missing or damaged one is an error when it is read, and a pack stands in for it.
    """
    for dataset in () if index.snapshot else datasets:
        if changed := _changed_labels(index, dataset, goes_on):
            is_moved = index.roots[dataset] != Path(index.manifest[dataset].root)
            source = [f"{dataset}={index.manifest[dataset].format}:{index.roots[dataset]}"] * is_moved
            raise FramedexError(
                f"{index.roots[dataset] / changed[0]} has changed since {dataset} was built, so its tables are stale. "
                f"Run `{shlex.join(['framedex', 'build', str(index.path), *source])}`, and open the index again. "
                "To use the tables as they are, open it with snapshot=True, or give --snapshot."
            )


def _changed_labels(index: Tables, dataset: str, goes_on: Callable[[], bool]) -> list[str]:
    root, changed, gone, images = index.roots[dataset], list[str](), list[str](), list[str]()
    for seen in _suspects(index, dataset, goes_on, asks_buckets=False):  # Each rank would send a request a file.
        files, path = _place(seen, root, None)
        if files.status(path) is None:
            is_label = seen.kind == "file" and seen.size >= 0 and seen.checksum is not None and not is_image(path)
            gone += [seen.path] * (is_label and not seen.path.startswith("/"))  # A copy need not have a user's lists.
        elif seen.kind == "folder":
            names = files.names(path, tuple(seen.sought)) if seen.sought else []
            new = sorted(set(names).difference(seen.found or ()))
            changed += [join(seen.path, name) for name in new if _may_be_data(Path(files.absolute(join(path, name))))]
        elif seen.kind == "file" and is_image(path):
            images += [seen.path] * (seen.size >= 0 and _has_changed(seen, files, path))
        elif seen.size < 0 or (seen.kind in _READ and seen.checksum is not None and _has_changed(seen, files, path)):
            changed.append(seen.path)
    if gone and not labels_are_gone(index, dataset):  # A root without any is as good as absent.
        changed += gone
    return changed or _edited_masks(index, dataset, images)


def labels_are_gone(index: Tables, dataset: str) -> bool:
    """Return whether the build read annotation files in the dataset's root, and none of them is there now."""
    read = index.table("inputs", dataset).filter(pl.col("size") >= 0, pl.col("checksum").is_not_null(), kind="file")
    paths = read.select(pl.col("path").unique()).collect()["path"]
    labels = [index.roots[dataset] / path for path in paths if not is_image(path) and not path.startswith("/")]
    return bool(labels) and not any(map(zips.exists, labels))


def _may_be_data(new: Path) -> bool:
    """Return whether a new file or folder could change the labels, unlike a checkpoint or framedex's own output."""
    if not new.is_dir():
        return not (os.access(new, os.R_OK) and is_own_output(new))
    paths = (Path(folder, name) for folder, _, names in os.walk(new, followlinks=True) for name in names)
    return any(
        path.suffix[1:].lower() in _DATA_SUFFIXES and _may_be_data(path) for path in islice(paths, _ENTRIES_PROBED)
    )


def _edited_masks(index: Tables, dataset: str, images: list[str]) -> list[str]:
    """Return the first of these changed images that is no frame and is not damaged, if there is one."""
    if not images:
        return []
    frames = index.table("frames", dataset).select("path").filter(pl.col("path").is_in(images))
    for path in sorted(set(images).difference(frames.collect(engine="streaming")["path"])):
        with suppress(UnreadableFile):
            Storage(index.roots[dataset]).picture(Location(path)).decode()
            return [path]
    return []


def _suspects(
    index: Tables, dataset: str, goes_on: Callable[[], bool] = lambda: True, asks_buckets: bool = True
) -> Iterator[Input]:
    """Yield the inputs that do not look as they did, by size and time. This is all that an unchanged dataset costs."""
    index.table("inputs", dataset)  # It names a damaged file.
    path, root = table_path(index.generation, "inputs", dataset), str(index.roots[dataset])
    for batch in pq.ParquetFile(path).iter_batches(_INPUTS_AT_ONCE, use_threads=False) if path.exists() else ():
        if not goes_on():
            return
        rows = zip(*(batch[name].to_pylist() for name in ("path", "kind", "size", "modified_ns")), strict=True)
        for row, (name, kind, size, modified_ns) in enumerate(rows):
            place = name if is_absolute(name) else f"{root}/{name}"
            # A zip in a bucket cannot be listed, so its members would all seem to be gone.
            is_asked = not is_address(place) or (asks_buckets and ".zip/" not in f"{place}/".lower())
            if is_asked and not _looks_same(place, kind, size, modified_ns):
                yield Input(**batch.slice(row, 1).drop_columns("dataset").to_pylist()[0])


def _looks_same(path: str, kind: str, size: int, modified_ns: int) -> bool:
    try:
        if kind == "file" and (archive := zips.zip_around(path)) and zips.status(archive).st_mtime_ns == modified_ns:
            return True  # This spares reading the directories of thousands of zips.
        status = zips.status(path)
    except OSError:
        return size < 0 and kind != "folder"
    return size >= 0 if kind == "entry" else (status.st_size, status.st_mtime_ns) == (size, modified_ns)


def _place(seen: Input, root: Path, packed: SoleCopies | None) -> tuple[Files, str]:
    if is_address(seen.path):
        name, key = bucket_and_key(seen.path)
        return Files(Address(name), packed=packed), key
    return Files(Path("/") if seen.path.startswith("/") else root, packed=packed), seen.path.lstrip("/")


def _has_changed(seen: Input, files: Files, path: str) -> bool:
    """Return whether an input whose size or time differs would now give other tables."""
    status = files.status(path)
    is_in_deleted_zip = status is None and seen.size >= 0 and ".zip/" in f"{files.absolute(path)}/".lower()
    if seen.kind == "folder" and not is_in_deleted_zip:
        names = files.listing(path)
        return files.inputs[-1].checksum != seen.checksum and not _gained_only_own_outputs(seen, files, path, names)
    if status is None:
        return not files.is_only_packed(path)
    return seen.checksum is None or status.st_size != seen.size or _checksum(seen, files, path) != seen.checksum


def _gained_only_own_outputs(seen: Input, files: Files, folder: str, entries: dict[str, bool]) -> bool:
    """Return whether a folder's only new entries are framedex's own outputs, such as a contact sheet."""
    if len(entries) > _ENTRIES_PROBED:
        return False
    paths = {name: Path(files.absolute(join(folder, name))) for name in entries}
    own = {name for name, path in paths.items() if _is_own_since(path, seen.modified_ns)}
    return bool(own) and zlib.crc32("/".join(name for name in entries if name not in own).encode()) == seen.checksum


def _is_own_since(path: Path, time_ns: int) -> bool:
    """Return whether this is a newer output of framedex, or a folder of nothing else."""
    if not os.access(path, os.R_OK) or path.is_symlink() or path.stat().st_mtime_ns < time_ns:
        return False
    if path.is_dir():
        return any(path.iterdir()) and all(_is_own_since(inner, time_ns) for inner in path.iterdir())
    return path.is_file() and is_own_output(path)


def _checksum(seen: Input, files: Files, path: str) -> int | None:
    with suppress(UnreadableFile):
        if seen.kind == "video":
            note_video(files, path)
        else:
            files.stream(path).close()
        return files.inputs[-1].checksum
    return None
