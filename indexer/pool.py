"""The interface that this machine's cores and a cluster share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Map(Protocol):
    def __call__(self, function: Callable[[Item], Result], items: Iterable[Item], /) -> Iterator[Result]: ...


@dataclass(frozen=True)
class Pool:
    """A number of workers. `map` runs a function on them for each item, and yields its results in the items' order."""

    size: int
    map: _Map
