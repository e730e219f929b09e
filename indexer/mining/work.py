"""An unfinished mining, kept inside the index so that an interruption loses little."""

import json
import logging
import math
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import DTypeLike
from rich.filesize import decimal

from indexer.errors import FramedexError
from indexer.index import Index
from indexer.mining.probing import agree
from indexer.mining.publishing import work_folder
from indexer.store.locks import exclusive

_SAVE_EVERY_S = 30

_log = logging.getLogger("framedex")


class Work:
    """Arrays on disk, and how many steps of each stage they hold.

    Saved work is kept if it has this `identity`, and its embedder gave these `answers` to the probe up to rounding.
    """

    def __init__(self, folder: Path, identity: str, answers: Sequence[np.ndarray]) -> None:
        self._folder, self._identity, self._state = folder, identity, folder / "state.json"
        self._arrays: list[np.memmap] = []
        self._saved_at = time.monotonic()
        try:
            state = json.loads(self._state.read_bytes())
        except (FileNotFoundError, ValueError):  # A power cut can leave it empty, and the work is then done again.
            state = {}
        self.done: dict[str, int] = state.get("done", {})
        self._inputs: dict[str, str] = state.get("inputs", {})
        # Resumed work keeps its first answers, so that small differences cannot add up.
        self._answers = [np.array(answer, np.float32) for answer in state.get("answers", [])]
        if self.done and (state.get("identity") != identity or not agree(answers, self._answers)):
            _log.warning("Starting afresh: the interrupted mining had another embedder, other items or other options.")
            self.done = {}
        if not self.done:
            self._answers = list(answers)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()

    def arrays(self, stage: str, **layouts: tuple[tuple[int, ...], DTypeLike]) -> list[Any]:
        """Return the arrays of a stage, by shape and type: as it left them, or zeros."""
        paths = [self._folder / f"{name}.npy" for name in layouts]
        if self.done.get(stage):
            arrays = [open_memmap(path, "r+") for path in paths]
        else:
            for path in paths:
                path.unlink(missing_ok=True)
            self.require_space(sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layouts.values()))
            arrays = [
                open_memmap(path, "w+", dtype, shape)
                for path, (shape, dtype) in zip(paths, layouts.values(), strict=True)
            ]
        self._arrays += arrays
        return arrays

    def require_space(self, size: int) -> None:
        """Raise unless the disk has `size` bytes free. Writing to a memory map on a full disk kills the process."""
        if size > (free := shutil.disk_usage(self._folder).free):
            raise FramedexError(
                f"{self._folder}: the mining needs {decimal(size)}, but the disk has {decimal(free)} free. "
                "Make room, or mine less: lower --per-track, choose --datasets, or leave out --features."
            )

    def reach(self, stage: str, steps: int) -> None:
        self.done[stage] = steps
        if time.monotonic() - self._saved_at > _SAVE_EVERY_S:
            self.save()

    def forget_unless(self, stage: str, inputs: str) -> None:
        """Start the stage afresh unless its saved steps were made from `inputs` with this digest."""
        if self._inputs.get(stage) != inputs:
            self._inputs[stage] = inputs
            if self.done.pop(stage, None):
                self.save()

    def save(self) -> None:
        for array in self._arrays:
            array.flush()
        draft = self._state.with_suffix(".draft")
        answers = [answer.tolist() for answer in self._answers]
        state = {"identity": self._identity, "answers": answers, "done": self.done, "inputs": self._inputs}
        draft.write_text(json.dumps(state))
        draft.replace(self._state)
        self._saved_at = time.monotonic()


@contextmanager
def resumable(index: Index, identity: str, answers: Sequence[np.ndarray] = ()) -> Iterator[Work]:
    """Open the work folder, with any work done so far.

    It is kept if the block fails, and deleted if it succeeds. One mining runs at a time.
    """
    folder = work_folder(index)
    try:
        folder.parent.mkdir(exist_ok=True)
        with exclusive(folder.with_suffix(".lock"), f"{index.path}: this index is being mined already."):
            work = Work(folder, identity, answers)
            try:
                yield work
            except BaseException:
                work.save()
                raise
            shutil.rmtree(folder, ignore_errors=True)  # NFS keeps files that are still mapped.
    except OSError as error:
        raise FramedexError(
            f"{index.path}: the mining stopped ({error}). Mend that and run it again, or delete {folder} to start over."
        ) from error
