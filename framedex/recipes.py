"""From a command's `--recipe` and `--option` arguments to a recipe."""

import ast
import inspect
import logging
import warnings
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Any, get_args, get_origin

import polars as pl

from framedex.terminal import tell
from indexer import FramedexError, Index
from loader import recipes
from loader.choose.selection import Choice
from loader.recipe import Recipe
from loader.running.stages import Stages

_BY_FORMAT = {"co3d": "co3d", "cityscapes": "cityscapes_motion"}
_PREFERENCE = ("siam_rcnn", *_BY_FORMAT.values(), "detection", "imagenet_train", "moco_v2")


def choose_recipe(
    index: Index, name: str | None, options: Sequence[str], datasets: list[str] | None, splits: list[str] | None
) -> tuple[Recipe, list[str] | None]:
    """The recipe and the loader's `datasets`. Without a name, it picks a recipe and says which.

    A dataset that the recipe can draw nothing from is passed over, unless the user named it.
    """
    suiting = {dataset: name or _suiting(index, dataset) for dataset in datasets or index.datasets}
    first_refusal = None
    for each in [name] if name else sorted(set(suiting.values()), key=_PREFERENCE.index):
        recipe, suited = recipe_from(each, options), [dataset for dataset in suiting if suiting[dataset] == each]
        if datasets is None and (refusal := _refusal(index, recipe, suited, splits)):
            first_refusal = first_refusal or refusal
            usable = [dataset for dataset in suited if not _refusal(index, recipe, [dataset], splits)]
            if usable and usable != suited:
                tell(f"Passing over {', '.join(sorted({*suited} - {*usable}))}, where {each} finds nothing to draw.")
            suited = usable
        if suited:
            if name is None:
                tell(f"Using the recipe {each}, which suits {', '.join(suited)}. --recipe picks another.")
            return recipe, suited
    raise FramedexError(first_refusal)


def _refusal(index: Index, recipe: Recipe, datasets: list[str], splits: list[str] | None) -> str | None:
    """Return why a loader of these datasets cannot be made, or None if it can."""
    log = logging.getLogger("framedex")
    was_disabled, log.disabled = log.disabled, True  # The loader that is made next says all this again.
    try:
        with warnings.catch_warnings(action="ignore"):
            Stages(index, recipe, Choice(datasets, splits), samples=1, seed=0)
    except FramedexError as error:
        return str(error)
    finally:
        log.disabled = was_disabled
    return None


def recipe_from(name: str, options: Sequence[str]) -> Recipe:
    """Each option is `KEY=VALUE`, where the value is a Python literal, or else text."""
    if name not in recipes.__all__:
        raise FramedexError(f"There is no recipe {name!r}. {_alternatives(name, recipes.__all__)}")
    make = getattr(recipes, name)
    values = dict(map(_assignment, options))
    types = {key: parameter.annotation for key, parameter in inspect.signature(make).parameters.items()}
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
    counts = sequences.select(boxed=(pl.col("num_tracks") > 0).sum(), classed=pl.col("category").count())
    with_boxes, with_classes = counts.collect().row(0)
    if _has_tracks(index, dataset):
        return "siam_rcnn"
    return "detection" if with_boxes > with_classes else "imagenet_train" if with_classes else "moco_v2"


def _has_tracks(index: Index, dataset: str) -> bool:
    """Shapes that were drawn on a video frame by frame are many tracks of one box each, and make no pairs."""
    in_videos = index.table("sequences", dataset).filter("is_video").select("sequence")
    tracks = index.table("tracks", dataset).join(in_videos, "sequence", "semi")
    return bool(tracks.select((pl.col("num_visible") > 1).any()).collect().item())


def _assignment(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    if not key or not value:
        raise FramedexError(f"{text!r} is incomplete. Write it as --option KEY=VALUE.")
    try:
        return key, ast.literal_eval(value)
    except (SyntaxError, ValueError, TypeError):
        return key, value


def _check_type(key: str, value: Any, hint: Any) -> None:
    """Say what is wrong in the command's own terms, before the recipe does in Python's."""
    if (hint is bool and value not in (True, False)) or (key == "normalize" and isinstance(value, str)):
        raise FramedexError(f"The option {key} must be True or False, not {value!r}.")
    if hint in (int, float) and not isinstance(value, int | float):
        raise FramedexError(f"The option {key} must be a number, not {value!r}.")
    if value is not None and any(get_origin(each) is Callable for each in (hint, *get_args(hint))):
        raise FramedexError(f"The option {key} is a function, so it can only be given in Python.")


def _alternatives(word: str, known: Sequence[str]) -> str:
    guess = "".join(f"Did you mean {match}? " for match in get_close_matches(word, known, n=1))
    return f"{guess}Use one of: {', '.join(sorted(known))}."
