"""Running an embedder over the items."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import polars as pl
from rich.filesize import decimal

from indexer.errors import FramedexError, UnreadableFile
from indexer.frame_store import FrameStore
from indexer.index import Index
from indexer.mining.crops import JITTERS, Cut, cut_frames, jitter
from indexer.mining.embedders import Embedder
from indexer.mining.items import frame_rows
from indexer.mining.store import BOX, Features
from indexer.mining.work import Work
from indexer.progress import progress_bar

_CROPS_AT_ONCE = 64
_FAULTS_NAMED = 10

_log = logging.getLogger("framedex")


class Embedding:
    """One pass over the items' frames. `identity` stands for what the embedder computes, which its name does not."""

    def __init__(self, index: Index, items: pl.DataFrame, embedder: Embedder, with_features: bool) -> None:
        self._items, self._embedder = items, embedder
        datasets = items["dataset"].unique(maintain_order=True).to_list()
        self._frames, self._rows = FrameStore(index, datasets), frame_rows(index, datasets, items)
        self._faults = 0

        probe = np.random.default_rng(0).integers(0, 256, (1, embedder.crop_size, embedder.crop_size, 3), np.uint8)
        answers = [embedder.embed(probe), *([embedder.features(probe)] if with_features else [])]
        self.identity = hashlib.sha256(embedder.name.encode() + b"".join(map(np.ndarray.tobytes, answers))).hexdigest()
        self._layouts = {"embedded": ((len(items),), "bool"), "raw": ((len(items), answers[0].shape[1]), "float32")}
        self._boxes = items.select(BOX).to_numpy()[:, None]
        if with_features:
            shape = (len(items), JITTERS, *answers[1].shape[1:])
            _log.info("The features take %s: %s in float16.", decimal(2 * math.prod(shape)), shape)
            self._layouts["features"] = shape, "float16"
            jittered, self._ious = jitter(self._boxes[:, 0])
            self._boxes = np.concatenate([self._boxes, jittered], axis=1)

    def run(self, work: Work, workers: int, progress: bool) -> tuple[pl.DataFrame, np.ndarray, Features | None]:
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
            cuts = cut_frames(self._frames, self._jobs(waiting), self._boxes, self._embedder.crop_size, workers)
            for items, crops in self._batches(cuts, advance):
                work.forget("search")
                raw[items] = _in_batches(self._embedder.embed, crops[:, 0])
                if pooled:
                    pooled[0][items] = self._features(crops[:, 1:])
                embedded[items] = True
                work.reach("embed", max(reached, int(positions[items[-1]]) + 1))
        work.save()
        features = Features(pooled[0], self._boxes[:, 1:], self._ious) if pooled else None
        return (self._items, raw, features) if embedded.all() else self._keep(np.array(embedded), raw, features, work)

    def _jobs(self, items: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        rows, starts, counts = np.unique(self._rows[items], return_index=True, return_counts=True)
        return ((int(row), items[start : start + n]) for row, start, n in zip(rows, starts, counts, strict=True))

    def _batches(self, cuts: Iterable[Cut], advance: Callable[[int], None]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        items: list[int] = []
        crops: list[np.ndarray] = []
        for cut in cuts:
            advance(len(cut.items))
            if isinstance(cut.crops, UnreadableFile):
                self._faults += 1
                if self._faults <= _FAULTS_NAMED:
                    _log.warning("%s.", cut.crops)
                continue
            items.extend(cut.items)
            crops.extend(cut.crops)
            if len(items) >= _CROPS_AT_ONCE:
                yield np.array(items), np.array(crops)
                items, crops = [], []
        if items:
            yield np.array(items), np.array(crops)

    def _features(self, crops: np.ndarray) -> np.ndarray:
        features = _in_batches(self._embedder.features, crops.reshape(-1, *crops.shape[2:]))
        if not (np.abs(features) <= np.finfo(np.float16).max).all():
            raise FramedexError(f"{self._embedder.name} gives features that float16 cannot hold. Scale them down.")
        return features.reshape(*crops.shape[:2], *features.shape[1:])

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


def _in_batches(network: Callable[[np.ndarray], np.ndarray], crops: np.ndarray) -> np.ndarray:
    parts = (crops[start : start + _CROPS_AT_ONCE] for start in range(0, len(crops), _CROPS_AT_ONCE))
    return np.concatenate([network(np.ascontiguousarray(part)) for part in parts])
