"""Verifying the files of the index itself."""

import logging
import shlex
from collections import Counter
from collections.abc import Iterator

import polars as pl

from indexer.building.flatten import record_table
from indexer.errors import Problem
from indexer.index import Index
from indexer.matching.record import read_duplicates
from indexer.mining.record import read_record
from indexer.mining.store import mining_command
from indexer.packing.reading import shard_folder
from indexer.packing.verifying import damaged_entries
from indexer.pool import Pool
from indexer.schema import ARRAYS
from indexer.store.checksums import expected_files, fault_of, is_expected, mender_of, unsealed_files, verified
from indexer.store.generations import require_sound
from indexer.store.layout import SPARE_MANIFEST
from indexer.store.mapped import MappedTable
from indexer.store.writer import array_path

_log = logging.getLogger("framedex")


def require_sound_tables(index: Index, datasets: list[str]) -> None:
    """Raise if a table or an array of these datasets is missing or damaged, since all other checks rely on them."""
    generation = index.generation
    if is_expected(generation, generation / SPARE_MANIFEST):
        verified(generation, generation / SPARE_MANIFEST)
    for name in datasets:
        for table in index.table_names():
            index.table(table, name)
        require_sound(generation, name)
    read_duplicates(generation)
    if unsealed_files(generation):
        MappedTable([array_path(generation, array, name) for name in datasets for array in ARRAYS]).verify()


def warn_if_unsealed(index: Index) -> None:
    if unsealed_files(index.generation):
        command = shlex.join(["framedex", "build", str(index.path)])
        _log.warning("%s has files without checksums, whose damage may not show. `%s` adds them.", index.path, command)


def damaged_packs_and_mining(index: Index, datasets: list[str], pool: Pool, progress: bool) -> Iterator[pl.DataFrame]:
    """Yield rows of `problems` for the damaged files of these datasets' packs, and of a mining that covers any."""
    generation, record = index.generation, read_record(index.generation)
    mined = [name for name in datasets if record is None or name in record.digests]
    mining = mining_command(index, record.flags if record else [], list(record.digests if record else ()))
    packing = shlex.join(["framedex", "pack", str(index.path)])
    for name in datasets:
        folder, faults = shard_folder(generation, name), dict[str, str]()
        for path in expected_files(generation):
            is_of_mining = mender_of(generation, path) == "mine" and name in mined[:1]
            if (is_of_mining or path.parent == folder) and (fault := fault_of(generation, path)):
                faults[str(path)] = f"this file of the index {fault}; run `{mining if is_of_mining else packing}`"
        shard = pl.col("file").str.extract(r"(\d+)\.pack$").cast(pl.Int64)
        listed = index.table("packed", name).with_columns(shard=shard).collect()
        entries = damaged_entries(folder, listed, pool, progress)
        for file, count in Counter(error.path for error in entries.values()).items():
            faults[file] = f"this file of the index is damaged in {count:,} of its copies; run `{packing}`"
        problems = (Problem(None, path, None, "damaged_index", "error", message) for path, message in faults.items())
        yield pl.DataFrame(record_table("problems", name, problems))
