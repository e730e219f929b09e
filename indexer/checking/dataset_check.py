"""Checking every file that a dataset's tables name."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from indexer.building.flatten import record_table
from indexer.checking.tasks import FILE_COLUMNS, OtherSize, Task, run_task
from indexer.index import FIRST_ROW
from indexer.media.storage import Location, Storage
from indexer.media.video_names import FILE_OF, FRAME_NAME, IN_VIDEO
from indexer.pool import Pool
from indexer.progress import progress_bar
from indexer.readers import facts_of
from indexer.schema import IMAGE_COLUMN, TABLES
from indexer.tables import Tables

_ROWS_PER_READ = 2**16
_FILES_PER_ITEM = 512


@dataclass(frozen=True)
class Findings:
    """What a check found in N frames: `is_usable` (N,), and `sizes` (N, 2) as width and height, or 0 if unknown."""

    is_usable: np.ndarray
    sizes: np.ndarray
    problems: pl.DataFrame


def first_rows(index: Tables, dataset: str) -> pl.DataFrame:
    """Return each `sequence` with `first_row`, its start in `frames`."""
    return index.table("sequences", dataset).select("sequence", first_row=FIRST_ROW).collect()


def _one_for_each_video(problems: pl.DataFrame) -> pl.DataFrame:
    """Name a video file in place of its frames, with only the first fault of each kind in each sequence."""
    return problems.with_columns(FILE_OF).filter(~IN_VIDEO | pl.struct("sequence", "path", "kind").is_first_distinct())


class DatasetCheck:
    """Checks all the files of one dataset. It holds twenty bytes per frame, and the faults.

    `earlier` are the faults that a check recorded. `sequences` limits it to some, and the others stay as they are.
    """

    def __init__(
        self,
        index: Tables,
        dataset: str,
        earlier: pl.DataFrame,
        *,
        decode: bool = False,
        sequences: pl.Series | None = None,
    ) -> None:
        self._index, self._dataset, self._decode, self._sequences = index, dataset, decode, sequences
        self._facts = facts_of(index.manifest[dataset].format)
        self._first_rows = first_rows(index, dataset)
        frames = index.table("frames", dataset).select("exists", pl.col("width", "height").fill_null(0)).collect()
        self._is_usable, self._recorded_sizes = (
            frames["exists"].to_numpy(writable=True),
            frames.drop("exists").to_numpy(),
        )
        self._sizes = self._recorded_sizes.copy()
        self._problems = pl.DataFrame(TABLES["problems"].empty_table())
        self._unsafe = index.table("problems", dataset).filter(kind="unsafe_path").collect()["path"]
        self._suspects = earlier.filter(kind="damaged_file")["path"]

    def run(self, pool: Pool, progress: bool) -> Findings:
        # The images come first, so the other files are compared with their true sizes.
        counts = {each: self._count(*each) for each in self._index.file_columns(self._dataset)}
        with progress_bar(self._dataset, sum(counts.values()), progress) as advance:
            for table, column in filter(counts.__getitem__, counts):
                self._check_column(table, column, self._sequences, self._other_size(table, column), pool, advance)
                if (table, column) == IMAGE_COLUMN and len(unfit := self._videos_of_wrong_size()):
                    self._problems = self._problems.filter(~pl.col("sequence").is_in(unfit.implode()))
                    self._check_column(table, column, unfit, "refuse", pool, lambda steps: None)
        self._is_usable &= ~self._unscaled_frames()
        return Findings(self._is_usable, self._sizes, self._problems)

    def _check_column(
        self,
        table: str,
        column: str,
        sequences: pl.Series | None,
        other_size: OtherSize,
        pool: Pool,
        advance: Callable[[int], None],
    ) -> None:
        are_frames, has_bad_file = (table, column) == IMAGE_COLUMN, np.zeros_like(self._is_usable)
        storage = Storage.of(self._index, self._dataset)
        items = (
            Task(storage, batch.take(np.arange(len(batch))), are_frames, other_size)  # A slice pickles it all.
            for files in self._files(table, column, sequences)
            for batch in files.to_arrow().to_batches(_FILES_PER_ITEM)
        )
        problems, is_there, unseen = [self._problems], False, self._count(table, column)
        for result in pool.map(run_task, items):
            has_bad_file[result.rows[~result.is_sound & (result.rows >= 0)]] = True
            is_there |= bool(result.is_sound.any()) or any(each.kind != "missing_file" for each in result.problems)
            if are_frames:
                self._is_usable[result.rows], self._sizes[result.rows] = True, result.sizes
            if result.problems:
                problems.append(pl.DataFrame(record_table("problems", self._dataset, result.problems)))
            unseen -= len(result.rows)
            advance(len(result.rows))
        self._problems = _one_for_each_video(pl.concat(problems))
        if are_frames or is_there or unseen:  # A copy without any depth map still serves the recipes that need none.
            self._is_usable &= ~has_bad_file

    def _videos_of_wrong_size(self) -> pl.Series:
        """Return the sequences whose first readable frame has another size than the one that the boxes are for."""
        if self._facts.sized_frames == "none":
            return self._first_rows["sequence"].clear()
        readable, starts = np.flatnonzero(self._is_usable), self._first_rows["first_row"].to_numpy()
        owners, places = np.unique(np.searchsorted(starts, readable, side="right") - 1, return_index=True)
        recorded, found = self._recorded_sizes[readable[places]], self._sizes[readable[places]]
        return self._first_rows["sequence"].gather(owners[recorded.all(axis=1) & (found != recorded).any(axis=1)])

    def _unscaled_frames(self) -> np.ndarray:
        """Flag the frames whose boxes the build left as fractions of an unknown size. Only a build can mend those."""
        unscaled = self._index.table("problems", self._dataset).filter(kind="unknown_size").collect()["sequence"]
        lengths = np.diff(self._first_rows["first_row"], append=len(self._is_usable))
        return np.repeat(self._first_rows["sequence"].is_in(unscaled.implode()).to_numpy(), lengths)

    def _other_size(self, table: str, column: str) -> OtherSize:
        if (table, column) != IMAGE_COLUMN:
            return "refuse" if column in ("mask_path", *self._facts.frame_sized_files) else "allow"
        # Stored masks and intrinsics hold for the recorded size only.
        is_bound = self._count("masks", "frame") or self._count("cameras", "frame")
        return "refuse" if is_bound or self._facts.sized_frames == "every" else "correct"

    def _files(self, table: str, column: str, sequences: pl.Series | None) -> Iterator[pl.DataFrame]:
        """Yield the `FILE_COLUMNS` of the rows that name a file."""
        parquet = pq.ParquetFile(self._index.table_file(table, self._dataset))
        for batch in parquet.iter_batches(_ROWS_PER_READ):
            rows = pl.DataFrame(batch).filter(pl.col(column).is_not_null())
            rows = rows if sequences is None else rows.filter(pl.col("sequence").is_in(sequences.implode()))
            rows = rows.join(self._first_rows, on="sequence", how="left", maintain_order="left")
            row = pl.col("first_row") + pl.col("frame") if "frame" in rows.columns else pl.lit(None, pl.Int64)
            rows = rows.with_columns(path=pl.col(column), row=row.fill_null(-1))
            if (table, column) != IMAGE_COLUMN:
                width, height = self._sizes[rows["row"].to_numpy()].T * (rows["row"] >= 0).to_numpy()
                rows = rows.with_columns(width=width, height=height, exists=True, **Location._field_defaults)
            yield rows.with_columns(
                pl.col("width", "height").fill_null(0),
                # A sound header must not clear a file that decoding found damaged.
                decode=~pl.col("exists") | pl.col("path").is_in(self._suspects.implode()) | self._decode,
                is_unsafe=self._is_unsafe(pl.col("path")),
                path=FRAME_NAME if (table, column) == IMAGE_COLUMN else pl.col("path"),
            ).select(FILE_COLUMNS)

    def _is_unsafe(self, path: pl.Expr) -> pl.Expr:
        unsafe = r"\x00" if self._facts.paths_may_leave_root else r"\x00|(^|/)\.\./"
        return path.is_in(self._unsafe.implode()) | path.str.contains(unsafe)

    def _count(self, table: str, column: str) -> int:
        rows = self._index.table(table, self._dataset)
        return rows.select(pl.col(column).is_not_null().sum()).collect(engine="streaming").item()
