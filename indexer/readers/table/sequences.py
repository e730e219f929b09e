"""From typed rows to sequences, in jobs of a few thousand rows."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from indexer.columns import Columns, Sequences, objects, owners, run_lengths, starts
from indexer.errors import UnreadableFile
from indexer.files import Files, Input
from indexer.jobs import Job
from indexer.parsing.box_formats import to_corners
from indexer.parsing.frames import first_size, image_size, listed_frames
from indexer.parsing.own_data import every_size
from indexer.parsing.split_names import STANDARD_SPLITS, split_named
from indexer.readers.table.rows import BOX
from indexer.records import BadSequence, Frames

_ROWS_PER_JOB = 4096


class _Unconfined(Files):
    """A user's own table may point anywhere."""

    def absolute(self, path: str) -> str:
        return path if path.startswith("/") else f"{self._root}/{path}"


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


def _read(files: Files, rows: pl.DataFrame, box_format: str, normalized: bool) -> Sequences:
    """Read rows that are in order of sequence, track and position."""
    columns = {column.name: column.to_numpy() for column in rows}
    row_counts = run_lengths(columns["sequence"])
    owner, names = owners(row_counts), columns["sequence"][starts(row_counts)]
    frame_counts = np.maximum.reduceat(columns["position"], starts(row_counts)) + 1
    frame_row = starts(frame_counts)[owner] + columns["position"]
    _, first = np.unique(frame_row, return_index=True)
    frames = {name: columns[name][first] for name in ("path", "exists")}
    frames["number"] = columns["frame" if columns["frame"].dtype.kind == "i" else "position"][first]
    with _unconfined(files) as anywhere:
        frames["size"], is_kept = _sizes(anywhere, names, frame_counts, frames, normalized)

    boxed = {name: values[columns["has_box"]] for name, values in (columns | {"owner": owner}).items()}
    box_counts = run_lengths(boxed["owner"], boxed["track"])
    categories = objects(next(filter(None, own), None) for own in _pieces(boxed["category"], box_counts))
    track_counts = np.bincount(boxed["owner"][starts(box_counts)], minlength=len(names))
    scales = frames["size"][frame_row[columns["has_box"]]] if normalized else None
    lists = objects(tuple(dict.fromkeys(filter(None, own))) for own in _pieces(columns["split"], row_counts))
    read = Sequences(
        {
            "name": names,
            "lists": lists,
            "category": objects(own[0] if len(set(own)) == 1 else None for own in _pieces(categories, track_counts)),
            "is_video": frame_counts > 1,
            "num_frames": frame_counts,
            "num_tracks": track_counts,
        },
        frames,
        {"id": boxed["track"][starts(box_counts)], "category": categories, "num_boxes": box_counts},
        {
            "frame": boxed["position"],
            "corners": to_corners(np.stack([boxed[name] for name in BOX], axis=1), box_format, scales),
            "absent": boxed["absent"],
            "obscured": boxed["visible_ratio"] == 0,
            "visible_ratio": boxed["visible_ratio"],
        },
    ).only(is_kept)
    read.sequences["split"] = objects(map(partial(_split, files), read.sequences["name"], read.sequences["lists"]))
    return read.within_limits(partial(_report_too_large, files, read))


def _sizes(
    files: Files, names: np.ndarray, counts: np.ndarray, frames: Columns, normalized: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's size (N, 2), and whether each sequence has the sizes that its boxes need."""
    sizes, is_kept = list[Any](), np.ones(len(names), bool)
    paths, exists = (_pieces(frames[name], counts) for name in ("path", "exists"))
    for row, (files.sequence, own, on_disk) in enumerate(zip(names, paths, exists, strict=True)):
        if not normalized:
            size = image_size(files, own[0]) if on_disk == [True] else first_size(files, Frames(own, on_disk))
            sizes += [size or (0, 0)] * len(own)
            continue
        try:
            sizes += every_size(files, Frames(own, on_disk)).tolist()
        except UnreadableFile as error:
            files.report_unreadable(error)
            sizes += [(0, 0)] * len(own)
            is_kept[row] = False
    return np.array(sizes, np.int32), is_kept


def _report_too_large(files: Files, read: Sequences, row: int, error: BadSequence) -> None:
    files.sequence, first = read.sequences["name"][row], read.sequences["num_frames"][:row].sum()
    files.report("over_limit", f"{error}; split the video", read.frames["path"][first])


def _split(files: Files, sequence: str, lists: tuple[str, ...]) -> str | None:
    splits, is_set_aside = _meaning(lists)
    if len(splits) > 1:
        files.sequence = sequence
        message = f"its rows are in {' and '.join(splits)}, and all count as {splits[0]}"
        files.report("split_overlap", message, None, severity="warning")
    return splits[0] if splits and not is_set_aside else None


@lru_cache
def _meaning(lists: tuple[str, ...]) -> tuple[list[str], bool]:
    """Return the splits that these values name, and whether one such as `holdout` keeps them from training."""
    meant = set(map(split_named, lists))
    splits = [split for split in STANDARD_SPLITS if split in meant]
    return splits, None in meant and splits == ["train"]


def _pieces(column: np.ndarray, counts: np.ndarray) -> Iterator[list[Any]]:
    """Yield the column's values in groups of `counts`."""
    values = column.tolist()
    return (values[start:end] for start, end in pairwise([0, *np.cumsum(counts).tolist()]))
