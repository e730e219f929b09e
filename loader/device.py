"""Moving a batch to the device and running the recipe's steps there."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from loader.batching import Batch
from loader.memory import Memory
from loader.targets.anchors import Allocator
from loader.targets.steps import Step


def finish(batch: Batch, steps: Sequence[Step], device: torch.device) -> Batch:
    """The batch as the user gets it. The given one is left as it is."""
    return _after(steps, {key: _moved(value, device) for key, value in batch.items()}, partial(_empty, device))


def _after(steps: Sequence[Step], batch: Batch, empty: Allocator) -> Batch:
    for step in steps:
        step(batch, empty)
    return {key: value for key, value in batch.items() if not key.startswith("_")}


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, list):
        return [_moved(item, device) for item in value]
    # Only CUDA is known to have finished reading ordinary host memory when a non-blocking copy returns.
    return value.to(device, non_blocking=device.type == "cuda") if isinstance(value, torch.Tensor) else value


def _empty(device: torch.device, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device=device)


def _record(value: Any, stream: torch.cuda.Stream) -> None:
    if isinstance(value, list):
        for item in value:
            _record(item, stream)
    elif isinstance(value, torch.Tensor):
        value.record_stream(stream)


class Uploader:
    """Finishes batches away from the training thread, and on CUDA away from its stream too."""

    def __init__(self, device: torch.device, steps: Sequence[Step]) -> None:
        self._stream = None
        if device.type == "cuda":
            # The current device is per thread, so settle here which one a bare "cuda" means.
            device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
            self._stream = torch.cuda.Stream(device)
        self.device, self.is_host, self._steps = device, device.type == "cpu", steps
        self.host_memory = Memory(pinned=device.type == "cuda")

    def enter_thread(self) -> None:
        if self._stream is not None:
            torch.cuda.set_device(self.device)

    def upload(self, batch: Batch) -> Batch:
        """It may change the given batch."""
        if self.is_host:
            return _after(self._steps, batch, self.host_memory.tensor)
        if self._stream is None:
            return finish(batch, self._steps, self.device)
        with torch.cuda.stream(self._stream):
            finished = finish(batch, self._steps, self.device)
        # Only this thread waits. After it, the pinned memory is free to reuse and the tensors are ready.
        self._stream.synchronize()
        return finished

    def hand_over(self, batch: Batch) -> Batch:
        """Call in the thread that uses the batch, so that its memory outlives that thread's queued kernels."""
        if self._stream is not None:
            _record(list(batch.values()), torch.cuda.current_stream(self.device))
        return batch
