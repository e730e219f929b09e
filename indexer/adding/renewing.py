"""Keeping added values with their frames and objects when a dataset is read again."""

import logging
from contextlib import suppress
from pathlib import Path

import polars as pl

from indexer.adding.files import read_added, rows_of, write_added
from indexer.own_values import is_taken
from indexer.schema import FRAME_NAME, KEYS
from indexer.store.checksums import DamagedIndex

_BOX = ("x1", "y1", "x2", "y2")
# Within what a track's id tells the rows of a table apart.
_SCOPES = {"tracks": ["sequence"], "boxes": ["sequence", FRAME_NAME]}

_log = logging.getLogger("framedex")


class EarlierValues:
    """A dataset's added values. Make it before the dataset is read again, and call `renew` afterwards."""

    def __init__(self, draft: Path, dataset: str) -> None:
        self._draft, self._dataset, self._values = draft, dataset, _rows_with_values(draft, dataset)
        self._boxes = None
        if self._values.keys() & _SCOPES.keys():
            with suppress(DamagedIndex):  # The ids alone must then do.
                self._boxes = self._read_boxes()

    def renew(self) -> None:
        """Give each value its row."""
        boxes = None if self._boxes is None else (self._boxes, self._read_boxes())
        for table, values in self._values.items():
            rows, values = rows_of(self._draft, table, self._dataset), values.drop("frame", strict=False)
            if boxes and (scope := _SCOPES.get(table)):
                values = _renumbered(values, *boxes, scope)
            keys = [name for name in rows.columns if name != "frame"]
            waiting = values.join(rows, keys, "anti", maintain_order="left")
            if len(waiting):
                _log.warning(
                    "Added columns have values for %d %s that %s does not have now, as in %s. They are kept, unused.",
                    *(len(waiting), table, self._dataset, waiting["sequence"][0]),
                )
            placed = rows.join(values, keys, "left", maintain_order="left")
            write_added(self._draft, table, self._dataset, pl.concat([placed, waiting], how="diagonal"))

    def _read_boxes(self) -> pl.DataFrame:
        return rows_of(self._draft, "boxes", self._dataset, *_BOX, "valid").filter("valid")


def _rows_with_values(draft: Path, dataset: str) -> dict[str, pl.DataFrame]:
    earlier = {}
    for table in KEYS:
        try:
            if (rows := read_added(draft, table, dataset)) is not None:
                own = [name for name in rows.columns if not is_taken(name)]
                earlier[table] = rows.filter(pl.any_horizontal(pl.col(own).is_not_null()))
        except DamagedIndex as error:  # Damage here must not stop the build that repairs it.
            _log.warning(
                "The columns added to the %s of %s are lost: their file %s. Add them again.",
                table,
                dataset,
                error.fault,
            )
    return earlier


def _renumbered(values: pl.DataFrame, before: pl.DataFrame, after: pl.DataFrame, scope: list[str]) -> pl.DataFrame:
    """Return the values under the ids that their boxes have now. A track is known by its first box.

    Many tools number objects anew in each export, so taking one out would hand its values to the next.
    """
    key, box = [*scope, "track"], ["sequence", FRAME_NAME, *_BOX]
    old, new = (
        each.unique(key, keep="first").unique(box, keep="none").select(*box, "track") for each in (before, after)
    )
    moves = old.join(new, box).select(*key, now="track_right").filter(pl.col("track") != pl.col("now"))
    # A value whose id has gone to another object takes one that was left free, and so can return with its own.
    left, taken = moves.select(key), moves.select(*scope, track="now")
    displaced, free = taken.join(left, key, "anti").sort(key), left.join(taken, key, "anti").sort(key)
    moves = moves.vstack(displaced.with_columns(now=free["track"]))
    now = values.select(key).join(moves, key, "left", maintain_order="left")["now"]
    return values.with_columns(track=now.fill_null(values["track"]))
