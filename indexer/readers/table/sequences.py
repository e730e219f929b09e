"""From typed rows to sequences, in jobs of a few thousand rows."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from indexer.errors import UnreadableFile
from indexer.files import Files, Input
from indexer.parsing.box_formats import to_corners
from indexer.parsing.frames import first_size, listed_frames
from indexer.parsing.own_data import every_size
from indexer.parsing.split_names import STANDARD_SPLITS, split_named
from indexer.readers.table.rows import BOX
from indexer.records import Frames, Job, Sequence, Track

Columns = dict[str, np.ndarray]

_ROWS_PER_JOB = 4096


class _Unconfined(Files):
    """A user's own table may point anywhere."""

    def absolute(self, path: str) -> str:
        return path if path.startswith("/") else f"{self.root}/{path}"


@contextmanager
def _unconfined(files: Files) -> Iterator[Files]:
    """Yield a `Files` that also reaches outside the root. What it reads and reports counts as that of `files`."""
    anywhere = _Unconfined(files.root, packed=files.packed)
    anywhere.problems = files.problems
    yield anywhere
    files.inputs += [_watchable(seen, anywhere) for seen in anywhere.inputs]


def _watchable(seen: Input, anywhere: Files) -> Input:
    """Return the input with a path that a later build can check: within the root, or absolute."""
    return replace(seen, path=os.path.realpath(anywhere.absolute(seen.path))) if ".." in seen.path.split("/") else seen


def jobs(files: Files, rows: pl.DataFrame, box_format: str, normalized: bool) -> Iterator[Job]:
    with _unconfined(files) as anywhere:  # Here, so that a folder is listed once however many jobs share it.
        exists = np.asarray(listed_frames(anywhere, rows["path"].to_list()).exists, bool)
    rows = rows.with_columns(exists=pl.Series(exists), first=pl.col("line").min().over("sequence"))
    rows = rows.sort("first", "track", "position").with_row_index("row")
    rows = rows.select(
        *("sequence", "path", "exists", "frame", "position", "has_box", *BOX, "visible_ratio", "category", "split"),
        track=pl.col("track").fill_null(0),
        absent=~pl.col("visible").fill_null(True),
        job=pl.col("row").min().over("first") // _ROWS_PER_JOB,
    )
    for part in rows.partition_by("job", include_key=False):
        yield Job(None, partial(_read, rows=part, box_format=box_format, normalized=normalized))


def _read(files: Files, rows: pl.DataFrame, box_format: str, normalized: bool) -> list[Sequence]:
    columns = {column.name: column.to_numpy() for column in rows}
    sequences = []
    with _unconfined(files) as anywhere:
        for own in _runs(columns, "sequence"):
            anywhere.sequence = own["sequence"][0]
            try:
                sequences.append(_sequence(anywhere, own, box_format, normalized))
            except UnreadableFile as error:
                anywhere.report_unreadable(error)
    return sequences


def _sequence(files: Files, rows: Columns, box_format: str, normalized: bool) -> Sequence:
    _, first = np.unique(rows["position"], return_index=True)
    numbers = rows["frame"][first] if rows["frame"].dtype.kind == "i" else None
    frames = Frames(rows["path"][first].tolist(), rows["exists"][first], numbers)
    sizes = every_size(files, frames) if normalized else None
    frames.size = first_size(files, frames) if sizes is None else sizes

    boxed = {name: values[rows["has_box"]] for name, values in rows.items()}
    tracks = [_track(own, box_format, sizes) for own in _runs(boxed, "track")]
    categories = {track.category for track in tracks}
    lists = tuple(dict.fromkeys(filter(None, rows["split"].tolist())))
    category = categories.pop() if len(categories) == 1 else None
    try:
        return Sequence(rows["sequence"][0], frames, tracks, category, _split(files, lists), lists, len(frames) > 1)
    except ValueError as error:
        raise UnreadableFile(frames.paths[0], "over_limit", f"{error}; split the video") from None


def _track(rows: Columns, box_format: str, sizes: np.ndarray | None) -> Track:
    numbers = np.stack([rows[name] for name in BOX], axis=1)
    return Track(
        to_corners(numbers, box_format, None if sizes is None else sizes[rows["position"]]),
        rows["position"],
        int(rows["track"][0]),
        next(filter(None, rows["category"]), None),
        absent=rows["absent"],
        obscured=rows["visible_ratio"] == 0,
        visible_ratio=rows["visible_ratio"],
    )


def _split(files: Files, lists: tuple[str, ...]) -> str | None:
    meant = set(map(split_named, lists))
    splits = [split for split in STANDARD_SPLITS if split in meant]
    if len(splits) > 1:
        message = f"its rows are in {' and '.join(splits)}, and all count as {splits[0]}"
        files.report("split_overlap", message, None, severity="warning")
    is_set_aside = None in meant and splits == ["train"]  # Some of its rows have a value such as `holdout`.
    return splits[0] if splits and not is_set_aside else None


def _runs(columns: Columns, key: str) -> Iterator[Columns]:
    """Yield the stretches of rows that agree in `key`."""
    values = columns[key]
    starts = (np.flatnonzero(values[1:] != values[:-1]) + 1).tolist()
    for start, end in pairwise([0, *starts, len(values)] if len(values) else []):
        yield {name: column[start:end] for name, column in columns.items()}
