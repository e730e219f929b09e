"""The user's choice of data: datasets, splits and a filter."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from indexer import FramedexError, Index
from indexer.building.membership import read_user_list
from loader.arguments import Names, as_names, check_weights, warn

Datasets = Names | Mapping[str, float] | None
Split = Names | Mapping[str, Names] | None
Exclude = Names | Path | Mapping[str, Names | Path] | None

_HELD_OUT = ("val", "test")


class Choice(NamedTuple):
    """The loader's arguments of these names."""

    datasets: Datasets = None
    split: Split = None
    exclude: Exclude = None
    where: pl.Expr | None = None


@dataclass(frozen=True)
class Selection:
    """`sequences` has one flag per row of each chosen dataset's `sequences` table."""

    sequences: dict[str, np.ndarray]
    weights: dict[str, float] | None
    where: pl.Expr | None
    splits: dict[str, list[str] | None]


def select(index: Index, choice: Choice, *, training: bool, format: str | None = None) -> Selection:
    datasets, split, exclude, where = choice
    weights = _checked_weights(datasets) if isinstance(datasets, Mapping) else None
    names = index.datasets if datasets is None else _as_list(weights or datasets)
    if not names:
        raise ValueError(f"datasets is empty; leave it out, or choose from {index.datasets}")
    if format is not None:
        names = _of_format(index, names, format, all_needed=datasets is not None)
    if where is not None and not isinstance(where, pl.Expr):
        raise TypeError(f"where must be a Polars expression, such as pl.col('visible'), not {where!r}")
    splits = _split_by_dataset(index, names, split)
    sequences = {name: _in_split(index, name, splits[name], training) for name in names}

    empty = [name for name in names if not sequences[name].any()]
    if empty and (datasets is not None or empty == names):
        raise FramedexError(" ".join(_why_empty(index, name, splits[name]) for name in empty))
    for name in empty:
        warn(f"{_why_empty(index, name, splits[name])} It is left out.")
        del sequences[name]
    if exclude is not None:
        _leave_out(index, sequences, exclude)
    return Selection(sequences, weights, where, splits)


def _of_format(index: Index, names: list[str], format: str, all_needed: bool) -> list[str]:
    others = [name for name in names if name in index.manifest and index.manifest[name].format != format]
    if others and (all_needed or others == names):
        raise FramedexError(f"This recipe needs datasets of the format {format}, unlike {', '.join(others)}.")
    return [name for name in names if name not in others]


def _as_list(names: Names) -> list[str]:
    return list(dict.fromkeys(as_names(names)))


def _checked_weights(weights: Mapping[str, float]) -> dict[str, float]:
    check_weights("datasets", weights)
    return {name: float(weight) for name, weight in weights.items() if weight}


def _split_by_dataset(index: Index, names: list[str], split: Split) -> dict[str, list[str] | None]:
    if split is None:
        return dict.fromkeys(names)
    if not isinstance(split, Mapping):
        wanted = _as_list(split)
        _check_known(index, names, wanted)
        return dict.fromkeys(names, wanted)
    by_dataset = {name: _as_list(wanted) for name, wanted in split.items()}
    for name, wanted in by_dataset.items():
        _check_known(index, [name], wanted)
    return {name: by_dataset.get(name) for name in names}


def _check_known(index: Index, datasets: list[str], wanted: list[str]) -> None:
    known = sorted({name for dataset in datasets for name in _split_names(index, dataset)})
    for name in wanted:
        if name not in (*known, "all"):
            raise FramedexError(
                f"There is no split {name!r} in {', '.join(datasets)}. Use one of: {', '.join([*known, 'all'])}."
            )


def _split_names(index: Index, dataset: str) -> list[str]:
    both = pl.concat([index.table(table, dataset).select("split") for table in ("sequences", "splits")])
    return both.drop_nulls().unique().sort("split").collect()["split"].to_list()


def _in_split(index: Index, dataset: str, wanted: list[str] | None, training: bool) -> np.ndarray:
    chosen = pl.lit(True)
    if wanted is None and training:
        chosen = ~pl.col("split").is_in(_HELD_OUT).fill_null(False)
        _warn_without_lists(index, dataset)
    elif wanted is not None and "all" not in wanted:
        listed = index.table("splits", dataset).filter(pl.col("split").is_in(wanted)).collect()["sequence"]
        chosen = pl.col("split").is_in(wanted).fill_null(False) | pl.col("sequence").is_in(listed.implode())
    return index.table("sequences", dataset).with_columns(chosen=chosen).select("chosen").collect()["chosen"].to_numpy()


def _warn_without_lists(index: Index, dataset: str) -> None:
    if len(index.table("problems", dataset).filter(kind="no_split_lists").collect()):
        warn(
            f"{dataset} has no split lists, so its test videos may be trained on. "
            'Build it with --list test=FILE, or pass split="all" to accept that.'
        )


def _leave_out(
    index: Index, sequences: dict[str, np.ndarray], exclude: Names | Path | Mapping[str, Names | Path]
) -> None:
    lists = exclude.items() if isinstance(exclude, Mapping) else [(None, exclude)]
    for only, entries in lists:
        names, matches = _listed(entries), 0
        for dataset in index.datasets if only is None else [only]:
            listed = index.table("sequences", dataset).select(pl.col("sequence").is_in(names)).collect().to_series()
            matches += int(listed.sum())
            if dataset in sequences:
                sequences[dataset] = sequences[dataset] & ~listed.to_numpy()
        if not matches and isinstance(entries, str) and names == [entries]:
            raise FramedexError(f"exclude: {entries!r} is neither a file nor a sequence. Check the path.")
        if names and not matches:
            warn(f"exclude leaves nothing out: no sequence has a name such as {names[0]!r}.")


def _listed(entries: Names | Path) -> list[str]:
    if isinstance(entries, Path) or (isinstance(entries, str) and Path(entries).is_file()):
        return sorted(read_user_list(Path(entries)))
    return _as_list(entries)


def _why_empty(index: Index, dataset: str, wanted: list[str] | None) -> str:
    chosen = "outside val and test" if wanted is None else f"in {' or '.join(wanted) or 'an empty list of splits'}"
    known = ", ".join([*_split_names(index, dataset), "all"])
    return f"{dataset} has no sequence {chosen}; give it a split from: {known}."
