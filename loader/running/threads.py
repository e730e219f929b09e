"""Working ahead on threads, and getting out of native code before Python exits."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TypeVar
from weakref import WeakKeyDictionary

Item = TypeVar("Item")
Result = TypeVar("Result")

_LONGEST_CALL_S, _BETWEEN_CALLS_S = 10, 0.1

_is_exiting = threading.Event()
_open_calls = WeakKeyDictionary[threading.Thread, int]()


def ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    start: Callable[[], None] | None = None,
    waits: bool = False,
) -> Generator[tuple[Item, Future[Result]], None, None]:
    """Yield each item with the future of `function(item)`, in order. The threads go on while the caller uses one.

    Each thread calls `start` first. With `waits`, closing the generator waits until they have ended.
    """
    pool = ThreadPoolExecutor(threads, "framedex", start)
    pending: deque[tuple[Item, Future[Result]]] = deque()
    try:
        for item in items:
            try:
                future = pool.submit(function, item)
            except RuntimeError as error:
                if "shutdown" not in str(error):
                    raise
                pool.shutdown()  # Pools take no work once the main thread has ended, but other threads may go on.
                future = Future()
                future.set_result(function(item))
            pending.append((item, future))
            if len(pending) > threads + 1:
                yield pending.popleft()
        while pending:
            yield pending.popleft()
    finally:
        for _, future in pending:  # Those already handed over may still be waited for.
            future.cancel()
        pool.shutdown(wait=waits)


@contextmanager
def before_exit() -> Iterator[None]:
    """Make an exiting Python wait for a daemon thread that is in this block, and end the thread there.

    Python would otherwise end it wherever it next takes the GIL, which aborts the process inside torch or OpenCV.
    """
    if not (thread := threading.current_thread()).daemon:
        yield
        return
    _open_calls[thread] = _open_calls.get(thread, 0) + 1
    try:
        if not _is_exiting.is_set():
            yield
        if _is_exiting.is_set():
            raise SystemExit
    finally:
        _open_calls[thread] -= not _is_exiting.is_set()  # Ending frees its batches, which is waited for too.


def each_before_exit(items: Generator[Item, None, None]) -> Generator[Item, None, None]:
    """Yield the items, which are never None, making each one under `before_exit`."""
    with closing(items):
        while True:
            with before_exit():
                if (item := next(items, None)) is None:
                    return
            yield item


@atexit.register
def _wait_for_daemon_threads() -> None:
    """A thread between two calls gets a moment too, since freeing its last batch also enters torch."""
    _is_exiting.set()
    start = time.monotonic()
    for reference in _open_calls.keyrefs():
        while (thread := reference()) and thread.is_alive():
            if time.monotonic() - start > (_LONGEST_CALL_S if _open_calls[thread] else _BETWEEN_CALLS_S):
                break
            time.sleep(0.005)
