"""Reading a table that a user wrote: a CSV or Parquet file, or a DataFrame."""

import csv
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.own_values import MOST_COLUMNS
from indexer.parsing.box_formats import column_name
from indexer.parsing.cell_values import inferred, plain, thousands_mark
from indexer.parsing.numbers import report_lines
from indexer.parsing.text import ascii_of, read_lines

SUFFIXES = (".csv", ".tsv", ".parquet", ".pq")

_ROW_NUMBERS = ("", "__index_level_0__")  # What pandas calls the index that it saves.
_NOT_PLAIN = "holds {}, and not flags, numbers, dates or text"
_PARQUET_MARK = b"PAR1"
_SEPARATORS = ",;\t| "
_HEADER_WITHIN_LINES = 20
_BYTES_PROBED = 2**14
_ROWS_AT_ONCE = 2**9  # With more lists alive at once, garbage collection takes longer than parsing.
_RECORDS = pa.schema({"line": pa.int64(), "cells": pa.list_(pa.string())})


class Headings(NamedTuple):
    """The columns that a kind of table must have, and the further ones that have a meaning in it."""

    required: tuple[str, ...]
    optional: tuple[str, ...]

    def known(self, header: list[str]) -> set[str]:
        return {*self.required, *self.optional}.intersection(map(column_name, header))


class Cells(NamedTuple):
    """A table's rows.

    Attributes:
        known: The columns that have a meaning, as text, and each row's `line`. Outside CSV that counts rows from 1.
        own: The other columns, by their names as written, as flags, numbers, dates or text.
        left_out: Why any column is in neither, by name.
    """

    known: pl.DataFrame
    own: dict[str, pl.Series]
    left_out: dict[str, str]


def looks_like_table(files: Files, path: str, headings: Headings) -> bool:
    try:
        head = files.head(path, _BYTES_PROBED)
        if head.startswith(_PARQUET_MARK):
            return {*headings.required} <= headings.known(pq.read_schema(files.absolute(path)).names)
        _header(ascii_of(head).splitlines(), path, headings)
    except (UnreadableFile, pa.ArrowException, OSError, ValueError):  # What cannot be read is no evidence.
        return False
    return True


def read_cells(files: Files, path: str, headings: Headings) -> Cells:
    if files.head(path, len(_PARQUET_MARK)) == _PARQUET_MARK or path.lower().endswith((".parquet", ".pq")):
        return _read_parquet(files, path, headings)
    return _read_csv(files, path, headings)


def cells_of(table: pl.DataFrame, path: str, headings: Headings) -> Cells:
    positions, others, left_out = _positions(table.columns, path, headings)
    known, own = {}, {}
    for name, position in positions.items():
        if plain(column := table.to_series(position)) is None:
            reason = f"the column {name} holds {column.dtype}; give it plain text or numbers"
            raise UnreadableFile(path, "damaged_file", reason)
        known[name] = column.cast(pl.String)
    for name, position in others.items():
        if (values := plain(column := table.to_series(position))) is None:
            left_out[name] = _NOT_PLAIN.format(column.dtype)
        else:
            own[name] = values
    return Cells(pl.DataFrame(known).with_row_index("line", 1), own, left_out)


def _positions(
    header: list[str], path: str, headings: Headings
) -> tuple[dict[str, int], dict[str, int], dict[str, str]]:
    """Return the positions of the known columns and of the others, and why any are left out."""
    names, known = list(map(column_name, header)), headings.known(header)
    if missing := [name for name in headings.required if name not in names]:
        reason = f"it has no column {missing[0]}, only {', '.join(header)[:200]!r}; add or rename one"
        raise UnreadableFile(path, "damaged_file", reason)
    if repeated := sorted(name for name in known if names.count(name) > 1):
        raise UnreadableFile(path, "damaged_file", f"two columns are named {repeated[0]}; remove one")
    own, left_out = dict[str, int](), dict[str, str]()
    for position, name in enumerate(map(str.strip, header)):
        if names[position] in known or name in _ROW_NUMBERS:
            continue
        if name in own or len(own) >= MOST_COLUMNS - len(known):
            left_out[name] = "repeats an earlier name" if name in own else f"is past the limit of {MOST_COLUMNS:,}"
        else:
            own[name] = position
    return {name: position for position, name in enumerate(names) if name in known}, own, left_out


def _read_parquet(files: Files, path: str, headings: Headings) -> Cells:
    try:
        with files.stream(path) as stream:
            file = pq.ParquetFile(stream)
            if (count := file.metadata.num_rows) > limits.ROWS_PER_TABLE:
                reason = f"{count:,} rows is past the limit of {limits.ROWS_PER_TABLE:,}; split the table"
                raise UnreadableFile(path, "over_limit", reason)
            schema = file.schema_arrow
            known, own, left_out = _positions(schema.names, path, headings)
            # Pictures or embeddings may be most of the file, so they are never read.
            left_out |= {
                name: _NOT_PLAIN.format(schema[at].type) for name, at in own.items() if not _is_plain(schema[at])
            }
            wanted = [schema.names[at] for name, at in (known | own).items() if name not in left_out]
            table = file.read(wanted, use_threads=False)
        table.validate(full=True)
        return cells_of(pl.DataFrame(table), path, headings)._replace(left_out=left_out)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UnreadableFile(path, "damaged_file", f"this is not valid Parquet ({error}); save it again") from None


def _is_plain(field: pa.Field) -> bool:
    return plain(pl.Series(pa.array([], field.type))) is not None


def _read_csv(files: Files, path: str, headings: Headings) -> Cells:
    lines = read_lines(files, path)
    number, separator, header = _header(lines, path, headings)
    positions, others, left_out = _positions(header, path, headings)
    width = max(position for position, name in enumerate(header, 1) if name.strip())

    cells = pl.col("cells")
    is_blank = cells.list.join("").str.strip_chars() == ""
    fits = (cells.list.len() >= width) & (cells.list.slice(len(header)).list.join("").str.strip_chars() == "")
    records = _record_table(lines, number, separator).filter(~is_blank | cells.is_null())
    records = records.with_columns(fits=fits.fill_null(False))
    misfits = [(line, lines[line - 1]) for line in records.filter(~pl.col("fits"))["line"]]
    report_lines(files, path, misfits, f"{width} cells, with any quotes closed")
    records = records.filter("fits") if misfits else records
    known = records.select("line", **{name: cells.list.get(position) for name, position in positions.items()})
    own = {name: records["cells"].list.get(position) for name, position in others.items()}
    columns = (column.to_frame("text") for column in (*own.values(), *known.drop("line")))
    has_commas = bool(own) and separator != "," and any(thousands_mark(each, ("text",)) == "." for each in columns)
    return Cells(known, {name: inferred(column, has_commas) for name, column in own.items()}, left_out)


def _header(lines: list[str], path: str, headings: Headings) -> tuple[int, str, list[str]]:
    """Return the line number, separator and cells of the line that names most columns. Titles may come before it."""
    candidates = [
        (number, separator, [cell for cell in line[:_BYTES_PROBED].split(separator) if cell or separator != " "])
        for number, line in enumerate(lines[:_HEADER_WITHIN_LINES], 1)
        for separator in _SEPARATORS
    ]
    best = max(candidates, key=lambda each: len(headings.known(each[2])), default=None)
    if best is None:
        raise UnreadableFile(path, "damaged_file", "it is empty; give it a header and rows")
    number, separator, cells = best
    _positions(cells, path, headings)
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
