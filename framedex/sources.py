"""From `build`'s SOURCE, `--list` and `--option` arguments to `indexer.Source`."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

from indexer import FramedexError, Source
from indexer.readers import Located
from indexer.readers.locating import locate

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number"}


def sources_from(texts: Sequence[str], lists: Sequence[str], options: Sequence[str]) -> list[Source]:
    """A list or an option without `DATASET:` goes to every source that can take it. An empty value clears it."""
    located = [locate(text) for text in texts]
    sources = [Source(each.root, each.format, name=each.name, options=each.options) for each in located]
    for text in lists:
        chosen, name, file = _assignment(text, located, "--list [DATASET:]NAME=FILE")
        for position in chosen:
            if name in sources[position].lists:
                raise FramedexError(f"{located[position].name} is given two lists named {name}. Join the files.")
            sources[position] = replace(sources[position], lists={**sources[position].lists, name: file or None})
    for text in options:
        chosen, key, value = _assignment(text, located, "--option [DATASET:]KEY=VALUE")
        takers = [position for position in chosen if key in _option_types(located[position])]
        for position in takers or chosen:  # With no taker, the build refuses the key and lists the known ones.
            converted = _convert(key, value, _option_types(located[position]).get(key, str)) if value else None
            sources[position] = replace(sources[position], options={**sources[position].options, key: converted})
    return sources


def _assignment(text: str, located: list[Located], usage: str) -> tuple[list[int], str, str]:
    """The positions of the sources that `[DATASET:]KEY=VALUE` addresses, its key and its value."""
    target, equals, value = text.partition("=")
    dataset, _, key = target.rpartition(":")
    if not key or not equals:
        raise FramedexError(f"{text!r} is incomplete. Write it as {usage}.")
    chosen = [position for position, source in enumerate(located) if dataset in ("", source.name)]
    if not chosen:
        names = ", ".join(source.name for source in located)
        raise FramedexError(f"{text!r}: no source is named {dataset}. The sources are: {names}.")
    return chosen, key, value


def _option_types(source: Located) -> dict[str, type]:
    _, *options = inspect.signature(source.reader.scan, eval_str=True).parameters.values()
    return {option.name: _type_of(option) for option in options}


def _type_of(option: inspect.Parameter) -> type:
    """The default's type, or for `bool | None = None` the annotation's."""
    if option.default is None:
        return next(iter(get_args(option.annotation)), str)
    return type(option.default)


def _convert(key: str, value: str, kind: type) -> Any:
    if kind not in _EXPECTED:
        return value
    try:
        return _BOOLEANS[value.lower()] if kind is bool else kind(value)
    except (KeyError, ValueError):
        raise FramedexError(f"The option {key} must be {_EXPECTED[kind]}, not {value!r}.") from None
