"""From items and their embeddings to a published mining."""

import hashlib
from collections.abc import Iterable

import numpy as np
import polars as pl

from indexer.errors import FramedexError
from indexer.index import Index
from indexer.mining.forest import DIMENSION
from indexer.mining.publishing import Embedded, Features, write_mining
from indexer.mining.search import Search, track_numbers
from indexer.mining.store import BOX, KEY, KEY_TYPES, TRACK
from indexer.mining.work import Work, resumable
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
    digest = hashlib.sha256(np.ascontiguousarray(embeddings).data)
    digest.update(identify(index, items).encode())
    with resumable(index, digest.hexdigest()) as work:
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
    progress: bool,
    embedded: Embedded | None = None,
) -> Index:
    """Do the same as `publish`, in a work folder that is already open."""
    items = _with_boxes(index, items)
    _check_order(items)
    embeddings = _reduce(embeddings, items, source)
    search = Search(index, items, embeddings, device)
    shape = len(items), search.width
    neighbours, distances = work.arrays("search", neighbours=(shape, np.int32), distances=(shape, np.float32))
    with progress_bar("neighbours", len(items), progress) as advance:
        advance(first := work.done.get("search", 0))
        for batch in search.batches(first):
            neighbours[batch], distances[batch] = search.rows(batch)
            work.reach("search", batch.stop)
            advance(batch.stop - batch.start)
    del search
    work.save()
    with progress_bar("Annoy index", 1, progress) as advance:
        mined = write_mining(
            index, items, embeddings, neighbours, distances, features, source=source, flags=flags, embedded=embedded
        )
        advance(1)
    return mined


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


def _reduce(embeddings: np.ndarray, items: pl.DataFrame, source: str) -> np.ndarray:
    """Return float32 (N, 128): the principal components of longer embeddings, or shorter ones padded with zeros."""
    count, size = embeddings.shape
    parts = [embeddings[start : start + _ROWS_AT_ONCE] for start in range(0, count, _ROWS_AT_ONCE)]
    finite = np.concatenate([np.isfinite(part).all(axis=1) for part in parts])
    if not finite.all():
        item = items.select(KEY).row(int(finite.argmin()), named=True)
        raise FramedexError(f"{source} gives NaN or infinity for {item}. Every embedding must be finite.")
    if size <= DIMENSION:
        return np.pad(np.asarray(embeddings, np.float32), ((0, 0), (0, DIMENSION - size)))
    mean, scatter = np.asarray(embeddings.mean(axis=0, dtype=np.float64)), np.zeros((size, size))
    for part in parts:
        centred = part - mean
        scatter += centred.T @ centred
    axes = np.linalg.eigh(scatter).eigenvectors[:, : -DIMENSION - 1 : -1]
    return np.concatenate([((part - mean) @ axes).astype(np.float32) for part in parts])
