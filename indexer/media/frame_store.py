"""From a frame's row to its bytes, wherever they lie."""

from bisect import bisect_right
from itertools import accumulate
from pathlib import Path

import polars as pl

from indexer import limits
from indexer.errors import FramedexError
from indexer.index import Index
from indexer.media.disk import read_file, read_zip_member
from indexer.media.pictures import Picture
from indexer.packing.pack import Pack
from indexer.store.mapped import MappedTable
from indexer.store.writer import array_path


class FrameStore:
    """The frames of some datasets, numbered on from one dataset to the next. It is safe in any thread or fork."""

    def __init__(self, index: Index, datasets: list[str]) -> None:
        self.table = MappedTable([array_path(index.generation, "frames", name) for name in datasets])
        self._packs = [Pack.of(index.generation, name) for name in datasets]
        self._roots = [
            str(index.roots[name] if pack else _existing_root(index, name))
            for name, pack in zip(datasets, self._packs, strict=True)
        ]
        counts = (index.table("frames", name).select(pl.len()).collect().item() for name in datasets)
        self._starts = list(accumulate(counts, initial=0))

    def picture(self, row: int) -> Picture:
        path, width, height, offset = self.table.values(row, "path", "width", "height", "zip_offset")
        pack, absolute = self._packs[self._dataset(row)], self.absolute(row, path)
        if pack and (entry := pack.find(path)):
            return pack.picture(entry, absolute, (width, height))
        if offset is None:
            return Picture(read_file(absolute, limit=limits.BYTES_PER_IMAGE), absolute, (width, height))
        (length,) = self.table.values(row, "zip_length")
        return Picture(read_zip_member(absolute, (offset, length)), absolute, (width, height))

    def read(self, row: int, path: str) -> bytes:
        """Any file that the tables name, such as a mask, of the dataset that the row belongs to."""
        pack, absolute = self._packs[self._dataset(row)], self.absolute(row, path)
        if pack and (entry := pack.find(path)):
            return pack.read(entry, absolute)
        return read_file(absolute, limit=limits.BYTES_PER_IMAGE)

    def absolute(self, row: int, path: str) -> str:
        """A path of the dataset that the row belongs to."""
        return path if path.startswith("/") else f"{self._roots[self._dataset(row)]}/{path}"

    def _dataset(self, row: int) -> int:
        return bisect_right(self._starts, row) - 1


def _existing_root(index: Index, dataset: str) -> Path:
    root = index.roots[dataset]
    has_relative_paths = index.table("frames", dataset).select((~pl.col("path").str.starts_with("/")).any())
    if not (root.is_dir() and any(root.iterdir())) and has_relative_paths.collect().item():
        raise FramedexError(
            f"{root}: the root of {dataset} is missing or empty. If it has moved, open the index with "
            f'indexer.open(path, roots={{"{dataset}": NEW_ROOT}}), or build {dataset} again from there.'
        )
    return root
