"""The loader that the trainers of OSTrack and pytracking expect."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DistributedSampler

import indexer
from indexer import Index
from loader.batches import Batch
from loader.loading import Loader
from loader.recipe import Recipe
from loader.running.epochs import Cursor

IndexOrPath = Index | str | Path

_FIRST_EPOCH = 1  # as the trainers count
# The originals validate without their per-crop augmentation.
UNAUGMENTED = dict.fromkeys(("brightness", "p_crop_flip", "rotation", "zoom", "warp_shift"), 0)


class TrainerLoader(Loader):
    """A loader whose batches `convert` has changed, with the attributes that the two trainers read."""

    stack_dim = 1

    def __init__(
        self,
        index: Index,
        recipe: Recipe,
        convert: Callable[[Batch], Batch],
        name: str,
        epoch_interval: int = 1,
        **options: Any,
    ) -> None:
        self.name, self.training, self.epoch_interval, self._convert = name, name == "train", epoch_interval, convert
        options.setdefault("fixed", not self.training)
        super().__init__(index, recipe, **options)
        self.sampler = _Sampler(self._cursor)
        self.set_epoch(_FIRST_EPOCH)

    def __iter__(self) -> Iterator[Batch]:
        """pytracking's trainer never calls `set_epoch`, but it writes its epoch into each batch.

        So after a resume, only the first batch is of the wrong epoch.
        """
        epoch, batches = self.epoch, map(self._convert, super().__iter__())
        for first in islice(batches, 1):
            yield first
            if self.training and first.get("epoch", epoch) != epoch:
                self.set_epoch(first["epoch"])
                batches = map(self._convert, islice(super().__iter__(), 1, None))
        yield from batches


class _Sampler(DistributedSampler[int]):
    """OSTrack's trainer tells its epoch only to a sampler of this class."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor

    def set_epoch(self, epoch: int) -> None:
        self._cursor.set_epoch(epoch)


def opened(index: IndexOrPath) -> Index:
    return index if isinstance(index, Index) else indexer.open(index)


def device_of(settings: Any) -> Any:
    """Return where the trainer would move each batch, so that its labels are made there."""
    if not getattr(settings, "move_data_to_gpu", True):
        return "cpu"
    has_gpu = getattr(settings, "use_gpu", True) and torch.cuda.is_available()
    return getattr(settings, "device", None) or ("cuda" if has_gpu else "cpu")
