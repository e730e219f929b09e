"""What mining costs, and how much Annoy misses."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import indexer
from benchmarks.data import Workspace
from benchmarks.measure import Figure, run_watched
from indexer.mining.search import TRACKS_PER_GROUP, Search, track_numbers
from indexer.mining.store import KEY, TRACK, Mined

_CLUSTERS, _QUERIES = 100, 100


def mining(workspace: Workspace, tracks: int = 12_500) -> Iterator[Figure]:
    index = workspace.index(workspace.videos(tracks, length=24))
    file = _write_embeddings(index, workspace.folder / "embeddings.parquet")
    seconds, megabytes = run_watched([sys.executable, "-m", "framedex", "mine", index.path, "--embeddings", file])
    index = indexer.open(index.path)
    mined = Mined(index)
    items = mined.items()
    yield Figure(f"mining {len(items):,} embeddings", seconds, "s")
    yield Figure("  peak memory, mapped files included", megabytes, "MB")

    queries = np.random.default_rng(0).choice(len(items), _QUERIES, replace=False).tolist()
    for k in (10, 100, TRACKS_PER_GROUP):
        yield Figure(f"  Annoy's recall of the {k} nearest tracks", _recall(index, mined, items, queries, k), "")

    forest, search = mined.forest(), Search(index, items, mined.embeddings, "cpu")
    batch, start = next(search.batches(0)), time.process_time()
    search.rows(batch)
    yield Figure("  a row of neighbours, by exact search", (time.process_time() - start) / batch.stop * 1e3, "ms")
    numbers, start = track_numbers(items), time.process_time()
    reached = [len(set(numbers[forest.nearest(item, 16 * TRACKS_PER_GROUP)[0]])) for item in queries]
    name = f"  by Annoy, reaching {np.mean(reached):.0f} tracks"
    yield Figure(name, (time.process_time() - start) / _QUERIES * 1e3, "ms")


def _write_embeddings(index: indexer.Index, path: Path) -> Path:
    """Tracks scatter around clusters as widely as the clusters lie apart, and frames closely around their track."""
    boxes, random = index.boxes.select(KEY).collect(), np.random.default_rng(0)
    numbers = track_numbers(boxes)
    centres = random.standard_normal((_CLUSTERS, 128), np.float32)[random.integers(_CLUSTERS, size=numbers[-1] + 1)]
    centres += random.standard_normal(centres.shape, np.float32)
    embeddings = centres[numbers] + 0.3 * random.standard_normal((len(boxes), 128), np.float32)
    boxes.with_columns(embedding=pl.Series(embeddings)).write_parquet(path)
    return path


def _recall(index: indexer.Index, mined: Mined, items: pl.DataFrame, queries: list[int], k: int) -> float:
    """The share of the stored, exact neighbours' tracks that `index.neighbours` finds."""
    hits = 0
    for item in queries:
        found = index.neighbours(*items.select(KEY).row(item), k)
        hits += len(found.join(items[mined.neighbours[item, :k]], on=TRACK, how="semi"))
    return hits / (k * len(queries))
