"""From a frame's row to its bytes, wherever they lie."""

from bisect import bisect_right
from itertools import accumulate
from pathlib import Path

import polars as pl

from indexer import limits
from indexer.disk import read_file, read_zip_member
from indexer.errors import FramedexError
from indexer.index import Index
from indexer.pictures import Picture
from indexer.store.mapped import MappedTable
from indexer.store.writer import array_path


class FrameStore:
    """The frames of some datasets, numbered on from one dataset to the next. It is safe in any thread or fork."""

    def __init__(self, index: Index, datasets: list[str]) -> None:
        self.table = MappedTable([array_path(index.generation, "frames", name) for name in datasets])
        self._roots = [str(_existing_root(index, name)) for name in datasets]
        counts = (index.table("frames", name).select(pl.len()).collect().item() for name in datasets)
        self._starts = list(accumulate(counts, initial=0))

    def picture(self, row: int) -> Picture:
        path, width, height, offset, length = self.table.values(
            row, "path", "width", "height", "zip_offset", "zip_length"
        )
        absolute = self.absolute(row, path)
        data = self.read(row, path) if offset is None else read_zip_member(absolute, (offset, length))
        return Picture(data, absolute, (width, height))

    def read(self, row: int, path: str) -> bytes:
        """Any file that the tables name, such as a mask, of the dataset that the row belongs to."""
        return read_file(self.absolute(row, path), limit=limits.BYTES_PER_IMAGE)

    def absolute(self, row: int, path: str) -> str:
        """A path of the dataset that the row belongs to."""
        return path if path.startswith("/") else f"{self._roots[bisect_right(self._starts, row) - 1]}/{path}"


def _existing_root(index: Index, dataset: str) -> Path:
    root = index.roots[dataset]
    if not root.is_dir() or not any(root.iterdir()):
        raise FramedexError(
            f"{root}: the root of {dataset} is missing or empty. If it has moved, open the index with "
            f'indexer.open(path, roots={{"{dataset}": NEW_ROOT}}), or build {dataset} again from there.'
        )
    return root
