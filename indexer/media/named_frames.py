"""Reading one dataset's frames by their sequence's name and their position in it."""

import operator

import numpy as np
import pyarrow.compute as pc

from indexer.errors import FramedexError
from indexer.media.frame_store import FrameStore
from indexer.tables import Tables


class NamedFrames:
    """Finds a frame's row without Polars, and reads it. It is safe in any thread or fork."""

    def __init__(self, index: Tables, dataset: str) -> None:
        sequences = index.table("sequences", dataset).select("sequence", "num_frames").collect()
        self._dataset, self._store = dataset, FrameStore(index, [dataset])
        self._names, self._lengths = sequences["sequence"].to_arrow(), sequences["num_frames"].to_numpy()
        self._first_rows = np.cumsum(self._lengths, dtype=np.int64) - self._lengths

    def pixels(self, sequence: str, frame: int) -> np.ndarray:
        """Return the frame as uint8 (H, W, 3) in RGB."""
        at = pc.index(self._names, sequence).as_py()
        if at < 0:
            raise FramedexError(f"{self._dataset} has no sequence {sequence!r}. Use a name from the table `sequences`.")
        if not 0 <= operator.index(frame) < self._lengths[at]:
            remedy = f"Give a position from 0 to {self._lengths[at] - 1}."
            raise FramedexError(f"{sequence} of {self._dataset} has no frame {frame}. {remedy}")
        return self._store.pixels(int(self._first_rows[at]) + int(frame))
