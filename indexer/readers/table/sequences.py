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

from indexer.addresses import is_absolute, is_address
from indexer.columns import Columns, Sequences, objects, owners, run_lengths, starts
from indexer.files import Files, Input
from indexer.jobs import Job
from indexer.parsing.box_formats import to_corners
from indexer.parsing.frames import listed_frames
from indexer.parsing.split_names import STANDARD_SPLITS, split_named
from indexer.readers.table.frames import TableFrames
from indexer.readers.table.masks import with_checked_masks
from indexer.readers.table.rows import BOX
from indexer.records import BadSequence

_ROWS_PER_JOB = 4096
_ROWS_PER_VIDEO = 512  # What listing a video's frames counts as.
_BOX_FLAGS = ("occluded", "out_of_view", "truncated", "is_crowd")


class _Unconfined(Files):
    """A user's own table may point anywhere."""

    def absolute(self, path: str) -> str:
        return path if is_absolute(path) else f"{self._root}/{path}"


@contextmanager
def _unconfined(files: Files) -> Iterator[Files]:
    """Yield a `Files` that also reaches outside the root. What it reads and reports counts as that of `files`."""
    anywhere = _Unconfined(files.root, packed=files.packed)
    anywhere.problems = files.problems
    yield anywhere
    files.inputs += [_watchable(seen, anywhere) for seen in anywhere.inputs]


def _watchable(seen: Input, anywhere: Files) -> Input:
    """Return the input with a path that a later build can check: within the root, or absolute."""
    if is_address(seen.path):
        return seen
    return replace(seen, path=os.path.realpath(anywhere.absolute(seen.path))) if ".." in seen.path.split("/") else seen


def jobs(
    files: Files, table: str, rows: pl.DataFrame, own: dict[str, pl.Series], box_format: str, normalized: bool
) -> Iterator[Job]:
    """Yield the jobs for the rows of the file `table`. A row's `cell` is its place in the `own` columns."""
    with _unconfined(files) as anywhere:  # Here, so that a folder is listed once however many jobs share it.
        exists = np.asarray(listed_frames(anywhere, rows["path"].to_list()).exists, bool)
        rows = with_checked_masks(anywhere, rows.with_columns(exists=pl.Series(exists)))
    on_frames = [name for name, values in own.items() if _describes_frames(rows, values)]
    rows = rows.with_columns(first=pl.col("line").min().over("sequence")).sort("first", "track", "position")
    work = 1 + (pl.col("in_video") & pl.col("first").is_first_distinct()) * _ROWS_PER_VIDEO
    rows = rows.with_columns(work=work.cum_sum() - work).select(
        *("sequence", "path", "exists", "frame", "position", "has_box", *BOX, "visible_ratio", "category", "split"),
        *("line", "cell", "in_video", "mask_path", "description", *_BOX_FLAGS),
        track=pl.col("track").fill_null(0),
        absent=(~pl.col("visible") | ~pl.col("present") | pl.col("out_of_view")).fill_null(False),
        annotated=pl.col("annotated").fill_null(True) & ~pl.col("is_faulty"),
        job=pl.col("work").min().over("first") // _ROWS_PER_JOB,
    )
    for part in rows.partition_by("job", include_key=False):
        values = {name: _as_array(column.gather(part["cell"])) for name, column in own.items()}
        yield Job(None, partial(_read, table, part, values, on_frames, box_format, normalized))


def _describes_frames(rows: pl.DataFrame, own: pl.Series) -> bool:
    """Return whether rows without a box have values, which `boxes` cannot hold, and each frame has only one."""
    if not own.gather(rows.filter(~pl.col("has_box"))["cell"]).count():
        return False
    values = rows.select("sequence", "position", value=own.gather(rows["cell"])).drop_nulls().unique()
    return not values.drop("value").is_duplicated().any()


def _as_array(column: pl.Series) -> np.ndarray:
    is_exact = column.dtype.is_float() or (column.dtype in (pl.Int64, pl.Boolean) and not column.has_nulls())
    return column.to_numpy() if is_exact else objects(column.to_list())


def _read(
    table: str, rows: pl.DataFrame, own: Columns, on_frames: list[str], box_format: str, normalized: bool, files: Files
) -> Sequences:
    """Read rows that are in order of sequence, track and position. `own` has a value for each."""
    flags = (column.cast(pl.Float32) if column.name in _BOX_FLAGS else column for column in rows)
    columns = {column.name: column.to_numpy() for column in flags}
    row_counts = run_lengths(columns["sequence"])
    owner, names = owners(row_counts), columns["sequence"][starts(row_counts)]
    with _unconfined(files) as anywhere:
        found = TableFrames(anywhere, table, columns, row_counts, normalized)
    frames, frame_counts, frame_row = found.columns, found.counts, found.of_rows
    columns["has_box"] = columns["has_box"] & (frame_row >= 0)

    boxed = {name: values[columns["has_box"]] for name, values in (columns | {"owner": owner}).items()}
    box_counts = run_lengths(boxed["owner"], boxed["track"])
    categories = _first_texts(boxed["category"], box_counts)
    track_counts = np.bincount(boxed["owner"][starts(box_counts)], minlength=len(names))
    scales = frames["size"][frame_row[columns["has_box"]]] if normalized else None
    lists = objects(tuple(dict.fromkeys(filter(None, each))) for each in _pieces(columns["split"], row_counts))
    read = Sequences(
        {
            "name": names,
            "lists": lists,
            "category": objects(each[0] if len(set(each)) == 1 else None for each in _pieces(categories, track_counts)),
            "description": _first_texts(columns["description"], row_counts),
            "is_video": (frame_counts > 1) | columns["in_video"][starts(row_counts)],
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
            **{name: boxed[name] for name in _BOX_FLAGS},
        },
        {name: values[columns["has_box"]] for name, values in own.items()},
        {name: found.per_frame(own[name]) for name in on_frames},
    ).only(found.is_readable)
    read.sequences["split"] = objects(map(partial(_split, files), read.sequences["name"], read.sequences["lists"]))
    return read.within_limits(partial(_report_too_large, files, read))


def _first_texts(texts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the first text that is not empty in each group of `counts` rows, or None."""
    filled, first = np.flatnonzero(texts), np.full(len(counts), None)
    groups, at = np.unique(owners(counts)[filled], return_index=True)
    first[groups] = texts[filled[at]]
    return first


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
