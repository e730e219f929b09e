"""Changing one file of a draft."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import polars as pl
import pyarrow as pa

from indexer.schema import ARRAYS, TABLES
from indexer.store.writer import Groups, array_path, table_path


def scan_table(generation: Path, table: str, dataset: str) -> pl.LazyFrame:
    return pl.scan_parquet(table_path(generation, table, dataset), glob=False, hive_partitioning=False)


def replace_table(draft: Path, table: str, dataset: str, parts: Iterable[pa.Table]) -> None:
    replace_file(table_path(draft, table, dataset), TABLES[table], parts)


def replace_array(draft: Path, array: str, dataset: str, parts: Iterable[pa.Table]) -> None:
    replace_file(array_path(draft, array, dataset), ARRAYS[array], parts)


def replace_problems(draft: Path, dataset: str, rows: pl.DataFrame) -> None:
    """In the order that a build gives them."""
    replace_table(draft, "problems", dataset, [rows.sort(rows.columns, nulls_last=True).to_arrow()])


def replace_file(path: Path, schema: pa.Schema, parts: Iterable[pa.Table]) -> None:
    path.unlink(missing_ok=True)  # It may be a hard link into a published generation.
    with closing(Groups(path, schema)) as groups:
        for part in parts:
            groups.add(part.select(schema.names).cast(schema))
