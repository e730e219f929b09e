"""Running work items on every core or on a cluster, in order and in bounded memory."""

import gc
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import loky

from indexer.cores import usable_cores
from indexer.pool import Item, Pool, Result

# Starting processes takes about this long, so work that ends sooner never starts any.
_INLINE_S = 0.5
_PARENT_CHECKED_EVERY_S = 0.25
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # A job makes many objects and no cycles. Python's default costs it a twentieth.


@contextmanager
def open_pool(workers: int | None, ray: str | None, folders: Iterable[Path], on_gpus: bool = False) -> Iterator[Pool]:
    """Open a pool of this machine's cores, or of the Ray cluster at `ray`, whose machines must see the `folders`."""
    count = worker_count(workers)
    if ray is None:
        yield Pool(count, partial(map_in_order, workers=count))
    else:
        from indexer.cluster import ray_pool  # Ray is an extra.

        with ray_pool(ray, workers, folders, on_gpus) as pool:
            yield pool


def worker_count(workers: int | None) -> int:
    if workers is not None and workers < 1:
        raise ValueError(f"workers must be at least 1, or None for every core, not {workers}")
    return workers or usable_cores()


def map_in_order(function: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    remaining, start = iter(items), time.monotonic()
    for item in remaining:
        yield function(item)
        if workers > 1 and time.monotonic() - start > _INLINE_S:
            yield from _map_in_processes(function, remaining, workers)


def _map_in_processes(function: Callable[[Item], Result], items: Iterator[Item], workers: int) -> Iterator[Result]:
    # loky neither forks, which deadlocks Polars, nor runs the user's script again, as spawning does.
    pool = loky.ProcessPoolExecutor(workers, timeout=30, initializer=_start_worker, initargs=(os.getpid(),))
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            with _interrupts_held():
                pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(kill_workers=bool(pending))


def _start_worker(parent: int) -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _end_with_parent(parent)


def _end_with_parent(parent: int) -> None:
    """Make this worker end if its parent is killed. The resource trackers then end too, since nothing holds them."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_CHECKED_EVERY_S)
        os._exit(1)

    threading.Thread(target=watch, name="parent watch", daemon=True).start()


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Block SIGINT for the block.

    Workers that start meanwhile inherit that, so Ctrl-C reaches only this process, which stops them.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
