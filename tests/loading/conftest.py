import pytest

import indexer
import loader
from tests.datasets import write_got10k, write_lasot


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    """Two datasets of different sizes and shapes, with held-out sequences in both."""
    folder = tmp_path_factory.mktemp("data")
    sequences = {"cat-1": "####..####", "cat-10": 6, "dog-1": 30, "dog-2": 5}
    write_lasot(folder / "lasot", sequences, test=["dog-2"])
    write_got10k(folder / "got", {"GOT-10k_Train_000001": "##+.#", "GOT-10k_Train_000002": 4}, size=(48, 80))
    write_got10k(folder / "got", {"GOT-10k_Val_000001": 3}, split="val")
    return indexer.build(folder / "index", [folder / "lasot", folder / "got"])


@pytest.fixture
def small():
    """Siam R-CNN at a size that keeps tests quick."""
    return loader.recipes.siam_rcnn(short_edge=(96, 160), max_size=224)
