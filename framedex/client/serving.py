"""The child process of a client's `Batches`: it makes the user's loader, and answers requests until its parent ends."""

import os
import runpy
import select
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from framedex.client.framedex_client import CHECK_EVERY_MS, GREETING_BYTES
from framedex.client.lending import LendingPipes
from indexer import FramedexError
from loader import Loader

Ranks = tuple[int, int] | None  # The rank and world size of the client's `torch.distributed` group, if it has one.

_TRAINERS_READ = ("name", "training", "epoch_interval", "stack_dim")


@dataclass
class _Loop:
    """One iteration: its batches, the last one sent, and the cursor's moves that wait until the client takes that."""

    batches: Iterator[Any]
    sent: list[Any] = field(default_factory=list)
    held: list[Callable[[], None]] = field(default_factory=list)


class Service:
    """What a client can ask for. `make` comes first.

    A batch is sent before the user takes it. So the moves that it makes the loader's cursor do are held back, and
    happen when the client takes it: the cursor sees the same calls in the same order as without a client.
    """

    def __init__(self) -> None:
        self._loops: dict[int, _Loop] = {}

    def make(self, file: str, name: str, arguments: Mapping[str, Any]) -> tuple[int, bool, dict, dict]:
        """Make the loader. Return its batch size, whether it has a world size, and its and its dataset's attributes."""
        self._loader, self._convert = _users_loader(Path(file).expanduser(), name, arguments)
        loader, cursor = self._loader, self._loader._cursor
        self._given_ranks = loader._rank, loader._world_size
        for move in (cursor.advance, cursor.finish):
            setattr(cursor, move.__name__, partial(self._hold, move))
        dataset = _attributes(getattr(loader, "dataset", None), "samples_per_epoch")
        return loader.batch_size, loader._world_size is not None, _attributes(loader, *_TRAINERS_READ), dataset

    def begin(self, loop: int, ranks: Ranks) -> None:
        self._use(ranks)
        self._loops[loop] = _Loop(iter(self._loader))

    def step(self, loop: int, written_epoch: Any = None) -> list[Any]:
        """Take the last batch, with any epoch written into it. Return the next in a list, which is empty at the end."""
        self.take(loop)
        self._stepping = current = self._loops[loop]
        if written_epoch is not None:
            current.sent[0]["epoch"] = written_epoch
        current.sent = list(islice(current.batches, 1))
        return list(map(self._convert, current.sent))

    def take(self, loop: int) -> None:
        """Count the last batch as handed over."""
        held = self._loops[loop].held
        while held:
            held.pop(0)()

    def end(self, loop: int) -> None:
        del self._loops[loop]

    def length(self, ranks: Ranks) -> int:
        self._use(ranks)
        return len(self._loader)

    def epoch(self) -> int:
        return self._loader.epoch

    def set_epoch(self, epoch: int, fixed: bool | None) -> None:
        self._loader.set_epoch(epoch, fixed=fixed)

    def set_batch_size(self, batch_size: int) -> None:
        self._loader.batch_size = batch_size

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], strict: bool) -> None:
        self._loader.load_state_dict(state, strict=strict)

    def _hold(self, move: Callable[..., None], *arguments: Any, **options: Any) -> None:
        self._stepping.held.append(partial(move, *arguments, **options))

    def _use(self, ranks: Ranks) -> None:
        """Fill in what the user left to `torch.distributed`, as the loader would in the client's process."""
        rank, world_size = self._given_ranks
        if ranks:
            world_size = ranks[1] if world_size is None else world_size
            rank = ranks[0] if rank is None and world_size > 1 else rank
        self._loader._rank, self._loader._world_size = rank, world_size


def _users_loader(file: Path, name: str, arguments: Mapping[str, Any]) -> tuple[Loader, Callable[[Any], Any]]:
    if not file.is_file():
        raise FramedexError(f"{file.absolute()}: there is no such file. Give the file that defines {name}.")
    sys.path.insert(0, str(file.resolve().parent))  # It can import its neighbours, as a script can.
    if not callable(function := runpy.run_path(str(file)).get(name)):
        raise FramedexError(f"{file} has no function {name}. Define one that returns a Loader.")
    match function(**arguments):
        case Loader() as loader:
            return loader, lambda batch: batch
        case (Loader() as loader, convert) if callable(convert):
            return loader, convert
        case other:
            raise FramedexError(f"{name} in {file} must return one Loader or (loader, convert), not {other!r}.")


def _attributes(owner: object, *names: str) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names if hasattr(owner, name)}


def _as_tensor_parts(value: Any) -> list[Any] | None:
    """Describe a tensor by its values and by torch's name for its type."""
    if not isinstance(value, torch.Tensor):
        return None
    try:
        array = value.numpy(force=True)
    except TypeError:  # NumPy lacks types such as bfloat16, whose values all fit into a wider one.
        array = value.to(torch.complex64 if value.is_complex() else torch.float32).numpy(force=True)
    return ["tensor", array, str(value.dtype).removeprefix("torch.")]


def _end_with_parent(reads: int) -> None:
    """End this process even while it is busy. The pipe alone would not tell, since the parent's forks hold it open."""
    parent, hang_up = os.getppid(), select.poll()
    hang_up.register(reads, select.POLLHUP)
    while os.getppid() == parent:
        if any(event & select.POLLHUP for _, event in hang_up.poll(CHECK_EVERY_MS)):
            os._exit(0)
    os._exit(0)


def serve(reads: int, writes: int) -> None:
    """Answer each request on the pipes with an error's text, or None, and a result."""
    threading.Thread(target=_end_with_parent, args=(os.dup(reads),), daemon=True).start()
    service = Service()
    with closing(LendingPipes(reads, writes)) as pipes, suppress(EOFError, BrokenPipeError):
        pipes.write(version("framedex").encode().ljust(GREETING_BYTES))
        while True:
            method, *arguments = pipes.receive()
            try:
                pipes.send([None, getattr(service, method)(*arguments)], _as_tensor_parts)
            except Exception as error:
                where = f"In the loader's process:\n{traceback.format_exc()}"
                pipes.send([f"{type(error).__name__}: {error}\n\n{where}", None], _as_tensor_parts)


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
