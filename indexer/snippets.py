"""Cityscapes' annotated frames, joined with all that goes with them. The recipe and the export both start here."""

from typing import NamedTuple

import polars as pl

from indexer.index import Index

DEFAULT_OFFSET = 2

_FRAMES_PER_SECOND = 17


class Part(NamedTuple):
    """Something that a copy may lack. `packages` gives, for each column that it needs, the download that fills it."""

    packages: dict[str, str]

    @property
    def is_there(self) -> pl.Expr:
        return pl.all_horizontal(pl.col(*self.packages).is_not_null())

    def downloads(self, frames: pl.DataFrame) -> str:
        """Return the packages from which some of these frames lack a file."""
        return " and ".join(package for column, package in self.packages.items() if frames[column].has_nulls())


IMAGE = Part({"path": "leftImg8bit_trainvaltest.zip"})
PARTS = {
    "instances": Part({"mask_path": "gtFine_trainvaltest.zip"}),
    "next_frame": Part({"next_frame": "leftImg8bit_sequence_trainvaltest.zip"}),
    "depth": Part({"disparity_path": "disparity_trainvaltest.zip", "baseline": "camera_trainvaltest.zip"}),
    "intrinsics": Part({"focal_length": "camera_trainvaltest.zip"}),
    "motion": Part({"translation": "vehicle_trainvaltest.zip"}),
}


def annotated_frames(index: Index, dataset: str, offset: int) -> pl.DataFrame:
    """Return one row per sequence, in the tables' order, with null for whatever the copy lacks.

    `next_frame` is the position of the frame `offset` later. `interval` (s), `yaw` (rad) and `translation` (m) lead
    up to that frame.
    """
    key = "sequence", "frame"
    frames, vehicle = index.table("frames", dataset), index.table("vehicle", dataset)
    cameras = index.table("cameras", dataset).select(*key, "cx", "cy", focal_length=pl.mean_horizontal("fx", "fy"))
    later = (
        frames.select(*key, "number", "exists")
        .join(vehicle, on=key, how="left")
        .with_columns(number=pl.col("number") - offset, next_frame=pl.when("exists").then("frame"))
        .select("sequence", "number", "next_frame", next_timestamp_ns="timestamp_ns")
    )
    rows = index.table("snippets", dataset)
    for table, on in (
        (frames.select(*key, "number", "mask_path", path=pl.when("exists").then("path")), key),
        (cameras, key),
        (vehicle.select(*key, "timestamp_ns", "speed", "yaw_rate"), key),
        (later, ("sequence", "number")),
    ):
        rows = rows.join(table, on=on, how="left", maintain_order="left")
    interval = ((pl.col("next_timestamp_ns") - pl.col("timestamp_ns")) / 1e9).fill_null(offset / _FRAMES_PER_SECOND)
    motion = {"interval": interval, "yaw": pl.col("yaw_rate") * interval, "translation": pl.col("speed") * interval}
    return rows.with_columns(**motion).collect()
