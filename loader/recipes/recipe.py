"""What a recipe is made of."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, ParamSpec

from loader.catalog import Catalog
from loader.plan import Sampler
from loader.targets.steps import Step
from loader.views.sample import View

Options = ParamSpec("Options")


@dataclass(frozen=True)
class Recipe:
    """Which frames, which pixels, and what to compute from them on the device.

    A recipe that is not for `training` makes one pass in order, over every split, and keeps a short last batch.
    """

    sampler: Callable[[Catalog], Sampler] = field(repr=False)
    view: View = field(repr=False)
    steps: tuple[Step, ...] = field(default=(), repr=False)
    training: bool = field(default=True, repr=False)
    name: str = ""
    options: dict[str, Any] = field(default_factory=dict)


def named(make: Callable[Options, Recipe]) -> Callable[Options, Recipe]:
    """Record the function's name and arguments in its recipe, so that resuming can tell when they change."""

    @wraps(make)
    def make_named(*args: Options.args, **kwargs: Options.kwargs) -> Recipe:
        recipe = make(*args, **kwargs)
        arguments = inspect.signature(make).bind(*args, **kwargs)
        # Defaults stay out, so that a saved state still loads after a recipe has gained an option.
        options = {
            name: value
            for name, value in arguments.arguments.items()
            if not _is_same(value, arguments.signature.parameters[name].default)
        }
        return replace(recipe, name=make.__name__, options=options)

    return make_named


def _is_same(value: Any, default: Any) -> bool:
    return isinstance(value, int | float | str | tuple | None) and value == default
