"""`indexer.add_columns` and `indexer.drop_columns`."""

import logging
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from indexer.adding.files import read_added, rows_of, write_added
from indexer.adding.given import Given, read_given
from indexer.arguments import as_index, as_list
from indexer.errors import FramedexError
from indexer.index import Index, reopened
from indexer.own_values import PREFIX
from indexer.schema import ADDED, KEYS, OWN
from indexer.store.generations import Draft, next_generation
from indexer.store.own_columns import OwnColumns
from indexer.tables import Tables

_log = logging.getLogger("framedex")


def add_columns(index: str | Path | Index, columns: Any) -> Index:
    """Add columns of your own to an index, and return the index that has them.

    `columns` is a Polars or pandas DataFrame, or the path of a CSV or Parquet file. Its keys are `dataset`, which an
    index of one dataset does not need, `sequence`, and optionally `track` and `frame`. They decide whether
    `sequences`, `tracks`, `frames` or `boxes` gains its other columns. Rows that it does not name are null.

    A name that was added before is replaced whole, in every dataset. Keys that are repeated or match nothing, and a
    built-in name, raise `FramedexError`, and nothing is written.
    """
    index = as_index(index)
    with next_generation(index.path) as draft:
        given = read_given(columns, list(draft.datasets))
        places, names = _places(draft, given), given.values.columns
        _warn_of_replacing(_own_columns(draft), given, places.keys())
        _drop(draft, names)
        for dataset, (rows, place) in places.items():
            if (earlier := read_added(draft.folder, given.table, dataset)) is not None:
                rows, place = earlier, place.extend_constant(None, len(earlier) - len(rows))
            write_added(draft.folder, given.table, dataset, rows.hstack([each.gather(place) for each in given.values]))
    _log.info("Added %s to %s of the %s.", ", ".join(names), f"{len(given.keys):,}", given.table)
    return reopened(index)


def drop_columns(index: str | Path | Index, names: str | Iterable[str]) -> Index:
    """Take out columns that `add_columns` added, and return the index without them."""
    index, names = as_index(index), as_list(names)
    with next_generation(index.path) as draft:
        added = dict.fromkeys(name for _, _, own in _files(_own_columns(draft), ADDED) for name in own)
        if unknown := [name for name in names if name not in added]:
            raise FramedexError(
                f"{index.path} has no added column {unknown[0]!r}. It has: {', '.join(added) or 'none'}. "
                "A column that comes from annotations goes when it is taken out of them."
            )
        _drop(draft, names)
        draft.is_wanted = bool(names)
    return reopened(index)


def _own_columns(draft: Draft) -> OwnColumns:
    return OwnColumns(draft.folder, Tables.of_draft(draft).table_file)


def _files(columns: OwnColumns, folders: dict[str, str]) -> Iterator[tuple[str, str, Collection[str]]]:
    """Yield the table, the dataset and the column names of each file in these folders."""
    for table, folder in folders.items():
        yield from ((table, dataset, names) for dataset, names in columns.types(folder).items())


def _places(draft: Draft, given: Given) -> dict[str, tuple[pl.DataFrame, pl.Series]]:
    """Return, for each dataset that is named, its table's rows and each one's row in `given`, or null."""
    keys, places = given.keys.with_row_index("place"), {}
    strangers = keys.filter(~pl.col("dataset").is_in(list(draft.datasets)))
    given.refuse(strangers, "name no dataset of the index", f"It has: {', '.join(draft.datasets)}.")
    unmatched = []
    for (dataset,), own in keys.group_by("dataset", maintain_order=True):
        rows = rows_of(draft.folder, given.table, dataset)
        place = rows.join(own, KEYS[given.table], "left", maintain_order="left")["place"]
        places[dataset] = rows, place
        unmatched.append(own.filter(~pl.col("place").is_in(place.drop_nulls().implode())))
    hint = " A frame is its position from 0, not its number." * ("frame" in keys.columns)
    given.refuse(pl.concat(unmatched), f"match no row of {given.table}", f"Correct them or leave them out.{hint}")
    return places


def _warn_of_replacing(columns: OwnColumns, given: Given, datasets: Collection[str]) -> None:
    for name in given.values.columns:
        if lost := [each for _, each, names in _files(columns, ADDED) if name in names and each not in datasets]:
            _log.warning("%s is replaced whole, so it no longer has values for %s.", name, ", ".join(lost))
        theirs = ((table, each) for table, each, names in _files(columns, OWN) if name in names)
        if moved := sorted({each for table, each in theirs if table != given.table or each in datasets}):
            _log.warning("The %s in the annotations of %s is now named %s.", name, ", ".join(moved), PREFIX + name)


def _drop(draft: Draft, names: list[str]) -> None:
    for table, dataset, own in list(_files(_own_columns(draft), ADDED)):
        if not set(names).isdisjoint(own) and (rows := read_added(draft.folder, table, dataset)) is not None:
            write_added(draft.folder, table, dataset, rows.drop(names, strict=False))
