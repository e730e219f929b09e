"""Running an embedder over the items."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import polars as pl
from rich.filesize import decimal

from indexer.errors import FramedexError, UnreadableFile
from indexer.index import Index
from indexer.media.frame_store import FrameStore
from indexer.mining.crops import JITTERS, CutJob, jitter
from indexer.mining.embedders import Embedder
from indexer.mining.encoding import CROPS_AT_ONCE, Encoded, RemoteEncoder, encode, probe
from indexer.mining.items import frame_rows
from indexer.mining.store import BOX, Features
from indexer.mining.work import Work
from indexer.parallel import Pool
from indexer.progress import progress_bar

_FAULTS_NAMED = 10

Encoder = Callable[[Iterable[list[CutJob]]], Iterator[Encoded]]

_log = logging.getLogger("framedex")


class Embedding:
    """One pass over the items' frames. `identity` stands for what the embedder computes, which its name does not."""

    def __init__(self, index: Index, items: pl.DataFrame, embedder: Embedder, with_features: bool) -> None:
        self._items, self._embedder = items, embedder
        datasets = items["dataset"].unique(maintain_order=True).to_list()
        self._frames, self._rows = FrameStore(index, datasets), frame_rows(index, datasets, items)
        self._faults = 0

        noise = probe(embedder)
        self._probed = embedder.embed(noise)
        answers = [self._probed, *([embedder.features(noise)] if with_features else [])]
        self.identity = hashlib.sha256(embedder.name.encode() + b"".join(map(np.ndarray.tobytes, answers))).hexdigest()
        self._layouts = {"embedded": ((len(items),), "bool"), "raw": ((len(items), answers[0].shape[1]), "float32")}
        self._boxes = items.select(BOX).to_numpy()[:, None]
        if with_features:
            shape = (len(items), JITTERS, *answers[1].shape[1:])
            _log.info("The features take %s: %s in float16.", decimal(2 * math.prod(shape)), shape)
            self._layouts["features"] = shape, "float16"
            jittered, self._ious = jitter(self._boxes[:, 0])
            self._boxes = np.concatenate([self._boxes, jittered], axis=1)

    def on_threads(self, count: int) -> Encoder:
        return partial(encode, self._frames, self._embedder, threads=count)

    def on_pool(self, pool: Pool, load: Callable[[], Embedder]) -> Encoder:
        """Each worker calls `load` once, for its own copy of the embedder."""
        return partial(pool.map, RemoteEncoder(self._frames, load, self._probed))

    def run(self, work: Work, encoder: Encoder, progress: bool) -> tuple[pl.DataFrame, np.ndarray, Features | None]:
        """The items whose frames could be read, with their embeddings (N, D) and features."""
        embedded, raw, *pooled = work.arrays("embed", **self._layouts)
        order = np.argsort(self._rows, kind="stable")
        positions, reached = np.argsort(order), work.done.get("embed", 0)
        embedded[order[reached:]] = False  # Not saved for certain.
        waiting = order[~embedded[order]]  # Unreadable frames get another try.
        if reached:
            _log.info("Resuming, with %s items embedded.", f"{len(order) - len(waiting):,}")

        with progress_bar("embeddings", len(order), progress) as advance:
            advance(len(order) - len(waiting))
            for batch in encoder(self._batches(waiting)):
                advance(batch.size)
                self._report(batch.faults)
                if len(batch.items):
                    work.forget("search")
                    raw[batch.items] = batch.vectors
                    if pooled:
                        pooled[0][batch.items] = batch.features
                    embedded[batch.items] = True
                    work.reach("embed", max(reached, int(positions[batch.items[-1]]) + 1))
        work.save()
        features = Features(pooled[0], self._boxes[:, 1:], self._ious) if pooled else None
        return (self._items, raw, features) if embedded.all() else self._keep(np.array(embedded), raw, features, work)

    def _batches(self, items: np.ndarray) -> Iterator[list[CutJob]]:
        """The same wherever they run, since a network's rounding can depend on its batch."""
        batch: list[CutJob] = []
        first = 0
        for row, start, count in zip(*np.unique(self._rows[items], return_index=True, return_counts=True), strict=True):
            end = start + count
            batch.append(CutJob(int(row), items[start:end], self._boxes[items[start:end]]))
            if end - first >= CROPS_AT_ONCE or end == len(items):
                yield batch
                batch, first = [], end

    def _report(self, faults: list[UnreadableFile]) -> None:
        for fault in faults:
            self._faults += 1
            if self._faults <= _FAULTS_NAMED:
                _log.warning("%s.", fault)

    def _keep(
        self, kept: np.ndarray, raw: np.ndarray, features: Features | None, work: Work
    ) -> tuple[pl.DataFrame, np.ndarray, Features | None]:
        if not kept.any():
            raise FramedexError("No item's frame can be read. Restore the files, or run `framedex build` again.")
        _log.warning("Unreadable frames: %d. Items left out with them: %d.", self._faults, (~kept).sum())
        if features is not None:
            shape = (int(kept.sum()), *features.pooled.shape[1:])
            (pooled,) = work.arrays("keep", kept_features=(shape, "float16"))
            for row, item in enumerate(np.flatnonzero(kept)):
                pooled[row] = features.pooled[item]
            features = Features(pooled, features.boxes[kept], features.ious[kept])
        return self._items.filter(kept), raw[kept], features
