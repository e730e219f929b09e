"""One sample of a batch, for the views that go through them one by one."""

from random import Random

from loader.catalog import Catalog
from loader.order import Order


class Sample:
    """`row` is its position in the batch. Its frames have places 0 to K - 1, the references first.

    `random` is seeded by the sample's own key.
    """

    def __init__(self, catalog: Catalog, order: Order, row: int) -> None:
        self.catalog, self.row, self.random = catalog, row, Random(int(order.keys[row]))
        self.sequences: list[int] = order.plan.sequence[row].tolist()
        self.tracks: list[int] = order.plan.track[row].tolist()
        self.frames: list[int] = order.plan.frame[row].tolist()
        self.frame_rows: list[int] = order.frame_rows[row].tolist()
        self.extras = {name: values[row] for name, values in order.plan.extras.items()}

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def sequence_name(self, place: int) -> str:
        return self.catalog.sequences.name[self.sequences[place]].as_py()
