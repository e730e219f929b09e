"""The index's large columns, mapped into memory, so that every process on a machine shares one copy."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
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
        self._starts = list(accumulate((batch.num_rows for batch in batches), initial=0))

    def __reduce__(self) -> tuple[type, tuple[list[Path]]]:
        return MappedTable, (self._paths,)

    def __len__(self) -> int:
        return self._starts[-1]

    def values(self, row: int, *columns: str) -> list[Any]:
        """Cells of one row."""
        chunk = bisect_right(self._starts, row) - 1
        return [self._chunks[chunk][column][row - self._starts[chunk]].as_py() for column in columns]

    def take(self, column: str, rows: np.ndarray) -> pa.Array:
        """A column's cells in many rows. Arrow's own `take` would first join the chunks in private memory."""
        order = np.argsort(rows)
        cuts = np.searchsorted(rows[order], self._starts)
        parts = [
            chunk[column].take(rows[order[begin:end]] - start)
            for chunk, start, begin, end in zip(self._chunks, self._starts, cuts, cuts[1:], strict=False)
            if end > begin or start == 0
        ]
        return pa.concat_arrays(parts).take(np.argsort(order))

    def whole(self, column: str) -> np.ndarray:
        """A private copy of a narrow column."""
        chunks = [chunk[column].to_numpy(zero_copy_only=False) for chunk in self._chunks]
        return np.concatenate(chunks) if chunks else np.empty(0, np.uint8)


def _map(path: Path) -> Iterator[pa.RecordBatch]:
    try:
        reader = pa.ipc.open_file(pa.memory_map(str(path)))
        yield from map(reader.get_batch, range(reader.num_record_batches))
    except (OSError, pa.ArrowInvalid) as error:
        raise FramedexError(f"{path}: this file of the index cannot be read ({error}). Build it again.") from None
