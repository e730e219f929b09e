"""How much of its speed a loader keeps when every request takes 10 ms."""

import ctypes
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import indexer
import loader
from benchmarks.data import Workspace
from benchmarks.measure import Figure

_DELAY_US, _ROUNDS, _SAMPLES = 10_000, 5, 2048


def with_slow_disk(folder: Path) -> dict[str, str]:
    """Compile `slow_disk.c` into `folder`, and return the environment of a process that has it."""
    library, source = folder / "slow_disk.so", Path(__file__).with_suffix(".c")
    subprocess.run([os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    return os.environ | {"LD_PRELOAD": str(library)}


def disk_variable(name: str) -> ctypes.c_long:
    """Return one of the variables of `slow_disk.c`, in a process that has it."""
    return ctypes.c_long.in_dll(ctypes.CDLL(None), name)


def slow_disk(workspace: Workspace) -> Iterator[Figure]:
    for storage, index in (("loose", workspace.index(workspace.videos())), ("packed", workspace.packed())):
        command, root = [sys.executable, "-m", "benchmarks.slow_disk", index.path], Path(__file__).parents[1]
        said = subprocess.check_output(command, cwd=root, env=with_slow_disk(workspace.folder))
        warm, share = map(float, said.split())
        yield Figure(f"ostrack, {storage}, from a warm cache", warm, "pairs a second")
        yield Figure("  at 10 ms a request", 100 * share, "% of that")


def _rate(batches: loader.Loader, delay_us: int) -> float:
    """Return the samples a second of a whole epoch, with its start."""
    disk_variable("delay_us").value, start = delay_us, time.perf_counter()
    return sum(len(batch["sample"]) for batch in batches) / (time.perf_counter() - start)


def _print_rates(path: str) -> None:
    batches = loader.Loader(indexer.open(path), loader.recipes.ostrack(), batch_size=8, samples=_SAMPLES)
    _rate(batches, 0)
    rates = [(_rate(batches, 0), _rate(batches, _DELAY_US)) for _ in range(_ROUNDS)]
    print(statistics.median(warm for warm, _ in rates), statistics.median(slow / warm for warm, slow in rates))


if __name__ == "__main__":
    _print_rates(sys.argv[1])
