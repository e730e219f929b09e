"""Errors in place of hangs in a forked process. A fork copies Polars' thread pool without its threads."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from types import FrameType
from typing import Any, TypeVar

from indexer.errors import FramedexError

Result = TypeVar("Result")

_THREADS = Path("/proc/self/task")
_POOL_THREAD = re.compile(r"polars-\d|async-executor")
_WATCHED = "watched for Polars"
_STUCK_S, _IDLE_CPU_S = 0.5, 0.01
_USE_SPAWN = (
    "Polars would wait forever here, because this process was forked from one that had run Polars. Use spawn, as in "
    'DataLoader(..., multiprocessing_context="spawn"), or do this work before the fork.'
)

_pool_has_started = _pool_is_lost = False


def require_working_polars() -> None:
    """Raise in a process where a query would hang. Under `without_hanging`, only a query that does hang raises."""
    if _pool_is_lost and threading.current_thread().name != _WATCHED:
        raise FramedexError(_USE_SPAWN)


def without_hanging(work: Callable[[], Result]) -> Result:
    """Return `work()`, which may or may not need Polars' threads, or raise if it waits for those that a fork lost.

    Nothing can interrupt such a wait, so in a forked process the work runs on a thread that can be left behind.
    """
    if not _pool_is_lost or threading.current_thread().name == _WATCHED:
        return work()
    (thread, tasks), outcome, before, cpu_s = _watched_thread(os.getpid()), Future[Result](), None, 0.0
    tasks.put((work, outcome))
    while not wait([outcome], _STUCK_S).done:
        call = _call_in_polars(thread)
        if call is not None and call is before and time.process_time() - cpu_s < _IDLE_CPU_S:
            raise FramedexError(_USE_SPAWN)
        before, cpu_s = call, time.process_time()
    return outcome.result()


@cache
def _watched_thread(process: int) -> tuple[threading.Thread, SimpleQueue[tuple[Callable[[], Any], Future[Any]]]]:
    tasks = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]()

    def serve() -> None:
        for work, outcome in iter(tasks.get, None):
            try:
                outcome.set_result(work())
            except BaseException as error:  # The caller gets it.
                outcome.set_exception(error)

    thread = threading.Thread(target=serve, name=_WATCHED, daemon=True)
    thread.start()
    return thread, tasks


def _call_in_polars(thread: threading.Thread) -> FrameType | None:
    frame = sys._current_frames()[thread.ident or 0]
    return frame if frame.f_globals.get("__name__", "").partition(".")[0] == "polars" else None


def _before_fork() -> None:
    """Polars does not say whether its pool has started. Where threads cannot be listed, assume that it has."""
    global _pool_has_started
    _pool_has_started |= not _THREADS.is_dir()
    for name in () if _pool_has_started else _THREADS.glob("*/comm"):
        with suppress(OSError):  # The thread has just ended.
            _pool_has_started |= bool(_POOL_THREAD.match(name.read_text(errors="replace")))


def _after_fork() -> None:
    global _pool_is_lost
    _pool_is_lost = _pool_has_started


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
