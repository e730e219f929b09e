"""A user's own table with a row per box: a CSV or Parquet file, or a DataFrame."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from indexer.errors import FramedexError
from indexer.facts import Facts
from indexer.files import Files
from indexer.jobs import Job
from indexer.parsing.box_formats import check_options, check_scale
from indexer.parsing.cells import SUFFIXES, Cells, cells_of, looks_like_table, read_cells
from indexer.readers.table.optional import with_optional
from indexer.readers.table.rows import BOX, HEADINGS, box_columns, checked_rows
from indexer.readers.table.sequences import jobs

_FILES_PROBED = 20

FACTS = Facts(lists_are_splits=True, has_linked_folders=True, paths_may_leave_root=True)


def detect(files: Files) -> bool:
    return bool(_tables(files))


def root_of(file: Path) -> Path | None:
    return file.parent if file.name.lower().endswith(SUFFIXES) else None


def scan(
    files: Files, file: str | None = None, box_format: str | None = None, normalized: bool | None = None
) -> Iterator[Job]:
    path = file or _only_table(files)
    return _scan_cells(files, read_cells(files, path, HEADINGS), path, box_format, normalized)


@dataclass(frozen=True)
class InMemory:
    """The reader of one DataFrame."""

    table: pl.DataFrame

    def detect(self, files: Files) -> bool:
        return False

    def scan(
        self, files: Files, box_format: str | None = None, normalized: bool | None = None, in_memory: bool = True
    ) -> Iterator[Job]:
        return _scan_cells(files, cells_of(self.table, "<DataFrame>", HEADINGS), "<DataFrame>", box_format, normalized)


def _scan_cells(
    files: Files, cells: Cells, path: str, box_format: str | None, normalized: bool | None
) -> Iterator[Job]:
    check_options(box_format, normalized)
    columns, box_format = box_columns(cells.known.columns, box_format, path)
    rows = checked_rows(files, cells.known, columns, path)
    check_scale(rows.filter("has_box").select(BOX).to_numpy(), normalized, path)
    rows, own = with_optional(files, rows, cells, columns, path)
    return jobs(files, path, rows, own, box_format, bool(normalized))


def _tables(files: Files) -> list[str]:
    return [name for name in files.names("", SUFFIXES)[:_FILES_PROBED] if looks_like_table(files, name, HEADINGS)]


def _only_table(files: Files) -> str:
    found = _tables(files) or files.names("", SUFFIXES)
    if len(found) != 1:
        held = f"several tables, such as {found[0]} and {found[1]}" if found else "no CSV or Parquet file"
        raise FramedexError(f"{files.root}: it holds {held}. Give the table's own path.")
    return found[0]
