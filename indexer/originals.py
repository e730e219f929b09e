"""The image files that a dataset's tables name, and whether they still are what a pack or a mining was made from."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import polars as pl

from indexer.errors import UnreadableFile
from indexer.media.storage import Location, Storage
from indexer.media.video_file import VideoFile, checksum_of
from indexer.media.video_names import FRAME_NAME, video_and_number
from indexer.pool import Pool
from indexer.schema import IMAGE_COLUMN
from indexer.tables import Tables

Result = TypeVar("Result")

STAMPS = pl.Schema({"path": pl.String, "size": pl.Int64, "modified_ns": pl.Int64, "checksum": pl.Int64})

_FILES_PER_TASK = 512


class Stamp(NamedTuple):
    """A file as it was when it was read. The CRC-32 decides, and the rest saves reading it. Format 1 has no CRC."""

    path: str
    size: int
    modified_ns: int
    checksum: int | None


class Changes(NamedTuple):
    """The paths of the files that have `changed`, and new stamps for those that were only `touched` or copied."""

    changed: list[str]
    touched: pl.DataFrame

    def applied_to(self, stamps: pl.DataFrame) -> pl.DataFrame:
        """Return the stamps of the unchanged files, brought up to date."""
        return stamps.filter(~pl.col("path").is_in(self.changed)).update(self.touched, on="path")


def named_files(index: Tables, dataset: str) -> pl.DataFrame:
    """Return `sequence`, the fields of `Location` and `exists`, for each frame and each file in a `_path` column."""
    frames = index.table("frames", dataset).with_columns(FRAME_NAME).select("sequence", *Location._fields, "exists")
    others = [
        index.table(table, dataset).select("sequence", path=column, exists=True).drop_nulls("path")
        for table, column in index.file_columns(dataset)
        if (table, column) != IMAGE_COLUMN
    ]
    return pl.concat([frames, *others], how="diagonal").unique("path", keep="first", maintain_order=True).collect()


def read_and_stamp(storage: Storage, location: Location) -> tuple[bytes, Stamp]:
    """Return an original's bytes, and a stamp by which a later change to it shows."""
    status = storage.original_status(location)  # From before the read, so that a change meanwhile shows too.
    data = storage.read_original(location)
    return data, Stamp(location.path, *(status or (0, 0)), zlib.crc32(data))


def stamp_of(storage: Storage, location: Location) -> Stamp:
    """Return an original's stamp. A video's frames each have that of the whole file."""
    if frame := video_and_number(storage.absolute(location.path)):
        file = VideoFile.at(frame[0])
        return Stamp(location.path, file.size, file.modified_ns, checksum_of(file))
    return read_and_stamp(storage, location)[1]


def take_stamps(root: Path, files: pl.DataFrame, pool: Pool) -> pl.DataFrame:
    """Read the files, which have the fields of `Location`, and return a stamp for each that can be read."""
    rows = files.select(Location._fields)
    return pl.DataFrame(list(_in_tasks(partial(_stamps, Storage(root)), rows, pool)), STAMPS, orient="row")


def find_changes(index: Tables, dataset: str, stamps: pl.DataFrame, pool: Pool, thorough: bool) -> Changes:
    """Compare stamps with the files. One that is gone has not changed. `thorough` reads even those that look alike."""
    changed, touched = [], []
    if len(stamps):
        rows = stamps.join(named_files(index, dataset), "path", "left").select(*Location._fields, *Stamp._fields[1:])
        # Only stamps without a checksum need the pack, and `pack` must be able to replace a damaged one.
        storage = Storage.of(index, dataset) if stamps["checksum"].has_nulls() else Storage(index.roots[dataset])
        for path, stamp in _in_tasks(partial(_differences, storage, thorough), rows, pool):
            if stamp is None:
                changed.append(path)
            else:
                touched.append(stamp)
    return Changes(sorted(changed), pl.DataFrame(touched, STAMPS, orient="row"))


def _in_tasks(function: Callable[[list[tuple]], list[Result]], rows: pl.DataFrame, pool: Pool) -> Iterator[Result]:
    tasks = (part.rows() for part in rows.iter_slices(_FILES_PER_TASK))
    return (result for results in pool.map(function, tasks) for result in results)


def _stamps(storage: Storage, rows: list[tuple]) -> list[Stamp]:
    stamps = []
    for location in map(Location._make, rows):
        with suppress(UnreadableFile):  # Whoever wants its pixels names the fault.
            stamps.append(stamp_of(storage, location))
    return stamps


def _differences(storage: Storage, thorough: bool, rows: list[tuple]) -> list[tuple[str, Stamp | None]]:
    """Return each file that does not look as its stamp says: with a new stamp if its content is the same."""
    differences, fields = [], len(Location._fields)
    for row in rows:
        location = Location(*row[:fields])
        stamp, status = Stamp(location.path, *row[fields:]), storage.original_status(location)
        if status is None or (status == (stamp.size, stamp.modified_ns) and not (thorough and stamp.checksum)):
            continue
        if (now := _stamp_if_same(storage, location, stamp)) != stamp:
            differences.append((location.path, now))
    return differences


def _stamp_if_same(storage: Storage, location: Location, stamp: Stamp) -> Stamp | None:
    with suppress(UnreadableFile):  # What cannot be read is not what was read then.
        if stamp.checksum is not None:
            now = stamp_of(storage, location)
            return now if now.checksum == stamp.checksum else None
        data, now = read_and_stamp(storage, location)
        if stamp.size in (None, now.size) and storage.packed_copy_matches(location, data):
            return now
    return None
