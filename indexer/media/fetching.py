"""Reading ahead from buckets. Native code cannot reach one, so it finds these `File`s unreadable and asks Python."""

import os
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar
from weakref import WeakKeyDictionary, finalize, ref

import numpy as np

from _framedex import File
from indexer import limits
from indexer.errors import UnreadableFile
from indexer.media import bucket
from indexer.media.effort import effort

Result = TypeVar("Result")
_Read = Callable[[int, bytes | None], Result]

_MOST_BYTES = limits.BYTES_PER_IMAGE * 2  # A pack's entry has a head besides its image.


@dataclass
class _Fetch:
    """An object or a span of one. `outcome` is set once it is queued, and `release` gives its bytes' budget back."""

    address: str
    span: tuple[int, int] | None
    outcome: Future[bytes] | None = None
    release: finalize | None = None


_fetches = WeakKeyDictionary[File, _Fetch]()


def note_address(file: File, address: str, offset: int, length: int) -> None:
    """Say where a file is stored in a bucket, for as long as it lives. The `length` of a whole object is -1."""
    _fetches[file] = _Fetch(address, None if length < 0 else (offset, length))


def are_any_in_buckets() -> bool:
    return bool(_fetches)


def take(file: File) -> bytes | None:
    """Return what was fetched for a file, or wait for it. With None the caller reads it, and so names any fault."""
    fetch = _fetches.pop(file, None)
    if fetch is None or fetch.outcome is None or fetch.outcome.cancel():
        return None
    start = time.perf_counter()
    try:
        data = fetch.outcome.result()  # A server's failure is raised, since its retries have been spent.
    except UnreadableFile:
        return None
    finally:
        effort.reading_s += time.perf_counter() - start
        if fetch.release:
            fetch.release()
    effort.bytes_read += len(data)
    return data


def with_fetched(read: _Read[Result], rows: np.ndarray, files: list[File | None]) -> _Read[Result]:
    """Return `read(row, stored)`, made to use what was fetched for the `files`, which are those of the `rows`."""
    if not _fetches:
        return read
    waiting = defaultdict[int, list[File]](list)
    for file, row in reversed(dict(zip(files, rows.ravel().tolist(), strict=True)).items()):
        waiting[row] += [file] if file else []
    return lambda row, stored: read(row, stored or (take(waiting[row].pop()) if waiting[row] else None))


class Fetchers:
    """Fetches files in their order, many at once. No request begins while `most_bytes` wait to be taken.

    As with the native `Readers`, whoever wants a file that no thread has begun reads it, and so never waits for one.
    """

    def __init__(self, most_threads: int, most_bytes: int) -> None:
        self._most_threads, self._most_bytes, self._process = most_threads, most_bytes, os.getpid()
        self._queue, self._lock = deque[ref[_Fetch]](), threading.RLock()  # A collection may release while it is held.
        self._has_work = threading.Condition(self._lock)
        self._threads = self._idle = self._held_bytes = self._latest_bytes = 0
        self._is_closed = False

    def add(self, files: Iterable[File | None]) -> None:
        """Queue those of the files that are in a bucket."""
        for fetch in (_fetches.get(file) for file in files if file) if _fetches else ():
            if fetch and not fetch.outcome:
                fetch.outcome = Future()
                self._queue.append(ref(fetch))
        with self._lock:
            self._wake()

    def close(self) -> None:
        """The threads end by themselves, so that a server that hangs cannot hang the caller."""
        if self._has_threads():
            with self._lock:
                self._is_closed = True
                self._has_work.notify_all()

    def _has_threads(self) -> bool:
        """A fork has none, and an exiting Python has stopped them. Either way one may hold the lock for good."""
        return self._process == os.getpid() and not sys.is_finalizing()

    def _can_fetch(self) -> bool:
        return bool(self._queue) and self._held_bytes < self._most_bytes

    def _wake(self) -> None:
        if self._is_closed or not self._can_fetch():
            return
        if self._idle:
            self._has_work.notify()
        elif self._threads < self._most_threads:
            try:
                threading.Thread(target=self._work, name="framedex fetch", daemon=True).start()
                self._threads, self._idle = self._threads + 1, self._idle + 1
            except RuntimeError:  # The process may have no more threads, so these have to do.
                self._most_threads = self._threads

    def _work(self) -> None:
        while self._fetch_next():
            pass

    def _fetch_next(self) -> bool:
        with self._lock:
            self._has_work.wait_for(lambda: self._is_closed or self._can_fetch())
            if self._is_closed:
                return False
            fetch = self._queue.popleft()()
            if not (fetch and fetch.outcome and fetch.outcome.set_running_or_notify_cancel()):
                return True
            self._idle -= 1
            self._hold(size := fetch.span[1] if fetch.span else self._latest_bytes)  # This wakes the next thread.
        try:
            data = bucket.read(fetch.address, limit=_MOST_BYTES, span=fetch.span)
        except BaseException as error:  # Whoever takes the file gets it, even a panic in obstore.
            fetch.outcome.set_exception(error.with_traceback(None))
            data = None
        with self._lock:
            self._idle, self._latest_bytes = self._idle + 1, len(data or b"")
            self._hold(self._latest_bytes - size)
        if data is not None:
            fetch.release = finalize(fetch, self._hold, -len(data))  # It also runs if the file is never taken.
            fetch.release.atexit = False
            fetch.outcome.set_result(data)
        return True

    def _hold(self, size: int) -> None:
        if self._has_threads():
            with self._lock:
                self._held_bytes += size
                self._wake()
