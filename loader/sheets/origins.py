"""What only the loader knows about a batch: where each sample came from."""

from dataclasses import dataclass
from typing import Any

from torch.utils.weak import WeakIdKeyDictionary

from loader.batching import Batch
from loader.catalog import Catalog
from loader.order import Order


class Receipts:
    """The orders behind each batch that is still in use, found by its `sample` tensor.

    Sample numbers alone would not do: the epoch moves on, and a skipped sample's replacement keeps its number.
    """

    def __init__(self) -> None:
        self._orders = WeakIdKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return Receipts, ()

    def keep(self, batch: Batch, orders: list[Order]) -> None:
        self._orders[batch["sample"]] = orders

    def find(self, batch: Batch) -> list[Order] | None:
        return self._orders.get(batch["sample"])


@dataclass(frozen=True)
class Place:
    """One frame of a sample. `frame` is its position in the sequence, as in the tables."""

    dataset: str
    sequence: str
    track: int | None
    frame: int


@dataclass(frozen=True)
class Origin:
    """`places` are by role and slot, the references first. Padding has none."""

    is_replacement: bool
    places: dict[tuple[str, int], Place]

    @property
    def first(self) -> Place:
        return next(iter(self.places.values()))


def origins_of(orders: list[Order], catalog: Catalog) -> list[Origin]:
    return [_origin(single, catalog) for order in orders for single in order.singles()]


def _origin(single: Order, catalog: Catalog) -> Origin:
    frames = single.plan.describe(catalog, single.numbers).select("role", "slot", *Place.__annotations__)
    places = {(role, slot): Place(*place) for role, slot, *place in frames.iter_rows()}
    return Origin(single.attempt > 0, places)
