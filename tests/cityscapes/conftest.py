import pytest

import indexer


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data [é]"


@pytest.fixture
def build(tmp_path):
    return lambda path, **options: indexer.build(tmp_path / "index", indexer.Source(path, options=options), workers=1)
