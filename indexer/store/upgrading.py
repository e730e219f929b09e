"""Bringing a draft of an older format to the current one. An index that is only read needs none of this."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from indexer.schema import ARRAYS
from indexer.store.checksums import DamagedIndex, damaged, is_expected, is_sealed, mark_damaged, verified
from indexer.store.digests import DIGEST_LENGTH, column_digests, digests_path, write_digests
from indexer.store.manifest import Dataset
from indexer.store.mapped import MappedTable
from indexer.store.rewriting import replace_table, scan_table
from indexer.store.writer import array_path, table_path

# Every dataset wrote all of these, and its digest was of their bytes in this order.
_TABLES_OF_FORMAT_1 = (
    *("sequences", "frames", "tracks", "boxes", "masks", "splits", "cameras"),
    *("snippets", "vehicle", "candidates", "co3d_sequences", "co3d_frames", "eval_batches"),
)

_log = logging.getLogger("framedex")


def upgrade(draft: Path, datasets: Mapping[str, Dataset]) -> None:
    """Add what format 1 lacks. Files that are about to get their first checksums are first checked in other ways."""
    for name, dataset in datasets.items():
        try:
            if not is_expected(draft, digests_path(draft, name)):
                _upgrade_format_1(draft, name, dataset.digest)
            arrays = (array_path(draft, array, name) for array in ARRAYS)
            MappedTable([path for path in arrays if not is_sealed(draft, path)]).verify()
        except (DamagedIndex, pl.exceptions.PolarsError) as error:  # This build may be the cure.
            _log.warning("%s is out of use until it is built again. %s", name, error)
            mark_damaged(draft, table_path(draft, "sequences", name))


def _upgrade_format_1(draft: Path, dataset: str, digest: str) -> None:
    """Add the digests of the values, and the new columns of `inputs`, so that the table's files keep one schema."""
    found = hashlib.sha256()
    for table in _TABLES_OF_FORMAT_1:
        with verified(draft, table_path(draft, table, dataset)).open("rb") as file:
            found.update(hashlib.file_digest(file, "sha256").digest())
    if found.hexdigest()[:DIGEST_LENGTH] != digest:
        raise damaged(draft, table_path(draft, "boxes", dataset), "is damaged, or another table of its dataset is")
    write_digests(draft, dataset, {digest: column_digests(draft, dataset)})
    replace_table(draft, "inputs", dataset, [scan_table(draft, "inputs", dataset).collect().to_arrow()])
