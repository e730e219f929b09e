"""Reading and checking the columns that a user hands over."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from indexer.errors import FramedexError, UnreadableFile
from indexer.files import Files
from indexer.own_values import is_taken
from indexer.parsing.cell_values import whole
from indexer.parsing.cells import Cells, Headings, cells_of, read_cells
from indexer.schema import KEYS

_HEADINGS = Headings(("sequence",), ("dataset", "track", "frame"))
_IN_MEMORY = "<DataFrame>"
_EXAMPLES = 3

_log = logging.getLogger("framedex")


@dataclass(frozen=True)
class Given:
    """Columns for one table, from the file or DataFrame `source`. `keys` and `values` have the same rows."""

    source: str
    table: str
    keys: pl.DataFrame
    values: pl.DataFrame

    def refuse(self, rows: pl.DataFrame, fault: str, remedy: str) -> None:
        """Raise if there are any of these `rows` of keys, with a few as examples."""
        if len(rows):
            examples = "; ".join(map(str, rows.select(KEYS[self.table]).head(_EXAMPLES).rows()))
            raise FramedexError(
                f"{self.source}: {len(rows):,} of its {len(self.keys):,} keys {fault}, such as "
                f"({', '.join(KEYS[self.table])}) = {examples}. {remedy} Nothing was written."
            )


def read_given(columns: Any, datasets: list[str]) -> Given:
    """Return the columns of a DataFrame or a file, for an index that has these datasets."""
    source = str(columns) if isinstance(columns, str | Path) else _IN_MEMORY
    try:
        known, own, left_out = _cells(columns)
    except UnreadableFile as error:
        raise FramedexError(f"{source}{f', line {error.line}' if error.line else ''}: {error.reason}.") from None
    for name, cause in left_out.items():
        raise FramedexError(f"{source}: the column {name!r} {cause}. Leave it out.")
    if taken := list(filter(is_taken, own)):
        raise FramedexError(f"{source}: these names are built in: {', '.join(taken)}. Rename or drop those columns.")
    if not own or known.is_empty():
        raise FramedexError(f"{source}: it has no {'rows' if own else 'column besides the keys'}. Give some to add.")
    if "dataset" not in known.columns:
        if len(datasets) > 1:
            raise FramedexError(f"{source}: it has no column dataset. Add one that names any of {', '.join(datasets)}.")
        known = known.with_columns(dataset=pl.lit(datasets[0]))

    table = next(table for table, keys in KEYS.items() if {"line", *keys} == set(known.columns))
    texts, numbers = known.select(KEYS[table]), KEYS[table][2:]
    keys = texts.with_columns(pl.col(numbers).str.strip_chars()).with_columns(whole(n, ",").alias(n) for n in numbers)
    given = Given(source, table, keys, pl.DataFrame(own))
    is_lacking = keys.select(pl.any_horizontal(pl.all().is_null())).to_series()
    given.refuse(texts.filter(is_lacking), "are incomplete", "Fill in each, with whole numbers for track and frame.")
    repeated = keys.filter(keys.is_duplicated()).unique(maintain_order=True)
    given.refuse(repeated, "are repeated", "Give one row for each, or add the keys track or frame.")
    for name, cells in given.values.select(pl.col(pl.String)).to_dict().items():
        _warn_of_stray_text(source, name, cells.drop_nulls())
    return given


def _warn_of_stray_text(source: str, name: str, texts: pl.Series) -> None:
    strays = texts.filter(texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).is_null())
    if 0 < len(strays) <= len(texts) / 2:
        message = "%s: %s is added as text, since %r is no number. If it should hold numbers, correct such cells."
        _log.warning(message, source, name, strays[0])


def _cells(columns: Any) -> Cells:
    if not isinstance(columns, str | Path):
        return cells_of(_as_polars(columns), _IN_MEMORY, _HEADINGS)
    file = Path(columns).expanduser().absolute()
    cells = read_cells(files := Files(file.parent), file.name, _HEADINGS)
    for problem in files.problems:
        raise UnreadableFile(file.name, problem.kind, problem.message, problem.line)
    return cells


def _as_polars(columns: Any) -> pl.DataFrame:
    try:
        if isinstance(columns, pl.DataFrame | pl.LazyFrame):
            return columns.lazy().collect()
        if hasattr(columns, "reset_index"):  # Grouping leaves the keys in the index of a pandas table.
            is_keyed = any(name and name not in getattr(columns, "columns", ()) for name in columns.index.names)
            return pl.DataFrame(columns.reset_index(drop=not is_keyed))
        return pl.DataFrame(columns)
    except (TypeError, ValueError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        cause = str(error).splitlines()[0]
        raise FramedexError(f"The columns cannot be read ({cause}). Give a DataFrame with one type in each.") from None
