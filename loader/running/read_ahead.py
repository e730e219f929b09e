"""Telling the readers which files the planned samples need.

`native/read_ahead.hpp` reads those on a disk, and `indexer/media/fetching.py` those in a bucket.
"""

import numpy as np

from _framedex import Readers
from indexer.media.fetching import Fetchers
from loader.record import Record

# At 10 ms a request, these threads make 12,800 requests a second. They start only as they are needed.
MOST_THREADS, MOST_BYTES = 128, 128 * 2**20

_MARGIN = 5  # Resampling and colour reach this many decoded pixels beyond a window.


class ReadAhead:
    """Reads planned files in their order: always from a bucket, and from a disk while that is slow."""

    def __init__(self) -> None:
        self._readers, self._fetchers = Readers(MOST_THREADS, MOST_BYTES), Fetchers(MOST_THREADS, MOST_BYTES)

    def add(self, planned: Record, further: list[tuple[int, int, str]]) -> None:
        """Queue the frames of samples that no worker has yet, and `further` files by their sample, row and path."""
        frames, rows = _frames_and_rows(planned)
        files, samples, rows = frames.ravel(), np.indices(frames.shape)[0].ravel(), rows.reshape(-1, 2)
        if further:
            owners, others = _entered(planned, further)
            files, samples = np.concatenate([files, others]), np.concatenate([samples, owners])
            rows = np.concatenate([rows, np.zeros((len(others), 2))])
        order = samples.argsort(kind="stable")
        self._readers.add(queued := files[order].tolist(), rows[order])
        self._fetchers.add(queued)

    def close(self) -> None:
        self._readers.close()
        self._fetchers.close()


def _entered(planned: Record, further: list[tuple[int, int, str]]) -> tuple[np.ndarray, np.ndarray]:
    """Enter the files in the record, where `Record.read` finds them. Return each one's sample and `File`."""
    samples, rows, paths = zip(*further, strict=True)
    files = planned.catalog.frames.named_files(np.array(rows), np.array(paths, object))
    planned.files_ahead = np.array([{} for _ in range(len(planned))])
    for (sample, row, path), file in zip(further, files, strict=True):
        planned.files_ahead[sample][row, path] = file
    return np.array(samples), files


def _frames_and_rows(planned: Record) -> tuple[np.ndarray, np.ndarray]:
    """Return files (n, V), and the top and bottom (n, V, 2) of what is needed of each."""
    if "windows" not in vars(planned):
        return planned.files, np.broadcast_to([0, np.inf], (*planned.files.shape, 2))
    windows = planned.windows
    with np.errstate(all="ignore"):  # The window of padding has no area.
        rows = windows.regions()[..., 1::2]
        coarsest_step = (np.diff(rows) / windows.sizes[..., :1]).clip(1, 8)
        return planned.files[:, windows.shown], rows + coarsest_step * (-_MARGIN, _MARGIN)
