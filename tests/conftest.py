import os
from pathlib import Path

import pytest
from hypothesis import settings

import indexer
from indexer.synthetic import write_demo

if "PYTEST_XDIST_WORKER" in os.environ:  # Each core has a worker already, so torch's own threads would only spin.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real():
    """The folder of pieces of real datasets, which cannot be shipped with the project."""
    folder = Path(os.environ.get("FRAMEDEX_REAL_DATA", Path(__file__).parents[2] / "shared/real"))
    if not folder.is_dir():
        pytest.skip(f"no real data at {folder}; set FRAMEDEX_REAL_DATA")
    return folder


@pytest.fixture(scope="session")
def everything(tmp_path_factory):
    """An index that has something for each recipe. Do not change it."""
    from tests.loading.test_every_recipe import build  # It imports torch, which the indexer's tests do without.

    return build(tmp_path_factory.mktemp("everything"))


@pytest.fixture(scope="session")
def demo_index(tmp_path_factory):
    """The path of an index of the demo data. Copy it before changing it. Its users share the xdist group "demo"."""
    folder = tmp_path_factory.mktemp("demo")
    return indexer.build(folder / "index", write_demo(folder / "data"), workers=1).path
