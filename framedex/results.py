"""A query's result as a table, CSV or JSON on standard output."""

import json
import re
import sys

import polars as pl
import polars.selectors as cs
import typer

from framedex.arguments import Format
from framedex.terminal import counted, printable, show, show_table

_ROWS_IN_A_TABLE = 500
_ROWS_PER_WRITE = 2**16
_FORMULA = r"^(\s*[=+@-]|[\t\r])"
_NAME_WITH_LEADING_DASH = r"^-[\w./-]*$"  # YouTube ids: no spreadsheet function can be called with these characters.
_CONTROLS_THAT_JSON_ALLOWS = re.compile("[\x7f-\x9f]")


def print_as(format: Format, result: pl.DataFrame) -> None:
    {Format.TABLE: print_table, Format.CSV: _print_csv, Format.JSON: _print_json}[format](result)


def print_table(result: pl.DataFrame) -> None:
    cells = _flat(result.head(_ROWS_IN_A_TABLE)).cast(pl.String).fill_null("null")
    show_table(result.columns, cells.iter_rows(), numeric=result.select(cs.numeric()).columns)
    if len(cells) < len(result):
        show(f"The first {len(cells):,} of {counted(len(result), 'row')}. Use --format csv or json for them all.")


def _print_csv(result: pl.DataFrame) -> None:
    header = pl.DataFrame([result.columns], orient="row")
    for rows in (header, *result.iter_slices(_ROWS_PER_WRITE)):
        text = _flat(rows).with_columns(_never_a_formula(cs.string())).write_csv(include_header=False)
        _write(printable(text, keep="\n") if sys.stdout.isatty() else text)


def _print_json(result: pl.DataFrame) -> None:
    """One array of objects. JSON has no NaN or infinity, so they become null."""
    _write("[")
    for number, rows in enumerate(_bytes_as_hex(result).iter_slices(_ROWS_PER_WRITE)):
        objects = _CONTROLS_THAT_JSON_ALLOWS.sub(lambda found: json.dumps(found[0])[1:-1], rows.write_json()[1:-1])
        _write(f",{objects}" if number else objects)
    _write("]\n")


def _write(text: str) -> None:
    typer.echo(text.encode(), nl=False)  # As bytes: UTF-8 in any locale, and typer strips nothing from them.


def _never_a_formula(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_NAME_WITH_LEADING_DASH)
    return pl.when(is_formula).then("'" + text).otherwise(text).name.keep()


def _bytes_as_hex(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(cs.binary().bin.encode("hex"))


def _flat(rows: pl.DataFrame) -> pl.DataFrame:
    """The same rows, with text in place of the values that a cell cannot hold."""
    nested = [_as_json(rows[name]) for name, dtype in rows.schema.items() if dtype.is_nested()]
    return _bytes_as_hex(rows).with_columns(*nested, cs.duration().dt.to_string())


def _as_json(column: pl.Series) -> pl.Series:
    objects = column.to_frame("value").to_struct().struct.json_encode()
    return objects.str.strip_prefix('{"value":').str.strip_suffix("}").replace("null", None).alias(column.name)
