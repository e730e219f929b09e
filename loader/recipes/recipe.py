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
    `checks` raise if the chosen data lacks something that the view needs.
    """

    sampler: Callable[[Catalog], Sampler] = field(repr=False)
    view: View = field(repr=False)
    steps: tuple[Step, ...] = field(default=(), repr=False)
    training: bool = field(default=True, repr=False)
    checks: tuple[Callable[[Catalog], None], ...] = field(default=(), repr=False)
    name: str = ""
    options: dict[str, Any] = field(default_factory=dict)


def named(make: Callable[Options, Recipe]) -> Callable[Options, Recipe]:
    """Record the function's name and arguments in its recipe, so that resuming can tell when they change."""

    @wraps(make)
    def make_named(*args: Options.args, **kwargs: Options.kwargs) -> Recipe:
        recipe = make(*args, **kwargs)
        arguments = inspect.signature(make).bind(*args, **kwargs)
        # Defaults stay out, so that a saved state still loads after a recipe has gained an option.
        options: dict[str, Any] = {}
        for name, value in arguments.arguments.items():
            parameter = arguments.signature.parameters[name]
            if parameter.kind is parameter.VAR_KEYWORD:
                options |= value
            elif not _is_same(value, parameter.default):
                options[name] = value
        return replace(recipe, name=make.__name__, options=options)

    return make_named


def _is_same(value: Any, default: Any) -> bool:
    return isinstance(value, int | float | str | tuple | None) and value == default
