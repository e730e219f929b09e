import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real():
    """The folder of pieces of real datasets, which cannot be shipped with the project."""
    folder = Path(os.environ.get("FRAMEDEX_REAL_DATA", Path(__file__).parents[2] / "shared/real"))
    if not folder.is_dir():
        pytest.skip(f"no real data at {folder}; set FRAMEDEX_REAL_DATA")
    return folder
