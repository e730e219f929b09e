"""The datasets that the GOT-10k toolkit's experiments run trackers on."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from loader.compat.benchmark_runs import Run, runs_of
from loader.whole_sequences import TrackedSequence

_FULL_COVER = 8


class Got10kDataset:
    """A dataset for the GOT-10k toolkit's experiments, from the result of `loader.sequences`.

    A position or a name gives (paths, boxes), from the object's first box on, with boxes as float64 x, y, w, h. Each
    path has a method `read()`, which returns RGB uint8 (H, W, 3) from a file, a zip or a pack.

    Attributes:
        seq_names: The sequences' names. One with several tracks comes as `<sequence>.<track>`.
        return_meta: Add a third item, with `resolution`, `object_class`, `cover`, `absence` and `cut_by_image`.
    """

    def __init__(self, sequences: Iterable[TrackedSequence], return_meta: bool = False) -> None:
        self._runs, self.return_meta = runs_of(sequences), return_meta
        self.seq_names = [_name(run.sequence) for run in self._runs]

    def __len__(self) -> int:
        return len(self._runs)

    def __getitem__(self, which: int | str) -> tuple[Any, ...]:
        if isinstance(which, str) and which not in self.seq_names:
            raise KeyError(f"there is no sequence {which!r}; take a name from seq_names")
        run = self._runs[self.seq_names.index(which) if isinstance(which, str) else which]
        return run.paths(), run.rectangles(), *([_meta(run)] if self.return_meta else [])


def _name(sequence: TrackedSequence) -> str:
    name = sequence.name if sequence.name == sequence.sequence else f"{sequence.sequence}.{sequence.track}"
    return name.replace("/", "_")  # It names a file of results.


def _meta(run: Run) -> dict[str, Any]:
    height, width, _ = run.sequence[run.labels["frame"][0]].shape
    arrays = run.labels.select(
        cover=(pl.coalesce("visible_ratio", pl.col("visible").cast(pl.Float32)) * _FULL_COVER).ceil().fill_null(0),
        absence=~pl.col("present").fill_null(False),
        cut_by_image=pl.col("truncated").fill_null(False),
    )
    texts = {"resolution": f"({width}, {height})", "object_class": run.sequence.category}
    return texts | {column.name: column.to_numpy().astype(np.float64) for column in arrays}
