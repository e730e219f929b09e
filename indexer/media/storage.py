"""The one interface to the bytes of a dataset's frames, masks and other files: loose, or in a zip, video or pack.

`FrameStore` finds a frame's `Location` from its row and reads it here. `check` and `pack` take locations from the
tables and send them to their workers with a `Storage`. A new kind of storage therefore only changes this module.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from _framedex import File, files
from indexer.addresses import is_absolute, is_address
from indexer.media import jpeg, zips
from indexer.media.disk import archive_of, read_file, read_image, read_zip_head
from indexer.media.fetching import note_address
from indexer.media.pictures import Picture
from indexer.media.video import VideoPicture
from indexer.media.video_names import file_of, video_and_number
from indexer.packing.reading import Pack
from indexer.tables import Tables


class Location(NamedTuple):
    """Where a file lies in its dataset. The fields are columns of `frames`; other files have only a `path`.

    For a frame of a video file, `path` is its `frame_name`.
    """

    path: str
    zip_offset: int | None = None
    zip_length: int | None = None

    @property
    def zip_span(self) -> tuple[int, int] | None:
        """The offset and length of the file's record in its zip, or None for a loose file."""
        return None if self.zip_offset is None or self.zip_length is None else (self.zip_offset, self.zip_length)


@dataclass(frozen=True)
class Storage:
    """One dataset's files. It is safe in any thread or fork, and small when pickled.

    A file that cannot be read raises `UnreadableFile`.

    Attributes:
        root: The folder that relative paths start from. The files there are the originals.
        pack: The copies that `framedex pack` made, or None to read only the originals.
    """

    root: Path
    pack: Pack | None = None

    @classmethod
    def of(cls, index: Tables, dataset: str) -> Self:
        """Open a dataset's files, with its pack if it has one."""
        return cls(index.roots[dataset], Pack.of(index.generation, dataset))

    def absolute(self, path: str) -> str:
        """Return the absolute path of a file's original."""
        return path if is_absolute(path) else f"{self.root}/{path}"

    def picture(
        self, location: Location, stated_size: tuple[int, int] | None = None, stored: bytes | None = None
    ) -> Picture:
        """Read an image as `read` does, or find a frame in its video. `stated_size` is as in `Picture`."""
        if (packed := self.read_packed(location, stored)) is not None:
            return Picture(packed, self.absolute(location.path), stated_size)
        return self.original_picture(location, stated_size, stored)

    def original_picture(
        self, location: Location, stated_size: tuple[int, int] | None = None, stored: bytes | None = None
    ) -> Picture:
        """Do the same from the dataset's root, even if the image is packed."""
        path = self.absolute(location.path)
        if frame := video_and_number(path):
            return VideoPicture(*frame)
        return Picture(self.read_original(location, stored), path, stated_size)

    def read(self, location: Location, stored: bytes | None = None) -> bytes:
        """Read any file, from the pack if it is there. `stored` are the bytes of its `File`, if those were taken."""
        packed = self.read_packed(location, stored)
        return self.read_original(location, stored) if packed is None else packed

    def files(self, paths: list[str], zip_spans: np.ndarray, sizes: np.ndarray) -> list[File]:
        """Return where the files are stored, so that native code can read them, also ahead of time.

        `zip_spans` (n, 2) has an offset and a length, or 0 and -1. `sizes` (n, 2) has a width and a height, or zeros.
        """
        numbers = np.zeros((len(paths), 6), np.int64)
        numbers[:, 0], numbers[:, 1:3], numbers[:, 4:] = -1, zip_spans, sizes
        # Native code leaves a file without a name or a descriptor to Python: one in a bucket, or a video's frame.
        is_packed, names, addresses = np.zeros(len(paths), bool), [b""] * len(paths), {}
        if self.pack:
            is_packed, entries = self.pack.spans(paths)
            numbers[is_packed, :4] = entries
            if shards := self.pack.addresses:
                addresses = {at: shards[own] for at, own in enumerate(numbers[:, 0].tolist()) if own in shards}
        for at, length in zip(np.flatnonzero(~is_packed).tolist(), zip_spans[~is_packed, 1].tolist(), strict=True):
            if video_and_number(path := self.absolute(paths[at])):
                continue
            if is_address(path := path if length < 0 else archive_of(path)):
                addresses[at] = path
            else:
                names[at] = os.fsencode(path)
        made = files(names, numbers)
        for at, address in addresses.items():
            note_address(made[at], address, *numbers[at, 1:3].tolist())
        return made

    def read_packed(self, location: Location, stored: bytes | None = None) -> bytes | None:
        """Read a file's copy in the pack, or return None if it has none."""
        if self.pack and (entry := self.pack.find(location.path)):
            return self.pack.read(entry, self.absolute(location.path), stored)
        return None

    def packed_copy_matches(self, location: Location, data: bytes) -> bool:
        """Return whether the pack has these bytes for the file, or their pixels, which is all that format 1 kept."""
        packed, path = self.read_packed(location), self.absolute(location.path)
        if packed is None or packed == data or not data.startswith(jpeg.START):
            return packed == data
        return np.array_equal(Picture(data, path).decode(), Picture(packed, path).decode())

    def read_original(self, location: Location, stored: bytes | None = None) -> bytes:
        """Read a file from the dataset's root, even if it is packed."""
        return read_image(self.absolute(location.path), location.zip_span, stored)

    def read_original_head(self, location: Location, length: int) -> bytes:
        """Read up to `length` bytes from the start of an original, without checking them."""
        path, span = self.absolute(location.path), location.zip_span
        return read_zip_head(path, span, length) if span else read_file(path, limit=length, span=(0, length))

    def original_status(self, location: Location) -> tuple[int, int] | None:
        """Return an original's stored size and its modification time in nanoseconds, or None if it is out of reach."""
        path = self.absolute(location.path)
        try:
            status = zips.status(archive_of(path) if location.zip_span else file_of(path))
        except OSError:
            return None
        return location.zip_length or status.st_size, status.st_mtime_ns
