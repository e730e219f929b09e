"""The way of the data: choose, place, read, paint, device. It has no threads and no position."""

import operator
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

import cv2
import numpy as np
import torch

from indexer import FramedexError, Index
from loader.arguments import Names, as_names, check_whole
from loader.batches import Batch, Memory, as_tensors, join, sample_at
from loader.choose.catalog import Catalog
from loader.choose.columns import Columns
from loader.choose.selection import Choice, select
from loader.draws import Draws
from loader.place.windows import Windows
from loader.recipe import Recipe
from loader.record import NONE, Record
from loader.targets.steps import DeviceSteps


class Stages:
    """A recipe, prepared for the chosen data. `Loader`, `Samples` and the previews all make their samples here.

    Attributes:
        samples: The length of an epoch.
        finish: The device stage, which is called with a batch of tensors and a device.
    """

    def __init__(
        self, index: Index, recipe: Recipe, choice: Choice, samples: int | None, seed: int, columns: Names = ()
    ) -> None:
        if not isinstance(index, Index):
            raise TypeError(f"expected an index, as from indexer.open(path), got {index!r}")
        if not isinstance(recipe, Recipe):
            raise TypeError(f"expected a recipe, as from calling loader.recipes.dimp(), got {recipe!r}")
        check_whole(-(2**63), seed=seed)
        self.recipe, self.seed, self._given = recipe, int(seed), (samples, as_names(columns or ()))
        self.catalog = Catalog(index, select(index, choice, recipe.training, recipe.default_split, recipe.needs_table))
        prepared = self.catalog.prepared
        self._place, self._paint = [*map(prepared, recipe.place)], [*map(prepared, recipe.paint)]
        self.finish = DeviceSteps([*map(prepared, recipe.device)], recipe.kinds)
        self.sampler = self.catalog.prepared(recipe.choose)
        if choice.weights is not None and "track_weights" not in self.catalog.further_settings:
            raise ValueError(f"{recipe.name} does not draw by weight, so leave out weights; where= picks some data")
        self.samples = self._epoch_length(samples)
        self._columns = self._prepared_columns(self._given[1]) if columns else None
        # Samples are already made in parallel. OpenCV's own threads would only spin, and hang after a fork.
        cv2.setNumThreads(0)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        cv2.setNumThreads(0)

    def on(self, index: Index) -> "Stages":
        """Return the same stages, prepared for another generation of the index."""
        selection, (samples, columns) = self.catalog.selection, self._given
        choice = selection.choice._replace(exclude=selection.excluded or None)  # A file of names may change or go.
        return Stages(index, self.recipe, choice, samples, self.seed, columns)

    def checked(self, epoch: int, numbers: Iterable[int]) -> np.ndarray:
        """Return sample numbers that a user gave as an array, or raise if the epoch does not have them."""
        check_whole(0, epoch=epoch)
        numbers = list(map(operator.index, numbers))
        for number in numbers:
            if not 0 <= number < self.samples:
                raise IndexError(f"there is no sample {number}: an epoch has samples 0 to {self.samples - 1}")
        return np.array(numbers, np.int64)

    def choose(self, epoch: int, numbers: np.ndarray, attempt: int = 0) -> Record:
        """Return the frames of these samples. `attempt` rises when a sample has to be replaced."""
        draws = Draws.of(self.seed, epoch, numbers, attempt)
        record = self.sampler(draws)
        record.catalog, record.draws, record.upright = self.catalog, draws.fork("view"), self.recipe.upright
        return record

    def plan(self, epoch: int, numbers: np.ndarray, attempt: int = 0) -> Record:
        """Do all that needs no file: choose, look up, and place if the tables have every frame's size.

        This is far cheaper for a thousand samples at once than for each batch, so slice the result.
        """
        record = self.choose(epoch, numbers, attempt)
        record.batch |= self._columns(record) if self._columns else {}
        record.boxes = self.catalog.boxes(record.track, record.frame)
        record.boxes[~(record.boxes[..., 2:] > record.boxes[..., :2]).all(axis=-1)] = np.nan
        record.sizes = self.catalog.frame_sizes(record.rows)
        record.files = self.catalog.frames.files(record.rows)
        if self._place and record.sizes[record.frame != NONE].all():
            self.place(record)
        return record

    def place(self, record: Record) -> None:
        for step in self._place:
            record.windows = _returning(Windows, step, record)

    def further_files(self, planned: Record) -> list[tuple[int, int, str]]:
        """Return the sample, row and path of each file, besides the frames, that the paint steps will read."""
        return [file for step in self._paint if hasattr(step, "files") for file in step.files(planned)]

    def load(self, planned: Record, memory: Memory) -> Batch:
        """Read and paint the samples, and return them as NumPy arrays and lists. `planned` is left as it is."""
        record = planned[:]
        record.memory, record.batch = memory, {key: values.copy() for key, values in planned.batch.items()}
        if self._place and not ("windows" in vars(record) and np.array_equal(record.frames.sizes, record.sizes)):
            record.sizes = record.frames.sizes
            self.place(record)
        for step in self._paint:
            record.batch |= _returning(Mapping, step, record)
        record.batch |= self._columns.of_slots(record) if self._columns else {}
        for key, values in record.batch.items():
            if not isinstance(values, np.ndarray | list | torch.Tensor) or len(values) != len(record):
                raise ValueError(f"a paint step must give an array or a list with one {key} for each sample")
        return record.batch

    def transform(self, batch: Batch, record: Record, memory: Memory) -> Batch:
        """Run the user's transform on each sample, if there is one, and add the samples' numbers and seeds."""
        if transform := self.recipe.transform:
            tensors, seeds = as_tensors(batch), (record.draws.keys >> 32).tolist()
            samples = [sample_at(tensors, at) | {"seed": seed} for at, seed in enumerate(seeds)]
            # A default device is per thread, and so would change the transform only without workers.
            # A new tensor shows it, since torch 2.4's `get_default_device` raises once the default was reset.
            with nullcontext() if torch.empty(0).is_cpu else torch.device("cpu"):
                batch = join([_with_flags(_returning(Mapping, transform, each), batch) for each in samples], memory)
        return {"sample": record.draws.samples.copy(), **batch, "_seed": (record.draws.keys >> 1).astype(np.int64)}

    def pixels_per_sample(self, planned: Record) -> int | None:
        """Return the number of output pixels in one sample, or None if it varies."""
        if not (self.recipe.fixed_shapes and self._place and len(planned)):
            return None
        example = planned[:1]
        example.sizes = example.sizes.clip(1)
        self.place(example)
        return int(example.windows.sizes.prod(axis=-1).sum())

    def _epoch_length(self, samples: int | None) -> int:
        one_pass = self.sampler.length
        if samples is None:
            if one_pass is None:
                raise ValueError(f"{self.recipe.name} draws at random, so give samples=, the length of an epoch")
            return one_pass
        check_whole(1, samples=samples)
        return int(samples if self.recipe.training or one_pass is None else min(samples, one_pass))

    def _prepared_columns(self, names: tuple[str, ...]) -> Columns:
        example = self.choose(0, np.arange(min(self.samples, 1)))
        objects = next((step for step in self._paint if hasattr(step, "slots")), None)
        taken = {*example.batch, *self.recipe.kinds, *(("target_valid", "target_is_crowd") if objects else ())}
        for key in (f"{role}_{name}" for role in example.roles for name in names):
            if key in taken:
                raise FramedexError(f"{self.recipe.name} already uses the key {key}, so leave it out of columns.")
        return Columns(names, example, objects)


def _with_flags(result: Mapping[str, Any], before: Batch) -> dict[str, Any]:
    """Return a transform's result without its seed, and with `<key>_is_real` for each array that it has added.

    Joining pads those flags with false. They do not wait for lengths to differ, so that all batches have the same keys.
    """
    sample = {key: value for key, value in result.items() if key != "seed"}
    for key, value in result.items():
        if isinstance(value, np.ndarray | torch.Tensor) and value.ndim and getattr(before.get(key), "ndim", 0) < 2:
            sample.setdefault(f"{key}_is_real", np.ones(value.shape, bool))
    return sample


def _returning(expected: type, step: Any, argument: Any) -> Any:
    result = step(argument)
    if not isinstance(result, expected):
        name, wanted = getattr(step, "__name__", type(step).__name__), "Windows" if expected is Windows else "a dict"
        raise TypeError(f"{name} must return {wanted}, not {type(result).__name__}")
    return result
