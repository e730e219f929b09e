"""How well worker threads scale, and how long a sample holds the GIL."""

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

_ROUNDS, _ROUND_S = 5, 1.5
_WATCHED_S, _LOOKS_PER_S = 10, 200


def threads(workspace: Workspace) -> Iterator[Figure]:
    for storage, index in (("loose", workspace.index(workspace.videos())), ("packed", workspace.packed())):
        for name in ("siam_rcnn", "dimp", "ostrack"):
            gains = [_rate(index, name, workers=2) / _rate(index, name, workers=1) for _ in range(_ROUNDS)]
            yield Figure(f"{name}, {storage}: two workers over one", statistics.median(gains), "times")
            yield Figure("  holding the GIL", 100 * _gil_share(index, name, workspace.folder), "% of its time")


def _batches(index: indexer.Index, name: str, workers: int) -> Iterator[dict]:
    """Endless, and past its start."""
    batches = iter(loader.Loader(index, getattr(loader.recipes, name)(), batch_size=8, samples=2**40, workers=workers))
    for _ in range(6):
        next(batches)
    return batches


def _rate(index: indexer.Index, name: str, workers: int) -> float:
    batches, start = _batches(index, name, workers), time.perf_counter()
    count = next(count for count, _ in enumerate(batches, 1) if time.perf_counter() - start > _ROUND_S)
    return count / (time.perf_counter() - start)


def _gil_share(index: indexer.Index, name: str, folder: Path) -> float:
    """py-spy looks at a process with one worker, without stopping it, and counts how often the GIL is held."""
    command = [sys.executable, "-m", "benchmarks.threads", index.path, name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]) as process:
        try:
            process.stdout.readline()
            options = f"--gil --nonblocking --format raw --rate {_LOOKS_PER_S} --duration {_WATCHED_S} --pid"
            spy = [Path(sys.executable).with_name("py-spy"), "record", "--output", folder / "gil.txt"]
            report = subprocess.run([*spy, *options.split(), str(process.pid)], check=True, capture_output=True)
        finally:
            process.kill()
    # A look fails when the stack changes under it, which also takes the GIL.
    held, failed = (int(report.stdout.split(word)[1].split()[0]) for word in (b"Samples:", b"Errors:"))
    return (held + failed) / (_LOOKS_PER_S * _WATCHED_S)


if __name__ == "__main__":
    endless = _batches(indexer.open(sys.argv[1]), sys.argv[2], workers=1)
    print("running", flush=True)
    for _ in endless:
        pass
