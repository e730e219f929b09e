"""The interface that this machine's cores and a cluster share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Map(Protocol):
    def __call__(self, function: Callable[[Item], Result], items: Iterable[Item], /) -> Iterator[Result]: ...


class HeavyFunction:
    """The base of a function that loads something large, such as a network, and keeps it between its calls.

    A cluster runs it in processes of its own, which end with the map and so free that memory.
    """


@dataclass(frozen=True)
class Pool:
    """A number of workers. `map` runs a function on them for each item, and yields its results in the items' order."""

    size: int
    map: _Map
