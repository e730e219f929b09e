"""Everything that decides which samples come, as plain data that fits in any checkpoint."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from indexer import FramedexError, Index
from loader.pipeline import OnError, Pipeline
from loader.selection import Choice, Split, select
from loader.state import expressions

_MEANING = {
    "tables": "the index's tables have been rebuilt with other contents",
    "choice": "the split or the filter keeps other data",
    "mining": "the index has been mined again with another result",
}


def settings_of(index: Index, pipeline: Pipeline, excludes: bool, on_error: OnError) -> dict[str, Any]:
    """`replay` is only for making the loader again. Resuming goes by what the choice keeps, not how it was written."""
    catalog = pipeline.catalog
    return {
        "recipe": pipeline.recipe.name,
        "options": _plain(pipeline.recipe.options),
        "seed": pipeline.seed,
        "samples": pipeline.samples,
        "datasets": list(catalog.datasets),
        "weights": _plain(catalog.weights),
        "tables": [index.manifest[name].digest for name in catalog.datasets],
        "choice": catalog.choice_digest,
        **catalog.further_digests,
        "replay": _replay(index, pipeline, excludes) | {"on_error": on_error},
    }


def _replay(index: Index, pipeline: Pipeline, excludes: bool) -> dict[str, Any]:
    """`lost` says, for each argument or option that is not saved, why."""
    catalog, where, lost = pipeline.catalog, None, dict[str, str]()
    for name, value in pipeline.recipe.options.items():
        opaque = [value] if callable(value) else []
        _plain(value, opaque.append)
        if opaque:
            lost[name] = f"{_name_of(opaque[0])} is not plain data"
    if catalog.selection.where is not None:
        try:
            where = expressions.as_text(catalog.selection.where)
        except FramedexError as error:
            lost["where"] = str(error)
    split = _split(catalog.datasets, catalog.selection.splits)
    exclude = _excluded(index, pipeline, split) if excludes else None
    return {"split": split, "exclude": exclude, "where": where, "lost": lost}


def _split(datasets: list[str], splits: Mapping[str, list[str] | None]) -> list[str] | dict[str, list[str]] | None:
    first = splits[datasets[0]]
    if all(splits[name] == first for name in datasets):
        return first
    return {name: wanted for name in datasets if (wanted := splits[name]) is not None}


def _excluded(index: Index, pipeline: Pipeline, split: Split) -> dict[str, list[str]]:
    """The names themselves, since a file of them may have changed or gone by the time of a replay."""
    catalog = pipeline.catalog
    in_split = select(index, Choice(catalog.datasets, split), training=pipeline.recipe.training).sequences
    return {
        name: index.table("sequences", name)
        .select("sequence")
        .collect()
        .filter(in_split[name] & ~kept)["sequence"]
        .to_list()
        for name, kept in catalog.selection.sequences.items()
    }


def changes(saved: Mapping[str, Any], current: Mapping[str, Any]) -> str:
    """Why these settings give other samples than the saved ones. It is empty if they give the same."""
    changed = [key for key in current if key != "replay" and key in saved and saved[key] != current[key]]
    if "datasets" in changed or "tables" in changed:  # The later digests follow from these.
        changed = [key for key in changed if key != "choice" and (key != "tables" or "datasets" not in changed)]
    return "; ".join(_MEANING.get(key) or f"{key} was {saved[key]} and is {current[key]}" for key in changed)


def check_unchanged(saved: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    if reasons := changes(saved, current):
        raise FramedexError(
            f"This state would not go on with the same samples: {reasons}. "
            "Restore what changed, or pass strict=False to keep only the position."
        )


def _name_of(value: Any) -> str:
    return getattr(value, "__qualname__", type(value).__qualname__)  # A function's code cannot be compared.


def _plain(value: Any, otherwise: Callable[[Any], Any] = _name_of) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: _plain(getattr(value, field.name), otherwise) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item, otherwise) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item, otherwise) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value))
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, int | float | str | None):
        return value
    return otherwise(value)
