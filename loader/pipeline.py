"""From sample numbers to a batch in host memory. `Loader` and `Samples` are two ways to drive it."""

import copy
import logging
import operator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import cv2
import numpy as np
import polars as pl

from indexer import FramedexError, Index, UnreadableFile
from loader.arguments import check_share, check_whole
from loader.batching import Batch, Values, as_tensors, from_tensors, joined, only_sample
from loader.catalog import Catalog
from loader.counters import Spent
from loader.draws import Draws
from loader.memory import Memory
from loader.order import Order
from loader.plan import Plan
from loader.recipes.recipe import Recipe
from loader.selection import Choice, select
from loader.views.group import Group

OnError = Literal["raise", "skip"]

_REPLACEMENTS_TRIED = 32
_SAMPLES_BEFORE_JUDGING = 100

_log = logging.getLogger("framedex")


@dataclass
class Loaded:
    """`batch` is None if every sample was left out. `skipped` has the first fault of each sample that met one.

    `orders` together are the batch's rows, after any replacement.
    """

    batch: Batch | None
    skipped: dict[int, UnreadableFile] = field(default_factory=dict)
    spent: Spent = field(default_factory=dict)
    orders: list[Order] = field(default_factory=list)


class Pipeline:
    def __init__(
        self, index: Index, recipe: Recipe, choice: Choice, samples: int | None, seed: int, on_error: OnError
    ) -> None:
        if not isinstance(index, Index):
            raise TypeError(f"expected an index, as from indexer.open(path), got {index!r}")
        if not isinstance(recipe, Recipe):
            raise TypeError(f"expected a recipe, as from calling loader.recipes.dimp(), got {recipe!r}")
        if on_error not in ("raise", "skip"):
            raise ValueError(f'on_error must be "raise" or "skip", got {on_error!r}')
        check_whole(-(2**63), seed=seed)
        self.recipe, self.seed, self._on_error = recipe, int(seed), on_error
        selection = select(index, choice, training=recipe.training, format=recipe.format)
        self.catalog = Catalog(index, selection, filters_boxes=not recipe.filters_frames)
        for check in recipe.checks:
            check(self.catalog)
        self._sampler = recipe.sampler(self.catalog)
        self.samples = self._epoch_length(samples)
        self.batch_bounds: np.ndarray | None = getattr(self._sampler, "batch_bounds", None)
        # Samples are already made in parallel. OpenCV's own threads would only spin, and hang after a fork.
        cv2.setNumThreads(0)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        cv2.setNumThreads(0)

    def _epoch_length(self, samples: int | None) -> int:
        one_pass = self._sampler.length
        if samples is None:
            if one_pass is None:
                raise ValueError(f"{self.recipe.name} draws at random, so give samples=, the length of an epoch")
            return one_pass
        check_whole(1, samples=samples)
        return int(samples if self.recipe.training or one_pass is None else min(samples, one_pass))

    def plan(self, epoch: int, numbers: np.ndarray) -> Plan:
        return self._sampler.plan(Draws.of(self.seed, epoch, numbers))

    def order(self, epoch: int, numbers: np.ndarray, attempt: int = 0) -> Order:
        draws = Draws.of(self.seed, epoch, numbers, attempt)
        return Order.of(self.catalog, epoch, draws, self._sampler.plan(draws))

    def checked_order(self, epoch: int, numbers: list[int]) -> Order:
        """For numbers that a user gave."""
        check_whole(0, epoch=epoch)
        for number in numbers:
            if not 0 <= operator.index(number) < self.samples:
                raise IndexError(f"there is no sample {number}: an epoch has samples 0 to {self.samples - 1}")
        return self.order(epoch, np.array(numbers, np.int64))

    def describe(self, epoch: int, numbers: np.ndarray) -> pl.DataFrame:
        return self.plan(epoch, numbers).describe(self.catalog, numbers)

    def load(self, order: Order, memory: Memory) -> Loaded:
        values = self.together(order, memory)
        return self.singly(order, memory) if values is None else Loaded(as_tensors(values), orders=[order])

    def together(self, order: Order, memory: Memory) -> Values | None:
        """None if the samples have to be made `singly`, as to find out whose file is unreadable."""
        if not self.recipe.by_sample:
            with suppress(UnreadableFile):
                return self._values(order, memory)
        return None

    def singly(self, order: Order, memory: Memory) -> Loaded:
        """Make a batch sample by sample, doing what `on_error` says about each unreadable file."""
        loaded, samples = Loaded(None), []
        for single in order.singles():
            wanted: Order | None = single
            while wanted:
                try:
                    samples.append(self._sample(wanted, memory))
                    loaded.orders.append(wanted)
                    break
                except UnreadableFile as fault:
                    # A copy has no traceback, which would keep these samples until a garbage collection.
                    loaded.skipped.setdefault(single.numbers.item(), copy.copy(fault))
                    wanted = self._replacement(wanted, fault)
        loaded.batch = as_tensors(joined(samples, memory)) if samples else None
        return loaded

    def _values(self, order: Order, memory: Memory) -> Values:
        values = self.recipe.view(Group(self.catalog, order, memory))
        return {"sample": order.numbers.copy(), **values, "_seed": (order.keys >> 1).astype(np.int64)}

    def _sample(self, single: Order, memory: Memory) -> dict[str, Any]:
        if not self.recipe.by_sample:
            return from_tensors(only_sample(self._values(single, memory)))
        values = self.recipe.view(Group(self.catalog, single, memory))
        return {"sample": single.numbers.item(), **values, "_seed": single.keys.item() >> 1}

    def _replacement(self, single: Order, fault: UnreadableFile) -> Order | None:
        if self._on_error == "raise":
            where = f"This is sample {single.numbers[0]} of epoch {single.epoch}"
            advice = f'{where}; on_error="skip" would go on without it'
            raise UnreadableFile(fault.path, fault.kind, f"{fault.reason}. {advice}.") from None
        if not self.recipe.training:  # A replacement would count some other item twice.
            return None
        if single.attempt == _REPLACEMENTS_TRIED:
            raise FramedexError(f"{single.attempt} replacements in a row could not be read either. The last: {fault}")
        return self.order(single.epoch, single.numbers, single.attempt + 1)


class SkipCounter:
    """Counts skipped samples, names each bad file once, and stops a run that skips too many."""

    def __init__(self, max_share: float) -> None:
        check_share(max_skipped=max_share)
        self._max_share, self._seen, self._named = max_share, 0, set[str]()
        self.count = 0

    def add(self, samples: int, loaded: Loaded) -> None:
        self._seen += samples
        for fault in loaded.skipped.values():
            self.count += 1
            if self.count > self._max_share * max(self._seen, _SAMPLES_BEFORE_JUDGING):
                raise FramedexError(
                    f"{self.count} of {self._seen} samples were skipped, past max_skipped={self._max_share}. "
                    f"Mend the data, or raise that share. The last fault: {fault}"
                )
            if fault.path not in self._named:
                self._named.add(fault.path)
                _log.warning("Skipping %s", fault)
