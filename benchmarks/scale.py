"""Building and loading at 2 and 20 million boxes."""

import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import polars as pl

import indexer
import loader
from benchmarks.building import build
from benchmarks.data import Workspace
from benchmarks.measure import Figure, private_megabytes
from benchmarks.recipes import planning_cost

_SETTLING_S = 2  # Polars hands freed memory back to the system after a moment.
_LOOK_EVERY_S = 0.005
_FILTERS = {
    "no filter": None,
    "a filter": (pl.col("x2") - pl.col("x1") >= 64) & (pl.col("category") == "thing"),
}


def scale(workspace: Workspace) -> Iterator[Figure]:
    for sequences in (800, 8000):
        yield from build(workspace, sequences)
        index = workspace.index(workspace.videos(sequences))
        yield Figure("  planning a dimp sample", planning_cost(workspace.frames, index), "decodes")
        for name in _FILTERS:
            command = [sys.executable, "-m", "benchmarks.scale", index.path, name]  # A fresh process, as a rank is.
            seconds, peak, settled = map(float, subprocess.check_output(command, cwd=Path(__file__).parents[1]).split())
            yield Figure(f"  from opening to the first batch, with {name}", seconds, "s")
            yield Figure("    a rank's private memory for metadata, at its peak", peak, "MB")
            yield Figure(f"    and {_SETTLING_S} s later", settled, "MB")


def _start_a_rank(path: str, where: pl.Expr | None) -> None:
    before, start = private_megabytes(), time.perf_counter()
    with ThreadPoolExecutor(1) as thread:
        making, peak = thread.submit(_planned_loader, path, where), 0.0
        while not wait([making], _LOOK_EVERY_S).done:
            peak = max(peak, private_megabytes() - before)
    batches, peak = making.result(), max(peak, private_megabytes() - before)
    time.sleep(_SETTLING_S)
    settled = private_megabytes() - before
    next(iter(batches))
    print(time.perf_counter() - start - _SETTLING_S, peak, settled)


def _planned_loader(path: str, where: pl.Expr | None) -> loader.Loader:
    batches = loader.Loader(indexer.open(path), loader.recipes.dimp(), batch_size=8, samples=2**20, where=where)
    batches.plan(1024)
    return batches


if __name__ == "__main__":
    _start_a_rank(sys.argv[1], _FILTERS[sys.argv[2]])
