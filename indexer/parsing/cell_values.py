"""From a table's cells to flags and numbers, as people and spreadsheets write them."""

import polars as pl

_THOUSANDS = r"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"
_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_TRUTH = _WORDS | dict.fromkeys(("t", "y", "1", "1.0"), True) | dict.fromkeys(("f", "n", "0", "0.0"), False)
_NO_VALUE = ("na", "n/a", "#n/a", "null", "none")
_LARGEST_WHOLE = 2**53


def thousands_mark(rows: pl.DataFrame, names: tuple[str, ...]) -> str:
    """Return the mark that would group thousands: "." if other numbers show decimal commas, and otherwise ","."""
    texts = pl.col(*names)
    is_decimal = texts.str.contains(r"^[+-]?\d*,\d+([eE][+-]?\d+)?$") & ~texts.str.contains(_THOUSANDS.format(mark=","))
    return "." if rows.select(pl.any_horizontal(is_decimal.any())).item() else ","


def number(name: str, thousands_mark: str) -> pl.Expr:
    text = pl.col(name)
    value = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return pl.when(~text.str.contains(_THOUSANDS.format(mark=thousands_mark))).then(value)


def whole(name: str, thousands_mark: str) -> pl.Expr:
    value = number(name, thousands_mark)
    rounded = pl.when((value == value.round()) & (value.abs() < _LARGEST_WHOLE)).then(value)
    return pl.coalesce(pl.col(name).cast(pl.Int64, strict=False), rounded.cast(pl.Int64, strict=False))


def truth(name: str) -> pl.Expr:
    return pl.col(name).str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean)


def is_given(name: str) -> pl.Expr:
    return (~pl.col(name).str.to_lowercase().is_in(_NO_VALUE)).fill_null(False)


def inferred(texts: pl.Series, has_decimal_commas: bool = False) -> pl.Series:
    """Return a column of text as flags or numbers, if every cell is one. Codes such as `007` stay text."""
    cells, text = texts.str.strip_chars().replace("", None).to_frame("text"), pl.col("text")
    is_value = is_given("text") & (text.str.to_lowercase() != "nan")  # Polars holds NaN greater than any number.
    given = cells.filter(is_value).unique()
    if given.is_empty():
        return cells["text"] if cells["text"].count() else pl.Series(values=[None] * len(texts), dtype=pl.Null)
    if given["text"].str.contains(r"^[+-]?\d+$").all():
        value = text.cast(pl.Int64, strict=False)
    else:
        value = number("text", ".") if has_decimal_commas else text.cast(pl.Float64, strict=False)
    flag = text.str.to_lowercase().replace_strict(_WORDS, default=None, return_dtype=pl.Boolean)
    for reading in (flag, pl.when(~text.str.contains(r"^[+-]?0\d")).then(value)):
        if given.select(reading.is_not_null().all()).item():
            return cells.select(pl.when(is_value).then(reading)).to_series()
    return cells["text"]


def plain(column: pl.Series) -> pl.Series | None:
    """Return a typed column in one of the types that own columns have, or None if it holds lists or the like."""
    type = column.dtype
    if type.is_integer():
        narrow = column.cast(pl.Int64, strict=False)
        return narrow if narrow.count() == column.count() else column.cast(pl.String)
    if type.is_numeric():
        return column.cast(pl.Float64 if type == pl.Float64 or type.is_decimal() else pl.Float32)
    if type in (pl.String, pl.Categorical, pl.Enum, pl.Time):
        return column.cast(pl.String)
    return column if type in (pl.Boolean, pl.Date, pl.Datetime, pl.Null) else None
