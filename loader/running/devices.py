"""Getting a batch onto its device and into the user's hands: streams, waits and pinned memory."""

import weakref
from collections.abc import Iterator
from functools import cache
from mmap import PAGESIZE
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from indexer import FramedexError
from loader.batches import Batch
from loader.targets.steps import DeviceSteps

if TYPE_CHECKING:
    from loader.batches import Memory

_FOR_EVERY_GPU = 1  # cudaHostRegisterPortable


class Device:
    """A device whose copies end before they return, such as cpu or mps, so that nothing needs a wait."""

    def __init__(self, steps: DeviceSteps, device: torch.device) -> None:
        self._steps, self.device = steps, device

    def enter_thread(self) -> None:
        """Call this first in each new thread."""

    def finish(self, batch: Batch, memory: "Memory | None" = None) -> Batch:
        """Return the batch on the device, ready to be read. From then on, its host memory may be reused."""
        return self._steps(batch, self.device, memory)

    def hand_over(self, batch: Batch) -> None:
        """Call this in the thread that uses a finished batch."""


class Cuda(Device):
    """One GPU, which finishes batches on a side stream. Make it in the thread that will use them."""

    def __init__(self, steps: DeviceSteps, device: torch.device) -> None:
        index = torch.cuda.current_device() if device.index is None else device.index
        super().__init__(steps, torch.device("cuda", index))
        self._stream = _side_stream(self.device)
        self._stream.wait_stream(torch.cuda.current_stream(self.device))  # A step may read tensors of the user's own.

    def enter_thread(self) -> None:
        torch.cuda.set_device(self.device)  # The current device is per thread.

    def finish(self, batch: Batch, memory: "Memory | None" = None) -> Batch:
        with torch.cuda.stream(self._stream):
            try:
                return self._steps(batch, self.device)
            finally:  # Even if a step fails, the uploads still read the host's memory.
                done = torch.cuda.Event(blocking=True)  # Any other wait spins a core.
                done.record(self._stream)
                done.synchronize()

    def hand_over(self, batch: Batch) -> None:
        # Otherwise a dropped batch's memory would go back to the side stream under the user's queued kernels.
        stream = torch.cuda.current_stream(self.device)
        for tensor in _tensors(list(batch.values())):
            if tensor.is_cuda:
                tensor.record_stream(stream)

    def pinned_block(self, size: int) -> np.ndarray:
        """Return `size` bytes that stay pinned until the last view of them is gone.

        torch's own pinned memory is rounded up to a power of two, and is never given back.
        """
        pages = size + -size % PAGESIZE  # No page may be pinned twice, so blocks share none.
        whole = np.empty(pages + PAGESIZE, np.uint8)
        aligned = whole[-whole.ctypes.data % PAGESIZE :]
        with torch.cuda.device(self.device):
            if error := int(torch.cuda.cudart().cudaHostRegister(aligned.ctypes.data, pages, _FOR_EVERY_GPU)):
                raise FramedexError(
                    f"CUDA cannot pin {pages / 2**20:.1f} MiB more of host memory (error {error}). "
                    "Use fewer workers or a smaller batch_size."
                )
        # NumPy runs this before it frees the memory. At exit, CUDA may be gone already.
        weakref.finalize(whole, _unpin, aligned.ctypes.data, self.device).atexit = False
        return aligned[:size]


def checked_device(name: str | torch.device) -> torch.device:
    """Return the device of that name. This starts nothing on a GPU, and leaves a bare "cuda" without a number."""
    device = torch.device(name)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise FramedexError('torch finds no CUDA device here. Pass device="cpu", or install torch for CUDA.')
    return device


def bind(steps: DeviceSteps, device: torch.device) -> Device:
    """A bare "cuda" becomes this thread's current GPU. A trainer may pick that late, so bind for each use."""
    return (Cuda if device.type == "cuda" else Device)(steps, device)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """There is one for each GPU, since torch keeps freed memory for the stream that it was allocated on."""
    return torch.cuda.Stream(device)


def _unpin(address: int, device: torch.device) -> None:
    with torch.cuda.device(device):  # Any thread may get here, and must not start CUDA on another GPU.
        torch.cuda.check_error(torch.cuda.cudart().cudaHostUnregister(address))


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
