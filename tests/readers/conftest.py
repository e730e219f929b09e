from itertools import count

import pytest

import indexer


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data [é]"


@pytest.fixture
def build(tmp_path):
    """Index a bare path, so that every test also tests detection."""
    numbers = count()

    def build(path, format, splits=(), lists=None, **options):
        source = indexer.Source(path, lists=lists or {}, options=options)
        index = indexer.build(tmp_path / f"index{next(numbers)}", source, splits=splits, workers=1)
        assert index.datasets == [format]
        return index

    return build
