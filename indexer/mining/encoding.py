"""From a batch of frames to their items' embeddings, on this machine or on another."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, islice, tee
from typing import NamedTuple

import numpy as np

from indexer.errors import FramedexError, UnreadableFile
from indexer.media.frame_store import FrameStore
from indexer.mining.crops import Cut, CutJob, cut_frames
from indexer.mining.embedders import Embedder, crop_shape
from indexer.mining.probing import agree, probe
from indexer.pool import HeavyFunction

CROPS_AT_ONCE = 64


class Encoded(NamedTuple):
    """A batch's `size` in items, its readable `items` (n,), and their `vectors` (n, D) and any `features`."""

    size: int
    faults: list[UnreadableFile]
    items: np.ndarray
    vectors: np.ndarray | None = None
    features: np.ndarray | None = None


def encode(frames: FrameStore, embedder: Embedder, batches: Iterable[list[CutJob]], threads: int) -> Iterator[Encoded]:
    """Yield the embeddings of each batch. Later batches are decoded while the embedder runs."""
    batches, ahead = tee(batches)
    cuts = cut_frames(frames, chain.from_iterable(ahead), crop_shape(embedder), threads)
    for batch in batches:
        yield _encoded(embedder, list(islice(cuts, len(batch))))


class RemoteEncoder(HeavyFunction):
    """A picklable function that encodes one batch. It is sent without its embedder, and loads that on first use."""

    def __init__(self, frames: FrameStore, load: Callable[[], Embedder], probed: np.ndarray) -> None:
        self._frames, self._load, self._probed = frames, load, probed

    def __call__(self, batch: list[CutJob]) -> Encoded:
        (encoded,) = encode(self._frames, self._embedder, [batch], threads=1)
        return encoded

    @cached_property
    def _embedder(self) -> Embedder:
        embedder = self._load()
        if not agree([embedder.embed(probe(crop_shape(embedder)))], [self._probed]):
            raise FramedexError(f"{embedder.name} embeds differently on a Ray worker. Give all the same weights.")
        return embedder


def _encoded(embedder: Embedder, cuts: list[Cut]) -> Encoded:
    size = sum(len(cut.items) for cut in cuts)
    faults = [cut.crops for cut in cuts if isinstance(cut.crops, UnreadableFile)]
    sound = [(cut.items, cut.crops) for cut in cuts if isinstance(cut.crops, np.ndarray)]
    if not sound:
        return Encoded(size, faults, np.empty(0, int))
    items, crops = map(np.concatenate, zip(*sound, strict=True))
    vectors = _in_batches(embedder.embed, crops[:, 0])
    return Encoded(size, faults, items, vectors, _features(embedder, crops[:, 1:]) if crops.shape[1] > 1 else None)


def _features(embedder: Embedder, crops: np.ndarray) -> np.ndarray:
    features = _in_batches(embedder.features, crops.reshape(-1, *crops.shape[2:]))
    if not (np.abs(features) <= np.finfo(np.float16).max).all():
        raise FramedexError(f"{embedder.name} gives features that float16 cannot hold. Scale them down.")
    return features.reshape(*crops.shape[:2], *features.shape[1:]).astype(np.float16)


def _in_batches(network: Callable[[np.ndarray], np.ndarray], crops: np.ndarray) -> np.ndarray:
    parts = (crops[start : start + CROPS_AT_ONCE] for start in range(0, len(crops), CROPS_AT_ONCE))
    return np.concatenate([network(np.ascontiguousarray(part)) for part in parts])
