"""A stand-in for two CUDA devices. It computes on the CPU at once, and notes whatever a real card could get wrong.

Each stream counts the work queued on it. A piece of work is known to have ended only where a wait says so, and any
use that relies on more goes into `faults`. So a missing wait is found on every run, whatever the threads' timing.
"""

import threading
import weakref
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

EARLY_READ = "a tensor was read before another stream had written it"
EARLY_FREE = "device memory went back to its stream while another stream still read it"
EARLY_REUSE = "pinned memory was lent again or unpinned during its upload"


class OnCard(torch.Tensor):
    """Only a label. `Card.run` does the work, in whichever thread uses the tensor."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        card = next(each for each in tree_leaves((args, kwargs)) if isinstance(each, OnCard)).allocation.card
        return card.run(function, args, kwargs or {})

    def record_stream(self, stream):
        self.allocation.recorded.add(stream)


class Routing(TorchFunctionMode):
    """Catches the calls that name a device but have no tensor on it yet."""

    def __init__(self, card):
        super().__init__()
        self._card = card

    def __torch_function__(self, function, types, args=(), kwargs=None):
        return self._card.run(function, args, kwargs or {})


class Stream:
    def __init__(self, device):
        self.device, self.reached = device, Counter()  # how much of each stream's work precedes this one's next

    def queue(self):
        self.reached[self] += 1
        return self, self.reached[self]

    def wait_stream(self, other):
        self.reached |= other.reached


class Event:
    def __init__(self, card, blocking=False):
        self._card, self._blocking, self._reached = card, blocking, Counter()

    def record(self, stream):
        self._reached = stream.reached.copy()

    def synchronize(self):
        self._card.wait_for(self._reached, spins=not self._blocking)


@dataclass
class Allocation:
    card: "Card"
    stream: Stream
    written: tuple
    used: dict = field(default_factory=dict)  # each stream's last work on it
    recorded: set = field(default_factory=set)


class Card:
    """`spins` counts the waits that keep a core busy. `pinned` maps addresses to sizes."""

    def __init__(self):
        self.faults, self.spins, self.pinned, self.most_pinned, self.pinned_uploads = set(), 0, {}, 0, 0
        self.started = set()  # the GPUs that CUDA was started on
        self._ended, self._uploads, self._lock, self._thread = Counter(), [], threading.RLock(), threading.local()
        self._defaults = [Stream(torch.device("cuda", index)) for index in range(2)]

    def install(self, monkeypatch):
        runtime = SimpleNamespace(cudaHostRegister=self._pin, cudaHostUnregister=self._unpin)
        replaced = {
            "is_available": lambda: True,
            "current_device": self.current_device,
            "set_device": self.set_device,
            "device": self._on_device,
            "current_stream": self.current_stream,
            "stream": self._on_stream,
            "Stream": Stream,
            "Event": partial(Event, self),
            "cudart": lambda: runtime,
            "check_error": lambda code: code and self.faults.add(f"CUDA error {code}"),
        }
        for name, value in replaced.items():
            monkeypatch.setattr(torch.cuda, name, value)

    def current_device(self):
        return getattr(self._thread, "index", 0)

    def set_device(self, device):
        self._thread.index = device if isinstance(device, int) else device.index

    def current_stream(self, device):
        index = self.current_device() if device.index is None else device.index
        chosen = getattr(self._thread, "stream", None)
        return chosen if chosen and chosen.device.index == index else self._defaults[index]

    def wait_for(self, reached, spins):
        with self._lock:
            self._ended |= reached
            self._uploads = [each for each in self._uploads if not self._has_ended(each[1])]
            self.spins += spins

    def reuse(self, address, size):
        """Say that the host is about to change or free this memory."""
        with self._lock:
            if any(address <= start < address + size for start, _ in self._uploads):
                self.faults.add(EARLY_REUSE)

    def run(self, function, args, kwargs):
        with self._lock, torch._C.DisableTorchFunction():
            name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
            inputs = [each for each in tree_leaves((args, kwargs)) if isinstance(each, OnCard)]
            named = kwargs.get("device") or (args[1] if name == "to" and len(args) > 1 else None)
            named = torch.device(named) if isinstance(named, str | torch.device) else None
            if not inputs and not (named and named.type == "cuda"):
                return function(*args, **kwargs)
            stream = self.current_stream(
                named if named and named.type == "cuda" else inputs[0].allocation.stream.device
            )
            self.started.add(stream.device.index)
            if name in ("device", "is_cuda", "is_cpu"):
                return {"device": stream.device, "is_cuda": True, "is_cpu": False}[name]
            if name in ("to", "as_tensor") and named and named.type == "cpu":
                name, function = "cpu", torch.Tensor.cpu
            if name in ("cpu", "tolist", "item", "__bool__"):
                self._read(inputs, stream)
                self.wait_for(stream.reached, spins=True)
                return function(args[0].as_subclass(torch.Tensor).clone())
            if name == "to" and not inputs:
                return self._upload(args[0], stream, kwargs.get("non_blocking", False))
            result = function(*args, **(kwargs | {"device": "cpu"} if "device" in kwargs else kwargs))
            return self._computed(name, inputs, result, kwargs.get("out"), stream)

    def _computed(self, name, inputs, result, out, stream):
        known = {id(each.untyped_storage()): each.allocation for each in inputs}
        made = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
        changes = name in ("__setitem__", "__iand__") or (name.endswith("_") and not name.endswith("__"))
        if changes or out is not None or any(id(each.untyped_storage()) not in known for each in made):  # no mere view
            work = self._read(inputs, stream)
            if changes or out is not None:
                (inputs[0] if changes else out).allocation.written = work

        def labelled(value):
            if not isinstance(value, torch.Tensor) or isinstance(value, OnCard):
                return value
            return self._label(value, known.get(id(value.untyped_storage())) or self._allocate(value, work))

        return tree_map(labelled, result) if made else result

    def _read(self, tensors, stream):
        work = stream.queue()
        for allocation in (each.allocation for each in tensors):
            writer, count = allocation.written
            if stream.reached[writer] < count and not self._has_ended(allocation.written):
                self.faults.add(EARLY_READ)
            allocation.used[stream] = work
        return work

    def _upload(self, source, stream, non_blocking):
        work, address = stream.queue(), source.data_ptr()
        if not non_blocking:
            self.wait_for(stream.reached, spins=True)
        elif any(start <= address < start + size for start, size in self.pinned.copy().items()):
            self._uploads.append((address, work))  # From ordinary memory, CUDA takes a copy before it returns.
            self.pinned_uploads += 1
        copy = source.clone()
        return self._label(copy, self._allocate(copy, work))

    def _allocate(self, tensor, work):
        allocation = Allocation(self, work[0], work)
        weakref.finalize(tensor.untyped_storage(), self._free, allocation)
        return allocation

    def _label(self, tensor, allocation):
        tensor = tensor.as_subclass(OnCard)
        tensor.allocation = allocation
        return tensor

    def _free(self, allocation):
        for stream, work in allocation.used.items():
            if stream is not allocation.stream and stream not in allocation.recorded and not self._has_ended(work):
                self.faults.add(EARLY_FREE)

    def _has_ended(self, work):
        return self._ended[work[0]] >= work[1]

    def _pin(self, address, size, flags):
        with self._lock:
            self.started.add(self.current_device())
            self.pinned[address] = size
            self.most_pinned = max(self.most_pinned, sum(self.pinned.values()))
        return 0

    def _unpin(self, address):
        with self._lock:
            self.started.add(self.current_device())
            self.reuse(address, self.pinned.pop(address))
        return 0

    @contextmanager
    def _on_device(self, device):
        before = self.current_device()
        self.set_device(device)
        try:
            yield
        finally:
            self.set_device(before)

    @contextmanager
    def _on_stream(self, stream):
        before, self._thread.stream = getattr(self._thread, "stream", None), stream
        try:
            with self._on_device(stream.device), Routing(self):
                yield
        finally:
            self._thread.stream = before
