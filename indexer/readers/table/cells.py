"""From a file or a DataFrame to the known columns as text, with each row's `line`."""

import csv
from collections.abc import Iterator
from itertools import islice

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.box_formats import BOX_COLUMNS, column_name
from indexer.parsing.numbers import report_lines
from indexer.parsing.text import ascii_of, read_lines

SUFFIXES = (".csv", ".tsv", ".parquet", ".pq")

_REQUIRED = ("sequence", "path")
_OPTIONAL = ("frame", "track", "visible", "visible_ratio", "category", "split")
_KNOWN = {*_REQUIRED, *_OPTIONAL, *(name for columns in BOX_COLUMNS for name in columns)}
_PARQUET_MARK = b"PAR1"
_SEPARATORS = ",;\t| "
_HEADER_WITHIN_LINES = 20
_BYTES_PROBED = 2**14
_ROWS_AT_ONCE = 2**9  # With more lists alive at once, garbage collection takes longer than parsing.
_RECORDS = pa.schema({"line": pa.int64(), "cells": pa.list_(pa.string())})


def looks_like_table(files: Files, path: str) -> bool:
    try:
        head = files.head(path, _BYTES_PROBED)
        if head.startswith(_PARQUET_MARK):
            return {*_REQUIRED} <= {*map(column_name, pq.read_schema(files.absolute(path)).names)}
        _header(ascii_of(head).splitlines(), path)
    except (UnreadableFile, pa.ArrowException, OSError, ValueError):  # What cannot be read is no evidence.
        return False
    return True


def read_cells(files: Files, path: str) -> pl.DataFrame:
    if files.head(path, len(_PARQUET_MARK)) == _PARQUET_MARK or path.lower().endswith((".parquet", ".pq")):
        return cells_of(_read_parquet(files, path), path)
    return _read_csv(files, path)


def cells_of(table: pl.DataFrame, path: str) -> pl.DataFrame:
    """Return a DataFrame's known columns as text, with `line` counting the rows from 1."""
    columns = {}
    for name, position in _positions(table.columns, path).items():
        column = table.to_series(position)
        if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
            reason = f"the column {name} holds {column.dtype}; give it plain text or numbers"
            raise UnreadableFile(path, "damaged_file", reason)
        columns[name] = column.cast(pl.String)
    return pl.DataFrame(columns).with_row_index("line", 1)


def _positions(header: list[str], path: str) -> dict[str, int]:
    names = list(map(column_name, header))
    if missing := [name for name in _REQUIRED if name not in names]:
        reason = f"it has no column {missing[0]}, only {', '.join(header)[:200]!r}; add or rename one"
        raise UnreadableFile(path, "damaged_file", reason)
    if repeated := sorted(name for name in _KNOWN if names.count(name) > 1):
        raise UnreadableFile(path, "damaged_file", f"two columns are named {repeated[0]}; remove one")
    return {name: position for position, name in enumerate(names) if name in _KNOWN}


def _read_parquet(files: Files, path: str) -> pl.DataFrame:
    try:
        with files.stream(path) as stream:
            file = pq.ParquetFile(stream)
            if (count := file.metadata.num_rows) > limits.ROWS_PER_TABLE:
                reason = f"{count:,} rows is past the limit of {limits.ROWS_PER_TABLE:,}; split the table"
                raise UnreadableFile(path, "over_limit", reason)
            names = file.schema_arrow.names
            table = file.read([names[position] for position in _positions(names, path).values()], use_threads=False)
        table.validate(full=True)
        return pl.DataFrame(table)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UnreadableFile(path, "damaged_file", f"this is not valid Parquet ({error}); save it again") from None


def _read_csv(files: Files, path: str) -> pl.DataFrame:
    lines = read_lines(files, path)
    number, separator, header = _header(lines, path)
    positions = _positions(header, path)
    width = max(position for position, name in enumerate(header, 1) if name.strip())

    cells = pl.col("cells")
    is_blank = cells.list.join("").str.strip_chars() == ""
    fits = (cells.list.len() >= width) & (cells.list.slice(len(header)).list.join("").str.strip_chars() == "")
    known = {name: cells.list.get(position, null_on_oob=True) for name, position in positions.items()}
    records = _record_table(lines, number, separator).filter(~is_blank | cells.is_null())
    table = records.select("line", fits=fits.fill_null(False), **known)
    misfits = [(line, lines[line - 1]) for line in table.filter(~pl.col("fits"))["line"]]
    report_lines(files, path, misfits, f"{width} cells, with any quotes closed")
    return table.filter("fits").drop("fits")


def _header(lines: list[str], path: str) -> tuple[int, str, list[str]]:
    """Return the line number, separator and cells of the line that names most columns. Titles may come before it."""
    candidates = [
        (number, separator, [cell for cell in line[:_BYTES_PROBED].split(separator) if cell or separator != " "])
        for number, line in enumerate(lines[:_HEADER_WITHIN_LINES], 1)
        for separator in _SEPARATORS
    ]
    best = max(candidates, key=lambda each: len(_KNOWN.intersection(map(column_name, each[2]))), default=None)
    if best is None:
        raise UnreadableFile(path, "damaged_file", "it is empty; give it a header and a row for each box")
    number, separator, cells = best
    _positions(cells, path)
    return number, separator, next(_records([lines[number - 1]], 0, separator))[1] or cells


def _record_table(lines: list[str], start: int, separator: str) -> pl.DataFrame:
    """Return each record's `line` and `cells`, which are null where its quotes are broken."""
    records, batches = _records(lines, start, separator), []
    while part := list(islice(records, _ROWS_AT_ONCE)):
        batches.append(pa.record_batch(list(zip(*part, strict=True)), schema=_RECORDS))
    return pl.DataFrame(pa.Table.from_batches(batches, _RECORDS))


def _records(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str] | None]]:
    """Yield each record's line number and cells, or None for its cells if its quotes are broken.

    Reading then starts again on the next line, so an unclosed quote costs one line. Polars' reader would lose the rest.
    """
    while start < len(lines):
        offset = start
        rest = (lines[at].rstrip(" ") + "\n" for at in range(offset, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                yield start + 1, cells
                start = offset + reader.line_num
        except csv.Error:
            start += 1
            yield start, None
