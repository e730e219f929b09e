"""The index's large columns and arrays, mapped into memory, so that every process on a machine shares one copy."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import accumulate, pairwise
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa

from indexer.schema import ARRAYS
from indexer.store.checksums import CheckedFile
from indexer.store.older_frames import has_box

_ARROW_MARK, _ARROW_STREAM_START = b"ARROW1", 8
_LONGEST_HEADER = 2**12  # of a NumPy file, or of a schema or a batch in an Arrow file
_FRAMES_OF_FORMAT_1 = pa.schema([field for field in ARRAYS["frames"] if field.name != "annotated"])


class MappedTable:
    """Several datasets' Arrow files, read as one table. It pickles as its paths.

    A column of a chunk is verified when it is first used.
    """

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self._chunks = [chunk for path in paths for chunk in _chunks_of(path)]
        self._readers = [_CellReaders(chunk) for chunk in self._chunks]
        self._starts = list(accumulate((chunk.batch.num_rows for chunk in self._chunks), initial=0))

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
        if len(self._chunks) == 1:
            return self._chunks[0][column].take(rows)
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

    def verify(self) -> None:
        """Raise if any of it is damaged."""
        for chunk in self._chunks:
            for column in chunk.batch.column_names:
                chunk[column]


class _Chunk(dict[str, pa.Array]):
    """The columns of one batch of a file."""

    def __init__(self, file: CheckedFile, batch: pa.RecordBatch) -> None:
        self._file, self.batch = file, batch

    def __missing__(self, name: str) -> pa.Array:
        column, file = self.batch[name], self._file
        is_all_null = column.null_count == len(column)
        for buffer in filter(None, column.buffers()[: 1 if is_all_null else None]):
            file.verify(buffer.address - file.data.address, buffer.size)
        try:
            column.validate(full=not file.is_sealed)
        except pa.ArrowException as error:
            raise file.error(f"is damaged ({error})") from None
        self[name] = column
        return column


class _OlderFrames(_Chunk):
    """A batch of format 1's frames, from the row `start` on. `annotated` gives that column for the whole file."""

    def __init__(self, file: CheckedFile, batch: pa.RecordBatch, start: int, annotated: Callable[[], np.ndarray]):
        super().__init__(file, batch)
        self._rows, self._annotated = slice(start, start + len(batch)), annotated

    def __missing__(self, name: str) -> pa.Array:
        if name != "annotated":
            return super().__missing__(name)
        return self.setdefault(name, pa.array(self._annotated()[self._rows]))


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
        bounds, text = memoryview(offsets)[: 4 * (len(column) + 1)].cast("i"), memoryview(text)
        return lambda row: str(text[bounds[row] : bounds[row + 1]], "utf-8")
    return lambda row: column[row].as_py()


def _chunks_of(path: Path) -> Iterator[_Chunk]:
    """Read the file from its start, not from its footer, so that each header is verified before Arrow sees it."""
    file = CheckedFile(path.parents[2], path)
    source = pa.BufferReader(file.data)
    try:
        file.verify(0, 2 * _LONGEST_HEADER)
        if bytes(memoryview(file.data)[-len(_ARROW_MARK) :]) != _ARROW_MARK:
            raise file.error("is cut off")
        source.seek(_ARROW_STREAM_START)
        reader = pa.ipc.open_stream(source)
        is_older = path.stem == "frames" and reader.schema == _FRAMES_OF_FORMAT_1
        if reader.schema != ARRAYS[path.stem] and not is_older:
            raise file.error("is damaged, since it has other columns than it should")
        start, annotated = 0, cache(partial(has_box, path.parents[2], path.parent.name))
        for batch in reader:
            yield _OlderFrames(file, batch, start, annotated) if is_older else _Chunk(file, batch)
            start += len(batch)
            file.verify(source.tell(), _LONGEST_HEADER)
    except (OSError, pa.ArrowException) as error:
        raise file.error(f"cannot be read ({error})") from None


class MappedArray:
    """A read-only NumPy file. Indexing gives an array, after verifying the rows that it comes from.

    Attributes:
        file: Its bytes and their checksums.
        unverified: The whole array, for use after `verify`.
    """

    def __init__(self, file: CheckedFile) -> None:
        self.file, source = file, pa.BufferReader(file.data)
        file.verify(0, _LONGEST_HEADER)
        try:
            np.lib.format.read_magic(source)
            self.shape, is_by_column, self.dtype = np.lib.format.read_array_header_1_0(source)
            self._start, order = source.tell(), "F" if is_by_column else "C"
            self.unverified = np.frombuffer(file.data, self.dtype, offset=self._start).reshape(self.shape, order=order)  # type: ignore[call-overload]
        except (ValueError, SyntaxError, TypeError, TokenError) as error:
            raise file.error(f"cannot be read ({error})") from None
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if is_by_column:  # Every row is spread over all of it.
            file.verify(0, len(file.data))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        rows = key[0] if isinstance(key, tuple) else key
        self.verify(np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows)
        return self.unverified[key]

    def verify(self, rows: int | np.ndarray) -> None:
        """Raise if any of these rows is damaged."""
        if not self.file.is_all_verified:
            self.file.verify(self._start + np.asarray(rows, np.int64) % len(self) * self._row_bytes, self._row_bytes)

    def verify_cells(self, cells: np.ndarray) -> None:
        """Raise if the values at any of these positions of the flattened array are damaged."""
        self.file.verify(self._start + cells * self.dtype.itemsize, self.dtype.itemsize)

    def sound_rows(self) -> np.ndarray:
        """Return whether each row is undamaged."""
        return self.file.are_sound(self._start + np.arange(len(self)) * self._row_bytes, self._row_bytes)
