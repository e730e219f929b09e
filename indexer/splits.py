"""What a split means, and what is held out. The loader, mining, the exports, the report and `check` all ask here."""

import logging
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from indexer.errors import FramedexError
from indexer.footage import footage_numbers
from indexer.index import FIRST_ROW, Index
from indexer.parsing.split_names import HELD_OUT, STANDARD_SPLITS, split_named
from indexer.readers import facts_of

ALL = "all"

_log = logging.getLogger("framedex")


class Members(NamedTuple):
    """What is chosen of one dataset: a flag per row of `sequences`, and per row of `frames` if lists name frames."""

    sequences: np.ndarray
    frames: np.ndarray | None = None


def members_of(
    index: Index, wanted: Mapping[str, Collection[str] | None], *, training: bool, keep_overlap: bool = False
) -> dict[str, Members]:
    """Return what the wanted splits and lists hold in each dataset. None asks for the default.

    Training gets nothing that is held out, unless it names that split, a list that is held out as a whole, or "all".
    That includes footage which is held out elsewhere in the index, unless `keep_overlap`. Its default is the rest.
    Evaluation gets a list as it is, and its default is val, else test, else everything.
    """
    checks_overlap = training and not keep_overlap and any(ALL not in (names or ()) for names in wanted.values())
    by_dataset = {name: sequence_splits(index, name) for name in (*wanted, *(index.datasets if checks_overlap else ()))}
    twins = _held_out_twins(index, by_dataset) if checks_overlap else None
    chosen = {}
    for dataset, names in wanted.items():
        if names is not None and ALL in names:
            chosen[dataset] = Members(np.ones(len(by_dataset[dataset]), bool))
            continue
        (sequences, frames), asked_for = _named(index, dataset, by_dataset[dataset], names, training)
        if training:
            sequences &= asked_for | ~by_dataset[dataset]["held_out"].to_numpy()
        if twins is not None and (overlap := sequences & ~asked_for & twins[dataset].is_not_null().to_numpy()).any():
            message = "%s: sequences left out because the index holds out their footage: %d, such as %s."
            _log.warning(message, dataset, overlap.sum(), by_dataset[dataset]["sequence"][int(overlap.argmax())])
            sequences &= ~overlap
        chosen[dataset] = Members(sequences, frames)
    return chosen


def overlaps(index: Index, datasets: Iterable[str]) -> pl.DataFrame:
    """Return `dataset`, `sequence` and `twin` of each sequence whose footage one of these datasets holds out."""
    by_dataset = {name: sequence_splits(index, name) for name in datasets}
    twins = _held_out_twins(index, by_dataset)
    rows = pl.concat(rows.with_columns(twin=twins[name]) for name, rows in by_dataset.items())
    return rows.filter(~pl.col("held_out")).select("dataset", "sequence", "twin").drop_nulls()


def split_names(index: Index, dataset: str) -> list[str]:
    """Return the names of the dataset's splits and lists."""
    return sorted(
        {*sequence_splits(index, dataset)["split"].drop_nulls().unique(), *_list_names(index.table("splits", dataset))}
    )


def require_known(index: Index, datasets: list[str], wanted: Iterable[str]) -> None:
    known = [*sorted({name for dataset in datasets for name in split_names(index, dataset)}), ALL]
    for name in wanted:
        if name not in known:
            raise FramedexError(f"There is no split {name!r} in {', '.join(datasets)}. Use one of: {', '.join(known)}.")


def lists_dividing_frames(index: Index, dataset: str) -> list[str]:
    """Return the lists of single frames, if any of them is held out. No default can then tell what to train on."""
    names = _list_names(index.table("splits", dataset).filter(pl.col("frame").is_not_null()))
    return names if any(split_named(name.rpartition("/")[2]) in HELD_OUT for name in names) else []


def _list_names(rows: pl.LazyFrame) -> list[str]:
    return sorted(rows.select(pl.col("split").unique()).collect(engine="streaming")["split"])


def sequence_splits(index: Index, dataset: str) -> pl.DataFrame:
    """Return each sequence's `split`, whether it is `held_out`, and any held-out list that it is `also_on`.

    What the tables leave unsaid is filled in here and not in a build, so that it holds for an index of any age.
    """
    rows = index.table("sequences", dataset).select("dataset", "sequence", "split").collect()
    entry, split = index.manifest[dataset], pl.col("split")
    facts = facts_of(entry.format)
    unlisted = rows.filter(split.is_null())["sequence"].to_list()
    published = {name: given for name in unlisted if (given := facts.published_split(name))}
    by_name = pl.col("sequence").replace_strict(published, default=None, return_dtype=pl.String)

    lists = index.table("splits", dataset).filter(pl.col("frame").is_null()).select("sequence", list="split").collect()
    is_users = pl.col("list").is_in(pl.Series(list(entry.options["lists"]), dtype=pl.String).implode())
    set_by_user = lists.filter(is_users, pl.col("list").is_in(STANDARD_SPLITS))
    own = lists.filter(~is_users).join(set_by_user, on="sequence", how="anti")
    meanings = {name: split_named(name) for name in own["list"].unique()}
    own = own.with_columns(means=pl.col("list").replace_strict(meanings, default=None, return_dtype=pl.String))

    def is_on(lists: pl.DataFrame) -> pl.Expr:
        return pl.col("sequence").is_in(lists["sequence"].implode())

    by_list, is_set_aside = [], pl.lit(False)
    if facts.lists_are_splits:
        by_list = [pl.when(is_on(own.filter(means=name))).then(pl.lit(name)) for name in STANDARD_SPLITS]
        is_set_aside = is_on(own.filter(pl.col("means").is_null()))
    if facts.unlisted_are_val and set(rows["split"].unique()) & {"train", "val"} == {"train"}:
        is_set_aside = split.is_null()  # Its list of val is lost, and what the list of train leaves out was on it.
    # A COCO image of train may be in LVIS's val too.
    also_on = own.filter(pl.col("sequence").is_duplicated(), pl.col("means").is_in(HELD_OUT))
    return (
        rows.with_columns(split=pl.coalesce(split, by_name, *by_list))
        .with_columns(held_out=split.is_in(HELD_OUT).fill_null(False) | is_set_aside)
        .join(also_on.group_by("sequence").agg(also_on=pl.col("list").min()), "sequence", "left", maintain_order="left")
    )


def _held_out_twins(index: Index, by_dataset: dict[str, pl.DataFrame]) -> dict[str, pl.Series]:
    """Return for each sequence some words that name a held-out use of its footage, or null."""
    held, on_list = pl.col("held_out"), pl.format("the list {} of {}", "also_on", "dataset")
    use = pl.when(held).then(pl.format("{} of {}", "sequence", "dataset")).otherwise(on_list)
    uses = {name: rows.select(use=use) for name, rows in by_dataset.items()}
    if not any(rows["use"].count() for rows in uses.values()):
        return {name: rows["use"] for name, rows in uses.items()}
    numbers = footage_numbers(index)
    uses = {name: rows.with_columns(footage=numbers[name]) for name, rows in uses.items()}
    twins = pl.concat(uses.values()).drop_nulls().group_by("footage").agg(twin=pl.col("use").min())
    return {name: rows.join(twins, "footage", "left", maintain_order="left")["twin"] for name, rows in uses.items()}


def _named(
    index: Index, dataset: str, sequences: pl.DataFrame, names: Collection[str] | None, training: bool
) -> tuple[Members, np.ndarray]:
    """Return the members of the named splits and lists, and the sequences of those that are held out as a whole."""
    splits, count = set(sequences["split"].unique()), len(sequences)
    whole, partly, asked_for = np.zeros((3, count), bool)
    if names is None and not training and splits.intersection(HELD_OUT):
        names = ["val" if "val" in splits else "test"]
    if names is None:
        return Members(~whole), asked_for

    is_held = (sequences["held_out"] | sequences["also_on"].is_not_null()).to_numpy()
    lists = index.table("splits", dataset).filter(pl.col("split").is_in(list(names))).collect()
    for name in names:
        if name in splits:  # A list of that name may still hold sequences that have since been given another split.
            members = sequences["split"].eq_missing(name).to_numpy()
            whole |= members
        else:
            listed = lists.filter(split=name)
            members = sequences["sequence"].is_in(listed["sequence"].implode()).to_numpy()
            (partly if listed["frame"].count() else whole)[members] = True
        if name != "train" and is_held[members].all():
            asked_for |= members
    if not partly.any():
        return Members(whole), asked_for

    starts = index.table("sequences", dataset).select("sequence", "num_frames", first_row=FIRST_ROW).collect()
    frames = np.repeat(whole, starts["num_frames"].to_numpy())
    rows = lists.drop_nulls("frame").join(starts, on="sequence")
    frames[(rows["first_row"] + rows["frame"]).to_numpy()] = True
    return Members(whole | partly, frames), asked_for
