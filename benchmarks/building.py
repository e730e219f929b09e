"""What building and packing an index cost."""

import os
import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import indexer
from benchmarks.data import Workspace
from benchmarks.measure import Figure, run_watched
from framedex.bench.measuring import decode_seconds


def build(workspace: Workspace, sequences: int = 1400) -> Iterator[Figure]:
    root = workspace.videos(sequences)
    yield from timed_build(f"{sequences * 2500:,} boxes", f"lasot:{root}", root.with_name(f"{root.name}.index"))


def timed_build(name: str, source: str, index: Path) -> Iterator[Figure]:
    """Build `index` afresh with the command."""
    shutil.rmtree(index, ignore_errors=True)
    before = os.times()
    seconds, megabytes = run_watched([sys.executable, "-m", "framedex", "build", index, source])
    after = os.times()
    processor_s = after.children_user + after.children_system - before.children_user - before.children_system
    yield Figure(f"building {name}", seconds, "s")
    yield Figure("  CPU time, all processes", processor_s, "s")
    yield Figure("  peak memory, all processes", megabytes, "MB")


def pack(workspace: Workspace) -> Iterator[Figure]:
    root, path = workspace.videos(5, 200), workspace.folder / "to-pack.index"
    costs = []
    for _ in range(5):
        shutil.rmtree(path, ignore_errors=True)
        loose = indexer.build(path, root)
        unit, start = decode_seconds(workspace.frames), time.process_time()
        packed = indexer.pack(loose, workers=1)
        costs.append((time.process_time() - start) / 1000 / unit)
    yield Figure("packing 1,000 frames", statistics.median(costs), "decodes per frame")
    files = sum((root / each).stat().st_size for each in packed.frames.collect()["path"])
    shards = sum(each.stat().st_size for each in (packed.generation / "packs").rglob("*.pack"))
    yield Figure("  the shards over their files", 100 * (shards / files - 1), "% larger")
