import runpy
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

import indexer
from framedex.cli import main
from tests.client import making
from tests.datasets import write_lasot


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return indexer.build(folder / "index", write_lasot(folder / "lasot", {"cat-1": 20, "dog-1": 20}), workers=1).path


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """The file that the command writes, as a module."""
    folder = tmp_path_factory.mktemp("client")
    with pytest.raises(SystemExit, match="0"):
        main(["client", str(folder)])
    return SimpleNamespace(folder=folder, **runpy.run_path(str(Path(folder, "framedex_client.py"))))


@pytest.fixture
def batches_of(client, index):
    """Makes `Batches` of a function in making.py, and closes them after the test."""
    with ExitStack() as stack:
        yield lambda name, **more: stack.enter_context(client.Batches(f"{making.__file__}:{name}", index=index, **more))
