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
from indexer.mining.crops import CutJob
from indexer.mining.describing import Describer, Networks
from indexer.mining.encoding import CROPS_AT_ONCE, Encoded, RemoteEncoder, encode
from indexer.mining.items import frame_rows
from indexer.mining.jitter import JITTERS, ious_with
from indexer.mining.publishing import Embedded, Features
from indexer.mining.record import read_record
from indexer.mining.sources import UNKNOWN, item_sources
from indexer.mining.store import BOX, reusable
from indexer.mining.work import Work
from indexer.pool import Pool
from indexer.progress import progress_bar

_FAULTS_NAMED = 10
_ITEMS_COPIED_AT_ONCE = 1024

Encoder = Callable[[Iterable[list[CutJob]]], Iterator[Encoded]]

_log = logging.getLogger("framedex")


class Embedding:
    """One pass over the items' frames.

    `answers` are the embedding and any features of the probe, and `settings` is a digest of the networks' names and
    weights and of the jitter. `identity` is a digest of both.
    """

    def __init__(self, index: Index, items: pl.DataFrame, describer: Describer) -> None:
        if describer.embedder:
            _log.info("Embedder %s: %s", describer.embedder.name, describer.embedder.description)
        self._index, self._items, self._describer = index, items, describer
        datasets = items["dataset"].unique(maintain_order=True).to_list()
        self._frames, self._rows = FrameStore(index, datasets), frame_rows(index, datasets, items)
        self._faults = 0

        self.answers = answers = describer.answers()
        settings = describer.settings()
        self.settings = hashlib.sha256(settings).hexdigest()
        self.identity = hashlib.sha256(settings + b"".join(map(np.ndarray.tobytes, answers))).hexdigest()
        self._layouts = {"done": ((len(items),), "uint64"), "raw": ((len(items), answers[0].shape[1]), "float32")}
        self._boxes = items.select(BOX).to_numpy()[:, None]
        if describer.jitter:
            shape = (len(items), JITTERS, *answers[1].shape[1:])
            _log.info("The features take %s: %s in float16.", decimal(2 * math.prod(shape)), shape)
            self._layouts["features"] = shape, "float16"
            jittered = describer.jitter.copies(self._boxes[:, 0])
            self._ious = ious_with(self._boxes[:, 0], jittered)
            self._boxes = np.concatenate([self._boxes, jittered], axis=1)

    def on_threads(self, count: int) -> Encoder:
        return partial(encode, self._frames, self._describer, threads=count)

    def on_pool(self, pool: Pool, networks: Networks) -> Encoder:
        """Return an encoder that runs on the pool. Each worker loads its own copy of the networks, once."""
        return partial(pool.map, RemoteEncoder(self._frames, networks.for_worker().load, self.answers))

    def run(
        self, work: Work, pool: Pool, encoder: Encoder, progress: bool
    ) -> tuple[np.ndarray, Embedded, Features | None]:
        """Return which items' frames could be read, and those items' embeddings (N, D) and features."""
        sources, stamps = item_sources(self._index, self._items, pool)
        done, raw, *pooled = work.arrays("embed", **self._layouts)  # `done` has the source of what `raw` holds.
        order = np.argsort(self._rows, kind="stable")
        positions, reached = np.argsort(order), work.done.get("embed", 0)
        embedded = (positions < reached) & (done == sources) & (sources != UNKNOWN)
        if reached:
            _log.info("Resuming, with %s items embedded.", f"{embedded.sum():,}")
        reused = self._reuse(sources, raw, pooled)
        embedded[reused], done[reused] = True, sources[reused]
        waiting = order[~embedded[order]]  # Unreadable frames get another try.

        with progress_bar("embeddings", len(order), progress) as advance:
            advance(len(order) - len(waiting))
            for batch in encoder(self._batches(waiting)):
                advance(batch.size)
                self._report(batch.faults)
                if len(batch.items):
                    if batch.vectors is not None:
                        raw[batch.items] = batch.vectors
                    if pooled:
                        pooled[0][batch.items] = batch.features
                    embedded[batch.items], done[batch.items] = True, sources[batch.items]
                    work.reach("embed", max(reached, int(positions[batch.items[-1]]) + 1))
        work.save()
        features = Features(pooled[0], self._boxes[:, 1:], self._ious) if pooled else None
        if not embedded.all():
            raw, features = self._keep(embedded, raw, features, work)
        return embedded, Embedded(self.identity, raw, sources[embedded], stamps), features

    def _reuse(self, sources: np.ndarray, raw: np.ndarray, pooled: list[np.ndarray]) -> np.ndarray:
        """Copy what the index's mining has from the same embedder and the same pixels, and return those items."""
        record = read_record(self._index.generation)
        if record is None or record.embedder is None:
            return np.empty(0, int)
        if record.embedder != self.identity:  # Exactly, since a few more steps of training may look like rounding.
            _log.info("The embedder or its results differ from the last mining's, so that one's are not kept.")
            return np.empty(0, int)
        old_items, old_sources, old_arrays = reusable(self._index.generation, record)
        items = np.flatnonzero(np.isin(sources, old_sources) & (sources != UNKNOWN))
        order = np.argsort(old_sources)
        for start in range(0, len(items), _ITEMS_COPIED_AT_ONCE):
            some = items[start : start + _ITEMS_COPIED_AT_ONCE]
            found = old_items[order[np.searchsorted(old_sources, sources[some], sorter=order)]]
            raw[some], *features = (array[found] for array in old_arrays)
            if features:
                pooled[0][some], self._boxes[some, 1:], self._ious[some] = features
        _log.info("Items that are unchanged and keep their embeddings: %s.", f"{len(items):,}")
        return items

    def _batches(self, items: np.ndarray) -> Iterator[list[CutJob]]:
        """Yield the same batches of jobs wherever they run, since a network's rounding can depend on its batch."""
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
    ) -> tuple[np.ndarray, Features | None]:
        if not kept.any():
            raise FramedexError("No item's frame can be read. Restore the files, or run `framedex build` again.")
        _log.warning("Unreadable frames: %d. Items left out with them: %d.", self._faults, (~kept).sum())
        if features is not None:
            shape = (int(kept.sum()), *features.pooled.shape[1:])
            (pooled,) = work.arrays("keep", kept_features=(shape, "float16"))
            for row, item in enumerate(np.flatnonzero(kept)):
                pooled[row] = features.pooled[item]
            features = Features(pooled, features.boxes[kept], features.ious[kept])
        return raw[kept], features
