"""The frames of a table's sequences: the images that its rows name, or all those of a video file."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from indexer.columns import Columns, owners, starts
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.frames import first_size, image_size
from indexer.parsing.own_data import every_size
from indexer.parsing.videos import video_frames
from indexer.records import Frames


class TableFrames:
    """Finds the frames of `rows`, which come in sequences of `row_counts` from the file `table`.

    Attributes:
        counts: Each sequence's number of frames.
        is_readable: Whether each sequence has its video, or the image sizes that its boxes need.
        of_rows: Each row's frame among all, or -1 if it lies past its video's end.
        columns: The frames, as `Sequences` takes them.
    """

    def __init__(self, files: Files, table: str, rows: Columns, row_counts: np.ndarray, normalized: bool) -> None:
        self._files, self._rows, self._first_rows = files, rows, starts(row_counts)
        self._names, owner, position = rows["sequence"][self._first_rows], owners(row_counts), rows["position"]
        self.counts = np.maximum.reduceat(position, self._first_rows) + 1
        self.is_readable = np.ones(len(row_counts), bool)
        videos = dict(self._open_videos(table, row_counts))
        self.of_rows = np.where(position < self.counts[owner], starts(self.counts)[owner] + position, -1)

        named = np.flatnonzero(self.of_rows >= 0)
        row = np.repeat(self._first_rows, self.counts)  # A video's frame without a row takes its path from any.
        row[self.of_rows[named]] = named
        annotated = np.zeros(len(row), bool)
        annotated[self.of_rows[named]] = True
        annotated[self.of_rows[named[~rows["annotated"][named]]]] = False
        numbers = np.arange(len(row)) - np.repeat(starts(self.counts), self.counts)
        if rows["frame"].dtype.kind == "i":
            numbers = np.where(rows["in_video"][row], numbers, rows["frame"][row])
        self.columns = {"path": rows["path"][row], "exists": rows["exists"][row], "number": numbers}
        self.columns |= {"annotated": annotated, "mask_path": self.per_frame(rows["mask_path"])}
        self.columns["size"] = self._sizes(videos, normalized)

    def per_frame(self, values: np.ndarray) -> np.ndarray:
        """Return for each frame the value that any of its rows has. `values` has one per row, or None or NaN."""
        is_float = values.dtype.kind == "f"
        given = (self.of_rows >= 0) & (~np.isnan(values) if is_float else np.not_equal(values, np.array(None)))
        found = np.full(self.counts.sum(), np.nan if is_float else None, values.dtype if is_float else object)
        found[self.of_rows[given]] = values[given]
        return found

    def _open_videos(self, table: str, row_counts: np.ndarray) -> Iterator[tuple[int, Frames | None]]:
        """Yield the frames of each sequence that is a video file, and correct `counts`."""
        rows, files, opened = self._rows, self._files, cache(partial(video_frames, self._files))
        for sequence in np.flatnonzero(rows["in_video"][self._first_rows]).tolist():
            files.sequence, first = self._names[sequence], self._first_rows[sequence]
            try:
                frames = opened(path := rows["path"][first])
            except UnreadableFile as error:
                files.report_unreadable(error)
                self.counts[sequence], self.is_readable[sequence] = 1, False
                yield sequence, None
                continue
            self.counts[sequence], own = len(frames), slice(first, first + row_counts[sequence])
            if len(lines := rows["line"][own][rows["position"][own] >= len(frames)]):
                fault = f"{len(lines):,} rows, from this one on, lie past the end of {path} and are left out"
                remedy = f"its {len(frames):,} frames count from 0, so check the column frame and the video"
                files.report("frame_past_end", f"{fault}; {remedy}", table, int(lines.min()))
            yield sequence, frames

    def _sizes(self, videos: dict[int, Frames | None], normalized: bool) -> np.ndarray:
        """Return each frame's width and height (N, 2), with 0 where unknown."""
        files, sizes = self._files, np.zeros((self.counts.sum(), 2), np.int32)
        paths, exists = self.columns["path"].tolist(), self.columns["exists"].tolist()
        stops = np.cumsum(self.counts).tolist()
        for sequence, (files.sequence, start, stop) in enumerate(zip(self._names, [0, *stops], stops, strict=False)):
            if sequence in videos:
                sizes[start:stop] = video.size if (video := videos[sequence]) else 0
            elif not normalized and stop == start + 1 and exists[start]:  # There may be millions of stills.
                sizes[start] = image_size(files, paths[start]) or 0
            elif not normalized:
                sizes[start:stop] = first_size(files, Frames(paths[start:stop], exists[start:stop])) or 0
            else:
                try:
                    sizes[start:stop] = every_size(files, Frames(paths[start:stop], exists[start:stop]))
                except UnreadableFile as error:
                    files.report_unreadable(error)
                    self.is_readable[sequence] = False
        return sizes
