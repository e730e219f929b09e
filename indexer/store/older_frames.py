"""The column `frames.annotated` for format 1, which did not store it. There it means that the frame has a box."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from indexer.columns import starts
from indexer.store.checksums import damaged, verified
from indexer.store.writer import table_path


def has_box(generation: Path, dataset: str) -> np.ndarray:
    """Return one flag per row of the dataset's `frames`. This runs no Polars, so a forked worker may call it."""

    def column(table: str, name: str) -> np.ndarray:
        path = verified(generation, table_path(generation, table, dataset))
        try:
            with pq.ParquetFile(path, pre_buffer=False) as file:
                return file.read([name], use_threads=False)[name].to_numpy()
        except (OSError, pa.ArrowException) as error:
            raise damaged(generation, path, f"cannot be read ({error})") from None

    counts = column("sequences", "num_frames").astype(np.int64)
    first_rows = starts(counts).repeat(column("sequences", "num_tracks")).repeat(column("tracks", "num_boxes"))
    flags = np.zeros(counts.sum(), bool)
    flags[first_rows + column("boxes", "frame")] = True
    return flags
