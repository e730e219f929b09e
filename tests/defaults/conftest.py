import pytest

import indexer
from tests.datasets import write_lasot
from tests.test_command import framedex  # noqa: F401


@pytest.fixture
def root(tmp_path):
    return write_lasot(tmp_path / "lasot", {"cat-1": 6, "cat-2": 6, "dog-2": 6})


@pytest.fixture
def index(root, tmp_path):
    return indexer.build(tmp_path / "index", root)
