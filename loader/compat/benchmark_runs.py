"""What the test harnesses share: frames given as paths, and a run that starts on its object's first box."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from indexer.media.video_names import IN_VIDEO
from indexer.records import corners
from loader.arguments import warn
from loader.whole_sequences import TrackedSequence

_MOST_DECIMALS = 4


class FramePath(str):
    """The path of a frame's original, which can also read the frame from a zip, a video or a pack, in any process."""

    sequence: TrackedSequence
    frame: int

    def read(self) -> np.ndarray:
        """Return the frame as uint8 (H, W, 3) in RGB."""
        return self.sequence[self.frame]


class Run(NamedTuple):
    """The frames from a track's first valid box to its last label, or to the video's end if it has only one.

    `labels` has the columns of `boxes`, with one row for each of those frames, or only for the first. A frame without
    a label has nulls.
    """

    sequence: TrackedSequence
    labels: pl.DataFrame

    @property
    def format(self) -> str:
        """The format of the sequence's dataset."""
        return self.sequence.index.manifest[self.sequence.dataset].format

    def paths(self) -> list[FramePath]:
        """Return the path of each frame of the run."""
        first, last = self.labels["frame"][0], self.labels["frame"][-1]
        paths = [FramePath(path) for path in self.sequence.paths[first : last + 1 if last > first else None]]
        for frame, path in enumerate(paths, first):
            path.sequence, path.frame = self.sequence, frame
        return paths

    def rectangles(self) -> np.ndarray:
        """Return the labels as float64 (n, 4) of x, y, w, h. Invalid ones are as annotated, and missing ones zeros."""
        stored = self.labels.select("x1", "y1", "x2", "y2").fill_null(0).to_numpy()
        boxes = np.concatenate([stored[:, :2], stored[:, 2:].astype(np.float64) - stored[:, :2]], axis=1)
        # Harnesses truncate results, so a width of 20 must not come out as 19.9999. The shortest decimals that give
        # the stored float32 corners are what the annotation said.
        for rounded in [boxes.round(decimals) for decimals in range(_MOST_DECIMALS, -1, -1)]:
            fits = (corners(rounded).astype(np.float32) == stored).all(axis=1)
            boxes[fits] = rounded[fits]
        return boxes


def runs_of(sequences: Iterable[TrackedSequence]) -> list[Run]:
    """Return each sequence's run. One without any valid box cannot start, and is left out with a warning."""
    sequences, runs, boxless = list(sequences), [], []
    by_track = {}
    for index, dataset in {(each.index, each.dataset) for each in sequences}:
        names = [each.sequence for each in sequences if (each.index, each.dataset) == (index, dataset)]
        rows = index.table("boxes", dataset).filter(pl.col("sequence").is_in(names)).collect()
        by_track[index, dataset] = rows.partition_by("sequence", "track", as_dict=True)
        if (
            index.table("frames", dataset)
            .filter(pl.col("sequence").is_in(names))
            .select(IN_VIDEO.any())
            .collect()
            .item()
        ):
            warn(
                f"{dataset} has frames in video files, so a harness cannot open their paths. Have it call each path's "
                "`read()`, as docs/training.md shows."
            )
    for each in sequences:
        rows = by_track[each.index, each.dataset][each.sequence, each.track]
        if not rows["valid"].any():
            boxless.append(each.name)
            continue
        frames = pl.int_range(rows.filter("valid")["frame"][0], rows["frame"][-1] + 1, dtype=pl.Int32, eager=True)
        runs.append(Run(each, frames.to_frame("frame").join(rows, "frame", "left", maintain_order="left")))
    if boxless:
        warn(f"Tracks left out because they have no valid box to start from: {len(boxless)}, such as {boxless[0]}.")
    return runs
