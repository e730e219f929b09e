"""What turns a box's pixels into numbers, and the choice among the three kinds."""

import re
from collections.abc import Callable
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

    def weights(self) -> bytes:
        """Return a digest of weights that may be in training, or nothing."""


def crop_shape(embedder: Embedder) -> tuple[int, int]:
    """Return the height and width of the embedder's crops."""
    size = embedder.crop_size
    return (size, size) if isinstance(size, int) else size


def load_embedder(spec: str | Callable[..., Any] | None, device: str = "cpu") -> Embedder:
    """Load the default embedder for None, a network for a callable or `module:callable`, or a Hugging Face model."""
    if spec is None or spec == Appearance.name:
        return Appearance()
    if not isinstance(spec, str) and not callable(spec):
        raise FramedexError(f"An embedder is a Hugging Face model's name, `module:callable` or a callable: {spec!r}.")

    # These import torch, which takes seconds that the default does not need.
    from indexer.mining.huggingface import HuggingFaceModel
    from indexer.mining.networks import UserNetwork

    is_own = callable(spec) or _IMPORT_PATH.fullmatch(spec)
    return UserNetwork(spec, device) if is_own else HuggingFaceModel(str(spec), device)
