"""Dividing an epoch's batches among the workers.

Python that runs once per batch finds the processor's caches emptied by the pixels, and holds the GIL for about half
a millisecond. So a worker makes small batches several at a time, as one job, and cuts them apart at the end.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch

from loader.batching import Batch, as_tensors
from loader.order import Order
from loader.pipeline import Pipeline

_SAMPLES_PER_JOB, _PIXELS_PER_JOB = 64, 6_000_000


class Job(NamedTuple):
    """`parts` are the batches that `whole` falls into."""

    whole: Order
    parts: list[Order]

    def cut(self, batch: Batch) -> list[Batch]:
        """Through NumPy, so that the parts share no storage: torch would save all of it, and track changes to it."""
        if len(self.parts) == 1:
            return [batch]
        values = {key: value.numpy() if isinstance(value, torch.Tensor) else value for key, value in batch.items()}
        bounds = pairwise(accumulate((len(part.numbers) for part in self.parts), initial=0))
        return [as_tensors({key: value[start:stop] for key, value in values.items()}) for start, stop in bounds]


def batches_per_job(pipeline: Pipeline, batch_size: int) -> int:
    """More than one only if the view knows how many `pixels` a sample has, so that no batch is ever padded."""
    count_pixels = getattr(pipeline.recipe.view, "pixels", None)
    pixels = count_pixels(pipeline.plan(0, np.arange(1))) if count_pixels else None
    return max(min(_SAMPLES_PER_JOB, _PIXELS_PER_JOB // pixels) // batch_size, 1) if pixels else 1


def jobs_of(planned: Order, batch_sizes: list[int], most: int, batches_left: int, workers: int) -> Iterator[Job]:
    """Jobs of at most `most` batches. They shrink as the epoch runs out, so that the workers finish together."""
    bounds, first = list(accumulate(batch_sizes, initial=0)), 0
    while first < len(batch_sizes):
        count = max(min(most, (batches_left - first) // (2 * workers)), 1) if workers else 1
        own = bounds[first : first + count + 1]
        yield Job(planned[own[0] : own[-1]], [planned[start:stop] for start, stop in pairwise(own)])
        first += count
