"""How fast a packed index loads from a real S3 server on loopback, and how many requests a sample takes."""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import indexer
import loader
from benchmarks.data import Workspace
from benchmarks.measure import Figure
from benchmarks.s3_server import BUCKET, NO_WEED, WEED, s3_server
from indexer.media import bucket_client

_DELAY_S, _ROUNDS, _SAMPLES = 0.03, 3, 1024


def bucket(workspace: Workspace) -> Iterator[Figure]:
    if not WEED:
        print(f"bucket is left out, with {NO_WEED}")
        return
    local = workspace.packed()
    with (
        tempfile.TemporaryDirectory() as scratch,
        s3_server(Path(scratch)) as environment,
        patch.dict(os.environ, environment, XDG_CACHE_HOME=scratch),
    ):
        uploaded = indexer.copy(local, f"{BUCKET}/index")
        rounds = [(_epoch(local), _epoch(uploaded), _epoch(uploaded, _DELAY_S)) for _ in range(_ROUNDS)]
    rate = statistics.median(near[0] for _, near, _ in rounds)
    yield Figure("ostrack, packed, from S3 on loopback", rate, "pairs a second")
    yield Figure("  of the rate from disk", statistics.median(100 * near[0] / disk[0] for disk, near, _ in rounds), "%")
    share = statistics.median(100 * far[0] / near[0] for _, near, far in rounds)
    yield Figure(f"  with {_DELAY_S * 1e3:.0f} ms more for each request", share, "% of loopback")
    yield Figure("  requests", statistics.median(near[1] for _, near, _ in rounds), "a pair")
    yield Figure("  CPU time", statistics.median(near[2] / disk[2] for disk, near, _ in rounds), "times that from disk")


def _epoch(index: indexer.Index, delay_s: float = 0) -> tuple[float, float, float]:
    """Return the samples a second of a whole epoch, and the requests and this process's CPU seconds for each."""
    batches, keys = loader.Loader(index, loader.recipes.ostrack(), batch_size=8, samples=_SAMPLES), []

    def counted(name: str, operation: str, key: str, **arguments: Any) -> Any:
        keys.append(key)
        if delay_s:
            time.sleep(delay_s)
        return bucket_client.request(name, operation, key, **arguments)

    with patch("indexer.media.bucket.request", counted):
        start, cpu_start = time.perf_counter(), time.process_time()
        samples = sum(len(batch["sample"]) for batch in batches)
        seconds, cpu_s = time.perf_counter() - start, time.process_time() - cpu_start
    return samples / seconds, len(keys) / samples, cpu_s / samples
