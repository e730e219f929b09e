"""From a saved state back to the loader that saved it."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from indexer import FramedexError, Index
from indexer.index import reopened
from indexer.store.layout import generation_number
from loader import recipes
from loader.choose.negatives import AtMost
from loader.loading import Loader
from loader.recipe import Recipe, UnusedOption
from loader.running import expressions
from loader.running.migration import with_every_option
from loader.running.state import EXPRESSIONS, STATE_VERSION
from loader.targets.anchor_grid import AnchorGrid

State = Mapping[str, Any]

_AS_JSON = "Save the loader's state by itself, with json.dump(batches.state_dict(), file)."
_IN_PYTHON = "Make the loader in Python, and call batches.preview([N], epoch=E)."


def read_states(path: Path) -> dict[str, State]:
    """Every loader's state in a JSON file or a torch checkpoint, by the keys that lead to it."""
    try:
        if zipfile.is_zipfile(path):
            content = torch.load(path, map_location="meta", weights_only=True)
        else:
            content = json.loads(path.read_bytes())
    except OSError as error:
        raise FramedexError(f"{path}: {error.strerror or error}. Check the path.") from None
    except UnpicklingError:
        raise FramedexError(f"{path} holds more than tensors and plain data, so it is not loaded. {_AS_JSON}") from None
    except (ValueError, RuntimeError):
        raise FramedexError(f"{path} is neither JSON nor a whole torch checkpoint. {_AS_JSON}") from None
    if not (states := dict(_states_in(content, ""))):
        raise FramedexError(f"{path} holds no loader's state. {_AS_JSON}")
    return states


def _states_in(content: Any, keys: str) -> Iterator[tuple[str, State]]:
    if isinstance(content, Mapping) and {"epoch", "position", "settings"} <= content.keys():
        yield keys, content
    elif isinstance(content, Mapping | list | tuple):
        for key, item in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _states_in(item, f"{keys}[{key!r}]")


def restored(index: Index, state: State) -> tuple[Loader, list[str]]:
    """A loader at that state that draws the very same frames, and notes on what it does without."""
    try:
        return _restored(index, state)
    except FramedexError:  # The run may have replaced its columns or neighbours since.
        if isinstance(number := state.get("generation"), int) and number != generation_number(index.generation):
            with suppress(FramedexError):
                batches, notes = _restored(reopened(index, number), state)
                return batches, [*notes, f"This is from generation {number}, on which the state was saved."]
        raise


def _restored(index: Index, state: State) -> tuple[Loader, list[str]]:
    try:
        saved = state["settings"] if "version" in state else with_every_option(state["settings"])
        batches, notes = _made_from(index, saved)
        batches.load_state_dict({"version": STATE_VERSION, **state}, strict=False)
        changes = batches._settings.changes(saved)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise FramedexError(
            f"The saved state is damaged, or from another version of framedex: {error!r}. {_IN_PYTHON}"
        ) from None
    if reasons := "; ".join(reason for key, reason in changes.items() if key != "transform"):
        raise FramedexError(f"This index would not give the same sample: {reasons}. Use the index as it was then.")
    return batches, notes


def _made_from(index: Index, saved: State) -> tuple[Loader, list[str]]:
    if saved["recipe"] not in recipes.__all__:
        raise FramedexError(f"The state is from a recipe of your own, {saved['recipe']!r}. {_IN_PYTHON}")
    replay, weights = saved["replay"], saved["weights"]
    lost = dict(replay["lost"])
    # A transform comes after every draw, so the sample is otherwise the same without it.
    notes = [f"The transform is left out, since {lost.pop('transform')}."] if "transform" in lost else []
    given: dict[str, Any] = {}
    for name in EXPRESSIONS:
        try:
            given[name] = None if replay.get(name) is None else expressions.from_text(replay[name])
        except FramedexError as error:
            lost[name] = str(error)
    if lost:
        causes = " ".join(f"`{name}` cannot be restored, since {cause}." for name, cause in lost.items())
        raise FramedexError(f"{causes} {_IN_PYTHON}")
    return Loader(
        index,
        _recipe(saved["recipe"], saved["options"]),
        samples=saved["samples"],
        seed=saved["seed"],
        datasets=saved["datasets"] if weights is None else dict(zip(saved["datasets"], weights, strict=True)),
        split=replay["split"],
        exclude=replay["exclude"],
        keep_overlap=replay["keep_overlap"],
        on_error=replay["on_error"],
        **given,
    ), notes


def _recipe(name: str, saved: Mapping[str, Any]) -> Recipe:
    options: dict[str, Any] = {
        key: math.inf if value == "inf" else value for key, value in saved.items() if key != "transform"
    }
    for count in ("hard_negatives", "hard_positives", "nearest_tracks"):  # They may have been defaults.
        if options.get(count) is not None:
            options[count] = AtMost(options[count])
    if isinstance(options.get("anchors"), Mapping):
        options["anchors"] = AnchorGrid(**options["anchors"])
    while True:  # A state of version 1 may list options that had no effect.
        try:
            return getattr(recipes, name)(**options)
        except UnusedOption as error:
            del options[error.option]
