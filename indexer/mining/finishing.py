"""From items and their embeddings to a published mining."""

import hashlib
from collections.abc import Iterable

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from indexer.errors import FramedexError
from indexer.index import Index
from indexer.mining.exact import Vectors
from indexer.mining.forest import DIMENSION
from indexer.mining.publishing import Embedded, Features, write_mining
from indexer.mining.search import Search, group_members, threads, track_numbers
from indexer.mining.store import BOX, KEY, KEY_TYPES, TRACK
from indexer.mining.work import Work, resumable
from indexer.parallel import worker_count
from indexer.pool import Pool
from indexer.progress import progress_bar

_ROWS_AT_ONCE = 2**14


def publish(
    index: Index,
    items: pl.DataFrame,
    embeddings: np.ndarray,
    features: Features | None = None,
    *,
    source: str,
    flags: Iterable[str] = (),
    device: str = "cpu",
    progress: bool = False,
) -> Index:
    """Reduce `embeddings` (N, D), find the neighbours, grow the Annoy index and publish it all.

    `items` has dataset, sequence, track and frame, with each track's rows together and in frame order. Without x1,
    y1, x2 and y2 it gets the index's boxes. The arrays may be memory maps. `source` says what made the embeddings.
    """
    with resumable(index, identify(index, items)) as work:
        return finish(
            index, work, items, embeddings, features, source=source, flags=flags, device=device, progress=progress
        )


def identify(index: Index, items: pl.DataFrame) -> str:
    """Return a digest of these items and of the tables that they come from."""
    digests = [index.manifest[name].digest for name in items["dataset"].unique().sort()]
    return hashlib.sha256((items.select(KEY).write_csv() + "".join(digests)).encode()).hexdigest()


def finish(
    index: Index,
    work: Work,
    items: pl.DataFrame,
    embeddings: np.ndarray,
    features: Features | None,
    *,
    source: str,
    flags: Iterable[str] = (),
    device: str,
    workers: int | None = None,
    cluster: Pool | None = None,
    progress: bool,
    embedded: Embedded | None = None,
) -> Index:
    """Do the same as `publish`, in a work folder that is already open. A `cluster` runs a search on CPUs."""
    items = _with_boxes(index, items)
    _check_order(items)
    digest = hashlib.sha256(np.ascontiguousarray(embeddings).data)
    (reduced,) = work.arrays("reduce", reduced=((len(items), DIMENSION), np.float32))
    _reduce(embeddings, reduced, items, source)
    reduced.flush()  # A cluster's workers read the file.
    vectors, pool = Vectors(reduced.filename, track_numbers(items)), threads(worker_count(workers))
    with threadpool_limits(1, "blas"):  # The workers fill the cores, and round alike however many they are.
        search = Search(vectors, group_members(index, items), device, pool)
        pool = (cluster or pool) if device == "cpu" else threads(1)
        neighbours, distances = _fill_table(search, work, digest.digest(), len(items), pool, progress)
    del search
    with progress_bar("Annoy index", 1, progress) as advance:
        mined = write_mining(
            index, items, reduced, neighbours, distances, features, source=source, flags=flags, embedded=embedded
        )
        advance(1)
    return mined


def _fill_table(
    search: Search, work: Work, embeddings_digest: bytes, count: int, pool: Pool, progress: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Do the tasks that are left, and return the neighbours and their distances."""
    tasks, digest = search.tasks(), hashlib.sha256(embeddings_digest)
    for task in tasks:
        digest.update(task.items.tobytes() + b";")
    work.forget_unless("search", digest.hexdigest())
    shape = count, search.width
    neighbours, distances = work.arrays("search", neighbours=(shape, np.int32), distances=(shape, np.float32))
    first = work.done.get("search", 0)
    with progress_bar("neighbours", len(tasks), progress) as advance:
        advance(first)
        for number, result in enumerate(pool.map(search, tasks[first:]), first):
            cells = tasks[number].items, search.columns[tasks[number].group]
            neighbours[cells], distances[cells] = result
            work.reach("search", number + 1)
            advance(1)
    work.save()
    return neighbours, distances


def _with_boxes(index: Index, items: pl.DataFrame) -> pl.DataFrame:
    if set(BOX) <= set(items.columns):
        return items
    keys = items.lazy().select(KEY).cast(KEY_TYPES)
    items = keys.join(index.boxes.select(*KEY, *BOX), on=KEY, how="left", maintain_order="left").collect()
    if len(unknown := items.filter(pl.col("x1").is_null())):
        raise FramedexError(f"{index.path} has no box for {unknown.select(KEY).row(0, named=True)}. Leave it out.")
    return items


def _check_order(items: pl.DataFrame) -> None:
    tracks = track_numbers(items)
    rising = (np.diff(tracks) > 0) | (np.diff(items["frame"].to_numpy()) > 0)
    if tracks[-1] + 1 != items.n_unique(TRACK) or not rising.all():
        raise ValueError("each track's items must be together and in frame order, without repeats")


def _reduce(embeddings: np.ndarray, out: np.ndarray, items: pl.DataFrame, source: str) -> None:
    """Fill the zeros `out` (N, 128) with the principal components of longer embeddings, or with shorter ones."""
    count, size = embeddings.shape
    parts = [embeddings[start : start + _ROWS_AT_ONCE] for start in range(0, count, _ROWS_AT_ONCE)]
    finite = np.concatenate([np.isfinite(part).all(axis=1) for part in parts])
    if not finite.all():
        item = items.select(KEY).row(int(finite.argmin()), named=True)
        raise FramedexError(f"{source} gives NaN or infinity for {item}. Every embedding must be finite.")
    if size <= DIMENSION:
        out[:, :size] = embeddings
        return
    mean, scatter = np.asarray(embeddings.mean(axis=0, dtype=np.float64)), np.zeros((size, size))
    for part in parts:
        centred = part - mean
        scatter += centred.T @ centred
    axes = np.linalg.eigh(scatter).eigenvectors[:, : -DIMENSION - 1 : -1]
    for start, part in zip(range(0, count, _ROWS_AT_ONCE), parts, strict=True):
        out[start : start + _ROWS_AT_ONCE] = (part - mean) @ axes
