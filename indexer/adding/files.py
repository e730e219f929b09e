"""A dataset's file of added columns for one table, and keeping it right when the dataset is read again.

It starts with the table's rows in their order. Values whose row a refresh has taken away wait after those, with a null
`frame`, so that none is lost to a partial build or a faulty annotation file.
"""

import logging
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from indexer.own_values import is_taken
from indexer.schema import ADDED, FRAME_NAME, KEYS
from indexer.store.checksums import DamagedIndex, discard, is_expected, verified
from indexer.store.rewriting import replace_file, scan_files, scan_table
from indexer.store.writer import table_path

_log = logging.getLogger("framedex")


def rows_of(draft: Path, table: str, dataset: str) -> pl.DataFrame:
    """Return the keys of a core table, with `FRAME_NAME` if its rows are about frames.

    That is the name of the frame's file without folder and suffix, and how many earlier frames have the same. Unlike a
    position it outlasts frames that are put in or taken out, and unlike a path it outlasts a move or a conversion.
    """
    rows = scan_table(draft, table, dataset).select(KEYS[table])
    if "frame" in KEYS[table]:
        stem = pl.col("path").str.replace_all(r"^.*/|\.[^./]*$", "")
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


def earlier_added(draft: Path, dataset: str) -> dict[str, pl.DataFrame]:
    """Return by table the rows that have any added value, before the dataset is read again."""
    earlier = {}
    for table in KEYS:
        try:
            if (rows := read_added(draft, table, dataset)) is not None:
                own = [name for name in rows.columns if not is_taken(name)]
                earlier[table] = rows.filter(pl.any_horizontal(pl.col(own).is_not_null()))
        except DamagedIndex as error:  # Damage here must not stop the build that repairs it.
            _log.warning(
                "The columns added to the %s of %s are lost: their file %s. Add them again.",
                table,
                dataset,
                error.fault,
            )
    return earlier


def renew_added(draft: Path, dataset: str, earlier: dict[str, pl.DataFrame]) -> None:
    """After the dataset was read again, give each of the `earlier` values its row."""
    for table, values in earlier.items():
        rows, values = rows_of(draft, table, dataset), values.drop("frame", strict=False)
        keys = [name for name in rows.columns if name != "frame"]
        waiting = values.join(rows, keys, "anti", maintain_order="left")
        if len(waiting):
            _log.warning(
                "Added columns have values for %d %s that %s does not have now, as in %s. They are kept, unused.",
                *(len(waiting), table, dataset, waiting["sequence"][0]),
            )
        placed = rows.join(values, keys, "left", maintain_order="left")
        write_added(draft, table, dataset, pl.concat([placed, waiting], how="diagonal"))
