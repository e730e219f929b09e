"""`loader.Loader`."""

import copy
import operator
import os
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import torch
import torch.distributed
from PIL import Image

from indexer import FramedexError, Index
from loader.arguments import check_whole
from loader.batching import Batch
from loader.counters import Counters, Spent, Stopwatch
from loader.device import Uploader
from loader.epochs import Cursor, GivenSteps, Steps
from loader.jobs import Job, batches_per_job, jobs_of
from loader.making import Maker
from loader.order import Order
from loader.pipeline import Loaded, OnError, Pipeline, SkipCounter
from loader.recipes.recipe import Recipe
from loader.selection import Choice, Datasets, Exclude, Split
from loader.sheets.batches import batch_sheet
from loader.sheets.origins import Receipts
from loader.state.settings import check_unchanged, settings_of

_SAMPLES_PER_PLAN = 1024  # Enough that NumPy's cost per call does not show.
_MOST_DEFAULT_WORKERS = 8


class Loader:
    """Batches of a recipe's samples, as dicts of tensors on `device`.

    A sample depends only on the tables, the settings, the epoch and its number: never on `batch_size`, `workers`
    or `world_size`. `counters` says where its time has gone.

    Args:
        batch_size: Samples per batch, on each rank.
        samples: The length of an epoch over all ranks. It defaults to one pass, for recipes that make passes.
        workers: Threads that make batches. With 0, the calling thread makes each when it is asked for.
        datasets: Names, or {name: weight}, where a weight is a share of the samples. The default is all.
        split: A name, a list of names or "all", or a dict with one of those per dataset. Training defaults to
            everything but val and test.
        exclude: Sequences to leave out: names, a file with one per line, or a dict with one of those per dataset.
        where: Keeps the boxes for which it is true. It sees the columns of `boxes` and the track's `category`.
        on_error: "skip" replaces a training sample that has a missing or damaged file, the same way every time,
            and leaves out an evaluation sample. It raises once more than `max_skipped` of the samples were.
        fixed: Repeat one epoch, as validation needs.
        rank, world_size: They default to those of `torch.distributed` when iteration starts.
    """

    batch_sampler = None  # Lightning reads this from any validation loader that has a `sampler`.

    def __init__(
        self,
        index: Index,
        recipe: Recipe,
        *,
        batch_size: int = 1,
        samples: int | None = None,
        seed: int = 0,
        workers: int | None = None,
        device: str | torch.device = "cpu",
        datasets: Datasets = None,
        split: Split = None,
        exclude: Exclude = None,
        where: pl.Expr | None = None,
        on_error: OnError = "raise",
        max_skipped: float = 0.25,
        fixed: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self._workers = min(os.cpu_count() or 1, _MOST_DEFAULT_WORKERS) if workers is None else workers
        check_whole(0, workers=self._workers)
        check_whole(1, batch_size=batch_size)
        self.batch_size, self.sampler = int(batch_size), Cursor(fixed)
        self._device, self._rank, self._world_size = torch.device(device), rank, world_size
        if self._device.type == "cuda" and not torch.cuda.is_available():
            raise FramedexError('torch finds no CUDA device here. Pass device="cpu", or install torch for CUDA.')
        self._spent, self._skips, self._receipts = asdict(Counters()), SkipCounter(max_skipped), Receipts()
        self._pipeline = Pipeline(index, recipe, Choice(datasets, split, exclude, where), samples, seed, on_error)
        self._settings = settings_of(index, self._pipeline, exclude is not None, on_error)

    @property
    def epoch(self) -> int:
        return self.sampler.epoch

    @property
    def counters(self) -> Counters:
        return Counters(**self._spent)

    @counters.setter
    def counters(self, counters: Counters) -> None:
        self._spent = asdict(counters)

    @property
    def skipped(self) -> int:
        """How many samples `on_error="skip"` has replaced or left out on this rank."""
        return self._skips.count

    def set_epoch(self, epoch: int, *, fixed: bool | None = None) -> None:
        """Pick the epoch. A fixed loader keeps its own unless `fixed` is given."""
        self.sampler.set_epoch(epoch, fixed=fixed)

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return len(self._steps(0))

    def __iter__(self) -> Iterator[Batch]:
        """The current epoch, from its start or from a state just loaded. Its last batch moves to the next."""
        epoch, start = self.sampler.start()
        steps = self._steps(start)
        if self._pipeline.recipe.training and not len(self):
            raise ValueError(
                f"an epoch of {steps.stop} samples does not fill one step of {self.batch_size} x "
                f"{steps.world_size}; raise samples or lower batch_size"
            )
        if not len(steps):
            self.sampler.advance(epoch, start, is_last=True)
        with closing(self._load(self._jobs(epoch, steps), self._workers)) as batches:
            last, asked = len(steps) - 1, time.perf_counter()
            for step, loaded in enumerate(batches):
                samples = steps.size(step)
                self._skips.add(samples, loaded)
                self.sampler.advance(epoch, steps.position_after(step), is_last=step == last)
                self._count(loaded.spent | {"samples": samples, "waiting_s": time.perf_counter() - asked})
                if loaded.batch is not None:
                    yield self._hand_over(loaded.batch, loaded.orders)
                asked = time.perf_counter()

    def plan(self, n: int | None = None) -> pl.DataFrame:
        """The frames of the current epoch's first `n` samples, or of all, over all ranks. It reads no image."""
        check_whole(0, n=n or 0)
        samples = self._pipeline.samples
        return self._pipeline.describe(self.epoch, np.arange(samples if n is None else min(n, samples)))

    def sample(self, n: int, *, epoch: int | None = None) -> Batch:
        """Sample `n` of an epoch, by default the current one, as a batch of one."""
        return self._batch_of([n], epoch)

    def preview(self, samples: int | Iterable[int] | Batch = 8, *, epoch: int | None = None) -> Image.Image:
        """A contact sheet, with origins, that leaves the loader where it is.

        `samples` is how many from the start of an epoch, by default the current one, or their numbers, or a batch
        that this loader has handed over.
        """
        if isinstance(samples, Mapping):
            return batch_sheet(dict(samples), self._pipeline, self._receipts)
        numbers = list(samples if isinstance(samples, Iterable) else range(min(samples, self._pipeline.samples)))
        if not numbers:
            raise ValueError(f"a preview needs at least one sample, got {samples!r}")
        return self.preview(self._batch_of(list(map(operator.index, numbers)), epoch))

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed over so far, and the settings. It holds only plain data."""
        return {"epoch": self.epoch, "position": self.sampler.position, "settings": copy.deepcopy(self._settings)}

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        """Go on from a state, under any batch size and world size. `strict` refuses changed tables or settings."""
        if not {"epoch", "position", "settings"} <= state.keys():
            raise ValueError(f"expected what Loader.state_dict() returns, got a dict with {list(state)}")
        if strict:
            check_unchanged(state["settings"], self._settings)
        self.sampler.resume(int(state["epoch"]), int(state["position"]))

    @cached_property
    def _uploader(self) -> Uploader:
        # Made on first use, since a trainer may pick the rank's GPU only after it has made the loader.
        return Uploader(self._device, self._pipeline.recipe.steps)

    def _batch_of(self, numbers: list[int], epoch: int | None) -> Batch:
        order = self._pipeline.checked_order(self.epoch if epoch is None else epoch, numbers)
        (loaded,) = self._load([Job(order, [order])], workers=0)
        if loaded.batch is None:
            raise loaded.skipped[numbers[0]]
        return self._hand_over(loaded.batch, loaded.orders)

    def _hand_over(self, batch: Batch, orders: list[Order]) -> Batch:
        self._receipts.keep(batch, orders)
        return self._uploader.hand_over(batch)

    def _steps(self, start: int) -> Steps | GivenSteps:
        rank, world_size = self._rank, self._world_size
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            world_size = torch.distributed.get_world_size() if world_size is None else world_size
            rank = torch.distributed.get_rank() if rank is None and world_size > 1 else rank
        world_size = 1 if world_size is None else int(world_size)
        rank = 0 if rank is None and world_size == 1 else rank
        if rank is None or rank not in range(world_size):
            raise ValueError(f"rank must be from 0 to world_size - 1, got rank {rank} and world_size {world_size}")
        if (bounds := self._pipeline.batch_bounds) is not None:
            return GivenSteps(bounds, start, self._pipeline.samples, rank, world_size)
        keep_short = not self._pipeline.recipe.training
        return Steps(start, self._pipeline.samples, self.batch_size, rank, world_size, keep_short)

    def _jobs(self, epoch: int, steps: Steps | GivenSteps) -> Iterator[Job]:
        per_plan = max(_SAMPLES_PER_PLAN // self.batch_size, 1)
        for first in range(0, len(steps), per_plan):
            planned, watch = range(len(steps))[first : first + per_plan], Stopwatch()
            order = self._pipeline.order(epoch, steps.numbers(planned))
            per_job = batches_per_job(self._pipeline.recipe.view, order.plan, self.batch_size)
            jobs = list(jobs_of(order, list(map(steps.size, planned)), per_job, len(steps) - first, self._workers))
            self._count(watch.as_planning())
            yield from jobs

    def _load(self, jobs: Iterable[Job], workers: int) -> Generator[Loaded, None, None]:
        return Maker(self._pipeline, self._uploader).batches(jobs, workers)

    def _count(self, spent: Spent) -> None:
        for name, amount in spent.items():
            self._spent[name] += amount
