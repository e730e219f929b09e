"""The loader's samples as a torch `Dataset`, for those who keep their own `DataLoader`."""

import traceback
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import polars as pl
import torch
from torch.utils.data import Dataset

from indexer import Index
from indexer.building.freshness import require_current_labels
from indexer.forks import without_hanging
from indexer.media.fetching import are_any_in_buckets
from loader import recipes
from loader.arguments import Names, check_flag
from loader.batches import Batch, Memory, as_tensors, join, sample_at
from loader.choose.selection import Choice, Datasets, Exclude, Split
from loader.recipe import Recipe
from loader.running.executor import Executor, OnError
from loader.running.migration import check_state
from loader.running.read_ahead import ReadAhead
from loader.running.shared_epoch import SharedEpoch
from loader.running.stages import Stages
from loader.running.state import Settings
from loader.running.threads import before_exit


class Samples(Dataset[dict[str, Any]]):
    """The samples that a `Loader` with the same arguments gives, for a stock `DataLoader`.

        samples = loader.Samples(index, recipe, samples=60_000)
        for batch in DataLoader(samples, batch_size=8, num_workers=8, collate_fn=samples.collate):
            batch = samples.to_device(batch, "cuda")

    Each new loop of a `DataLoader` is a new epoch, unless `set_epoch` has placed it.
    A dataset cannot leave an item out, so `on_error="skip"` only affects training recipes.
    """

    @before_exit()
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
        weights: pl.Expr | None = None,
        keep_overlap: bool = False,
        columns: Names = (),
        on_error: OnError = "raise",
        max_skipped: float = 0.25,
        fixed: bool = False,
    ) -> None:
        choice = Choice(datasets, split, exclude, where, keep_overlap, weights)
        self._stages = Stages(index, recipe, choice, samples, seed, columns)
        self._executor = Executor(self._stages, on_error, max_skipped)
        self._settings = Settings(self._stages, on_error, samples_given=samples is not None)
        self._has_own_code = recipe.name not in recipes.__all__ or any([recipe.transform, *recipe.own_parts().values()])
        require_current_labels(index, self._stages.catalog.datasets)  # Now, since no thread may outlast a fork.
        check_flag(fixed=fixed)
        self._epoch = SharedEpoch(len(self), moves_on=recipe.training and not fixed)

    def __len__(self) -> int:
        return self._stages.samples

    def __getitem__(self, n: int) -> dict[str, Any]:
        """Return sample `n` of the current epoch, on the CPU, before the recipe's device steps."""
        if _is_called_by_a_data_loader():  # It does not batch, or some wrapper hides `__getitems__` from it.
            return self.__getitems__([n])[0]
        return self._samples([n], self._epoch.current)[0]

    def __getitems__(self, numbers: Sequence[int]) -> list[dict[str, Any]]:
        """Return several samples. This is how a `DataLoader` asks for a batch."""
        return self._samples(numbers, self._epoch.of_batch(numbers))

    @before_exit()
    def _samples(self, numbers: Sequence[int], epoch: int) -> list[dict[str, Any]]:
        load = partial(self._load, numbers, epoch)
        return without_hanging(load) if self._has_own_code else load()  # The loader's own steps never run Polars.

    def _load(self, numbers: Sequence[int], epoch: int) -> list[dict[str, Any]]:
        torch.get_num_threads()  # A new thread takes on the worker's limit at its first call to this.
        numbers = [n + len(self) if -len(self) <= n < 0 else n for n in numbers]
        record, samples = self._stages.plan(epoch, self._stages.checked(epoch, numbers)), []
        with closing(ReadAhead()) as reads:
            if are_any_in_buckets():
                reads.add(record, self._stages.further_files(record))
            for position in range(len(record)):
                loaded = self._executor.load_now(record[position : position + 1], finish=False)
                self._executor.count(loaded, samples=1)
                samples.append(sample_at(loaded.batch or {}, 0))
        return samples

    def set_epoch(self, epoch: int) -> None:
        """Pick the epoch, in this process and in the workers of any `DataLoader`."""
        self._epoch.set(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the epoch and the settings, as plain data. After a whole pass, the epoch is the next one."""
        return self._settings.state(self._epoch.to_resume, position=0)

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        """Go on from the start of a state's epoch. `strict` refuses changed tables or settings."""
        check_state(state, self._settings, strict)
        self._epoch.set(int(state["epoch"]), is_resuming=True)

    @staticmethod
    def collate(samples: Sequence[dict[str, Any]]) -> Batch:
        """Join samples, padding with zeros where their sizes differ."""
        return as_tensors(join(samples, Memory()))

    @before_exit()
    def to_device(self, batch: Batch, device: str | torch.device = "cpu") -> Batch:
        """Move a collated batch, and normalise it and compute its targets there."""
        return self._stages.finish(batch, torch.device(device))


def _is_called_by_a_data_loader() -> bool:
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(name.startswith("torch.utils.data._utils") for name in callers)
