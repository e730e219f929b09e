"""The units: decodes for speed, since times on shared machines drift, and megabytes for memory."""

import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from framedex.bench.measuring import decode_seconds

_ROUNDS = 5


class Figure(NamedTuple):
    name: str
    value: float
    unit: str


def in_decodes(pictures: Sequence[Path], work: Callable[[], int]) -> float:
    """The whole process's CPU time per item, where `work` returns how many it made. The median, after a warm-up."""
    work()
    costs = []
    for _ in range(_ROUNDS):
        unit, start = decode_seconds(pictures), time.process_time()
        items = work()
        costs.append((time.process_time() - start) / items / unit)
    return statistics.median(costs)


def run_watched(command: Sequence[str | Path]) -> tuple[float, float]:
    """Wall seconds, and the peak of the resident megabytes summed over the command's processes."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        time.sleep(0.1)
    if process.returncode:
        raise RuntimeError(f"{command} failed: {process.stderr.read().decode()}")
    return time.perf_counter() - start, peak / 1e6


def private_megabytes() -> float:
    """Resident memory without mapped files, which all processes share."""
    memory = psutil.Process().memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 1e6
