"""The columns that fill the index's flags, masks and sentences, and those that stay the user's own."""

import logging

import polars as pl

from indexer.files import Files
from indexer.parsing.box_formats import BOX_COLUMNS
from indexer.parsing.cell_values import inferred, is_given, number, truth
from indexer.parsing.cells import Cells
from indexer.readers.table.rows import FLAGS

_log = logging.getLogger("framedex")


def with_optional(
    files: Files, rows: pl.DataFrame, cells: Cells, box: tuple[str, ...], path: str
) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
    """Return the rows with typed flags, and the own columns. Those include any that says more than the index holds."""
    for name, cause in list(cells.left_out.items())[:3]:
        _log.warning("%s: the column %r %s, so it is left out (%d are).", path, name, cause, len(cells.left_out))

    def report(is_faulty: pl.Expr, name: str, fault: str) -> None:
        if len(faulty := rows.filter(is_faulty)):
            message = f"{len(faulty):,} rows, from this one on, {fault}; own_{name} has the column as written"
            files.report("unexpected_value", message, path, faulty["line"][0], "warning")
            kept.append(name)

    kept = [name for columns in BOX_COLUMNS for name in columns if name not in box]
    for name in FLAGS:
        amount = number(name, ",")  # KITTI, for one, grades occlusion from 0 to 3, and truncation from 0 to 1.
        flag = pl.coalesce(truth(name), pl.when(amount.fill_nan(None) >= 0).then(amount > 0))
        report(is_given(name) & flag.is_null(), name, f"are neither true nor false in {name}, which is null there")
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
