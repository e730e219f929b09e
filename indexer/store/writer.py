"""Writing one dataset's files, a piece at a time."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from indexer.own_values import check_count, common_type, free_name
from indexer.schema import ARRAYS, KEYS, OWN, TABLES

ROWS_PER_GROUP = 2**18

_log = logging.getLogger("framedex")


def table_path(generation: Path, table: str, dataset: str) -> Path:
    return generation / table / f"{dataset}.parquet"


def array_path(generation: Path, array: str, dataset: str) -> Path:
    return generation / "arrays" / dataset / f"{array}.arrow"


class Groups:
    """Cuts rows into equal groups, so that a file's bytes do not depend on how the work was divided."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".parquet":
            self._writer = pq.ParquetWriter(path, schema, compression="zstd")
        else:
            self._writer = pa.ipc.new_file(str(path), schema)
        self._waiting: list[pa.Table] = []  # Joining them at every `add` would take quadratic time.
        self._waiting_rows = 0
        self._schema = schema

    def add(self, rows: pa.Table) -> None:
        if len(rows):
            self._waiting.append(rows)
            self._waiting_rows += len(rows)
        while self._waiting_rows >= ROWS_PER_GROUP:
            self._write_group()

    def close(self) -> None:
        with self._writer:
            if self._waiting_rows:
                self._write_group()

    def _write_group(self) -> None:
        rows = pa.concat_tables([self._schema.empty_table(), *self._waiting])
        group, rest = rows[:ROWS_PER_GROUP].combine_chunks(), rows[ROWS_PER_GROUP:]
        self._waiting, self._waiting_rows = [rest], len(rest)
        self._writer.write_table(group)


class _OwnRows:
    """Collects a table's own columns, whose names and types are only known once the whole dataset has been read."""

    def __init__(self, table: str) -> None:
        self.table, self._parts = table, list[tuple[pa.Table, int]]()
        self._types: dict[str, set[pa.DataType]] = {}

    def add(self, columns: pa.Table, rows: int) -> None:
        self._parts.append((columns, rows))
        for field in columns.schema:
            self._types.setdefault(field.name, set()).add(field.type)
        check_count(self._types)

    def write(self, generation: Path, dataset: str) -> None:
        if not self._types:
            return
        if renamed := [f"{name!r} as {free_name(name)!r}" for name in self._types if free_name(name) != name]:
            _log.warning("%s has columns with built-in names, and keeps %s.", dataset, ", ".join(renamed))
        own, start = pa.table({free_name(name): self._column(name) for name in self._types}), 0
        keys = [TABLES[self.table].field(name) for name in KEYS[self.table]]
        schema, path = pa.schema([*keys, *own.schema]), table_path(generation, OWN[self.table], dataset)
        with pq.ParquetFile(table_path(generation, self.table, dataset)) as core, closing(Groups(path, schema)) as file:
            for batch in core.iter_batches(columns=list(KEYS[self.table])):
                file.add(pa.table([*batch.columns, *own.slice(start, len(batch)).columns], schema))
                start += len(batch)

    def _column(self, name: str) -> pa.ChunkedArray:
        type, chunks = common_type(self._types[name]), list[pa.Array]()
        for part, rows in self._parts:
            chunks += part[name].cast(type, safe=False).chunks if name in part.column_names else [pa.nulls(rows, type)]
        return pa.chunked_array(chunks, type)


class DatasetWriter(ExitStack):
    """Writes one dataset's tables and arrays, a piece at a time.

    Each of `schemas` gets a file, even an empty one, so that `INDEX/<table>/*.parquet` matches.
    """

    def __init__(self, generation: Path, dataset: str, schemas: Mapping[str, pa.Schema]) -> None:
        super().__init__()
        self._generation, self._dataset, self._schemas = generation, dataset, schemas
        self._slot_count = 0

    def __enter__(self) -> Self:
        generation, dataset = self._generation, self._dataset
        self._own = {folder: _OwnRows(table) for table, folder in OWN.items()}
        self.push(self._write_own)  # It comes last, since it takes the keys from the finished tables.
        self._tables = {
            name: self._open(table_path(generation, name, dataset), schema) for name, schema in self._schemas.items()
        }
        self._arrays = {name: self._open(array_path(generation, name, dataset), ARRAYS[name]) for name in ARRAYS}
        self._problems: list[pa.Table] = []
        self.callback(self._write_problems)
        return self

    def _open(self, path: Path, schema: pa.Schema) -> Groups:
        groups = Groups(path, schema)
        self.callback(groups.close)
        return groups

    def add(self, tables: Mapping[str, pa.Table]) -> None:
        for name, rows in tables.items():
            if name == "problems":
                self._problems.append(rows)
            elif name in self._own:
                self._own[name].add(rows, len(tables[self._own[name].table]))
            else:
                self._tables[name].add(rows)

    def add_arrays(self, tables: Mapping[str, pa.Table], slots: pa.Table, mask_slots: np.ndarray) -> None:
        """Append rows to the arrays that loaders map.

        `mask_slots` gives each row of `masks` its position in `slots`.
        """
        masks = tables["masks"].append_column("slot", pa.array(mask_slots + self._slot_count))
        self._arrays["masks"].add(masks.select(ARRAYS["masks"].names))
        self._arrays["frames"].add(tables["frames"].select(ARRAYS["frames"].names))
        self._arrays["slots"].add(slots)
        self._slot_count += len(slots)

    def _write_own(self, failure: type[BaseException] | None, *_: object) -> None:
        for own in () if failure else self._own.values():
            own.write(self._generation, self._dataset)

    def _write_problems(self) -> None:
        """Write the problems sorted, because the order in which they are found depends on how the work was divided."""
        if self._problems:
            order = [(column, "ascending") for column in TABLES["problems"].names]
            self._tables["problems"].add(pa.concat_tables(self._problems).sort_by(order))
