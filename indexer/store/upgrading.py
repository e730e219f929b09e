"""Bringing a draft of an older format to the current one. An index that is only read needs none of this."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from indexer.schema import ARRAYS
from indexer.store.checksums import CheckedFile, DamagedIndex, inherit, is_sealed, mark_damaged
from indexer.store.digests import column_digests, write_digests
from indexer.store.format_1 import is_format_1, verify_neighbours, verify_table
from indexer.store.manifest import Dataset
from indexer.store.mapped import MappedArray, MappedTable
from indexer.store.older_frames import has_box
from indexer.store.rewriting import replace_array, replace_table, scan_table
from indexer.store.writer import array_path, table_path

_log = logging.getLogger("framedex")


def upgrade(draft: Path, datasets: Mapping[str, Dataset]) -> None:
    """Prepare a draft that was copied from a generation. Files that lack checksums are checked before they get any."""
    inherit(draft)
    for name, dataset in datasets.items():
        with _out_of_use_if_damaged(draft, table_path(draft, "sequences", name)):
            if is_format_1(draft, name):
                _upgrade_format_1(draft, name, dataset.digest)
            arrays = (array_path(draft, array, name) for array in ARRAYS)
            MappedTable([path for path in arrays if not is_sealed(draft, path)]).verify()
    if (neighbours := draft / "mining" / "neighbours.npy").exists() and not is_sealed(draft, neighbours):
        with _out_of_use_if_damaged(draft, neighbours):
            verify_neighbours(MappedArray(CheckedFile(draft, neighbours)))


@contextmanager
def _out_of_use_if_damaged(draft: Path, path: Path) -> Iterator[None]:
    try:
        yield
    except DamagedIndex as error:  # The command that makes this draft may be the cure.
        _log.warning("%s %s, and is out of use until it is mended.", error.path.relative_to(draft), error.fault)
        mark_damaged(draft, path)


def _upgrade_format_1(draft: Path, dataset: str, digest: str) -> None:
    """Add the digests of the values, and the new columns of two tables, so that their files keep one schema."""
    for table in ("boxes", "frames", "problems", "inputs"):
        verify_table(draft, table_path(draft, table, dataset), digest)
    former = {digest: column_digests(draft, dataset)}
    frames = scan_table(draft, "frames", dataset).collect().with_columns(annotated=pl.Series(has_box(draft, dataset)))
    for write in (replace_table, replace_array):
        write(draft, "frames", dataset, [frames.to_arrow()])
    write_digests(draft, dataset, former)
    replace_table(draft, "inputs", dataset, [scan_table(draft, "inputs", dataset).collect().to_arrow()])
