"""Embedders that run a torch network, and the user's own among them."""

import pkgutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch.nn.functional import adaptive_avg_pool2d

from indexer.errors import FramedexError
from indexer.mining.appearance import FEATURE_GRID
from indexer.mining.precision import without_autocast
from indexer.mining.search import check_device

DEFAULT_CROP_SIZE = 224

_CPU_BATCH, _GPU_BATCH = 16, 128


class Network(ABC):
    """Batches crops for a subclass, whose two methods take float32 (n, 3, h, w) from 0 to 1, on the device."""

    def __init__(self, name: str, device: str) -> None:
        check_device(device)
        self.name, self.device = name, torch.device(device)

    @abstractmethod
    def _vectors(self, images: torch.Tensor) -> torch.Tensor:
        """Return the images' embeddings (n, D)."""

    @abstractmethod
    def _maps(self, images: torch.Tensor) -> torch.Tensor:
        """Return the images' feature maps (n, C, h, w)."""

    def embed(self, crops: np.ndarray) -> np.ndarray:
        return self._in_batches(self._vectors, crops)

    def features(self, crops: np.ndarray) -> np.ndarray:
        return self._in_batches(lambda images: adaptive_avg_pool2d(self._maps(images), FEATURE_GRID), crops)

    @torch.no_grad()
    def _in_batches(self, run: Callable[[torch.Tensor], torch.Tensor], crops: np.ndarray) -> np.ndarray:
        size = _CPU_BATCH if self.device.type == "cpu" else _GPU_BATCH
        results = []
        for start in range(0, len(crops), size):
            pixels = torch.from_numpy(crops[start : start + size].copy()).to(self.device)
            with without_autocast(self.device):
                results.append(run(pixels.permute(0, 3, 1, 2).contiguous().float() / 255).cpu().numpy())
        result = np.concatenate(results)
        if not np.isfinite(result).all():
            raise FramedexError(f"The embedder {self.name} returned NaN or infinity. Check its weights and precision.")
        return result


class UserNetwork(Network):
    """A callable from images to (n, D) or (n, C, h, w). Its attribute `crop_size`, if any, sets the images' size."""

    description = "your own network. It tells apart whatever it was trained to."

    def __init__(self, network: Callable[..., Any], device: str, name: str | None = None) -> None:
        named = network if hasattr(network, "__qualname__") else type(network)
        super().__init__(name or f"{named.__module__}:{named.__qualname__}", device)
        if isinstance(network, type):
            raise FramedexError(f"The embedder {self.name} is a class. Give an instance of it, or a function.")
        self.crop_size = getattr(network, "crop_size", DEFAULT_CROP_SIZE)
        if not isinstance(self.crop_size, int) or self.crop_size < 1:
            raise FramedexError(f"The `crop_size` of {self.name} is {self.crop_size!r}. Make it a positive integer.")
        self._network = network.to(self.device) if isinstance(network, torch.nn.Module) else network
        self._width: int | None = None

    @classmethod
    def imported(cls, spec: str, device: str) -> Self:
        """Import the network at `module:callable`, where the module may lie in the working folder."""
        sys.path.append(folder := str(Path.cwd()))
        try:
            network = pkgutil.resolve_name(spec)
        except (ImportError, AttributeError, ValueError) as error:
            remedy = "Check the name, and keep the module in the working folder or on PYTHONPATH"
            raise FramedexError(f"The embedder {spec} cannot be imported ({error}). {remedy}.") from error
        finally:
            sys.path.remove(folder)
        if not callable(network):
            raise FramedexError(f"The embedder {spec} is not callable. Name a function or a torch module.")
        return cls(network, device, spec)

    def _vectors(self, images: torch.Tensor) -> torch.Tensor:
        """Return the images' embeddings (n, D)."""
        result = self._call(images)
        return result if result.ndim == 2 else result.mean(dim=(2, 3))

    def _maps(self, images: torch.Tensor) -> torch.Tensor:
        """Return the images' feature maps (n, C, h, w)."""
        result = self._call(images)
        if result.ndim == 2:
            raise self._wrong(f"shape {tuple(result.shape)}", "maps of (n, C, h, w), or mine without features")
        return result

    def _call(self, images: torch.Tensor) -> torch.Tensor:
        with _evaluating(self._network):
            result = self._network(images)
        if isinstance(result, np.ndarray) and result.dtype.kind in "fiu":
            result = torch.from_numpy(result.astype(np.float32))
        if not isinstance(result, torch.Tensor):
            raise self._wrong(f"a {type(result).__name__}", "one tensor of (n, D) or (n, C, h, w)")
        if result.ndim not in (2, 4) or len(result) != len(images) or not result.numel():
            raise self._wrong(f"shape {tuple(result.shape)} for {len(images)} images", "(n, D) or (n, C, h, w)")
        self._width = self._width or result.shape[1]
        if result.shape[1] != self._width:
            raise self._wrong(f"{self._width} channels and then {result.shape[1]}", "as many for every batch")
        return result.detach().float()

    def _wrong(self, got: str, wanted: str) -> FramedexError:
        return FramedexError(f"The embedder {self.name} returned {got}. Make it return {wanted}.")


@contextmanager
def _evaluating(network: object) -> Iterator[None]:
    """Turn dropout and batch statistics off for the block, and back on for a network that is being trained."""
    training = [part for part in network.modules() if part.training] if isinstance(network, torch.nn.Module) else []
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True
