"""Writing a pack's shards. A shard counts once its listing lies beside it, which is what lets packing resume."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

import polars as pl

from indexer.errors import FramedexError
from indexer.originals import STAMPS, Stamp
from indexer.packing.entries import ENTRY_FORMAT
from indexer.packing.reading import Entry, shard_name
from indexer.store.checksums import DamagedIndex, verified
from indexer.store.rewriting import scan_table

# The stamp is the original's, so that a change to it shows. `format` is the entry's, and null for format 1.
# `quality` is that of the JPEG that was made from a video's frame, and null for a file that was copied.
LISTING = pl.Schema([*STAMPS.items(), *((name, pl.Int64) for name in (*Entry._fields, "format", "quality"))])


def listing_path(folder: Path, shard: int) -> Path:
    return (folder / shard_name(shard)).with_suffix(".parquet")


def read_listings(folder: Path) -> pl.DataFrame:
    """Return the entries of a dataset's pack, given its `shard_folder`, even if their shards are damaged or lost."""
    return _latest(_listing(folder, shard) for shard in shards_in(folder))


def shards_in(folder: Path) -> list[int]:
    """Return the numbers of the shards that lie in a folder, or whose listings do."""
    return sorted({int(path.stem) for path in folder.glob("*") if re.fullmatch(r"\d+\.(pack|parquet)", path.name)})


def unfinished_listings(work: Path) -> pl.DataFrame:
    """Return the entries that a `ShardWriter` has finished."""
    listings = []
    for path in sorted(work.glob("*.parquet")):
        with suppress(OSError, pl.exceptions.PolarsError):  # Its files are then packed again.
            listings.append(_scan(path).collect())
    return _latest(listings)


def _latest(listings: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([LISTING.to_frame(), *listings]).unique("path", keep="last", maintain_order=True)


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False, schema=LISTING, missing_columns="insert")


def _listing(folder: Path, shard: int) -> pl.DataFrame:
    """Read a shard's listing. The table `packed` stands in for a damaged one, but has no stamps."""
    generation, path = folder.parents[1], listing_path(folder, shard)
    with suppress(DamagedIndex, pl.exceptions.PolarsError):
        return _scan(verified(generation, path)).collect()
    with suppress(DamagedIndex, pl.exceptions.PolarsError):
        rows = scan_table(generation, "packed", folder.name).filter(pl.col("file").str.ends_with(shard_name(shard)))
        entries = rows.select("path", "offset", "length", "head", shard=pl.lit(shard, pl.Int64)).collect()
        return pl.concat([LISTING.to_frame(), entries], how="diagonal")
    raise FramedexError(
        f"{path}: this listing of a pack is damaged, and so is the table `packed`. Restore one from a copy of the "
        f"index. Only if you have all the originals, delete it and {shard_name(shard)} and run `framedex pack`."
    )


class ShardWriter:
    """Appends entries to new shards of about `shard_bytes`, numbered on from those in `published`.

    Leaving the block keeps what was written.
    """

    def __init__(self, folder: Path, published: Path, shard_bytes: int) -> None:
        self._folder, self._shard_bytes = folder, shard_bytes
        for path in folder.glob("*.pack"):
            if not path.with_suffix(".parquet").exists():  # Left by a run that was killed.
                path.unlink()
        self.first_shard = self._shard = max([*shards_in(folder), *shards_in(published)], default=-1) + 1
        self._file: BinaryIO | None = None
        self._rows: list[tuple[object, ...]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close_shard()

    def add(self, stamp: Stamp, entry: bytes, head: int, quality: int | None = None) -> None:
        self._file = self._file or (self._folder / shard_name(self._shard)).open("xb")
        offset = self._file.tell()
        self._file.write(entry)
        self._rows.append((*stamp, self._shard, offset, len(entry), head, ENTRY_FORMAT, quality))
        if offset + len(entry) >= self._shard_bytes:
            self._close_shard()

    def _close_shard(self) -> None:
        if self._file is None:
            return
        with self._file as file:
            rows, self._rows, self._file = self._rows, [], None
            file.flush()
            os.fsync(file.fileno())
        if rows:
            listing = listing_path(self._folder, self._shard)
            pl.DataFrame(rows, LISTING, orient="row").write_parquet(listing.with_suffix(".part"))
            listing.with_suffix(".part").rename(listing)
        self._shard += 1
