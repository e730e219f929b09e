"""`loader.Samples`."""

from collections.abc import Sequence
from typing import Any

import polars as pl
import torch
from torch.utils.data import Dataset

from indexer import Index
from loader.arguments import check_whole
from loader.batching import Batch, as_tensors, from_tensors, joined, only_sample
from loader.device import finish
from loader.memory import Memory
from loader.pipeline import OnError, Pipeline, SkipCounter
from loader.recipes.recipe import Recipe
from loader.selection import Choice, Datasets, Exclude, Split


class Samples(Dataset[dict[str, Any]]):
    """The samples that a `Loader` with the same arguments gives, for a stock `DataLoader`.

        samples = loader.Samples(index, recipe, samples=60_000)
        for batch in DataLoader(samples, batch_size=8, num_workers=8, collate_fn=samples.collate):
            batch = samples.to_device(batch, "cuda")

    Call `set_epoch` before each epoch. A dataset cannot leave an item out, so `on_error="skip"` only affects
    training recipes.
    """

    def __init__(
        self,
        index: Index,
        recipe: Recipe,
        *,
        samples: int | None = None,
        seed: int = 0,
        datasets: Datasets = None,
        split: Split = None,
        exclude: Exclude = None,
        where: pl.Expr | None = None,
        on_error: OnError = "raise",
        max_skipped: float = 0.25,
    ) -> None:
        self._pipeline = Pipeline(index, recipe, Choice(datasets, split, exclude, where), samples, seed, on_error)
        self._skips, self._memory = SkipCounter(max_skipped), Memory()
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # Persistent workers see it change.

    def __len__(self) -> int:
        return self._pipeline.samples

    def __getitem__(self, n: int) -> dict[str, Any]:
        """Sample `n` of the current epoch, on the CPU, before the recipe's device steps."""
        number = n + len(self) if -len(self) <= n < 0 else n
        loaded = self._pipeline.load(self._pipeline.checked_order(int(self._epoch), [number]), self._memory)
        if loaded.batch is None:
            raise loaded.skipped[int(number)]
        self._skips.add(1, loaded)
        return only_sample(loaded.batch)

    def set_epoch(self, epoch: int) -> None:
        check_whole(0, epoch=epoch)
        self._epoch.fill_(epoch)

    @staticmethod
    def collate(samples: Sequence[dict[str, Any]]) -> Batch:
        """Join samples, padding with zeros where their sizes differ."""
        return as_tensors(joined([from_tensors(sample) for sample in samples], Memory()))

    def to_device(self, batch: Batch, device: str | torch.device = "cpu") -> Batch:
        """Move a collated batch, and normalise it and compute its targets there."""
        return finish(batch, self._pipeline.recipe.steps, torch.device(device))
