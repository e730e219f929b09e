import threading

import pytest

import indexer
from loader.batches import Memory
from loader.running import devices
from loader.targets import anchor_grid, anchor_runs, constants, steps
from tests.datasets import write_lasot
from tests.gpu.stand_in import Card, Routing

CACHES = [devices._side_stream, constants.constant, anchor_runs.Rows.of, anchor_grid._tables, steps._row_constants]


def join_workers():
    """A loop that ends does not wait for its threads."""
    for thread in threading.enumerate():
        if thread.name.startswith("framedex"):
            thread.join(30)


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    return indexer.build(folder / "index", write_lasot(folder / "lasot", {"cat-1": 24, "dog-1": 24}))


@pytest.fixture
def card(monkeypatch):
    """The stand-in, in place of torch.cuda. It hears of every array that a pool lends."""
    card, lend = Card(), Memory.array

    def watched(memory, shape, dtype):
        array = lend(memory, shape, dtype)
        card.reuse(array.ctypes.data, array.nbytes)
        return array

    card.install(monkeypatch)
    monkeypatch.setattr(Memory, "array", watched)
    for cache in CACHES:
        cache.cache_clear()
    with Routing(card):
        yield card
    for cache in CACHES:
        cache.cache_clear()
