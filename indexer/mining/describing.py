"""What is computed from an item's pixels: its embedding, and the features of its jittered boxes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from indexer.mining.embedders import Embedder, crop_shape, load_embedder
from indexer.mining.jitter import Jitter
from indexer.mining.probing import PROBED_BOXES, PROBED_FRAME, probe

if TYPE_CHECKING:
    from indexer.mining.networks import Pooler

Spec = str | Callable[..., Any] | None


class Describer(NamedTuple):
    """With a `jitter` there are features: the `pooler`'s, or else the embedder's.

    There is no `embedder` if the user has brought the embeddings.
    """

    embedder: Embedder | None
    pooler: "Pooler | None"
    jitter: Jitter | None

    @property
    def name(self) -> str:
        return " and ".join(each.name for each in (self.embedder, self.pooler) if each)

    def answers(self) -> list[np.ndarray]:
        """Return the embedding (1, D) of the probe, and any features (n, C, h, w)."""
        answers = [np.zeros((1, 0), np.float32)]
        if self.embedder:
            noise = probe(crop_shape(self.embedder))
            answers = [self.embedder.embed(noise)]
            if self.jitter and not self.pooler:
                answers.append(self.embedder.features(noise))
        return [*answers, self.pooler(probe(PROBED_FRAME)[0], PROBED_BOXES)] if self.pooler else answers

    def settings(self) -> bytes:
        """Return all that the results depend on and the probe may miss. Call `answers` first."""
        jitter = "" if self.jitter in (None, Jitter()) else str(self.jitter)
        return (self.name + jitter).encode() + b"".join(each.weights() for each in (self.embedder, self.pooler) if each)


@dataclass(frozen=True)
class Networks:
    """The user's choice of networks, not yet loaded. `embeds` is false if only features are wanted.

    Without a `device`, each runs where its weights are.
    """

    embeds: bool
    embedder: Spec
    pooler: Spec
    jitter: Jitter | None
    device: str | None

    def load(self) -> Describer:
        embedder = load_embedder(self.embedder, self._device_for(self.embedder)) if self.embeds else None
        if self.pooler is None:
            return Describer(embedder, None, self.jitter)
        from indexer.mining.networks import Pooler

        return Describer(embedder, Pooler(self.pooler, self._device_for(self.pooler)), self.jitter)

    @property
    def main_device(self) -> str:
        """The device of the search, and of a cluster's workers."""
        return self._device_for(self.pooler if self.embedder is None else self.embedder)

    def for_worker(self) -> Self:
        """Return the same for a Ray worker. That sees only its own GPU, so the number in "cuda:1" means nothing."""
        kind = self.main_device.partition(":")[0]
        return replace(self, embedder=_on_cpu(self.embedder), pooler=_on_cpu(self.pooler), device=kind)

    def _device_for(self, spec: Spec) -> str:
        if self.device is None and callable(spec):
            from indexer.mining.borrowing import device_of

            return str(device_of(spec) or "cpu")
        return self.device or "cpu"


def _on_cpu(spec: Spec) -> Spec:
    """Pickled weights would be restored to the GPU of the same number."""
    if not callable(spec):
        return spec
    import torch

    from indexer.mining.borrowing import moved

    return moved(spec, torch.device("cpu"))
