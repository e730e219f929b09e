"""The neighbour table: for each item, the nearest other tracks in each split of each dataset."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import polars as pl

from indexer.errors import FramedexError
from indexer.index import Index
from indexer.mining.choosing import Chooser, Method, neighbours_of
from indexer.mining.exact import Exact, ExactOnDevice, Vectors
from indexer.mining.store import TRACK
from indexer.pool import Item, Pool, Result

TRACKS_PER_GROUP = 256

_TASK_NS, _LEAST_TASK, _LARGEST_TASK = 2e8, 256, 2048

_log = logging.getLogger("framedex")


def check_device(device: str) -> None:
    if device != "cpu":
        import torch

        try:
            torch.zeros(1, device=device).cpu()
        except (RuntimeError, AssertionError, ImportError) as error:
            cause = str(error).splitlines()[0]
            raise FramedexError(f"The device {device!r} cannot be used ({cause}). Choose another, or cpu.") from None


def track_numbers(items: pl.DataFrame) -> np.ndarray:
    """Return each item's track, counted from 0."""
    return items.select(pl.struct(TRACK).rle_id()).to_series().to_numpy().astype(np.int64)


def group_members(index: Index, items: pl.DataFrame) -> list[np.ndarray]:
    """Return the item numbers of each (dataset, split)."""
    splits = index.sequences.select("dataset", "sequence", "split")
    numbered = items.lazy().select("dataset", "sequence").with_row_index("item")
    joined = numbered.join(splits, on=["dataset", "sequence"], how="left", maintain_order="left")
    groups = joined.group_by("dataset", "split").agg("item").sort("dataset", "split").collect()
    return [members.to_numpy().astype(np.int64) for members in groups["item"]]


def threads(count: int) -> Pool:
    """Return a pool of threads, which share the embeddings. NumPy and Annoy release the GIL."""
    return Pool(count, partial(_map_on_threads, count=count) if count > 1 else map)


def _map_on_threads(function: Callable[[Item], Result], items: Iterable[Item], count: int) -> Iterator[Result]:
    pool, pending = ThreadPoolExecutor(count), deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
    finally:
        pool.shutdown(cancel_futures=True)


class Task(NamedTuple):
    """Some `items`, to be given their neighbours in one `group`."""

    group: int
    items: np.ndarray


class Search:
    """A picklable function that does one of its `tasks`. Group g fills `columns[g]` of the table.

    `groups` has the items of each. A device searches exactly, since it does that faster than the CPU finds candidates.
    """

    def __init__(self, vectors: Vectors, groups: list[np.ndarray], device: str, pool: Pool) -> None:
        self._vectors, chooser = vectors, Chooser(vectors, pool)
        self._widths = [min(len(np.unique(vectors.tracks[members])), TRACKS_PER_GROUP) for members in groups]
        self.width, stops = sum(self._widths), accumulate(self._widths)
        self.columns = [slice(stop - width, stop) for stop, width in zip(stops, self._widths, strict=True)]
        self._methods: list[Method] = [
            chooser.cheapest(members, width) if device == "cpu" else ExactOnDevice(vectors, members, device)
            for members, width in zip(groups, self._widths, strict=True)
        ]
        if approximate := sum(not isinstance(method, Exact) for method in self._methods):
            _log.info("Splits that are searched through shortlists: %d of %d.", approximate, len(groups))

    def tasks(self) -> list[Task]:
        """Return the same tasks for any number of workers, since a product's rounding can depend on its batch."""
        tasks = []
        for group, method in enumerate(self._methods):
            blocks, size = method.blocks, int(np.clip(_TASK_NS / method.cost, _LEAST_TASK, _LARGEST_TASK))
            order = np.argsort(blocks, kind="stable")
            tasks += [Task(group, items) for items in np.split(order, range(size, len(order), size))]
        return tasks

    def __call__(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """Return the task's neighbours and distances, both (items, the group's columns)."""
        return neighbours_of(self._vectors, self._methods[task.group], self._widths[task.group], task.items)
