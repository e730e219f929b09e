"""What turns a box's pixels into numbers, and the choice among the three kinds."""

import copy
import re
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from indexer.errors import FramedexError
from indexer.mining.appearance import Appearance

_IMPORT_PATH = re.compile(r"[\w.]+:[\w.]+")


class Embedder(Protocol):
    """Turns crops, uint8 (n, height, width, 3) in RGB, into embeddings and feature maps."""

    name: str
    description: str  # What it can tell apart.

    @property
    def crop_size(self) -> int | tuple[int, int]:
        """The side of a square crop in pixels, or a crop's height and width."""

    def embed(self, crops: np.ndarray) -> np.ndarray:
        """Return float32 (n, D) embeddings, to be compared by Euclidean distance."""

    def features(self, crops: np.ndarray) -> np.ndarray:
        """Return float32 (n, C, 7, 7) feature maps."""


def crop_shape(embedder: Embedder) -> tuple[int, int]:
    """Return the height and width of the embedder's crops."""
    size = embedder.crop_size
    return (size, size) if isinstance(size, int) else size


def remote_loader(spec: str | Callable[..., Any] | None, device: str) -> Callable[[], Embedder]:
    """Return a picklable function that loads the embedder on a Ray worker.

    A worker sees only its own GPU, so the number in a device such as "cuda:1" means nothing there.
    """
    if device.startswith("cuda") and callable(spec):
        import torch

        if isinstance(spec, torch.nn.Module):  # Pickled weights would be restored to the GPU of that number.
            spec = copy.deepcopy(spec).cpu()
    return partial(load_embedder, spec, device.partition(":")[0])


def load_embedder(spec: str | Callable[..., Any] | None, device: str = "cpu") -> Embedder:
    """Load the default embedder for None, a network for a callable or `module:callable`, or a Hugging Face model."""
    if spec is None or spec == Appearance.name:
        return Appearance()
    if not isinstance(spec, str) and not callable(spec):
        raise FramedexError(f"An embedder is a Hugging Face model's name, `module:callable` or a callable: {spec!r}.")

    # These import torch, which takes seconds that the default does not need.
    from indexer.mining.huggingface import HuggingFaceModel
    from indexer.mining.networks import UserNetwork

    if callable(spec):
        return UserNetwork(spec, device)
    return UserNetwork.imported(spec, device) if _IMPORT_PATH.fullmatch(spec) else HuggingFaceModel(spec, device)
