"""Where a loader's time goes."""

import operator
import time
from dataclasses import dataclass
from typing import Self

import _framedex
from indexer.media.effort import effort


@dataclass(frozen=True)
class Counters:
    """Totals over the batches handed over, and any made together with them.

    Subtract two readings for the time between them.
    Seconds are by the clock and summed over threads, so with several workers they exceed the time that passed.
    `device_s` is uploading, normalising and targets. `waiting_s` is how long the training loop waited for batches.
    """

    samples: int = 0
    planning_s: float = 0.0
    reading_s: float = 0.0
    decoding_s: float = 0.0
    transforming_s: float = 0.0
    device_s: float = 0.0
    waiting_s: float = 0.0
    bytes_read: int = 0
    files_opened: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def __sub__(self, other: Self) -> Self:
        return type(self)(**{name: value - getattr(other, name) for name, value in vars(self).items()})


class Stopwatch:
    """Measures the current thread from now on."""

    def __init__(self) -> None:
        self._start, self._before = time.perf_counter(), _thread_effort()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def as_planning(self) -> Counters:
        """Return all the time so far as planning, which opens a pack's shards and reads none."""
        return Counters(planning_s=self.seconds, files_opened=self.as_loading().files_opened)

    def as_loading(self) -> Counters:
        """Return the time so far. Whatever was not reading or decoding counts as transforming."""
        reading_s, decoding_s, bytes_read, files_opened = map(operator.sub, _thread_effort(), self._before)
        return Counters(
            reading_s=reading_s,
            decoding_s=decoding_s,
            transforming_s=self.seconds - reading_s - decoding_s,
            bytes_read=bytes_read,
            files_opened=files_opened,
        )


def _thread_effort() -> tuple[float, ...]:
    in_python = effort.reading_s, effort.decoding_s, effort.bytes_read, effort.files_opened
    return tuple(map(operator.add, in_python, _framedex.effort()))
