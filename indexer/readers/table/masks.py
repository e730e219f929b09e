"""Checking the mask files that a table names."""

import polars as pl

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.frames import is_listed
from indexer.parsing.masks import decode_mask, measure, object_pixels

_MASKS_PROBED = 8


def with_checked_masks(files: Files, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows without the masks that are missing, and report those."""
    named = rows["mask_path"].drop_nulls().unique(maintain_order=True)
    if missing := [path for path in named if not is_listed(files, path)]:
        message = f"{len(missing):,} of {len(named):,} masks are missing, from this one on; restore them"
        files.report("missing_file", message, missing[0])
        rows = rows.with_columns(pl.col("mask_path").replace(missing, None))
    shown = rows.filter("has_box", pl.col("visible").fill_null(True), pl.col("mask_path").is_not_null())
    for path, track in shown.gather_every(len(shown) // _MASKS_PROBED + 1).select("mask_path", "track").rows():
        _report_other_values(files, path, track)
    return rows


def _report_other_values(files: Files, path: str, track: int) -> None:
    """Warn of a mask whose values are not the track ids. Its objects would otherwise be empty in silence."""
    try:
        ids = decode_mask(files.read(path, limits.BYTES_PER_IMAGE), path)
    except UnreadableFile as error:
        files.report_unreadable(error)
        return
    if ids.any() and not object_pixels(ids, track).any():
        values = ", ".join(map(str, measure(ids)[0][:5]))
        message = f"track {track} has no pixel in this mask, which holds {values}"
        remedy = "give each object's value in the column track, or 0 for the white of a black and white mask"
        files.report("mask_values", f"{message}; {remedy}", path, severity="warning")
