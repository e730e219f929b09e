"""What the client adds to a sample's cost, in both processes together."""

import runpy
import time
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout

import psutil

import indexer
import loader
from benchmarks.data import Workspace
from benchmarks.measure import Figure
from framedex.commands.client import client as write_client

_ROUNDS, _SAMPLES = 20, 256


def pairs(index: str, batch_size: int) -> loader.Loader:
    recipe = loader.recipes.ostrack(normalize=False)
    return loader.Loader(indexer.open(index), recipe, batch_size=batch_size, samples=_SAMPLES, workers=2)


def client(workspace: Workspace) -> Iterator[Figure]:
    """The loader alone and the client take turns on the same short epochs, so that a machine's drift affects both."""
    with redirect_stdout(None):
        write_client(workspace.folder)
    batches_in_child = runpy.run_path(str(workspace.folder / "framedex_client.py"))["Batches"]
    for storage, index in (("loose", workspace.index(workspace.videos())), ("packed", workspace.packed())):
        for batch_size in (8, 32):
            alone = pairs(str(index.path), batch_size)
            with batches_in_child(f"{__file__}:pairs", index=index.path, batch_size=batch_size) as piped:
                rounds = [(_cpu_seconds(alone), _cpu_seconds(piped)) for _ in range(1 + _ROUNDS)]
            own, both = map(sum, zip(*rounds[1:], strict=True))  # The first round is a warm-up.
            name = f"uint8 ostrack, {storage}, in batches of {batch_size}"
            yield Figure(name, own / _ROUNDS / _SAMPLES * 1e3, "ms per sample")
            yield Figure("  the client adds", 100 * (both / own - 1), "%")


def _cpu_seconds(batches: Iterable[object]) -> float:
    children = psutil.Process().children()

    def used() -> float:
        return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)

    start = used()
    for _ in batches:
        pass
    return used() - start
