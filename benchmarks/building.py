"""What building an index costs."""

import shutil
import sys
from collections.abc import Iterator

from benchmarks.data import Workspace
from benchmarks.measure import Figure, run_watched


def build(workspace: Workspace, sequences: int = 1400) -> Iterator[Figure]:
    root = workspace.videos(sequences)
    index = root.with_name(f"{root.name}.index")
    shutil.rmtree(index, ignore_errors=True)
    seconds, megabytes = run_watched([sys.executable, "-m", "framedex", "build", index, f"lasot:{root}"])
    yield Figure(f"building {sequences * 2500:,} boxes", seconds, "s")
    yield Figure("  peak memory, all processes", megabytes, "MB")
