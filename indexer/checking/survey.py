"""Inspecting every file that a dataset's tables name."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from indexer.building.flatten import record_table
from indexer.checking.inspection import File, Inspection, inspect
from indexer.checking.ledger import added_earlier
from indexer.index import FIRST_ROW, Index
from indexer.parallel import Pool
from indexer.progress import progress_bar
from indexer.schema import FILE_COLUMNS, IMAGE_COLUMN, TABLES
from indexer.store.writer import table_path

_SIZED_AS_THE_FRAME = ("mask_path", "disparity_path")
_ROWS_PER_READ = 2**16
_FILES_PER_ITEM = 512


@dataclass(frozen=True)
class Findings:
    """For N frames: `is_usable` (N,), and `sizes` (N, 2) as width and height, with 0 where unknown."""

    is_usable: np.ndarray
    sizes: np.ndarray
    problems: pl.DataFrame


def first_rows(index: Index, dataset: str) -> pl.DataFrame:
    """Each `sequence` with `first_row`, its start in `frames`."""
    return index.table("sequences", dataset).select("sequence", first_row=FIRST_ROW).collect()


class Survey:
    """Holds ten bytes per frame, and the faults."""

    def __init__(self, index: Index, dataset: str, decode: bool) -> None:
        self._index, self._dataset, self._decode = index, dataset, decode
        self._first_rows = first_rows(index, dataset)
        self._is_usable = np.ones(self._count(*IMAGE_COLUMN), bool)
        self._sizes = np.zeros((len(self._is_usable), 2), np.int32)
        self._problems = [pl.DataFrame(TABLES["problems"].empty_table())]
        self._unsafe = index.table("problems", dataset).filter(kind="unsafe_path").collect()["path"]
        earlier = added_earlier(index.generation, "problems", dataset)
        self._suspects = earlier.filter(kind="damaged_file")["path"]

    def run(self, pool: Pool, progress: bool) -> Findings:
        # The images come first, so the other files are compared with their true sizes.
        counts = {each: self._count(*each) for each in FILE_COLUMNS}
        with progress_bar(self._dataset, sum(counts.values()), progress) as advance:
            for table, column in filter(counts.__getitem__, counts):
                for done in self._inspect_column(table, column, pool):
                    advance(done)
        return Findings(self._is_usable, self._sizes, pl.concat(self._problems))

    def _inspect_column(self, table: str, column: str, pool: Pool) -> Iterator[int]:
        """Yields the number of files done at each step."""
        are_frames, is_spoilt, is_there = (table, column) == IMAGE_COLUMN, np.zeros_like(self._is_usable), False
        root, other_size = str(self._index.roots[self._dataset]), self._other_size(table, column)
        items = (
            Inspection(root, batch.take(np.arange(len(batch))), are_frames, other_size)  # A slice would pickle it all.
            for files in self._files(table, column)
            for batch in files.to_arrow().to_batches(_FILES_PER_ITEM)
        )
        for verdicts in pool.map(inspect, items):
            is_spoilt[verdicts.rows[~verdicts.is_sound & (verdicts.rows >= 0)]] = True
            is_there |= bool(verdicts.is_sound.any()) or any(each.kind != "missing_file" for each in verdicts.problems)
            if are_frames:
                self._sizes[verdicts.rows] = verdicts.sizes
            if verdicts.problems:
                self._problems.append(pl.DataFrame(record_table("problems", self._dataset, verdicts.problems)))
            yield len(verdicts.rows)
        if are_frames or is_there:  # A copy without any depth map, say, still serves the recipes that need none.
            self._is_usable &= ~is_spoilt

    def _other_size(self, table: str, column: str) -> Literal["correct", "refuse", "allow"]:
        if (table, column) != IMAGE_COLUMN:
            return "refuse" if column in _SIZED_AS_THE_FRAME else "allow"
        # Stored masks and intrinsics hold for the recorded size only.
        return "refuse" if self._count("masks", "frame") or self._count("cameras", "frame") else "correct"

    def _files(self, table: str, column: str) -> Iterator[pl.DataFrame]:
        """The fields of `File`, for each row that names one."""
        parquet = pq.ParquetFile(table_path(self._index.generation, table, self._dataset))
        for batch in parquet.iter_batches(_ROWS_PER_READ):
            rows = pl.DataFrame(batch).filter(pl.col(column).is_not_null())
            rows = rows.join(self._first_rows, on="sequence", how="left", maintain_order="left")
            row = pl.col("first_row") + pl.col("frame") if "frame" in rows.columns else pl.lit(None, pl.Int64)
            rows = rows.with_columns(path=pl.col(column), row=row.fill_null(-1))
            if (table, column) != IMAGE_COLUMN:
                width, height = self._sizes[rows["row"].to_numpy()].T * (rows["row"] >= 0).to_numpy()
                rows = rows.with_columns(width=width, height=height, zip_offset=None, zip_length=None, exists=True)
            yield rows.with_columns(
                pl.col("width", "height").fill_null(0),
                # A sound header must not clear a file that decoding found damaged.
                decode=~pl.col("exists") | pl.col("path").is_in(self._suspects.implode()) | self._decode,
                is_unsafe=self._is_unsafe(pl.col("path")),
            ).select(File._fields)

    def _is_unsafe(self, path: pl.Expr) -> pl.Expr:
        is_users_own = self._index.manifest[self._dataset].format == "table"
        return path.is_in(self._unsafe.implode()) | path.str.contains(r"\x00" if is_users_own else r"\x00|(^|/)\.\./")

    def _count(self, table: str, column: str) -> int:
        rows = self._index.table(table, self._dataset)
        return rows.select(pl.col(column).is_not_null().sum()).collect(engine="streaming").item()
