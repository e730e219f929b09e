"""What a recipe is made of, and how a function's arguments become its options."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Iterator, KeysView, Mapping, ValuesView
from dataclasses import KW_ONLY, Field, dataclass, field, fields, replace
from functools import wraps
from types import MappingProxyType
from typing import Any, get_args

import numpy as np

from loader.arguments import check_flag
from loader.augmenting import is_move, left_behind, with_colours, with_move
from loader.batches import STANDARD_KINDS, Batch, Kind
from loader.choose.sampler import Sampler
from loader.paint.painting import Boxes, Images
from loader.place.windows import Windows
from loader.record import Record
from loader.targets.steps import DeviceBatch

Transform = Callable[[dict[str, Any]], Mapping[str, Any]]

_STAGES = ("choose", "place", "paint", "transform", "device")


@dataclass(frozen=True, eq=False, repr=False)
class Recipe:
    """Says which frames a sample has, which part of each is shown, and what is computed from them.

    The steps of a stage run in order. Each is a function, or an object that can be called. If it has a method
    `prepare(catalog)`, each loader copies it and calls that once, so that it can check the data and keep what it needs.

    Attributes:
        name: What saved states and previews call the recipe.
        choose: The sampler, which turns sample numbers into frames.
        place: Steps from a `Record` to its `Windows`. They read no file. A later step finds what the one before it
            returned in `record.windows`.
        paint: Steps from a `Record` to a dict of arrays (n, ...) or lists, which are added to the batch. See
            `Record.read` for files other than the frames.
        transform: Your function from one sample to one sample, run in the workers after painting. It gets CPU tensors
            without the batch axis, and a `seed` for repeatable draws. It must always return the same keys and dtypes.
            Each array that it adds is padded with zeros, and comes with flags of its shape as `<key>_is_real`.
        device: Steps from the batch, once it is on the device, to a dict of tensors, which are added to it.
        kinds: Declares further keys as "images", "boxes" or "masks", so that they are normalised and previewed.
        fixed_shapes: Promises that all samples have the same shapes, which lets a worker paint several batches at once.
        upright: Turn each frame by its EXIF orientation, as OpenCV does. Boxes and masks are not turned with it.
        training: Without it, the loader makes one pass in order, keeps a short last batch and prefers held-out data.
        keeps_short_batch: Keep a short last batch in training too, as long as there is one rank.
        default_split: Replaces the usual choice of splits.
        tables: The tables that samples depend on, besides those that every recipe reads. A saved state checks them.
        needs_table: Only datasets whose format has this table can be used.
        unused: Maps each option that has no effect here to the reason. `with_options` refuses them.
        options: Every option's value. A saved state records them, and the parts of any stage that they did not make.
        given: The options that differ from their defaults.
        made_by_options: Each stage's parts, as the options made them.
    """

    name: str
    choose: Sampler
    _: KW_ONLY
    place: Iterable[Callable[[Record], Windows]] = ()
    paint: Iterable[Callable[[Record], Batch]] = (Images(), Boxes())
    transform: Transform | None = None
    device: Iterable[Callable[[DeviceBatch], Batch]] = ()
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    fixed_shapes: bool = False
    upright: bool = False
    training: bool = True
    keeps_short_batch: bool = False
    default_split: str | None = None
    tables: tuple[str, ...] = ()
    needs_table: str | None = None
    unused: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    given: Mapping[str, Any] = field(default_factory=dict)
    made_by_options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.choose, Sampler):
            raise TypeError(
                f"the frames must be a sampler, such as AnyPair() or OwnFrames(choose), got {self.choose!r}"
            )
        if self.transform is not None and not callable(self.transform):
            raise TypeError(f"transform must be a function from a sample to a sample, got {self.transform!r}")
        check_flag(**{each.name: getattr(self, each.name) for each in fields(self) if each.type is bool})
        if unknown := set(self.kinds.values()) - set(get_args(Kind)):
            raise ValueError(f"a kind must be one of {get_args(Kind)}, got {unknown.pop()!r}")
        for stage in ("place", "paint", "device"):
            given = getattr(self, stage)
            steps = tuple(given) if isinstance(given, Iterable) else (given,)
            if not all(map(callable, steps)) or any(isinstance(step, type) for step in steps):
                raise TypeError(f"{stage} must be a list of functions or of parts, such as [Images()], got {given!r}")
            object.__setattr__(self, stage, steps)
        object.__setattr__(self, "kinds", {**STANDARD_KINDS, **self.kinds})

    def labelled(self, *steps: Any, unless: str | None = None) -> "Recipe":
        """Return the recipe with further device `steps`, or if `unless` gives a reason, with their options refused."""
        if unless is None:
            return replace(self, device=[*self.device, *steps])
        names = (each.name for step in steps for each in fields(step))
        return replace(self, unused={**self.unused, **dict.fromkeys(names, unless)})

    def augmented(self, *steps: Any) -> "Recipe":
        """Return the recipe with further augmentations, which come after its own.

        `RandomAffine` and `Flip` move the images, and boxes, masks and labels follow. So do paint steps of your own
        that go by `record.windows`. A recipe with outputs that cannot follow, such as depth, refuses them.
        `Jitter`, `Blur`, `Grey`, `Solarise` and `OneOf` then change colours, with a draw for each image. For one draw
        per sample, one role or a function of your own, wrap them in `Recolour`.
        """
        recipe = self
        for step in steps:
            if is_move(step):
                if outputs := left_behind(self.choose, tuple(self.paint), self.kinds, self.training):
                    raise ValueError(
                        f"{type(step).__name__} would move the images of {self.name}, but not its {outputs}. "
                        "Leave it out, or if those go by record.windows, add it to the recipe's place."
                    )
                recipe = replace(recipe, place=with_move(tuple(recipe.place), step))
            elif paint := with_colours(tuple(recipe.paint), step):
                recipe = replace(recipe, paint=paint)
            else:
                raise ValueError(f"{self.name} paints without Images(), so change its colours in a transform")
        return recipe

    def own_parts(self) -> dict[str, tuple[Any, ...] | None]:
        """Return each stage's parts, or None for a stage that is as `options` made it."""
        parts = {stage: getattr(self, stage) for stage in _STAGES}
        listed = {stage: own if isinstance(own, tuple) else (own,) for stage, own in parts.items()}
        return listed | {stage: None for stage, own in self.made_by_options.items() if own is parts[stage]}

    def __repr__(self) -> str:
        return f"Recipe(name={self.name!r}, given={self.given!r})"


class UnusedOption(ValueError):
    """Raised for an option that has no effect. `option` is its name."""

    option: str


def with_options(
    *groups: Any, without: Collection[str] = ()
) -> Callable[[Callable[..., Recipe]], Callable[..., Recipe]]:
    """Return a decorator for a function that makes a recipe.

    The function gains the option `transform`, and its arguments are recorded in the recipe, so that resuming can tell
    when they change. Each of `groups` is a dataclass instance whose fields are further options, with its values as
    their defaults. The function receives the groups as its first arguments, and `help()` lists all options together.
    The fields in `without` are no options, and keep their values.
    """

    def offered(group: Any) -> list[Field[Any]]:
        return [each for each in fields(group) if each.name not in without]

    def decorate(make: Callable[..., Recipe]) -> Callable[..., Recipe]:
        parameters = enumerate(inspect.signature(make).parameters.values())
        own = [each for at, each in parameters if at >= len(groups) or each.kind is each.KEYWORD_ONLY]
        shared = [
            _keyword(each.name, getattr(group, each.name), each.type) for group in groups for each in offered(group)
        ]
        signature = inspect.Signature([*own, *shared, _keyword("transform", None, Transform | None)])
        defaults = {name: _settled(each.default) for name, each in signature.parameters.items()}

        @wraps(make)
        def make_recipe(*args: Any, **kwargs: Any) -> Recipe:
            given = _checked(signature, args, kwargs)
            chosen = defaults | given
            filled = [replace(group, **{each.name: chosen[each.name] for each in offered(group)}) for group in groups]
            recipe = make(*filled, **{each.name: chosen[each.name] for each in own})
            changed = {name: value for name, value in given.items() if not _is_same(value, defaults[name])}
            _refuse_unused(changed, recipe.unused)
            options = {
                name: own for name, own in (defaults | changed).items() if _is_off(own) or name not in recipe.unused
            }
            recipe = replace(recipe, transform=chosen["transform"] or recipe.transform, options=options, given=changed)
            return replace(recipe, made_by_options={stage: getattr(recipe, stage) for stage in _STAGES})

        make_recipe.__signature__ = signature  # type: ignore[attr-defined]
        make_recipe.__doc__ = "\n\n".join([inspect.getdoc(make) or "", *(_described(each, without) for each in groups)])
        return make_recipe

    return decorate


def _described(group: Any, without: Collection[str]) -> str:
    """Return a group's docstring, less the entries under "Attributes" of the fields that are no options."""
    entry = re.compile(r"\n {4}(\w+(?:, \w+)*):.*(?:\n {8}.*)*")
    return entry.sub(lambda own: "" if {*own[1].split(", ")} <= {*without} else own[0], inspect.getdoc(group) or "")


def _keyword(name: str, default: Any, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _checked(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the given arguments by name."""
    if unknown := kwargs.keys() - signature.parameters.keys():
        raise TypeError(f"there is no option {min(unknown)!r}; there are: {', '.join(signature.parameters)}")
    given = {name: _settled(value) for name, value in signature.bind(*args, **kwargs).arguments.items()}
    check_flag(**{name: value for name, value in given.items() if signature.parameters[name].annotation is bool})
    if not (given.get("transform") is None or callable(given["transform"])):
        raise TypeError(f"transform must be a function from a sample to a sample, got {given['transform']!r}")
    return given


def _refuse_unused(changed: dict[str, Any], unused: Mapping[str, str]) -> None:
    for name, value in changed.items():
        if name in unused and not _is_off(value):  # Turning off what is not there misleads nobody.
            error = UnusedOption(f"{name} has no effect {unused[name]}, so leave it out")
            error.option = name
            raise error


def _is_off(value: Any) -> bool:
    return isinstance(value, int | float | None) and not value


def _settled(value: Any) -> Any:
    """Return an argument in a form that can be saved and sent to a worker, and that is the same in every process."""
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, MappingProxyType):
        return dict(value)
    if isinstance(value, Iterator | KeysView | ValuesView):
        return list(value)
    return value.item() if isinstance(value, np.generic) else value


def _is_same(value: Any, default: Any) -> bool:
    return isinstance(value, int | float | str | tuple | None) and value == default
