"""One sample of a batch, for the views that go through them one by one."""

from random import Random
from typing import Any

from loader.catalog import Catalog
from loader.order import Order


class Sample:
    """`row` is its position in the batch. Its frames have places 0 to K - 1, the references first.

    `random` is seeded by the sample's own key.
    """

    def __init__(self, catalog: Catalog, order: Order, row: int) -> None:
        self.catalog, self.row, self.random = catalog, row, Random(order.keys.item(row))
        self._order = order

    @property
    def tracks(self) -> list[int]:
        return self._order.plan.track[self.row].tolist()

    @property
    def frames(self) -> list[int]:
        return self._order.plan.frame[self.row].tolist()

    @property
    def frame_rows(self) -> list[int]:
        return self._order.frame_rows[self.row].tolist()

    @property
    def extras(self) -> dict[str, Any]:
        return {name: values[self.row] for name, values in self._order.plan.extras.items()}

    def sequence(self, place: int) -> int:
        return self._order.plan.sequence.item(self.row, place)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def sequence_name(self, place: int) -> str:
        return self.catalog.sequences.name[self.sequence(place)].as_py()
