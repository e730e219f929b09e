"""Checking a device against the CPU on the user's data: here, or from a recording on another machine."""

import io
import pickle
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from types import FunctionType
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import torch

from framedex.bench import replay
from framedex.bench.comparing import Comparison, compare, usable_device
from framedex.bench.excerpts import Name, excerpts
from indexer import FramedexError, Index
from indexer.outputs import EXPORTED, replacing
from loader.batches import Batch
from loader.choose.selection import Choice, Datasets, Split
from loader.loading import Loader
from loader.recipe import Recipe
from loader.running.stages import Stages
from loader.targets.steps import DeviceSteps

_RECORDED = 4  # batches
_COMPARED, _WORKERS = 16, 2  # The batches outnumber those held ahead, so that memory gets reused.
_MAIN = f"import sys\n\nfrom {replay.__name__} import main\n\nmain(sys.argv[0])\n"


@dataclass(frozen=True)
class DeviceCheck:
    """A recipe's first batches, which are the same on every call."""

    index: Index
    recipe: Recipe
    batch_size: int
    datasets: Datasets = None
    split: Split = None

    def run(self, device: str, seconds: float) -> Comparison:
        """Compare a whole loader on the device, threads and all, with one on the CPU, and time the device stage."""
        target = usable_device(device)
        with closing(self._batches(self.recipe, _COMPARED, target, _WORKERS)) as actual:
            pairs = zip(self._batches(self.recipe, _COMPARED), actual, strict=True)
            return compare(self._steps(), self._on_host(), target, seconds, pairs)

    def record(self, out: Path, force: bool) -> None:
        """Write one file that Python can run: some host batches, the device steps, and the source that those need."""
        with replacing(out, self.index, force) as file, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
            archive.comment = EXPORTED.encode()
            pickler, batches = _Pickler(steps := io.BytesIO()), io.BytesIO()
            pickler.dump((self.recipe.name, self._steps()))
            torch.save(self._on_host(), batches)
            sources = excerpts([(replay.__name__, "main"), *pickler.names]) | {"__main__.py": _MAIN}
            for name, content in (
                sources | {replay.STEPS: steps.getvalue(), replay.BATCHES: batches.getvalue()}
            ).items():
                archive.writestr(name, content)

    def _steps(self) -> DeviceSteps:
        return Stages(self.index, self.recipe, Choice(self.datasets, self.split), samples=1, seed=0).finish

    def _on_host(self) -> list[Batch]:
        kept: list[Batch] = []

        def keep(batch: Batch) -> Batch:
            kept.append(dict(batch))  # A step sees the private keys too, which a loader's user does not.
            return {}

        if not list(self._batches(replace(self.recipe, device=[keep]), _RECORDED)):
            raise FramedexError("The recipe finds no sample in the chosen data. Loosen its options, or the choice.")
        return kept

    def _batches(
        self, recipe: Recipe, count: int, device: str | torch.device = "cpu", workers: int = 0
    ) -> Generator[Batch, None, None]:
        batches = Loader(
            self.index,
            recipe,
            batch_size=self.batch_size,
            samples=count * self.batch_size,
            workers=workers,
            device=device,
            datasets=self.datasets,
            split=self.split,
            on_error="skip",
        )
        yield from islice(batches, count)  # A recipe may cut smaller batches of its own.


class _Pickler(pickle.Pickler):
    """Notes the classes and functions that the pickle refers to."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.names: set[Name] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            self.names.add((value.__module__, value.__qualname__.split(".")[0]))
        return NotImplemented
