"""From a frame's row to its bytes, wherever they lie."""

from bisect import bisect_right
from itertools import accumulate

import numpy as np
import polars as pl

from indexer.index import Index
from indexer.media.disk import read_image
from indexer.media.pictures import Picture
from indexer.packing.reading import Pack
from indexer.roots import require_roots
from indexer.store.mapped import MappedTable
from indexer.store.writer import array_path


class FrameStore:
    """The frames of some datasets, numbered on from one dataset to the next. It is safe in any thread or fork."""

    def __init__(self, index: Index, datasets: list[str]) -> None:
        self.table = MappedTable([array_path(index.generation, "frames", name) for name in datasets])
        self._packs = [Pack.of(index.generation, name) for name in datasets]
        require_roots(index, [name for name, pack in zip(datasets, self._packs, strict=True) if not pack])
        self._roots = [str(index.roots[name]) for name in datasets]
        counts = (index.table("frames", name).select(pl.len()).collect().item() for name in datasets)
        self._starts = list(accumulate(counts, initial=0))

    def picture(self, row: int) -> Picture:
        path, width, height, offset = self.table.values(row, "path", "width", "height", "zip_offset")
        pack, absolute = self._packs[self._dataset(row)], self.absolute(row, path)
        if pack and (entry := pack.find(path)):
            return pack.picture(entry, absolute, (width, height))
        zip_span = None if offset is None else (offset, *self.table.values(row, "zip_length"))
        return Picture(read_image(absolute, zip_span), absolute, (width, height))

    def tiled_entries(self, rows: np.ndarray) -> np.ndarray:
        """int64 (..., 4), as from `Pack.tiled_entries`, for rows (...). A negative row is padding."""
        entries = np.zeros((*rows.shape, 4), np.int64)
        for pack, start, stop in zip(self._packs, self._starts, self._starts[1:], strict=False):
            if pack and (own := (start <= rows) & (rows < stop)).any():
                entries[own] = pack.tiled_entries(self.table.take("path", rows[own]).to_pylist())
        return entries

    def path(self, row: int) -> str:
        """The frame's file, wherever its bytes are read from."""
        return self.absolute(row, *self.table.values(row, "path"))

    def file(self, row: int, path: str) -> tuple[bytes, str]:
        """The bytes and absolute path of any file that the row's dataset names, such as a mask."""
        pack, absolute = self._packs[self._dataset(row)], self.absolute(row, path)
        if pack and (entry := pack.find(path)):
            return pack.read(entry, absolute), absolute
        return read_image(absolute), absolute

    def absolute(self, row: int, path: str) -> str:
        """A path of the dataset that the row belongs to."""
        return path if path.startswith("/") else f"{self._roots[self._dataset(row)]}/{path}"

    def _dataset(self, row: int) -> int:
        return bisect_right(self._starts, row) - 1
