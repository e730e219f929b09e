"""Noticing, without holding up the first batch, that a dataset's annotations have changed since its build."""

import os
import threading
from concurrent.futures import Future
from functools import partial

from indexer import Index
from indexer.building.freshness import require_current_labels
from indexer.forks import without_hanging
from loader.running.threads import before_exit


class LabelWatch:
    """Compares the annotation files with those that the build read, once, on a thread of its own."""

    def __init__(self, index: Index, datasets: list[str]) -> None:
        self._index, self._datasets = index, datasets
        self._start()

    def __reduce__(self) -> tuple[type, tuple[Index, list[str]]]:
        return LabelWatch, (self._index, self._datasets)

    def check(self, wait: bool) -> None:
        """Raise if the annotations have changed. Unless it may `wait`, only if that is known already."""
        if not self._outcome.done() and self._process != os.getpid():  # A fork has no copy of the thread.
            self._start()
        if wait or self._outcome.done():
            self._outcome.result()

    def _start(self) -> None:
        self._outcome, self._process = Future[None](), os.getpid()
        threading.Thread(target=self._compare, name="label watch").start()

    @before_exit()
    def _compare(self) -> None:
        try:
            without_hanging(
                partial(require_current_labels, self._index, self._datasets, threading.main_thread().is_alive)
            )
        except BaseException as error:  # Whoever asks next gets it.
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result(None)
