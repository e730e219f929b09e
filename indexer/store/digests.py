"""Digests of a dataset's values, one per column, by which a mining or a saved state knows what it was made from."""

import hashlib
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from indexer.readers import schema_of
from indexer.schema import BUILD_RECORDS, TABLES
from indexer.store.checksums import damaged, discard, is_expected, verified
from indexer.store.layout import reader_tables_in
from indexer.store.writer import array_path, table_path

DIGEST_LENGTH = 32  # hexadecimal digits


def columns_of(*tables: str, without: Iterable[str] = ()) -> list[str]:
    """Return the tables' columns, each as `<table>.<column>`."""
    left_out = ("dataset", *without)
    return [f"{table}.{name}" for table in tables for name in schema_of(table).names if name not in left_out]


class Digests:
    """The digests of one dataset. Format 1 stored none but `manifest_digest`, which is of the Parquet files' bytes.

    `former` has, for each digest that format 1 recorded, the columns that it stood for.
    """

    def __init__(self, generation: Path, dataset: str, manifest_digest: str = "") -> None:
        self._generation, self._dataset, self._of_bytes = generation, dataset, manifest_digest
        path, stored = digests_path(generation, dataset), dict[str, Any]()
        if is_expected(generation, path):
            stored, self._of_bytes = json.loads(verified(generation, path).read_bytes()), ""
        self.former: dict[str, dict[str, str]] = stored.get("former", {})
        self._stored_columns: dict[str, str] | None = stored.get("columns")

    @cached_property
    def columns(self) -> dict[str, str]:
        """A digest for each column that holds any value."""
        return self._stored_columns or column_digests(self._generation, self._dataset)

    def of(self, columns: Iterable[str]) -> str:
        return _joined(self.columns, columns)

    def match(self, recorded: str, columns: list[str]) -> bool:
        """Return whether these columns are as they were when `recorded` was, by this format or by format 1."""
        if recorded == self._of_bytes:
            return True
        return self.of(columns) == (_joined(self.former[recorded], columns) if recorded in self.former else recorded)


def write_digests(draft: Path, dataset: str, former: dict[str, dict[str, str]] | None = None) -> str:
    """Store the digests of the dataset's tables as they are now, and return one digest of all their values.

    `former` is as in `Digests`, and defaults to what is stored.
    """
    path, columns = digests_path(draft, dataset), column_digests(draft, dataset)
    content = {"columns": columns, "former": Digests(draft, dataset).former if former is None else former}
    discard(draft, path)
    path.write_text(json.dumps(content))
    return _joined(columns, columns)


def _data_tables(generation: Path, dataset: str) -> list[str]:
    return [*(table for table in TABLES if table not in BUILD_RECORDS), *reader_tables_in(generation, dataset)]


def digests_path(generation: Path, dataset: str) -> Path:
    return array_path(generation, "digests", dataset).with_suffix(".json")


def _joined(digests: dict[str, str], columns: Iterable[str]) -> str:
    """Return one digest for these columns. One without values is left out, so that a new version can add columns."""
    known = sorted((name, digests[name]) for name in columns if name in digests)
    return hashlib.sha256(json.dumps(known).encode()).hexdigest()[:DIGEST_LENGTH]


def column_digests(generation: Path, dataset: str) -> dict[str, str]:
    with ThreadPoolExecutor(2) as threads:  # Only `frames` and `boxes` are large.
        tables = threads.map(partial(_table_digests, generation, dataset), _data_tables(generation, dataset))
        return {column: digest for table in tables for column, digest in table.items()}


def _table_digests(generation: Path, dataset: str, table: str) -> dict[str, str]:
    path, hashes = table_path(generation, table, dataset), dict[str, _ColumnHash]()
    if not path.exists():  # `Index.table` tells a table that is lost from one that never was.
        return {}
    try:
        with pq.ParquetFile(verified(generation, path), pre_buffer=False) as file:
            names = [name for name in file.schema_arrow.names if name != "dataset"]
            for batch in file.iter_batches(columns=names, use_threads=False):
                for name in names:
                    hashes.setdefault(f"{table}.{name}", _ColumnHash()).add(batch[name])
    except (OSError, pa.ArrowException) as error:
        raise damaged(generation, path, f"cannot be read ({error})") from None
    return {name: own.hexdigest() for name, own in hashes.items() if own.has_values}


class _ColumnHash:
    """The running hash of one column.

    Nulls, lengths and values are hashed apart, so that it does not depend on how the rows are cut.
    """

    def __init__(self) -> None:
        self._streams: dict[str, Any] = {}
        self.has_values = False

    def add(self, column: pa.Array, level: str = "") -> None:
        self._feed(f"{level}nulls", column.is_null().to_numpy(zero_copy_only=False))
        values = column.drop_null()
        if not len(values):
            return
        self.has_values = True
        if pa.types.is_list(values.type):
            self._feed(f"{level}lengths", pc.list_value_length(values).to_numpy())
            self.add(values.flatten(), f"{level}items ")
        elif pa.types.is_string(values.type):
            self._feed(f"{level}lengths", pc.binary_length(values).to_numpy())
            _, offsets, text = values.buffers()
            bounds = memoryview(offsets).cast("i")[values.offset :]
            self._feed(f"{level}values", memoryview(text)[bounds[0] : bounds[len(values)]])
        else:
            self._feed(f"{level}values", values.to_numpy(zero_copy_only=False))

    def _feed(self, stream: str, data: Any) -> None:
        if len(data):
            self._streams.setdefault(stream, hashlib.sha256()).update(data)

    def hexdigest(self) -> str:
        streams = b"".join(self._streams[name].digest() for name in sorted(self._streams))
        return hashlib.sha256(streams).hexdigest()[:DIGEST_LENGTH]
