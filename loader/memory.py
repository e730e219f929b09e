"""The host memory that batches are made in."""

import numpy as np
import torch

from _framedex import Pool

_AS_NUMPY = {torch.float32: np.float32, torch.int8: np.int8}


class Memory(Pool):
    """A pool of ordinary or pinned memory. It pickles as an empty one."""

    def __init__(self, pinned: bool = False) -> None:
        super().__init__(_pinned_block if pinned else _block)
        self._pinned = pinned

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        return Memory, (self._pinned,)

    def tensor(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.from_numpy(self.array(shape, _AS_NUMPY[dtype]))


def _block(size: int) -> np.ndarray:
    return np.empty(size, np.uint8)


def _pinned_block(size: int) -> np.ndarray:
    return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()
