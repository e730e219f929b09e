"""What `accelerate.skip_first_batches` needs of a loader.

It makes a `DataLoader` from the loader's `dataset`, `collate_fn` and `batch_sampler`, less that sampler's first items.
Here each item is a function that takes the next batch, so the skipped batches are never loaded.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from loader.batches import Batch


@dataclass
class BatchSampler:
    """Yields a function for each of the `steps`. The first that is called starts the loop, by `loop_from(step)`."""

    steps: int
    loop_from: Callable[[int], Iterator[Batch]]

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Callable[[], Batch]]:
        loop = None

        def take(step: int) -> Batch:
            nonlocal loop
            loop = loop or self.loop_from(step)
            return next(loop)

        yield from (partial(take, step) for step in range(self.steps))
        with suppress(StopIteration):  # This ends the epoch, even if every batch was skipped.
            take(self.steps)


@dataclass
class Dataset:
    """Gives the batch that an item of a `BatchSampler` stands for. Trainers also read the epoch's length here."""

    samples_per_epoch: int

    def __len__(self) -> int:
        return self.samples_per_epoch

    def __getitems__(self, take: Callable[[], Batch]) -> Batch:
        return take()
