"""framedex's batches in another Python environment. This file needs only Python 3.7 and NumPy.

    batches = Batches("make.py:batches", python="/path/to/framedex/env/bin/python", batch_size=32)

The loader runs in a child process, which imports framedex's own copy of this file for its end of the pipes.
"""

from __future__ import annotations

import fcntl
import itertools
import json
import os
import queue
import select
import subprocess
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

VERSION = "unknown"  # `framedex client` fills this in.
GREETING_BYTES = 64  # The child first sends its version, padded with spaces. Every release must keep to that.
CHECK_EVERY_MS = 250
_LENGTH_BYTES = 8
_PIPE_BYTES = 2**20
_MOST_BUFFERS = 1024  # in one system call


class LoaderError(RuntimeError):
    """The child process raised an error, has ended or cannot be used."""


class Batches:
    """The batches of a framedex `Loader` that runs in a child process, with that loader's epochs and state.

    Args:
        function: "FILE:NAME" of a function that returns a `Loader`, or one and a function that converts each batch.
        python: An interpreter that has framedex.
        tensors: "numpy" gives arrays in place of tensors, and "torch" gives this environment's tensors.
        arguments: The function's keyword arguments: plain data, paths and NumPy arrays. Any other object, such as a
            trainer's settings, arrives as a `SimpleNamespace` of its attributes.
    """

    batch_sampler = None  # Lightning reads this from any validation loader that has a `sampler`.

    def __init__(
        self, function: str, *, python: str | Path = sys.executable, tensors: str = "numpy", **arguments: Any
    ) -> None:
        if tensors not in ("numpy", "torch"):
            raise ValueError(f'tensors must be "numpy" or "torch", got {tensors!r}')
        file, _, name = function.rpartition(":")
        if not (file and name.isidentifier()):
            raise ValueError(f'expected a file and a function in it, as in "make.py:batches", got {function!r}')
        self._as_torch, self._loops = tensors == "torch", itertools.count()
        self._lengths: dict[tuple[int, int] | None, int] = {}
        self._child = _Child(str(Path(python).expanduser()), _torch_tensor if self._as_torch else _numpy_array)
        self._close = weakref.finalize(self, self._child.close)
        try:
            self._batch_size, self._knows_ranks, attributes, dataset = self._ask("make", file, name, arguments)
        except BaseException:
            self.close()
            raise
        vars(self).update(attributes)
        if dataset:
            self.dataset = SimpleNamespace(**dataset)

    @property
    def batch_size(self) -> int:
        """Samples per batch, on each rank."""
        return self._batch_size

    @batch_size.setter
    def batch_size(self, batch_size: int) -> None:
        self._ask("set_batch_size", batch_size)
        self._batch_size, self._lengths = batch_size, {}

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or that the next loop begins."""
        return self._ask("epoch")

    @property
    def sampler(self) -> Any:
        """What trainers call `set_epoch` on. OSTrack's does so only if it is a `DistributedSampler`."""
        base = getattr(sys.modules.get("torch.utils.data"), "DistributedSampler", object)
        return type("Sampler", (base,), {"__init__": object.__init__, "set_epoch": staticmethod(self.set_epoch)})()

    def set_epoch(self, epoch: int, *, fixed: bool | None = None) -> None:
        """Pick the epoch. A fixed loader keeps its own unless `fixed` is given."""
        self._ask("set_epoch", epoch, fixed)

    def state_dict(self) -> dict[str, Any]:
        """Return the loader's state after the batches that this object has handed over."""
        return self._ask("state_dict")

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        """Go on from a state, which may also be a `Loader`'s. `strict` refuses changed tables or settings."""
        self._ask("load_state_dict", state, strict)

    def close(self) -> None:
        """End the child process. That also happens when this object is collected, or this process ends."""
        self._close()

    def __enter__(self) -> Batches:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __len__(self) -> int:
        """Return the number of batches that this rank gets in a whole epoch."""
        ranks = _group_ranks()
        if ranks not in self._lengths:  # Trainers ask at every step, and must not wait behind the next batch.
            self._lengths[ranks] = self._ask("length", ranks)
        return self._lengths[ranks]

    def __iter__(self) -> Iterator[Any]:
        """Yield an epoch as the loader does. Each batch crosses the pipe while the one before it is in use."""
        loop, ranks = next(self._loops), _group_ranks()
        if ranks is None and not self._knows_ranks and os.environ.get("WORLD_SIZE", "1") != "1":
            warnings.warn(
                "WORLD_SIZE is set, but torch.distributed has no group, so every rank gets the same batches. "
                "Call init_process_group before the loop, or give the Loader rank= and world_size=.",
                stacklevel=2,
            )
        self._ask("begin", loop, ranks)
        try:
            ahead = self._child.submit("step", loop)
            for number in itertools.count():
                ahead.exception()  # Wait first, so that a batch is not counted if Ctrl-C comes before it does.
                arrived, ahead = ahead, self._child.submit("step" if number else "take", loop)
                if not arrived.result():
                    return
                (batch,) = arrived.result()
                batch = TensorBatch(batch) if self._as_torch and isinstance(batch, dict) else batch
                yield batch
                if not number:  # The second batch has waited, since it may depend on an epoch written into the first.
                    ahead = self._child.submit("step", loop, batch.get("epoch") if isinstance(batch, dict) else None)
        finally:
            self._child.submit("end", loop)

    def _ask(self, method: str, *arguments: Any) -> Any:
        return self._child.submit(method, *arguments).result()


class TensorBatch(dict):
    """A batch of torch tensors that can be moved as a whole, as pytracking's and OSTrack's trainers do."""

    def to(self, *arguments: Any, **options: Any) -> TensorBatch:
        """Move them in place, so that the loader sees the epoch which the trainer then writes into the batch."""
        self.update({key: each.to(*arguments, **options) for key, each in self.items() if hasattr(each, "to")})
        return self


def _group_ranks() -> tuple[int, int] | None:
    """Return this process's rank and world size, if it has a group. That never needs torch to be imported."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _numpy_array(array: np.ndarray, dtype: str) -> np.ndarray:
    return array


def _torch_tensor(array: np.ndarray, dtype: str) -> Any:
    import torch

    return torch.from_numpy(array).to(getattr(torch, dtype))


def _as_fields(value: Any) -> list[Any] | None:
    """Describe an object by its attributes. That includes a dict whose keys are its attributes, as in an EasyDict."""
    fields = getattr(value, "__dict__", None)
    if fields is None or callable(value) or (isinstance(value, Mapping) and value.keys() != fields.keys()):
        return None
    if hasattr(value, "__array__"):
        raise TypeError(f"a {type(value).__name__} cannot go between the processes; pass a NumPy array")
    fields = dict(fields)
    for owner in type(value).__mro__:  # A class may hold the defaults.
        for name, own in vars(owner).items():
            if not (name.startswith("_") or callable(own) or hasattr(own, "__get__")):
                fields.setdefault(name, own)
    return ["fields", fields]


class _Child:
    """The child process. One thread talks to it, so requests keep their order and Ctrl-C cannot cut a message."""

    def __init__(self, python: str, as_tensor: Callable[[np.ndarray, str], Any]) -> None:
        self._python, self._as_tensor, self._owner, self._is_closed = python, as_tensor, os.getpid(), False
        # Another interpreter must not see this one's packages.
        foreign = () if python == sys.executable else ("PYTHONPATH", "PYTHONHOME")
        environment = {name: value for name, value in os.environ.items() if name not in foreign}
        environment["PYTHONSAFEPATH"] = "1"  # A `loader.py` in the working folder must not hide framedex's.
        environment["CUDA_VISIBLE_DEVICES"] = ""  # Its batches cross a pipe, so it would only waste a GPU's memory.
        (child_reads, writes), (reads, child_writes) = os.pipe(), os.pipe()
        self._pipes = Pipes(reads, writes, lambda: self._process.poll() is None)
        try:
            self._process: subprocess.Popen[bytes] = subprocess.Popen(
                [python, "-u", "-m", "framedex.client.serving", str(child_reads), str(child_writes)],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=(child_reads, child_writes),
                env=environment,
                start_new_session=True,  # It outlives Ctrl-C, so that the trainer can still save its state.
            )
        except OSError as error:
            self._pipes.close()
            raise LoaderError(f"{python} cannot be run ({error}). Give python= an interpreter with framedex.") from None
        finally:
            os.close(child_reads)
            os.close(child_writes)
        self._requests: queue.SimpleQueue[tuple[Future[Any], list[Any]] | None] = queue.SimpleQueue()
        self._is_greeted = False
        threading.Thread(target=self._talk, name="framedex client", daemon=True).start()

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        """Return the future answer of a method of the child's `Service`."""
        answer: Future[Any] = Future()
        if os.getpid() != self._owner:
            answer.set_exception(LoaderError("These Batches belong to another process. Make them after the fork."))
        elif self._is_closed:
            answer.set_exception(LoaderError("These Batches are closed. Make new ones."))
        else:
            self._requests.put((answer, [method, *arguments]))
        return answer

    def close(self) -> None:
        if os.getpid() == self._owner:
            self._is_closed = True
            self._requests.put(None)
            self._process.kill()
            self._process.wait()

    def _talk(self) -> None:
        for answer, request in iter(self._requests.get, None):
            try:
                answer.set_result(self._exchange(request))
            except Exception as error:
                answer.set_exception(error)
        self._pipes.close()

    def _exchange(self, request: list[Any]) -> Any:
        try:
            if not self._is_greeted:
                self._check_version()
            self._pipes.send(request, _as_fields)
            error, result = self._pipes.receive(self._as_tensor)
        except (EOFError, BrokenPipeError):
            raise LoaderError(self._ending()) from None
        if error:
            raise LoaderError(error)
        return result

    def _check_version(self) -> None:
        version = self._pipes.read(GREETING_BYTES).decode().strip()
        if version != VERSION:
            raise LoaderError(
                f"{__file__} is from framedex {VERSION}, and {self._python} has framedex {version}. "
                f"Write it again: {self._python} -m framedex client {Path(__file__).parent}"
            )
        self._is_greeted = True

    def _ending(self) -> str:
        if self._is_closed:
            return "These Batches are closed. Make new ones."
        with suppress(subprocess.TimeoutExpired):  # Its pipes close a moment before it has a status.
            self._process.wait(5)
        self._process.kill()
        status = self._process.wait()
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        advice = "" if self._is_greeted else f" Check that this interpreter has framedex {VERSION}."
        return f"The loader's process ({self._python}) {how}. Anything that it printed is on standard error.{advice}"


class Pipes:
    """One end of the conversation. A message is a header's length, that header in JSON, and its arrays' bytes.

    `is_alive` tells whether the other end is still there, since a fork of it can keep the pipes open.
    """

    def __init__(self, reads: int, writes: int, is_alive: Callable[[], bool]) -> None:
        self._reads, self._writes, self._is_alive = reads, writes, is_alive
        for descriptor in (reads, writes):
            os.set_blocking(descriptor, False)
            os.set_inheritable(descriptor, False)
        if sys.platform == "linux":
            with suppress(PermissionError):  # Past the user's quota the pipe stays small, which is only slower.
                fcntl.fcntl(reads, 1031, _PIPE_BYTES)  # F_SETPIPE_SZ, which Python names from 3.10.

    def close(self) -> None:
        os.close(self._reads)
        os.close(self._writes)

    def send(self, value: Any, describe: Callable[[Any], list[Any] | None]) -> None:
        """Send a value, or raise TypeError with nothing sent. `describe` may give an object's kind and its parts."""
        arrays: list[np.ndarray] = []
        tree = _encoded(value, arrays, describe)
        header = json.dumps([tree, [(array.dtype.str, array.shape) for array in arrays]]).encode()
        self.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header, *map(_bytes_of, arrays))

    def receive(self, as_tensor: Callable[[np.ndarray, str], Any] = _numpy_array) -> Any:
        """Return the next value. Each of its arrays has memory of its own."""
        tree, forms = json.loads(self.read(int.from_bytes(self.read(_LENGTH_BYTES), "little")))
        arrays = [np.empty(shape, dtype) for dtype, shape in forms]
        self._transfer(os.readv, self._reads, select.POLLIN, *map(_bytes_of, arrays))
        return _decoded(tree, arrays, as_tensor)

    def write(self, *parts: bytes | memoryview) -> None:
        self._transfer(self._write_some, self._writes, select.POLLOUT, *parts)

    def read(self, count: int) -> bytearray:
        data = bytearray(count)
        self._transfer(os.readv, self._reads, select.POLLIN, data)
        return data

    def _write_some(self, descriptor: int, buffers: list[memoryview]) -> int:
        return os.writev(descriptor, buffers)

    def _transfer(self, move: Callable[..., int], descriptor: int, event: int, *parts: Any) -> None:
        ready, rest = select.poll(), [memoryview(part) for part in parts if len(part)]
        ready.register(descriptor, event)
        while rest:
            if ready.poll(CHECK_EVERY_MS):
                count = move(descriptor, rest[:_MOST_BUFFERS])
                if not count:
                    raise EOFError
                while rest and count >= len(rest[0]):
                    count -= len(rest.pop(0))
                if count:
                    rest[0] = rest[0][count:]
            elif not self._is_alive():
                raise EOFError


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _encoded(value: Any, arrays: list[np.ndarray], describe: Callable[[Any], list[Any] | None]) -> Any:
    """Return a value as JSON data, in which a list starts with the name of what it stands for. Arrays go aside."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufcSU":
        order = sorted(range(value.ndim), key=lambda axis: -value.strides[axis])  # Channels-last stays so, uncopied.
        arrays.append(np.asarray(value.transpose(order), order="C"))
        return ["array", len(arrays) - 1, *map(order.index, range(value.ndim))]
    described = describe(value)
    if described:
        kind, *items = described
    elif isinstance(value, Mapping):
        kind, items = "dict", list(itertools.chain(*value.items()))
    elif isinstance(value, (list, tuple)):
        kind, items = "list" if isinstance(value, list) else "tuple", list(value)
    else:
        raise TypeError(f"a {type(value).__name__} cannot go between the processes; use plain data or arrays")
    return [kind, *(_encoded(item, arrays, describe) for item in items)]


def _decoded(tree: Any, arrays: list[np.ndarray], as_tensor: Callable[[np.ndarray, str], Any]) -> Any:
    if not isinstance(tree, list):
        return tree
    kind, *items = (_decoded(item, arrays, as_tensor) for item in tree)
    if kind == "array":
        return arrays[items[0]].transpose(items[1:])
    if kind == "tensor":
        return as_tensor(*items)
    if kind == "fields":
        return SimpleNamespace(**items[0])
    if kind == "dict":
        return dict(zip(items[::2], items[1::2]))
    return tuple(items) if kind == "tuple" else items
