"""Which rows of `problems` and `inputs` a check added, so that the next one can take them back.

They are kept beside the dataset's arrays. A build that reads the dataset again looks at their files anew.
"""

from pathlib import Path

import polars as pl

from indexer.schema import TABLES
from indexer.store.checksums import is_expected, verified
from indexer.store.rewriting import replace_file, scan_files, scan_table
from indexer.store.writer import array_path


def added_earlier(generation: Path, table: str, dataset: str) -> pl.DataFrame:
    path = _added_path(generation, table, dataset)
    return scan_files(TABLES[table], [verified(generation, path)] if is_expected(generation, path) else []).collect()


def rows_from_build(generation: Path, table: str, dataset: str) -> pl.LazyFrame:
    return _without(scan_table(generation, table, dataset), added_earlier(generation, table, dataset).lazy())


def replace_added_rows(draft: Path, table: str, dataset: str, found: pl.DataFrame) -> pl.DataFrame:
    """Note `found` in place of the earlier check's rows, and return the rows that the table should now have."""
    built = rows_from_build(draft, table, dataset).collect()
    added = _without(found.lazy(), built.lazy()).collect()
    replace_file(draft, _added_path(draft, table, dataset), TABLES[table], [added.to_arrow()])
    return pl.concat([built, added])


def _without(rows: pl.LazyFrame, others: pl.LazyFrame) -> pl.LazyFrame:
    return rows.join(others, on=rows.collect_schema().names(), how="anti", nulls_equal=True, maintain_order="left")


def _added_path(generation: Path, table: str, dataset: str) -> Path:
    return array_path(generation, f"checked_{table}", dataset).with_suffix(".parquet")
