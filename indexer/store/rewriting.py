"""Reading one table's files, and changing one file of a draft."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import polars as pl
import pyarrow as pa

from indexer.schema import ARRAYS, TABLES
from indexer.store.checksums import discard, verified
from indexer.store.writer import Groups, array_path, table_path


def scan_table(generation: Path, table: str, dataset: str) -> pl.LazyFrame:
    return scan_files(TABLES[table], [verified(generation, table_path(generation, table, dataset))])


def scan_files(schema: pa.Schema, paths: list[Path]) -> pl.LazyFrame:
    """Read files of a table in today's columns. One that an older file lacks is null."""
    empty = pl.DataFrame(schema.empty_table())
    if not paths:
        return empty.lazy()
    return pl.scan_parquet(paths, glob=False, hive_partitioning=False, schema=empty.schema, missing_columns="insert")


def replace_table(draft: Path, table: str, dataset: str, parts: Iterable[pa.Table]) -> None:
    replace_file(draft, table_path(draft, table, dataset), TABLES[table], parts)


def replace_array(draft: Path, array: str, dataset: str, parts: Iterable[pa.Table]) -> None:
    replace_file(draft, array_path(draft, array, dataset), ARRAYS[array], parts)


def replace_problems(draft: Path, dataset: str, rows: pl.DataFrame) -> None:
    """Replace the dataset's `problems`, sorted as a build sorts them."""
    replace_table(draft, "problems", dataset, [rows.sort(rows.columns, nulls_last=True).to_arrow()])


def replace_file(draft: Path, path: Path, schema: pa.Schema, parts: Iterable[pa.Table]) -> None:
    """Write `parts` to a new file that then takes the place of `path`.

    `parts` may still be reading the old file.
    """
    new = path.with_name(f".{path.name}")
    with closing(Groups(new, schema)) as groups:
        for part in parts:
            groups.add(part.select(schema.names).cast(schema))
    discard(draft, path)
    new.rename(path)
