"""The user's choice of data: datasets, splits and a filter."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from indexer import FramedexError, Index
from indexer.building.membership import read_user_list
from indexer.parsing.lists import match_names
from indexer.readers import FORMATS, facts_of
from indexer.splits import ALL, members_of, require_known, split_names
from loader.arguments import Names, as_names, check_flag, check_weights, warn

Datasets = Names | Mapping[str, float] | None
Split = Names | Mapping[str, Names] | None
Excluded = Names | Path | pl.DataFrame | pl.LazyFrame
Exclude = Excluded | Mapping[str, Excluded] | None

_log = logging.getLogger("framedex")


class Choice(NamedTuple):
    """The loader's arguments of these names."""

    datasets: Datasets = None
    split: Split = None
    exclude: Exclude = None
    where: pl.Expr | None = None
    keep_overlap: bool = False
    weights: pl.Expr | None = None


@dataclass(frozen=True)
class Selection:
    """`sequences` has one flag per row of each chosen dataset's `sequences` table.

    `frames` has one per frame, for the datasets whose lists name single frames. `splits` are those that were asked
    for, or None for the default, and `excluded` names what `exclude` took out of them.
    """

    choice: Choice
    training: bool
    sequences: dict[str, np.ndarray]
    frames: dict[str, np.ndarray]
    weights: dict[str, float] | None
    splits: dict[str, list[str] | None]
    excluded: dict[str, list[str]]


def select(
    index: Index, choice: Choice, training: bool, default_split: str | None = None, needs_table: str | None = None
) -> Selection:
    """Resolve the choice. `default_split` and `needs_table` are the recipe's."""
    datasets, split, exclude, where, keep_overlap, by_track = choice
    check_flag(keep_overlap=keep_overlap)
    weights = _checked_weights(datasets) if isinstance(datasets, Mapping) else None
    names = index.datasets if datasets is None else _as_list(weights or datasets)
    if not names:
        raise ValueError(f"datasets is empty; leave it out, or choose from {index.datasets}")
    if needs_table is not None:
        names = _having(index, names, needs_table, all_needed=datasets is not None)
    if where is not None and not isinstance(where, pl.Expr):
        raise TypeError(f"where must be a Polars expression, such as pl.col('visible'), not {where!r}")
    if by_track is not None and not isinstance(by_track, pl.Expr):
        raise TypeError(
            f"weights must be a Polars expression, such as pl.col('loss'), not {type(by_track).__name__}. Values of "
            "your own go in by indexer.add_columns, and the datasets' shares by datasets={name: weight}."
        )
    if by_track is not None and not training:
        raise ValueError("an evaluation recipe gives each item once, so leave out weights; where= picks some")
    splits = _split_by_dataset(index, names, split)
    wanted = {name: [default_split] if own is None and default_split else own for name, own in splits.items()}
    members = members_of(index, wanted, training=training, keep_overlap=keep_overlap)
    sequences = {name: own.sequences for name, own in members.items()}

    empty = [name for name in names if not sequences[name].any()]
    if empty and (datasets is not None or empty == names):
        raise FramedexError(" ".join(_why_empty(index, name, splits[name]) for name in empty))
    for name in empty:
        warn(f"{_why_empty(index, name, splits[name])} It is left out.")
        del sequences[name]
    for name in sequences:
        if training and splits[name] is None and sequences[name].all():
            _warn_without_lists(index, name)
    excluded = {} if exclude is None else _leave_out(index, sequences, exclude)
    frames = {name: own.frames for name, own in members.items() if own.frames is not None}
    return Selection(choice, training, sequences, frames, weights, splits, excluded)


def _having(index: Index, names: list[str], table: str, all_needed: bool) -> list[str]:
    """Return the datasets whose reader declares the table."""
    known = dict.fromkeys([*FORMATS, *(dataset.format for dataset in index.manifest.values())])
    formats = [format for format in known if table in facts_of(format).tables]
    others = [name for name in names if name in index.manifest and index.manifest[name].format not in formats]
    if others and (all_needed or others == names):
        wanted = f"of the format {' or '.join(formats)}" if formats else f"with the table {table}"
        raise FramedexError(f"This recipe needs datasets {wanted}, unlike {', '.join(others)}.")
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
        require_known(index, names, wanted)
        return dict.fromkeys(names, wanted)
    by_dataset = {name: _as_list(wanted) for name, wanted in split.items()}
    for name, wanted in by_dataset.items():
        require_known(index, [name], wanted)
    return {name: by_dataset.get(name) for name in names}


def _warn_without_lists(index: Index, dataset: str) -> None:
    if len(index.table("problems", dataset).filter(kind="no_split_lists").collect()):
        warn(
            f"{dataset} has no split lists, so its test videos may be trained on. "
            'Build it with --list test=FILE, or pass split="all" to accept that.'
        )


def _leave_out(
    index: Index, sequences: dict[str, np.ndarray], exclude: Excluded | Mapping[str, Excluded]
) -> dict[str, list[str]]:
    """Clear the flags of the listed sequences, and return the names of those that had one."""
    excluded: dict[str, list[str]] = {name: [] for name in sequences}
    for only, entries in _lists(exclude):
        datasets = index.datasets if only is None else [only]
        names = {name: index.table("sequences", name).select("sequence").collect()["sequence"] for name in datasets}
        matched = pl.Series(sorted(_matched(entries, pl.concat(names.values()))), dtype=pl.String).implode()
        for dataset in sequences.keys() & names.keys():
            listed = names[dataset].is_in(matched).to_numpy()
            excluded[dataset] += names[dataset].filter(sequences[dataset] & listed).to_list()
            sequences[dataset] = sequences[dataset] & ~listed
    return excluded


def _lists(exclude: Excluded | Mapping[str, Excluded]) -> Iterator[tuple[str | None, Names | Path]]:
    """Yield each list of sequences with its dataset, or with None if it applies to all."""
    for only, entries in exclude.items() if isinstance(exclude, Mapping) else [(None, exclude)]:
        if not isinstance(entries, pl.DataFrame | pl.LazyFrame):
            yield only, entries
            continue
        if "sequence" not in (columns := entries.collect_schema().names()):
            raise FramedexError(f"exclude: the frame needs a column `sequence`, but has only {', '.join(columns)}.")
        dataset = pl.col("dataset") if "dataset" in columns else pl.lit(None, pl.String)
        rows = entries.lazy().select("sequence", dataset=dataset).drop_nulls("sequence").unique(maintain_order=True)
        for name, names in rows.group_by("dataset", maintain_order=True).agg("sequence").collect().iter_rows():
            if only is None or name in (None, only):
                yield only or name, names


def _matched(entries: Names | Path, sequences: pl.Series) -> set[str]:
    is_file = isinstance(entries, Path) or (isinstance(entries, str) and Path(entries).is_file())
    names = sorted(read_user_list(Path(str(entries)))) if is_file or isinstance(entries, Path) else _as_list(entries)
    source = f"exclude: {entries}" if is_file else "exclude"
    matched, absent = match_names(names, sequences, source)
    if not matched and isinstance(entries, str) and not is_file:
        raise FramedexError(f"exclude: {entries!r} is neither a file nor a sequence. Check the path.")
    if not matched and (names or is_file):
        cause = f"no sequence has a name such as {names[0]!r}" if names else "the file is empty"
        raise FramedexError(f"{source} leaves nothing out: {cause}. Write the names as `sequences` has them.")
    if absent:
        _log.warning("%s names %d sequences that the index lacks, such as %s.", source, len(absent), absent[0])
    return matched


def _why_empty(index: Index, dataset: str, wanted: list[str] | None) -> str:
    if members_of(index, {dataset: wanted}, training=True, keep_overlap=True)[dataset].sequences.any():
        return f"The index holds out the footage of every chosen sequence of {dataset}; keep_overlap=True keeps them."
    chosen = "that is not held out" if wanted is None else f"in {' or '.join(wanted) or 'an empty list of splits'}"
    known = ", ".join([*split_names(index, dataset), ALL])
    return f"{dataset} has no sequence {chosen}; give it a split from: {known}."
