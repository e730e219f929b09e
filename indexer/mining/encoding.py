"""From a batch of frames to their items' embeddings, on this machine or on another."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, tee
from typing import NamedTuple

import numpy as np

from indexer.errors import FramedexError, UnreadableFile
from indexer.media.frame_store import FrameStore
from indexer.mining.crops import Cut, CutJob, cut_frames
from indexer.mining.describing import Describer
from indexer.mining.embedders import crop_shape
from indexer.mining.probing import agree
from indexer.pool import HeavyFunction

CROPS_AT_ONCE = 64


class Encoded(NamedTuple):
    """A batch's `size` in items, its readable `items` (n,), and their `vectors` (n, D) and any `features`."""

    size: int
    faults: list[UnreadableFile]
    items: np.ndarray
    vectors: np.ndarray | None = None
    features: np.ndarray | None = None


def encode(
    frames: FrameStore, describer: Describer, batches: Iterable[list[CutJob]], threads: int
) -> Iterator[Encoded]:
    """Yield the embeddings of each batch. Later batches are decoded while the networks run."""
    batches, ahead = tee(batches)
    shape = crop_shape(describer.embedder) if describer.embedder else None
    cuts = cut_frames(frames, chain.from_iterable(ahead), shape, describer.pooler is not None, threads)
    for batch in batches:
        yield _encoded(describer, zip(batch, cuts, strict=False))


class RemoteEncoder(HeavyFunction):
    """A picklable function that encodes one batch. It is sent without its networks, and loads them on first use."""

    def __init__(self, frames: FrameStore, load: Callable[[], Describer], answers: list[np.ndarray]) -> None:
        self._frames, self._load, self._answers = frames, load, answers

    def __call__(self, batch: list[CutJob]) -> Encoded:
        (encoded,) = encode(self._frames, self._describer, [batch], self._threads)
        return encoded

    @cached_property
    def _threads(self) -> int:
        from indexer.cluster import cores_of_worker  # Ray is an extra.

        return cores_of_worker()

    @cached_property
    def _describer(self) -> Describer:
        describer = self._load()
        if not agree(describer.answers(), self._answers):
            raise FramedexError(f"{describer.name} embeds differently on a Ray worker. Give all the same weights.")
        return describer


def _encoded(describer: Describer, cuts: Iterable[tuple[CutJob, Cut | UnreadableFile]]) -> Encoded:
    embedder, pooler, jitter = describer
    size, faults, read, cropped, pooled = 0, [], [], [], []
    for job, cut in cuts:  # Each frame is let go at once, since a batch of whole frames could take gigabytes.
        size += len(job.items)
        if isinstance(cut, UnreadableFile):
            faults.append(cut)
            continue
        read.append(job.items)
        cropped += [] if cut.crops is None else [cut.crops]
        if pooler and cut.frame is not None:
            pooled.append(pooler(cut.frame, job.boxes[:, 1:].reshape(-1, 4)))
    if not read:
        return Encoded(size, faults, np.empty(0, int))
    items, vectors = np.concatenate(read), None
    if embedder:
        crops = np.concatenate(cropped)
        vectors = _in_batches(embedder.embed, crops[:, 0])
        if jitter and not pooler:
            pooled = [_in_batches(embedder.features, crops[:, 1:].reshape(-1, *crops.shape[2:]))]
    if not pooled:
        return Encoded(size, faults, items, vectors)
    features = np.concatenate(pooled)
    if not (np.abs(features) <= np.finfo(np.float16).max).all():
        name = pooler.name if pooler else describer.name
        raise FramedexError(f"{name} gives features that float16 cannot hold. Scale them down.")
    return Encoded(size, faults, items, vectors, features.reshape(len(items), -1, *features.shape[1:]).astype("f2"))


def _in_batches(network: Callable[[np.ndarray], np.ndarray], crops: np.ndarray) -> np.ndarray:
    parts = (crops[start : start + CROPS_AT_ONCE] for start in range(0, len(crops), CROPS_AT_ONCE))
    return np.concatenate([network(np.ascontiguousarray(part)) for part in parts])
