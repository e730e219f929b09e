"""What a recipe is made of."""

import inspect
from collections.abc import Callable, Iterator, KeysView, ValuesView
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, ParamSpec

import numpy as np

from loader.catalog import Catalog
from loader.plan import Sampler
from loader.targets.steps import Step
from loader.views.group import View

Options = ParamSpec("Options")


@dataclass(frozen=True)
class Recipe:
    """Which frames, which pixels, and what to compute from them on the device.

    A recipe that is not for `training` makes one pass in order, over every split, and keeps a short last batch.
    `checks` raise if the chosen data lacks something that the view needs. A recipe with a `format` takes only
    datasets of that format. One that `filters_frames` applies the loader's `where` itself, in place of the boxes'.
    With `by_sample`, the view gets one sample at a time and returns its values without an axis of samples.
    """

    sampler: Callable[[Catalog], Sampler] = field(repr=False)
    view: View = field(repr=False)
    steps: tuple[Step, ...] = field(default=(), repr=False)
    training: bool = field(default=True, repr=False)
    checks: tuple[Callable[[Catalog], None], ...] = field(default=(), repr=False)
    format: str | None = field(default=None, repr=False)
    filters_frames: bool = field(default=False, repr=False)
    by_sample: bool = field(default=False, repr=False)
    name: str = ""
    options: dict[str, Any] = field(default_factory=dict)


def named(make: Callable[Options, Recipe]) -> Callable[Options, Recipe]:
    """Record the function's name and arguments in its recipe, so that resuming can tell when they change.

    A function that takes `**options` gives their defaults as the `options` of the recipe that it returns.
    """

    @wraps(make)
    def make_named(*args: Options.args, **kwargs: Options.kwargs) -> Recipe:
        positional, keywords = list(map(_settled, args)), {name: _settled(value) for name, value in kwargs.items()}
        recipe, signature = make(*positional, **keywords), inspect.signature(make)
        defaults = {name: parameter.default for name, parameter in signature.parameters.items()} | recipe.options
        given = dict(zip(signature.parameters, positional, strict=False)) | keywords
        # Defaults stay out, so that a saved state still loads after a recipe has gained an option.
        changed = {name: value for name, value in given.items() if not _is_same(value, defaults.get(name))}
        return replace(recipe, name=make.__name__, options=changed)

    return make_named


def _settled(value: Any) -> Any:
    """An argument in a form that can be saved and sent to a worker, and that is the same in every process."""
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, Iterator | KeysView | ValuesView):
        return list(value)
    return value.item() if isinstance(value, np.generic) else value


def _is_same(value: Any, default: Any) -> bool:
    return isinstance(value, int | float | str | tuple | None) and value == default
