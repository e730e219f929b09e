"""Bringing a draft of an older format to the current one. An index that is only read needs none of this."""

import logging
from pathlib import Path

import polars as pl

from indexer.errors import FramedexError
from indexer.store.digests import column_digests, file_digest, write_digests
from indexer.store.rewriting import replace_table, scan_table

# Every dataset wrote all of these, and its digest was of their bytes in this order.
_TABLES_OF_FORMAT_1 = (
    *("sequences", "frames", "tracks", "boxes", "masks", "splits", "cameras"),
    *("snippets", "vehicle", "candidates", "co3d_sequences", "co3d_frames", "eval_batches"),
)

_log = logging.getLogger("framedex")


def upgrade_format_1(draft: Path, dataset: str) -> None:
    """Add the digests of the values, and the new columns of `inputs`, so that the table's files keep one schema."""
    try:
        former = {file_digest(draft, dataset, _TABLES_OF_FORMAT_1): column_digests(draft, dataset)}
        write_digests(draft, dataset, former)
        replace_table(draft, "inputs", dataset, [scan_table(draft, "inputs", dataset).collect().to_arrow()])
    except (FramedexError, FileNotFoundError, pl.exceptions.PolarsError) as error:  # This build may be the cure.
        _log.warning("The tables of %s are damaged until it is built again: %s", dataset, error)
