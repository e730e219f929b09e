"""Embedders that run a torch network, and the user's own networks."""

import pkgutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import adaptive_avg_pool2d

from indexer.errors import FramedexError
from indexer.mining.appearance import FEATURE_GRID
from indexer.mining.borrowing import Borrowed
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

    def weights(self) -> bytes:
        return b""

    @torch.no_grad()
    def _in_batches(self, run: Callable[[torch.Tensor], torch.Tensor], crops: np.ndarray) -> np.ndarray:
        size = _CPU_BATCH if self.device.type == "cpu" else _GPU_BATCH
        results = []
        for start in range(0, len(crops), size):
            with without_autocast(self.device):
                results.append(run(_images(crops[start : start + size], self.device)).cpu().numpy())
        result = np.concatenate(results)
        if not np.isfinite(result).all():
            raise FramedexError(f"The embedder {self.name} returned NaN or infinity. Check its weights and precision.")
        return result


class UserNetwork(Network):
    """A callable from images to (n, D) or (n, C, h, w). Its attribute `crop_size`, if any, sets the images' size."""

    description = "your own network. It tells apart whatever it was trained to."

    def __init__(self, spec: str | Callable[..., Any], device: str) -> None:
        name, network = _named("embedder", spec)
        super().__init__(name, device)
        self._network = Borrowed(network, self.device)
        sized = (each for each in (network, self._network.owner) if hasattr(each, "crop_size"))
        self.crop_size = getattr(next(sized, None), "crop_size", DEFAULT_CROP_SIZE)
        if not isinstance(self.crop_size, int) or self.crop_size < 1:
            raise FramedexError(f"The `crop_size` of {self.name} is {self.crop_size!r}. Make it a positive integer.")
        self._width: int | None = None

    def weights(self) -> bytes:
        return self._network.weights()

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
        result = _as_tensor(self._network(images))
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


class Pooler:
    """A user's callable from a frame (1, 3, H, W) and boxes (n, 4) in its pixels to their features (n, C, h, w)."""

    def __init__(self, spec: str | Callable[..., Any], device: str) -> None:
        self.name, network = _named("pooler", spec)
        self._device = torch.device(device)
        self._network = Borrowed(network, self._device)
        self._shape: tuple[int, ...] | None = None

    def __call__(self, frame: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Return float32 features for a uint8 `frame` (H, W, 3)."""
        inputs = _images(frame[None], self._device), torch.tensor(boxes, dtype=torch.float32, device=self._device)
        result = _as_tensor(self._network(*inputs))
        if not isinstance(result, torch.Tensor):
            raise self._wrong(f"a {type(result).__name__}")
        self._shape = self._shape or tuple(result.shape[1:])
        if result.ndim != 4 or result.shape != (len(boxes), *self._shape) or not result.numel():
            raise self._wrong(f"shape {tuple(result.shape)} for {len(boxes)} boxes")
        if not result.isfinite().all():
            raise FramedexError(f"The pooler {self.name} returned NaN or infinity. Check its weights and precision.")
        return result.detach().to("cpu", torch.float32, copy=True).numpy()

    def weights(self) -> bytes:
        return self._network.weights()

    def _wrong(self, got: str) -> FramedexError:
        wanted = "one tensor of (n, C, h, w), with the same C, h and w for every frame"
        return FramedexError(f"The pooler {self.name} returned {got}. Make it return {wanted}.")


def _images(pixels: np.ndarray, device: torch.device) -> torch.Tensor:
    """Turn uint8 (n, h, w, 3) into float32 (n, 3, h, w) from 0 to 1."""
    return torch.from_numpy(pixels.copy()).to(device).permute(0, 3, 1, 2).contiguous().float() / 255


def _as_tensor(result: object) -> object:
    is_numbers = isinstance(result, np.ndarray) and result.dtype.kind in "fiu"
    return torch.from_numpy(np.array(result, np.float32)) if is_numbers else result


def _named(role: str, spec: str | Callable[..., Any]) -> tuple[str, Callable[..., Any]]:
    """Return the name and the network of a callable, or of `module:callable`."""
    if isinstance(spec, str):
        name, network = spec, _imported(role, spec)
    else:
        named = spec if hasattr(spec, "__qualname__") else type(spec)
        name, network = f"{named.__module__}:{named.__qualname__}", spec
    if isinstance(network, type):
        raise FramedexError(f"The {role} {name} is a class. Give an instance of it, or a function.")
    if not callable(network):
        raise FramedexError(f"The {role} {name} is not callable. Name a function or a torch module.")
    return name, network


def _imported(role: str, spec: str) -> Any:
    """Import `module:callable`, where the module may lie in the working folder."""
    sys.path.append(folder := str(Path.cwd()))
    try:
        return pkgutil.resolve_name(spec)
    except (ImportError, AttributeError, ValueError) as error:
        remedy = "Check the name, and keep the module in the working folder or on PYTHONPATH"
        raise FramedexError(f"The {role} {spec} cannot be imported ({error}). {remedy}.") from error
    finally:
        sys.path.remove(folder)
