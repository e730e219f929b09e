"""From a command's `--recipe` and `--option` arguments to a recipe."""

import ast
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Any, Unpack, get_args, get_origin, get_type_hints

import polars as pl

from framedex.terminal import tell
from indexer import FramedexError, Index
from loader import recipes
from loader.recipes.recipe import Recipe

_BY_FORMAT = {"co3d": "co3d", "cityscapes": "cityscapes_motion"}
_PREFERENCE = ("siam_rcnn", *_BY_FORMAT.values(), "imagenet_train", "moco_v2")


def choose_recipe(
    index: Index, name: str | None, options: Sequence[str], datasets: list[str] | None
) -> tuple[Recipe, list[str] | None]:
    """The recipe and the loader's `datasets`. Without a name, it picks a recipe and says which."""
    if name is None:
        candidates = datasets or index.datasets
        name, suited = default_recipe(index, candidates)
        tell(f"Using the recipe {name}, which suits {', '.join(suited)}. --recipe picks another.")
        datasets = datasets if suited == candidates else suited
    return recipe_from(name, options), datasets


def default_recipe(index: Index, datasets: Sequence[str]) -> tuple[str, list[str]]:
    """A recipe's name, and those of the datasets that it suits."""
    suiting = {dataset: _suiting(index, dataset) for dataset in datasets}
    name = min(suiting.values(), key=_PREFERENCE.index)
    return name, [dataset for dataset in suiting if suiting[dataset] == name]


def recipe_from(name: str, options: Sequence[str]) -> Recipe:
    """Each option is `KEY=VALUE`, where the value is a Python literal, or else text."""
    if name not in recipes.__all__:
        raise FramedexError(f"There is no recipe {name!r}. {_alternatives(name, recipes.__all__)}")
    make = getattr(recipes, name)
    values, types = dict(map(_assignment, options)), _option_types(make)
    for key, value in values.items():
        if key not in types:
            raise FramedexError(f"{name} has no option {key!r}. {_alternatives(key, list(types))}")
        _check_type(key, value, types[key])
    try:
        return make(**values)
    except (TypeError, ValueError) as error:
        raise FramedexError(f"{name} cannot take {' '.join(options)}: {error}.") from None


def _suiting(index: Index, dataset: str) -> str:
    sequences = index.table("sequences", dataset)
    if name := _BY_FORMAT.get(index.manifest[dataset].format):
        return name
    has_tracks, has_classes = (
        sequences.select(
            tracks=(pl.col("is_video") & (pl.col("num_tracks") > 0)).any(),
            classes=pl.col("category").is_not_null().any(),
        )
        .collect()
        .row(0)
    )
    return "siam_rcnn" if has_tracks else "imagenet_train" if has_classes else "moco_v2"


def _assignment(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    if not key or not value:
        raise FramedexError(f"{text!r} is incomplete. Write it as --option KEY=VALUE.")
    try:
        return key, ast.literal_eval(value)
    except (SyntaxError, ValueError, TypeError):
        return key, value


def _option_types(make: Callable[..., Recipe]) -> dict[str, Any]:
    types: dict[str, Any] = {}
    for name, hint in get_type_hints(make).items():
        types |= get_type_hints(get_args(hint)[0]) if get_origin(hint) is Unpack else {name: hint}
    del types["return"]
    return types


def _check_type(key: str, value: Any, hint: Any) -> None:
    """Recipes check ranges, but would take the text `false` as true."""
    if hint is bool and value not in (True, False):
        raise FramedexError(f"The option {key} must be True or False, not {value!r}.")
    if hint in (int, float) and not isinstance(value, int | float):
        raise FramedexError(f"The option {key} must be a number, not {value!r}.")
    if value is not None and any(get_origin(each) is Callable for each in (hint, *get_args(hint))):
        raise FramedexError(f"The option {key} is a function, so it can only be given in Python.")


def _alternatives(word: str, known: Sequence[str]) -> str:
    guess = "".join(f"Did you mean {match}? " for match in get_close_matches(word, known, n=1))
    return f"{guess}Use one of: {', '.join(sorted(known))}."
