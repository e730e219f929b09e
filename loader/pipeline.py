"""From sample numbers to a batch in host memory. `Loader` and `Samples` are two ways to drive it."""

import logging
import operator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
import polars as pl

from indexer import FramedexError, Index, UnreadableFile
from loader.arguments import check_share, check_whole
from loader.batching import Batch, allocate
from loader.catalog import Catalog
from loader.counters import Counters, Stopwatch
from loader.draws import Draws
from loader.memory import Memory, Scratch
from loader.plan import Plan
from loader.recipes.recipe import Recipe
from loader.selection import Choice, select
from loader.views.sample import Sample

OnError = Literal["raise", "skip"]

_REPLACEMENTS_TRIED = 32
_SAMPLES_BEFORE_JUDGING = 100

_log = logging.getLogger("framedex")


class Order(NamedTuple):
    """One sample to make: a row of a plan."""

    epoch: int
    number: int
    attempt: int
    plan: Plan
    row: int
    key: int


@dataclass
class Loaded:
    """`batch` is None if every sample was left out. `skipped` has the first fault of each sample that met one.

    `orders` are those of the batch's rows, after any replacement.
    """

    batch: Batch | None
    skipped: dict[int, UnreadableFile] = field(default_factory=dict)
    counters: Counters = field(default_factory=Counters)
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
        self._scratch = Scratch()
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

    def orders(self, epoch: int, numbers: np.ndarray, attempt: int = 0) -> list[Order]:
        draws = Draws.of(self.seed, epoch, numbers, attempt)
        plan, keys = self._sampler.plan(draws), draws.bits("view").tolist()
        return [Order(epoch, number, attempt, plan, row, keys[row]) for row, number in enumerate(numbers.tolist())]

    def order(self, epoch: int, number: int) -> Order:
        check_whole(0, epoch=epoch)
        if not 0 <= operator.index(number) < self.samples:
            raise IndexError(f"there is no sample {number}: an epoch has samples 0 to {self.samples - 1}")
        return self.orders(epoch, np.array([number]))[0]

    def describe(self, epoch: int, count: int) -> pl.DataFrame:
        numbers = np.arange(count)
        return self._sampler.plan(Draws.of(self.seed, epoch, numbers)).describe(self.catalog, numbers)

    def load(self, orders: list[Order], memory: Memory) -> Loaded:
        """Make a batch. Damage shows only while painting, so it costs painting the batch again."""
        loaded, watch = Loaded(None), Stopwatch()
        views = [view for order in orders for view in self._view(order, loaded)]
        while views and loaded.batch is None:
            loaded.batch, strokes = allocate([values for _, values in views], memory)
            intact = []
            for (order, values), own in zip(views, strokes, strict=True):
                try:
                    for stroke in own:
                        stroke()
                    intact.append((order, values))
                except UnreadableFile as fault:
                    loaded.batch = None
                    intact += self._replace(order, fault, loaded)
            views = intact
        loaded.counters, loaded.orders = watch.as_loading(), [order for order, _ in views]
        return loaded

    def _view(self, order: Order, loaded: Loaded) -> list[tuple[Order, dict[str, Any]]]:
        try:
            values = self.recipe.view(Sample(self.catalog, order.plan, order.row, order.key, self._scratch))
        except UnreadableFile as fault:
            return self._replace(order, fault, loaded)
        return [(order, {"sample": order.number, **values, "_seed": order.key >> 1})]

    def _replace(self, order: Order, fault: UnreadableFile, loaded: Loaded) -> list[tuple[Order, dict[str, Any]]]:
        if self._on_error == "raise":
            advice = f'This is sample {order.number} of epoch {order.epoch}; on_error="skip" would go on without it'
            raise UnreadableFile(fault.path, fault.kind, f"{fault.reason}. {advice}.") from None
        loaded.skipped.setdefault(order.number, fault)
        if not self.recipe.training:  # A replacement would count some other item twice.
            return []
        if order.attempt == _REPLACEMENTS_TRIED:
            raise FramedexError(f"{order.attempt} replacements in a row could not be read either. The last: {fault}")
        return self._view(self.orders(order.epoch, np.array([order.number]), order.attempt + 1)[0], loaded)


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
