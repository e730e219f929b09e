"""The index's large columns, mapped into memory, so that every process on a machine shares one copy."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from indexer.errors import FramedexError


class MappedTable:
    """Several datasets' Arrow files, read as one table. It pickles as its paths."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        batches = [batch for path in paths for batch in _map(path)]
        self._chunks = [dict(zip(batch.column_names, batch.columns, strict=True)) for batch in batches]
        self._readers = [_CellReaders(chunk) for chunk in self._chunks]
        self._starts = list(accumulate((batch.num_rows for batch in batches), initial=0))

    def __reduce__(self) -> tuple[type, tuple[list[Path]]]:
        return MappedTable, (self._paths,)

    def __len__(self) -> int:
        return self._starts[-1]

    def values(self, row: int, *columns: str) -> list[Any]:
        """Return one row's values in the given columns."""
        chunk = bisect_right(self._starts, row) - 1
        readers, row = self._readers[chunk], row - self._starts[chunk]
        return [readers[column](row) for column in columns]

    def take(self, column: str, rows: np.ndarray) -> pa.Array:
        """Return a column's values in many rows. Arrow's own `take` would first join the chunks in private memory."""
        order = np.argsort(rows)
        cuts = np.searchsorted(rows[order], self._starts)
        parts = [
            chunk[column].take(rows[order[begin:end]] - start)
            for chunk, start, begin, end in zip(self._chunks, self._starts, cuts, cuts[1:], strict=False)
            if end > begin or start == 0
        ]
        return pa.concat_arrays(parts).take(np.argsort(order))

    def holds(self, test: Callable[..., np.ndarray], *columns: str) -> np.ndarray:
        """Return one flag per row, from `test(*columns)`.

        It runs on a chunk at a time, so no column is ever copied whole.
        """
        flags = np.empty(len(self), bool)
        for chunk, (start, stop) in zip(self._chunks, pairwise(self._starts), strict=True):
            flags[start:stop] = test(*(chunk[column].to_numpy(zero_copy_only=False) for column in columns))
        return flags


class _CellReaders(dict[str, Callable[[int], Any]]):
    """A chunk's function per column from a row to its value. Arrow's own scalars cost several times as much."""

    def __init__(self, columns: dict[str, pa.Array]) -> None:
        self._columns = columns

    def __missing__(self, name: str) -> Callable[[int], Any]:
        self[name] = reader = _cell_reader(self._columns[name])
        return reader


def _cell_reader(column: pa.Array) -> Callable[[int], Any]:
    if column.null_count == len(column):
        return lambda row: None
    if column.null_count == 0 and pa.types.is_integer(column.type):
        return column.to_numpy().item
    if column.null_count == 0 and pa.types.is_string(column.type):
        _, offsets, text = column.buffers()
        bounds, text = memoryview(offsets).cast("i")[column.offset :], memoryview(text)
        return lambda row: str(text[bounds[row] : bounds[row + 1]], "utf-8")
    return lambda row: column[row].as_py()


def _map(path: Path) -> Iterator[pa.RecordBatch]:
    try:
        reader = pa.ipc.open_file(pa.memory_map(str(path)))
        yield from map(reader.get_batch, range(reader.num_record_batches))
    except (OSError, pa.ArrowInvalid) as error:
        raise FramedexError(f"{path}: this file of the index cannot be read ({error}). Build it again.") from None
