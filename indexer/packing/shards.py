"""Writing a pack's shards. A shard counts once its listing lies beside it, which is what lets packing resume."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

import polars as pl

from indexer.packing.reading import shard_name

# `size` and `modified_ns` are the original's, so that packing again can tell whether it changed.
LISTING = pl.Schema(
    {"path": pl.String, **dict.fromkeys(("shard", "offset", "length", "head", "size", "modified_ns"), pl.Int64)}
)


def listing_path(folder: Path, shard: int) -> Path:
    return (folder / shard_name(shard)).with_suffix(".parquet")


def read_listings(folder: Path) -> pl.DataFrame:
    """The latest entry of each path, in the shards that are still whole."""
    listings = [pl.DataFrame(schema=LISTING)]
    for path in sorted(folder.glob("*.parquet")):
        with suppress(OSError, pl.exceptions.PolarsError):  # Its files are then packed again.
            listing = pl.read_parquet(path, glob=False)
            if path.with_suffix(".pack").stat().st_size >= (listing["offset"] + listing["length"])[-1]:
                listings.append(listing)
    return pl.concat(listings).unique("path", keep="last", maintain_order=True)


class ShardWriter:
    """Appends entries to new shards of about `shard_bytes`. Leaving the block keeps what was written."""

    def __init__(self, folder: Path, shard_bytes: int) -> None:
        self._folder, self._shard_bytes = folder, shard_bytes
        for path in folder.glob("*.pack"):
            if not path.with_suffix(".parquet").exists():  # Left by a run that was killed.
                path.unlink()
        self._shard = max((int(path.stem) for path in folder.glob("*.parquet")), default=-1) + 1
        self._file: BinaryIO | None = None
        self._rows: list[tuple[object, ...]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close_shard()

    def add(self, path: str, entry: bytes, head: int, size: int, modified_ns: int) -> None:
        self._file = self._file or (self._folder / shard_name(self._shard)).open("xb")
        offset = self._file.tell()
        self._file.write(entry)
        self._rows.append((path, self._shard, offset, len(entry), head, size, modified_ns))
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
