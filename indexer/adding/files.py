"""A dataset's file of added columns for one table.

It starts with the table's rows in their order. Values whose row a refresh has taken away wait after those, with a null
`frame`, so that none is lost to a partial build or a faulty annotation file.
"""

from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from indexer.own_values import is_taken
from indexer.schema import ADDED, FRAME_NAME, KEYS
from indexer.store.checksums import discard, is_expected, verified
from indexer.store.rewriting import replace_file, scan_files, scan_table
from indexer.store.writer import table_path


def rows_of(draft: Path, table: str, dataset: str, *further: str) -> pl.DataFrame:
    """Return the keys and `further` columns of a core table, with `FRAME_NAME` if its rows are about frames.

    That is the name of the frame's file without folder and suffix, and how many earlier frames have the same. Unlike a
    position it outlasts frames that are put in or taken out, and unlike a path it outlasts a move or a conversion.
    Only files that share such a name, as `1/left.jpg` and `2/left.jpg` do, go by their paths.
    """
    rows = scan_table(draft, table, dataset).select(*KEYS[table], *further)
    if "frame" in KEYS[table]:
        stem = pl.col("path").str.replace_all(r"^.*/|\.[^./]*$", "")
        stem = pl.when(pl.col("path").n_unique().over("sequence", stem) > 1).then("path").otherwise(stem)
        frames = scan_table(draft, "frames", dataset).select("sequence", "frame", stem=stem)
        name = pl.format("{}/{}", "stem", pl.int_range(pl.len()).over("sequence", "stem")).alias(FRAME_NAME)
        rows = rows.join(frames.select("sequence", "frame", name), ["sequence", "frame"], "left", maintain_order="left")
    return rows.collect()


def read_added(draft: Path, table: str, dataset: str) -> pl.DataFrame | None:
    path = table_path(draft, ADDED[table], dataset)
    return scan_files(pq.read_schema(verified(draft, path)), [path]).collect() if is_expected(draft, path) else None


def write_added(draft: Path, table: str, dataset: str, rows: pl.DataFrame) -> None:
    """Replace the file, or take it away if `rows` has nothing but keys."""
    path = table_path(draft, ADDED[table], dataset)
    if all(map(is_taken, rows.columns)):
        discard(draft, path)
        return
    arrow = rows.to_arrow()
    types = {field.name: pa.string() if field.type == pa.large_string() else field.type for field in arrow.schema}
    replace_file(draft, path, pa.schema(types), [arrow])
