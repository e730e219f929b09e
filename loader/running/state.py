"""Everything that decides which samples come, as plain data that fits in any checkpoint."""

import copy
import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np

from indexer import FramedexError
from indexer.media.frame_store import sized_frames
from indexer.store.digests import columns_of
from indexer.store.layout import generation_number
from loader.running import expressions
from loader.running.stages import Stages

STATE_VERSION = 2
EXPRESSIONS = ("where", "weights")

# The first two reach the samples through `choice`, and the others here not at all.
_UNUSED_COLUMNS = ("split", "annotated", "description", "zip_offset", "zip_length")
_TABLES = ("sequences", "frames", "tracks", "boxes", "masks")
_COMPARED_APART = ("options", "parts", "replay")
_MEANING = {
    "tables": "the index's tables have been rebuilt with other contents",
    "choice": "the split or the filter keeps other data",
    "track_weights": "`weights` gives other values",
    "footage": "other sequences count as the same footage, which changes the negatives",
    "mining": "the index has been mined again with another result",
    "mined_neighbours": "the mining has other neighbours",
    "mined_features": "the mining has other features",
    "labels": "the classes have other numbers",
}


class Settings:
    """A loader's settings. Their `replay` is only for making it again: resuming goes by what the choice keeps."""

    def __init__(self, stages: Stages, on_error: str, samples_given: bool) -> None:
        catalog, recipe = stages.catalog, stages.recipe
        self._index, self._tables = catalog.index, (*_TABLES, *recipe.tables)
        self._is_filtered = catalog.is_filtered
        # The settings and options that the user left to framedex, and that a new release may therefore change.
        self.defaults = recipe.options.keys() - recipe.given.keys()
        self.defaults |= {"samples"} if not samples_given or not recipe.training else set()
        self.defaults |= {"datasets"} if catalog.selection.choice.datasets is None else set()
        self._data = {
            "recipe": recipe.name,
            "options": _plain(recipe.options),
            "parts": {
                stage: "as the options make it" if own is None else list(map(_described, own))
                for stage, own in recipe.own_parts().items()
            },
            "seed": stages.seed,
            "samples": stages.samples,
            "datasets": list(catalog.datasets),
            "weights": _plain(catalog.weights),
            "track_weights": None,
            **catalog.further_settings,
            "choice": catalog.further_settings.get("choice") or catalog.choice_digest(),
            "replay": _replay(stages) | {"on_error": on_error},
        }

    def _columns(self, dataset: str) -> list[str]:
        sizes = ("width", "height") if sized_frames(self._index, dataset) == "none" else ()  # `check` fills these in.
        return columns_of(*self._tables, without=(*_UNUSED_COLUMNS, *sizes))

    def state(self, epoch: int, position: int) -> dict[str, Any]:
        """Return a state to save. The tables' digests wait until now, since format 1 has to compute them."""
        tables = [self._index.digests(name).of(self._columns(name)) for name in self._data["datasets"]]
        settings = copy.deepcopy(self._data) | {"tables": tables}
        place = {"epoch": epoch, "position": position, "generation": self.generation}
        return {"version": STATE_VERSION, **place, "settings": settings}

    def changes(self, saved: Mapping[str, Any]) -> dict[str, str]:
        """Return, by setting or option, why these give other samples than the saved ones.

        What only one side has is not compared, so that a state still loads after a recipe has gained an option.
        """
        current, saved = self._data, {"track_weights": None, **saved}
        changes = _differences(saved, {key: current[key] for key in current if key not in _COMPARED_APART})
        if "recipe" not in changes:
            changes |= _differences(saved["options"], current["options"])
            changes |= _differences(saved.get("parts", {}), current["parts"])
        for name, digest in zip(saved["datasets"], saved["tables"], strict=True):
            if name in current["datasets"] and not self._index.digests(name).match(digest, self._columns(name)):
                changes["tables"] = _MEANING["tables"]
        if "datasets" in changes or "tables" in changes:
            for follows in ("choice", "track_weights", "footage"):
                changes.pop(follows, None)
        return changes

    @property
    def generation(self) -> int | None:
        """The index's generation, if the samples may depend on what a run replaces: neighbours or own columns."""
        matters = self._data["track_weights"] or "mining" in self._data or self._is_filtered
        return generation_number(self._index.generation) if matters else None

    @property
    def replay(self) -> Mapping[str, Any]:
        return self._data["replay"]


def check_unchanged(changes: Mapping[str, str], advice: str = "") -> None:
    if changes:
        raise FramedexError(
            f"This state would not go on with the same samples: {'; '.join(changes.values())}. {advice}"
            "Restore what changed, or pass strict=False to keep only the position."
        )


def _differences(saved: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, str]:
    changed = [key for key in current if key in saved and saved[key] != current[key]]
    return {key: _MEANING.get(key) or f"{key} was {saved[key]} and is {current[key]}" for key in changed}


def _replay(stages: Stages) -> dict[str, Any]:
    """Return the arguments that make this loader again. `lost` says why any of them could not be saved."""
    selection, lost = stages.catalog.selection, dict[str, str]()
    for name, value in stages.recipe.options.items():
        opaque = [value] if callable(value) else []
        _plain(value, opaque.append)
        if opaque:
            lost[name] = f"{_name_of(opaque[0])} is not plain data"
    texts: dict[str, str | None] = dict.fromkeys(EXPRESSIONS)
    for name in EXPRESSIONS:
        if (expression := getattr(selection.choice, name)) is not None:
            try:
                texts[name] = expressions.as_text(expression)
            except FramedexError as error:
                lost[name] = str(error)
    return {
        "split": _split(stages.catalog.datasets, selection.splits),
        "exclude": selection.excluded or None,  # The names themselves, since a file of them may change or go.
        **texts,
        "keep_overlap": bool(selection.choice.keep_overlap),
        "lost": lost,
    }


def _split(datasets: list[str], splits: Mapping[str, list[str] | None]) -> list[str] | dict[str, list[str]] | None:
    first = splits[datasets[0]]
    if all(splits[name] == first for name in datasets):
        return first
    return {name: wanted for name in datasets if (wanted := splits[name]) is not None}


def _name_of(value: Any) -> str:
    return getattr(value, "__qualname__", type(value).__qualname__)  # A function's code cannot be compared.


def _described(part: Any) -> Any:
    """Return a part's name, with its settings if it has any."""
    if isinstance(part, partial):
        return _plain([part.func, part.args, part.keywords], _described)
    return (
        {_name_of(part): _plain(part, _described)}
        if dataclasses.is_dataclass(part) and not isinstance(part, type)
        else _name_of(part)
    )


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
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)  # JSON has no infinity.
    return otherwise(value)
