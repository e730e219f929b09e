"""Dividing an epoch's batches among the workers.

Python that runs once per batch finds the processor's caches emptied by the pixels, and holds the GIL for about half
a millisecond. So a worker makes small batches several at a time, as one job, and then cuts them apart.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from loader.batching import Batch, Values, as_tensors
from loader.order import Order
from loader.plan import Plan
from loader.views.group import View

# A batch that the user keeps may keep its whole job's uint8 arrays.
_MOST_BATCHES, _MOST_SAMPLES, _MOST_PIXELS = 8, 64, 6_000_000


class Job(NamedTuple):
    """`parts` are the batches that `whole` falls into."""

    whole: Order
    parts: list[Order]

    def cut(self, values: Values) -> list[Batch]:
        """Cut as arrays, since torch would save a shared storage whole, and track its changes."""
        bounds = pairwise(accumulate((len(part.numbers) for part in self.parts), initial=0))
        return [as_tensors({key: value[start:stop] for key, value in values.items()}) for start, stop in bounds]


def batches_per_job(view: View, plan: Plan, batch_size: int) -> int:
    """More than one only if the view knows how many `pixels` a sample has, so that no batch is ever padded."""
    count_pixels = getattr(view, "pixels", None)
    pixels = count_pixels(plan) if count_pixels else None
    if not pixels:
        return 1
    return max(min(_MOST_BATCHES, _MOST_SAMPLES // batch_size, _MOST_PIXELS // (pixels * batch_size)), 1)


def jobs_of(planned: Order, batch_sizes: list[int], most: int, batches_left: int, workers: int) -> Iterator[Job]:
    """Jobs of at most `most` batches. They shrink as the epoch runs out, so that the workers finish together."""
    bounds, first = list(accumulate(batch_sizes, initial=0)), 0
    while first < len(batch_sizes):
        count = max(min(most, (batches_left - first) // (2 * workers)), 1) if workers else 1
        own = bounds[first : first + count + 1]
        yield Job(planned[own[0] : own[-1]], [planned[start:stop] for start, stop in pairwise(own)])
        first += count
