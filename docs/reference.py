"""Write `api.md` from the public names' docstrings: `python -m docs.reference`."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import indexer
import indexer.plugin
import loader

PAGE = Path(__file__).with_name("api.md")
_MODULES = indexer, indexer.plugin, loader, loader.recipes, loader.parts, loader.compat
_OPENING = "# API reference\n\nThis page is made from the docstrings, by `python -m docs.reference`."


def page() -> str:
    seen: list[Any] = []
    return "\n\n".join([_OPENING, *(text for module in _MODULES for text in _module(module, seen))]) + "\n"


def _module(module: ModuleType, seen: list[Any]) -> Iterator[str]:
    yield f"## `{module.__name__}`\n\n{_prose(module)}"
    for name in module.__all__:
        value = getattr(module, name)
        if (inspect.isclass(value) or inspect.isfunction(value)) and value not in seen:
            seen.append(value)
            yield f"### `{name}`"
            if signature := _signature(value):
                yield f"`{name}{signature}`"
            yield _prose(value, own_only=module is loader.recipes)
            if inspect.isclass(value) and (members := "\n".join(_members(value))):
                yield members


def _members(owner: type) -> Iterator[str]:
    for name, member in vars(owner).items():
        is_property = isinstance(member, property | cached_property)
        if not name.startswith("_") and (is_property or inspect.isroutine(member)) and member.__doc__:
            call = "" if is_property else _signature(getattr(owner, name))
            yield f"- `.{name}{call}`: {' '.join(member.__doc__.split())}"


def _signature(value: Any) -> str:
    """Return the parameters with their defaults. Each Python release would print types its own way."""
    if inspect.isclass(value) and not inspect.isfunction(value.__init__):
        return ""
    shown = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
    text = str(inspect.Signature([each.replace(annotation=each.empty) for each in shown]))
    return re.sub(r"<function (\w+) at \w+>", r"\1", text)


def _prose(value: Any, own_only: bool = False) -> str:
    """Return a docstring as Markdown. With `own_only`, a link stands for the options of a public part."""
    text = inspect.getdoc(value) or ""
    for part in (getattr(loader.parts, name) for name in loader.parts.__all__ if own_only):
        if inspect.isclass(part) and (shared := inspect.getdoc(part)) and shared in text:
            text = text.replace(shared, f"It also takes the options of [`{part.__name__}`](#{part.__name__.lower()}).")
    text = re.sub(r"^(Args|Attributes):\n((?: .*\n?)+)", lambda found: _bullets(found[2]), text, flags=re.MULTILINE)
    return re.sub(r"(?<=\n\n)((?: {4}.*\n?)+)", lambda found: f"```text\n{found[1].rstrip()}\n```\n", text).strip()


def _bullets(entries: str) -> str:
    return re.sub(r"^ {4}([\w, ]+?):(?= )", r"- `\1`:", re.sub(r"\n {8,}", " ", entries), flags=re.MULTILINE)


if __name__ == "__main__":
    PAGE.write_text(page())
