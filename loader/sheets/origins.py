"""What only the loader knows about a batch: where each sample came from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.weak import WeakIdKeyDictionary

from loader.batching import Batch
from loader.catalog import Catalog
from loader.pipeline import Order
from loader.plan import Plan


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


def origin_of(order: Order, catalog: Catalog) -> Origin:
    plan, row = order.plan, [order.row]
    own = Plan(plan.references, plan.sequence[row], plan.track[row], plan.frame[row])
    frames = own.describe(catalog, np.array([order.number])).select("role", "slot", *Place.__annotations__)
    places = {(role, slot): Place(*place) for role, slot, *place in frames.iter_rows()}
    return Origin(order.attempt > 0, places)
