"""Everything that decides which samples come, as plain data that fits in any checkpoint."""

import dataclasses
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from indexer import FramedexError, Index
from loader.pipeline import Pipeline

_MEANING = {
    "tables": "the index's tables have been rebuilt with other contents",
    "choice": "the split or the filter keeps other data",
    "mining": "the index has been mined again with another result",
}


def settings_of(index: Index, pipeline: Pipeline) -> dict[str, Any]:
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
    }


def check_unchanged(saved: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    changed = [key for key in current if key in saved and saved[key] != current[key]]
    if "datasets" in changed or "tables" in changed:  # The later digests follow from these.
        changed = [key for key in changed if key != "choice" and (key != "tables" or "datasets" not in changed)]
    if changed:
        reasons = "; ".join(_MEANING.get(key) or f"{key} was {saved[key]} and is {current[key]}" for key in changed)
        raise FramedexError(
            f"This state would not go on with the same samples: {reasons}. "
            "Restore what changed, or pass strict=False to keep only the position."
        )


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value))
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, int | float | str | None):
        return value
    return getattr(value, "__qualname__", type(value).__qualname__)  # A function's code cannot be compared.
