"""Reading frames by their row in the table `frames`."""

from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import accumulate, islice
from pathlib import PurePosixPath

import numpy as np
import polars as pl

from indexer.errors import UnreadableFile
from indexer.facts import SizedFrames
from indexer.media.pictures import Picture
from indexer.media.storage import Location, Storage
from indexer.media.video import SamplePasses, VideoPicture
from indexer.media.video_names import frame_name, is_video
from indexer.readers import facts_of
from indexer.roots import require_roots
from indexer.store.mapped import MappedTable
from indexer.store.writer import array_path
from indexer.tables import Tables

_FIRST_FRAMES_TRIED = 3


def sized_frames(index: Tables, dataset: str) -> SizedFrames:
    """Return which frames of a sequence must have their recorded size. In most formats the first gave it to all."""
    return facts_of(index.manifest[dataset].format).sized_frames


class FrameStore:
    """Reads the frames of some datasets, each from its `Storage`. It is safe in any thread or fork.

    A frame is named by its row in `table`, which holds the datasets' `frames` one after another.
    """

    def __init__(self, index: Tables, datasets: list[str]) -> None:
        self.table = MappedTable([array_path(index.generation, "frames", name) for name in datasets])
        self._storages = [Storage.of(index, name) for name in datasets]
        require_roots(index, [name for name, each in zip(datasets, self._storages, strict=True) if not each.pack])
        self._sized_frames = [sized_frames(index, name) for name in datasets]
        counts = (index.table("frames", name).select(pl.len()).collect().item() for name in datasets)
        self._starts = list(accumulate(counts, initial=0))

    def picture(self, row: int, stored: bytes | None = None) -> Picture:
        """Read a frame, unless its file's `stored` bytes are given. Another size than its boxes are for is an error."""
        picture, misfit = self._read(row, stored)
        if misfit and (sized := self._sized_frames[self._dataset(row)]) != "every":
            misfit = self._misfit_of_first_frame(row) if sized == "first" else None
        if misfit:
            raise misfit
        return picture

    def picture_of_any_size(self, row: int) -> Picture:
        """Read a frame for a use in which its boxes play no part."""
        return self._read(row)[0]

    def reader(self, rows: np.ndarray, upright: bool = False) -> Callable[[int, bytes | None], Picture]:
        """Return a function like `picture` for a batch's `rows` (n, K), which one thread paints sample by sample.

        A sample's frames from one video file are decoded in one pass. `upright` follows each EXIF orientation.
        """
        passes = SamplePasses(rows, self._path_and_number)

        def read(row: int, stored: bytes | None) -> Picture:
            picture = self.picture(row, stored)
            if isinstance(picture, VideoPicture):
                picture.pixels = partial(passes.pixels, row)
            elif upright:
                picture.turn_upright()
            return picture

        return read

    def is_decoded_from_video(self, row: int) -> bool:
        """Return whether the frame is in a video file and not packed. Such frames are cheap only in their order."""
        path, number = self.table.values(row, "path", "number")
        pack = self._storages[self._dataset(row)].pack
        return is_video(path) and not (pack and pack.find(frame_name(path, number)))

    def pixels(self, row: int) -> np.ndarray:
        """Read and decode a frame, as uint8 (H, W, 3) in RGB that the caller may write to."""
        return np.require(self.picture(row).decode(), requirements=["C_CONTIGUOUS", "WRITEABLE"])

    def _read(self, row: int, stored: bytes | None = None) -> tuple[Picture, UnreadableFile | None]:
        """Return the picture, and a fault if it does not have the recorded size."""
        width, height, number, path, *span = self.table.values(row, "width", "height", "number", *Location._fields)
        location = Location(frame_name(path, number), *span)
        picture = self._storages[self._dataset(row)].picture(location, (width, height), stored)
        if not width or not height or (picture.width, picture.height) == (width, height):
            return picture, None
        sizes = f"it is {picture.width} x {picture.height}, but annotated as {width} x {height}"
        reason = f"{sizes}; use images of that size, or correct them"
        return picture, UnreadableFile(picture.path, "size_mismatch", reason)

    def _misfit_of_first_frame(self, row: int) -> UnreadableFile | None:
        """Return a fault if the first readable frame of the row's sequence does not have the recorded size.

        Later frames may differ in size, as in GOT-10k. A first one that does is from another copy of the dataset.
        """
        first = row - self.table.values(row, "frame")[0]
        on_disk = (each for each in range(first, row) if self.table.values(each, "exists")[0])
        for each in islice(on_disk, _FIRST_FRAMES_TRIED):
            with suppress(UnreadableFile):
                return self._read(each)[1]
        return self._read(row)[1]

    def files(self, rows: np.ndarray) -> np.ndarray:
        """Return a `File` for each of the `rows` (n, K), for native code to read. A negative row is padding: None.

        A frame that one sample shows twice has one file, and so is read once.
        """
        files = np.full(rows.shape, None)
        first = (rows[:, :, None] == rows[:, None]).argmax(axis=2)
        for storage, start, stop in zip(self._storages, self._starts, self._starts[1:], strict=False):
            if (own := (start <= rows) & (rows < stop) & (first == np.arange(rows.shape[1]))).any():
                paths, *numbers = (
                    self.table.take(column, rows[own]) for column in (*Location._fields, "width", "height")
                )
                filled = np.column_stack(
                    [each.fill_null(null).to_numpy() for each, null in zip(numbers, (0, -1, 0, 0), strict=True)]
                )
                files[own] = storage.files(self._names(rows[own], paths.to_pylist()), filled[:, :2], filled[:, 2:])
        return np.take_along_axis(files, first, axis=1)

    def _names(self, rows: np.ndarray, paths: list[str]) -> list[str]:
        if not any(map(is_video, paths)):
            return paths
        return list(map(frame_name, paths, self.table.take("number", rows).to_pylist()))

    def path(self, row: int) -> str:
        """Return the absolute path of the frame's original, even if it is packed. In a video, `#<number>` follows."""
        return frame_name(*self._path_and_number(row))

    def stem(self, row: int) -> str:
        """Return the name of the frame's file without its suffix, or else its number in its video."""
        path, number = self.table.values(row, "path", "number")
        return f"{number:06d}" if is_video(path) else PurePosixPath(path).stem

    def _path_and_number(self, row: int) -> tuple[str, int]:
        path, number = self.table.values(row, "path", "number")
        return self.absolute(row, path), number

    def file(self, row: int, path: str, stored: bytes | None = None) -> tuple[bytes, str]:
        """Return the bytes and the absolute path of any file that the row's dataset names, such as a mask."""
        storage = self._storages[self._dataset(row)]
        return storage.read(Location(path), stored), storage.absolute(path)

    def named_files(self, rows: np.ndarray, paths: np.ndarray) -> np.ndarray:
        """Return a `File` for each of the `paths` (n,) that the datasets of the `rows` (n,) name."""
        files = np.full(rows.shape, None)
        for storage, start, stop in zip(self._storages, self._starts, self._starts[1:], strict=False):
            if count := int((own := (start <= rows) & (rows < stop)).sum()):
                files[own] = storage.files(paths[own].tolist(), np.tile([0, -1], (count, 1)), np.zeros((count, 2)))
        return files

    def absolute(self, row: int, path: str) -> str:
        """Return the absolute form of a path that the row's dataset names."""
        return self._storages[self._dataset(row)].absolute(path)

    def _dataset(self, row: int) -> int:
        return bisect_right(self._starts, row) - 1
