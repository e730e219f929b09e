"""Making batches ahead of training, in threads, and handing them over in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, prepare: Callable[[], None]
) -> Generator[tuple[Item, Future[Result]], None, None]:
    """Each item with the future of `function(item)`, in order. All threads stay busy while the caller uses one."""
    pool = ThreadPoolExecutor(threads, "framedex", _start_thread, (_openmp(), prepare))
    pending: deque[tuple[Item, Future[Result]]] = deque()
    try:
        for item in items:
            pending.append((item, pool.submit(function, item)))
            if len(pending) > threads + 1:
                yield pending.popleft()
        while pending:
            yield pending.popleft()
    finally:
        for _, future in pending:  # Those already handed over may still be waited for.
            future.cancel()
        pool.shutdown(wait=False)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _start_thread(openmp: ThreadpoolController, prepare: Callable[[], None]) -> None:
    # Each worker would start a team of torch threads that mostly spin. OpenMP's limit is per thread, so this
    # leaves training alone. torch sets that limit itself on a thread's first call, which must come first.
    torch.get_num_threads()
    openmp.limit(limits=1)
    prepare()
