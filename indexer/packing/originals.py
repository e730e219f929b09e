"""The files that a dataset's tables name, and turning some of them into entries."""

from pathlib import Path
from typing import NamedTuple

import polars as pl

from indexer.errors import UnreadableFile
from indexer.index import Index
from indexer.media.disk import archive_of, read_image
from indexer.packing.tiles import tiled_entry
from indexer.schema import FILE_COLUMNS, IMAGE_COLUMN


class Original(NamedTuple):
    """`size` and `modified_ns` are what they were when it was last packed, if it was."""

    path: str
    zip_offset: int | None
    zip_length: int | None
    size: int | None
    modified_ns: int | None

    def status(self, root: Path) -> tuple[int, int] | None:
        """The size and time of change now, or None if it is out of reach."""
        path = str(root / self.path)
        try:
            status = Path(path if self.zip_offset is None else archive_of(path)).stat()
        except OSError:
            return None
        return self.zip_length or status.st_size, status.st_mtime_ns

    def read(self, root: Path) -> bytes:
        zip_span = None if self.zip_offset is None or self.zip_length is None else (self.zip_offset, self.zip_length)
        return read_image(str(root / self.path), zip_span)


class Packed(NamedTuple):
    path: str
    entry: bytes
    head: int
    size: int
    modified_ns: int


def named_files(index: Index, dataset: str) -> pl.DataFrame:
    """sequence, path, zip_offset and zip_length of each frame on disk, and of every file in a `_path` column."""
    frames = index.table("frames", dataset).filter("exists").select("sequence", "path", "zip_offset", "zip_length")
    others = [
        index.table(table, dataset).select("sequence", path=column).drop_nulls("path")
        for table, column in FILE_COLUMNS
        if (table, column) != IMAGE_COLUMN
    ]
    return pl.concat([frames, *others], how="diagonal").unique("path", keep="first", maintain_order=True).collect()


def pack_files(root: Path, originals: list[Original]) -> list[Packed | UnreadableFile]:
    """Entries for those that are new or changed. One that is packed and has since gone stays as it is."""
    results: list[Packed | UnreadableFile] = []
    for original in originals:
        status = original.status(root)
        if original.size is not None and status in (None, (original.size, original.modified_ns)):
            continue
        try:
            data = original.read(root)
        except UnreadableFile as error:
            results.append(error)
        else:
            entry, head = tiled_entry(data, original.path) or (data, 0)
            results.append(Packed(original.path, entry, head, *(status or (0, 0))))
    return results
