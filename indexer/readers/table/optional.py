"""The columns that fill the index's flags, masks and sentences, and those that stay the user's own."""

import logging

import polars as pl

from indexer.files import Files
from indexer.parsing.box_formats import BOX_COLUMNS
from indexer.parsing.cell_values import inferred, is_given, number, truth
from indexer.parsing.cells import Cells
from indexer.readers.table.rows import FLAGS

_CAUSES_SHOWN = 3

_log = logging.getLogger("framedex")


def with_optional(
    files: Files, rows: pl.DataFrame, cells: Cells, box: tuple[str, ...], path: str
) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
    """Return the rows with typed flags, and the own columns. Those include any that says more than the index holds."""
    if cells.left_out:
        causes = "; ".join(f"{name!r} {cause}" for name, cause in list(cells.left_out.items())[:_CAUSES_SHOWN])
        _log.warning("%s: %d of its columns are left out: %s.", path, len(cells.left_out), causes)

    def report(is_faulty: pl.Expr, name: str, fault: str) -> None:
        if len(faulty := rows.filter(is_faulty)):
            message = f"{len(faulty):,} rows, from this one on, {fault}; own_{name} has the column as written"
            files.report("unexpected_value", message, path, faulty["line"][0], "warning")
            kept.append(name)

    kept = [name for columns in BOX_COLUMNS for name in columns if name not in box]
    rows = rows.with_columns(pl.lit(None, pl.Boolean).alias(name) for name in FLAGS if name not in cells.known.columns)
    for name in (name for name in FLAGS if name in cells.known.columns):
        amount = number(name, ",")  # KITTI, for one, grades occlusion from 0 to 3, and truncation from 0 to 1.
        flag = pl.coalesce(truth(name), pl.when(amount.fill_nan(None) >= 0).then(amount > 0))
        is_unreadable = is_given(name) & flag.is_null() & ~amount.is_nan().fill_null(False)
        report(is_unreadable, name, f"are neither true nor false in {name}, which is null there")
        kept += [name] * rows.select((flag.is_not_null() & truth(name).is_null()).any()).item()
        rows = rows.with_columns(flag.alias(name))
    for name, owner, keys in (
        ("mask_path", "frame", ("sequence", "position")),
        ("description", "sequence", ("sequence",)),
    ):
        if name in cells.known.columns:
            rows = rows.with_columns(pl.when(is_given(name)).then(name))
            is_shared = pl.col(name).drop_nulls().n_unique().over(keys) < 2
            report(~is_shared, name, f"differ in {name} within one {owner}, which therefore has none")
            rows = rows.with_columns(pl.when(is_shared).then(name))
    return rows, cells.own | {name: inferred(cells.known[name]) for name in kept if name in cells.known.columns}
