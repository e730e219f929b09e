"""Reused memory. Faulting in fresh pages can cost as much as decoding into them."""

import math
import threading
import weakref
from collections import deque

import numpy as np
import torch
from numpy.typing import DTypeLike

_WORTH_REUSING_BYTES = 2**16
_IDLE_LOANS = 128  # A block that this many loans passed over goes back to the system.
_HEADROOM = 1.25  # Padded batches vary in size.


class Memory:
    """Lends arrays, and takes one back only when every view of it and every tensor on it is gone."""

    def __init__(self, pinned: bool = False) -> None:
        self._pinned = pinned
        self._loans = 0
        self._free: list[tuple[int, np.ndarray]] = []  # each with the count of loans when it came back
        # The garbage collector may return a block from any thread, even one that holds the lock.
        self._returned: deque[np.ndarray] = deque()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        return Memory, (self._pinned,)

    def bytes(self, size: int) -> np.ndarray:
        """(size,) uint8, uninitialised."""
        if size < _WORTH_REUSING_BYTES:
            return np.empty(size, np.uint8)
        block = self._take(size)
        # Through a memoryview, so that NumPy makes views depend on the loan and not on the block.
        loan = np.frombuffer(block.data, np.uint8, size)
        weakref.finalize(loan, self._returned.append, block).atexit = False
        return loan

    def array(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        return self.bytes(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)

    def tensor(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size < _WORTH_REUSING_BYTES:
            return torch.empty(shape, dtype=dtype, device="cpu")
        return torch.from_numpy(self.bytes(size)).view(dtype).view(shape)

    def _take(self, size: int) -> np.ndarray:
        with self._lock:
            self._loans += 1
            while self._returned:  # The latest goes first, being the likeliest to be in the cache.
                self._free.insert(0, (self._loans, self._returned.popleft()))
            while self._free and self._free[-1][0] < self._loans - _IDLE_LOANS:
                self._free.pop()
            for position, (_, block) in enumerate(self._free):
                if size <= len(block) <= 3 * size:
                    del self._free[position]
                    return block
        size = int(size * _HEADROOM)
        if self._pinned:
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()
        return np.empty(size, np.uint8)
