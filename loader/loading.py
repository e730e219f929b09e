"""The iterable that training loops use: it yields batches on the device and remembers its position."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import torch
from PIL import Image

from indexer import FramedexError, Index
from indexer.cores import cores_per_rank
from indexer.forks import require_working_polars
from indexer.index import reopened
from indexer.store.layout import generation_number
from loader.arguments import Names, check_whole
from loader.batches import Batch
from loader.choose.selection import Choice, Datasets, Exclude, Split
from loader.previews.batches import Receipts, batch_sheet, samples_sheet
from loader.recipe import Recipe
from loader.running.counters import Counters
from loader.running.epochs import Steps
from loader.running.executor import Executor, OnError
from loader.running.migration import check_state
from loader.running.ranks import all_or_none, gathered, group_size, rank_and_world_size
from loader.running.skipping import BatchSampler, Dataset
from loader.running.stages import Stages
from loader.running.state import Settings
from loader.running.threads import before_exit, each_before_exit
from loader.running.watching import LabelWatch

_MOST_DEFAULT_WORKERS = 8


class Loader:
    """Batches of a recipe's samples, as dicts of tensors on `device`.

    A sample depends only on the tables, the settings, the epoch and its number: never on `batch_size`, `workers`
    or `world_size`.

    Args:
        batch_size: Samples per batch, on each rank.
        samples: The length of an epoch over all ranks. It defaults to one pass, for recipes that make passes.
        workers: Threads that make batches. With 0, the calling thread makes each when it is asked for. The default
            is one for each core of this rank's share of the machine, and at most 8.
        datasets: Names, or {name: weight}, where a weight is a share of the samples. The default is all.
        split: A name, a list of names or "all", or a dict with one of those per dataset. Training defaults to
            all that is not held out, and evaluation to val, or else test, or else all.
        keep_overlap: Train even on footage that another dataset or list of the index holds out.
        exclude: Sequences to leave out: names, a file with one per line, a Polars frame with `sequence` and
            optionally `dataset`, or a dict with one of those per dataset.
        where: Keeps the boxes for which it is true. It sees the columns of `boxes`, `frames`, `tracks` and
            `sequences`. A name that several have is the first one's.
        weights: Multiplies each track's chance within its dataset, and 0 leaves it out as `where` would. It sees the
            columns of `tracks` and `sequences`, for one dataset's chosen tracks at a time. A frame or a sequence weighs
            the mean of its tracks, and a sequence without any is weighed by its own columns.
        columns: Any columns that `where` sees, to add to each batch as `<role>_<column>`: a (B, n) tensor, or B lists
            of text.
        on_error: "skip" replaces a training sample that has a missing or damaged file, the same way every time,
            and leaves out an evaluation sample. It raises once more than `max_skipped` of the samples were.
        fixed: Repeat one epoch, as validation needs.
        rank, world_size: They default to those of `torch.distributed` when iteration starts.
    """

    # `running/skipping.py` says how accelerate uses these, with `dataset` and `batch_sampler`.
    collate_fn, prefetch_factor = staticmethod(lambda batch: batch), None

    @before_exit()
    def __init__(
        self,
        index: Index,
        recipe: Recipe,
        *,
        batch_size: int = 1,
        samples: int | None = None,
        seed: int = 0,
        workers: int | None = None,
        device: str | torch.device = "cpu",
        datasets: Datasets = None,
        split: Split = None,
        exclude: Exclude = None,
        where: pl.Expr | None = None,
        weights: pl.Expr | None = None,
        keep_overlap: bool = False,
        columns: Names = (),
        on_error: OnError = "raise",
        max_skipped: float = 0.25,
        fixed: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        check_whole(1, batch_size=batch_size)
        self.batch_size, self._rank, self._world_size = int(batch_size), rank, world_size
        workers = min(cores_per_rank(), _MOST_DEFAULT_WORKERS) if workers is None else workers
        choice = Choice(datasets, split, exclude, where, keep_overlap, weights)
        self._stages = Stages(index, recipe, choice, samples, seed, columns)
        self._executor = Executor(self._stages, on_error, max_skipped, workers, device, fixed)
        self._settings_of = partial(Settings, on_error=on_error, samples_given=samples is not None)
        self._settings = self._settings_of(self._stages)
        self._labels, self._receipts = LabelWatch(index, self._stages.catalog.datasets), Receipts()
        self._cursor, self._on_error = self._executor.cursor, on_error
        self.sampler: Any = self._cursor  # Trainers call `set_epoch` on it.
        self.dataset: Any = Dataset(self._stages.samples)

    @property
    def batch_sampler(self) -> Any:
        """What lets `accelerate.skip_first_batches` start an epoch at a later batch."""
        return BatchSampler(len(self), self._loop_from)

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or that the next loop begins."""
        return self._cursor.epoch

    @property
    def classes(self) -> list[str | None] | None:
        """The category that each number in `object_classes` stands for, or None if the recipe gives none."""
        return self._stages.catalog.classes

    @property
    def counters(self) -> Counters:
        """Where the time has gone so far. Subtract two readings for the time between them."""
        return self._executor.counters

    @property
    def skipped(self) -> int:
        """How many samples `on_error="skip"` has replaced or left out on this rank."""
        return self._executor.skipped

    def set_epoch(self, epoch: int, *, fixed: bool | None = None) -> None:
        """Pick the epoch. A fixed loader keeps its own unless `fixed` is given."""
        self._cursor.set_epoch(epoch, fixed=fixed)

    @before_exit()
    def refresh(self, generation: int | None = None) -> None:
        """Take up the neighbours and columns of the index's newest generation, or of a given one, between two epochs.

        Every rank must call this. They wait for one another, and then all change to the same generation, or all raise
        and stay as they were. Ranks outside `torch.distributed` cannot agree on one, so they must be given it.
        """
        if (own := getattr(self._stages.catalog, "index", None)) is None:
            raise FramedexError("A pickled or copied loader cannot be refreshed. Make it in the process that uses it.")
        world_size = self._ranks()[1]
        is_shared = group_size() == world_size > 1
        if generation is None and world_size > 1 and not is_shared:
            raise ValueError(
                f"these {world_size} ranks are not those of torch.distributed, so each might find another generation; "
                "give all of them the same generation="
            )
        with all_or_none(is_shared):
            found = reopened(own, generation)  # While it is open, it cannot be pruned.
        # Any rank may have published a generation, and the others may have looked before it did.
        agreed = max(gathered(number := generation_number(found.generation) or 0, is_shared))
        with all_or_none(is_shared):
            prepared = self._prepared_for(found if number == agreed else reopened(own, agreed))
        self._stages, self._settings = prepared
        self._executor, self.dataset.samples_per_epoch = self._executor.with_stages(self._stages), self._stages.samples

    def _prepared_for(self, index: Index) -> tuple[Stages, Settings]:
        if self._cursor.is_within_epoch:
            raise FramedexError(
                f"refresh() would change the samples in the middle of epoch {self.epoch}. Call it after the loop, "
                f"or give up the rest of that epoch first with set_epoch({self.epoch + 1})."
            )
        stages = self._stages.on(index)
        settings = self._settings_of(stages)
        changes = settings.changes(self.state_dict()["settings"])
        rebuilt = [changes[key] for key in ("datasets", "tables") if key in changes]
        if rebuilt or stages.catalog.classes != self.classes:
            cause = "; ".join(rebuilt) or "the classes have changed"
            raise FramedexError(f"refresh() takes up only neighbours and columns, but {cause}. Make a new loader.")
        return stages, settings

    def __len__(self) -> int:
        """Return the number of batches that this rank gets in a whole epoch."""
        return len(self._steps(0))

    def __iter__(self) -> Iterator[Batch]:
        """Yield an epoch, from its start or from a state just loaded. Its last batch, or a new loop, ends it."""
        if self._stages.recipe.training and not len(self):
            raise ValueError(
                f"an epoch of {self._stages.samples} samples does not fill one step of {self.batch_size} x "
                f"{self._ranks()[1]}; raise samples or lower batch_size"
            )
        self._labels.check(wait=False)
        with closing(each_before_exit(self._executor.run(self._steps, self._labels.check))) as batches:
            yield from map(self._receipts.keep, batches)

    def plan(self, n: int | None = None, *, epoch: int | None = None) -> pl.DataFrame:
        """Return the frames of an epoch's first `n` samples, or of all, over all ranks. It reads no image.

        The epoch is by default the current one, which inside a loop is that loop's. There is one row per frame, with
        `sample`, `role`, `slot`, `dataset`, `sequence`, `track`, `frame`, `number` and `path`.
        """
        require_working_polars()
        epoch, samples = self._cursor.epoch_in_hand if epoch is None else epoch, self._stages.samples
        check_whole(0, n=n or 0, epoch=epoch)
        return self._stages.choose(epoch, np.arange(samples if n is None else min(n, samples))).describe()

    def sample(self, n: int, *, epoch: int | None = None) -> Batch:
        """Return sample `n` of an epoch, by default the current one, as a batch of one."""
        return self._batch_of([n], epoch)

    def preview(self, samples: int | Iterable[int] | Batch = 8, *, epoch: int | None = None) -> Image.Image:
        """Return a contact sheet that says where each sample is from. The loader stays where it is.

        `samples` is how many from the start of an epoch, by default the current one, or their numbers, or a batch
        that this loader has handed over.
        """
        if isinstance(samples, Mapping):
            return batch_sheet(dict(samples), self._stages, self._receipts)
        numbers = list(samples if isinstance(samples, Iterable) else range(min(samples, self._stages.samples)))
        if not numbers:
            raise ValueError(f"a preview needs at least one sample, got {samples!r}")
        load = partial(self._batch_of, epoch=epoch)
        return samples_sheet(load, numbers, self._stages, self._receipts, self._on_error == "skip")

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the batches handed over so far, and the settings. It holds only plain data."""
        return self._settings.state(self.epoch, self._cursor.position)

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        """Go on from a state, under any batch size and world size. `strict` refuses changed tables or settings."""
        check_state(state, self._settings, strict)
        self._cursor.resume(int(state["epoch"]), int(state["position"]))

    @before_exit()
    def _batch_of(self, numbers: list[int], epoch: int | None) -> Batch:
        self._labels.check(wait=True)
        epoch = self._cursor.epoch_in_hand if epoch is None else epoch
        return self._receipts.keep(
            self._executor.load_now(self._stages.plan(epoch, self._stages.checked(epoch, numbers)))
        )

    def _loop_from(self, step: int) -> Iterator[Batch]:
        """Skipping counts from the epoch's start, so it does not add to the position of a state just loaded."""
        self._cursor.least_start = self._steps(0).position_after(step - 1)
        return iter(self)

    def _steps(self, start: int) -> Steps:
        (rank, world_size), recipe, stop = self._ranks(), self._stages.recipe, self._stages.samples
        if (bounds := self._stages.sampler.batch_bounds) is not None:
            return Steps(np.unique(bounds.clip(min(start, stop), stop))[:-1].tolist(), stop, rank, world_size)
        if recipe.training and not (recipe.keeps_short_batch and world_size == 1):
            stop -= (stop - start) % (self.batch_size * world_size)
        return Steps(range(start, stop, self.batch_size), stop, rank, world_size)

    def _ranks(self) -> tuple[int, int]:
        return rank_and_world_size(self._rank, self._world_size)
