"""Reading every entry of a pack, to find those that are damaged."""

from functools import partial
from pathlib import Path

import polars as pl

from indexer.errors import UnreadableFile
from indexer.packing.reading import Entry, Shards
from indexer.pool import Pool
from indexer.progress import progress_bar

_ENTRIES_PER_TASK = 512


def damaged_entries(folder: Path, entries: pl.DataFrame, pool: Pool, progress: bool) -> dict[str, UnreadableFile]:
    """Return the fault of each entry that cannot be read, by its `path`. `entries` also has the fields of `Entry`."""
    parts = entries.sort("shard", "offset").select("path", *Entry._fields).iter_slices(_ENTRIES_PER_TASK)
    faults: dict[str, UnreadableFile] = {}
    with progress_bar(f"{folder.name}'s pack", len(entries), progress and bool(len(entries))) as advance:
        for count, found in pool.map(partial(_faults, folder), (part.rows() for part in parts)):
            faults |= found
            advance(count)
    return faults


def _faults(folder: Path, rows: list[tuple]) -> tuple[int, dict[str, UnreadableFile]]:
    shards, faults = Shards(folder), {}
    for path, *entry in rows:
        try:
            shards.read(Entry(*entry), path)
        except UnreadableFile as error:
            faults[path] = error.with_traceback(None)
    return len(rows), faults
