"""How mining's cost grows with the items, and how much its search misses."""

import resource
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

import indexer
from benchmarks.data import Workspace
from benchmarks.measure import Figure, run_watched
from indexer.mining.choosing import neighbours_of
from indexer.mining.exact import Exact, Vectors
from indexer.mining.search import TRACKS_PER_GROUP, Search, threads, track_numbers
from indexer.mining.store import KEY, Mined

_CLUSTERS, _QUERIES, _TASKS_SAMPLED = 100, 1000, 16


def mining(workspace: Workspace) -> Iterator[Figure]:
    small, large = (list(_whole_command(workspace, tracks)) for tracks in (1250, 12_500))
    yield from (*small, *large)
    yield Figure("CPU time for ten times the items", large[0].value / small[0].value, "times")


def mining_million(workspace: Workspace) -> Iterator[Figure]:
    yield from _whole_command(workspace, 62_500)


def mining_shapes(workspace: Workspace, count: int = 200_000) -> Iterator[Figure]:
    """The search alone, on one thread and a sample of its tasks."""
    workspace.folder.mkdir(parents=True, exist_ok=True)
    for name, (length, make) in _SHAPES.items():
        tracks, random = np.arange(count) // length, np.random.default_rng(0)
        np.save(path := workspace.folder / f"{name}.npy", make(tracks, random).astype(np.float32))
        vectors = Vectors(path, tracks)
        with threadpool_limits(1, "blas"):
            start = time.process_time()
            search = Search(vectors, [np.arange(count)], "cpu", threads(1))
            tasks, choosing = search.tasks(), time.process_time() - start
            tasks = [tasks[number] for number in random.permutation(len(tasks))[:_TASKS_SAMPLED]]
            found = np.concatenate([search(task)[0] for task in tasks])
            seconds = choosing + (time.process_time() - start - choosing) * count / len(found)
            rows = random.choice(len(found), _QUERIES, replace=False)
            truth, exact_seconds = _exact(vectors, np.concatenate([task.items for task in tasks])[rows])
        yield Figure(f"{name}: search, as a share of the exact one's time", seconds / exact_seconds, "")
        yield from _recalls(tracks[found[rows]], truth)


def _whole_command(workspace: Workspace, num_tracks: int) -> Iterator[Figure]:
    index = workspace.index(_write_table(workspace, num_tracks))
    boxes, file = index.boxes.select(KEY).collect(), workspace.folder / "embeddings.parquet"
    embeddings = _clustered(track_numbers(boxes), np.random.default_rng(0))
    boxes.with_columns(embedding=pl.Series(embeddings)).write_parquet(file)
    del embeddings
    before = _children_cpu_seconds()
    seconds, megabytes = run_watched([sys.executable, "-m", "framedex", "mine", index.path, "--embeddings", file])
    cpu_seconds, mined = _children_cpu_seconds() - before, Mined(index := indexer.open(index.path))
    tracks = track_numbers(mined.items())
    yield Figure(f"mining {len(tracks):,} embeddings", cpu_seconds, "s of CPU")
    yield Figure("  by the clock", seconds, "s")
    yield Figure("  peak memory, mapped files included", megabytes, "MB")
    queries = np.random.default_rng(1).choice(len(tracks), _QUERIES, replace=False)
    truth, exact_seconds = _exact(Vectors(index.generation / "mining/embeddings.npy", tracks), queries)
    yield Figure("  the exact search alone would take", exact_seconds, "s of CPU")
    yield from _recalls(tracks[mined.neighbours[queries]], truth)


def _write_table(workspace: Workspace, num_tracks: int) -> Path:
    """Videos of 50 tracks and 16 frames."""
    box, paths = pl.int_range(16 * num_tracks), [str(path) for path in (workspace.frames * 16)[:16]]
    rows = pl.select(sequence=pl.format("video-{}", box // 800), track=box // 16 % 50, frame=box % 16)
    rows = rows.with_columns(path=pl.col("frame").replace_strict(range(16), paths), x=40, y=30, w=200, h=100)
    rows.write_csv(path := workspace.folder / f"tracks-{num_tracks}.csv")
    return path


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _exact(vectors: Vectors, queries: np.ndarray) -> tuple[np.ndarray, float]:
    """The queries' nearest tracks, and the CPU seconds that all the items would take at this rate."""
    exact = Exact(vectors, np.arange(len(vectors.tracks)))
    with threadpool_limits(1, "blas"):
        start = time.process_time()
        found, _ = neighbours_of(vectors, exact, TRACKS_PER_GROUP, queries)
        return vectors.tracks[found], (time.process_time() - start) * len(vectors.tracks) / len(queries)


def _recalls(found: np.ndarray, truth: np.ndarray) -> Iterator[Figure]:
    for k in (10, TRACKS_PER_GROUP):
        share = np.mean(list(map(np.isin, truth[:, :k], found[:, :k])))
        yield Figure(f"  share found of the {k} nearest tracks", float(share), "")


def _clustered(tracks: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Tracks scatter around clusters as widely as the clusters lie apart, and frames closely around their track."""
    centres = random.standard_normal((_CLUSTERS, 128), np.float32)[random.integers(_CLUSTERS, size=tracks[-1] + 1)]
    centres += random.standard_normal(centres.shape, np.float32)
    return centres[tracks] + 0.3 * random.standard_normal((len(tracks), 128), np.float32)


def _categories(tracks: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Overlapping categories of very different sizes, each with its own axes, along which the spread falls off."""
    shares, spread = 1 / np.arange(1, 81), np.arange(1, 129) ** -0.6
    categories = random.choice(80, tracks[-1] + 1, p=shares / shares.sum())
    centres = random.standard_normal((len(categories), 128)) * spread / np.linalg.norm(spread)
    for category in range(80):
        own, axes = categories == category, np.linalg.qr(random.standard_normal((128, 128))).Q
        centres[own] = centres[own] @ axes + 0.06 * random.standard_normal(128)
    return centres[tracks]


def _drifting(tracks: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each track walks at random, and ends about as far from its start as its cluster's other tracks lie."""
    steps = random.standard_normal((len(tracks), 128))
    walks, firsts = steps.cumsum(axis=0), np.searchsorted(tracks, tracks)
    return _clustered(tracks, random) + (walks - walks[firsts]) * np.sqrt(2 / np.bincount(tracks).max())


def _unclustered(tracks: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return random.standard_normal((tracks[-1] + 1, 128))[tracks] + 0.3 * random.standard_normal((len(tracks), 128))


# Each has its items per track.
_SHAPES: dict[str, tuple[int, Callable[[np.ndarray, np.random.Generator], np.ndarray]]] = {
    "stills in clusters": (1, _clustered),
    "stills in categories": (1, _categories),
    "stills unclustered": (1, _unclustered),
    "tracks unclustered": (16, _unclustered),
    "drifting tracks": (30, _drifting),
    "long tracks": (300, _clustered),
    "long drifting tracks": (300, _drifting),
}
