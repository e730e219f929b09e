"""How well worker threads scale, and how long a sample holds the GIL."""

import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import indexer
import loader
from benchmarks.cases import Case, headline_cases, other_cases
from benchmarks.data import Workspace
from benchmarks.measure import Figure
from loader.recipe import Recipe

_BATCH_SIZE = 8
_ROUNDS, _ROUND_S = 7, 2
_WATCHED_S, _LOOKS_PER_S = 20, 1000


def threads(workspace: Workspace) -> Iterator[Figure]:
    return _figures(headline_cases(workspace), workspace)


def other_threads(workspace: Workspace) -> Iterator[Figure]:
    return _figures(other_cases(workspace), workspace)


def _figures(cases: Iterable[Case], workspace: Workspace) -> Iterator[Figure]:
    for case in cases:
        samples = _samples_per_round(case)
        gains = [_seconds(case, samples, workers=1) / _seconds(case, samples, workers=2) for _ in range(_ROUNDS)]
        yield Figure(f"{case.name}: two workers over one", statistics.median(gains), "times")
        yield Figure("  holding the GIL", 100 * _gil_share(case, workspace.folder), "% of its time")


def _samples_per_round(case: Case) -> int:
    """An even number of batches, and at least eight."""
    pair = 2 * _BATCH_SIZE
    return pair * max(round(_ROUND_S / _seconds(case, 4 * pair, workers=1) * 4), 4)


def _seconds(case: Case, samples: int, workers: int) -> float:
    """For a whole epoch, so that no batch is made beforehand or left over. One before it faults the memory in."""
    batches = loader.Loader(case.index, case.recipe, batch_size=_BATCH_SIZE, samples=samples, workers=workers)
    for _ in batches:
        pass
    start = time.perf_counter()
    for _ in batches:
        pass
    return time.perf_counter() - start


def _gil_share(case: Case, folder: Path) -> float:
    """py-spy looks at a process with one worker, without stopping it, and counts how often the GIL is held."""
    command, pipes = [sys.executable, "-m", "benchmarks.threads"], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as process:
        try:
            with closing(process.stdin):
                pickle.dump((case.index.path, case.recipe), process.stdin)
            process.stdout.readline()
            options = f"--gil --idle --nonblocking --format raw --rate {_LOOKS_PER_S} --duration {_WATCHED_S} --pid"
            spy = [Path(sys.executable).with_name("py-spy"), "record", "--output", folder / "gil.txt"]
            report = subprocess.run([*spy, *options.split(), str(process.pid)], check=True, capture_output=True)
            if process.poll() is not None:
                raise RuntimeError(f"{case.name} stopped loading while it was watched")
        finally:
            process.kill()
    # A look fails when the stack changes under it, which also takes the GIL.
    held, failed = (int(report.stdout.split(word)[1].split()[0]) for word in (b"Samples:", b"Errors:"))
    return (held + failed) / (_LOOKS_PER_S * _WATCHED_S)


def _load_for_ever(path: Path, recipe: Recipe) -> None:
    batches = iter(loader.Loader(indexer.open(path), recipe, batch_size=_BATCH_SIZE, samples=2**40, workers=1))
    for _ in islice(batches, 6):
        pass
    print("running", flush=True)
    for _ in batches:
        pass


if __name__ == "__main__":
    _load_for_ever(*pickle.load(sys.stdin.buffer))
