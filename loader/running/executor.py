"""The one executor. It owns the threads, the look-ahead, the memory, the failures and the position."""

import copy
import logging
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from indexer import FramedexError, UnreadableFile
from loader.arguments import check_share, check_whole
from loader.batches import Batch, Memory, as_tensors, join, sample_at
from loader.record import Record
from loader.running.counters import Counters, Stopwatch
from loader.running.devices import Cuda, Device, bind, checked_device
from loader.running.epochs import Cursor, Steps
from loader.running.read_ahead import ReadAhead
from loader.running.stages import Stages
from loader.running.threads import ahead

OnError = Literal["raise", "skip"]

_SAMPLES_PER_PLAN = 1024  # Enough that NumPy's cost per call does not show.
_MOST_BATCHES, _MOST_SAMPLES, _MOST_PIXELS = 8, 64, 6_000_000  # in one job; a kept batch may keep its job's pixels
_REPLACEMENTS_TRIED = 32
_SAMPLES_BEFORE_JUDGING = 100

_log = logging.getLogger("framedex")

# Several consecutive batches that one worker loads in a single call: their samples, and how many each batch has.
# Python that runs once per call finds the processor's caches emptied by the pixels, and is slow to give up the GIL.
_Job = tuple[Record, list[int]]


@dataclass
class Loaded:
    """One batch, with what happened while it was loaded.

    Attributes:
        batch: It is None if every sample was left out.
        records: Together they say which frames the batch holds, after any replacement.
        skipped: The first fault of each sample that met one, by the sample's number.
        error: What stopped the loading. It waits here, so that the batches before it are still handed over.
    """

    batch: Batch | None = None
    records: list[Record] = field(default_factory=list)
    skipped: dict[int, UnreadableFile] = field(default_factory=dict)
    counters: Counters = field(default_factory=Counters)
    error: Exception | None = None


class Executor:
    """Runs the stages, ahead of the training loop if it has `workers`. It never starts a thread before `run`."""

    def __init__(
        self,
        stages: Stages,
        on_error: OnError,
        max_skipped: float,
        workers: int = 0,
        device: str | torch.device = "cpu",
        fixed: bool = False,
    ) -> None:
        check_whole(0, workers=workers)
        check_share(max_skipped=max_skipped)
        if on_error not in ("raise", "skip"):
            raise ValueError(f'on_error must be "raise" or "skip", got {on_error!r}')
        self._stages, self._on_error, self._max_skipped, self._workers = stages, on_error, max_skipped, workers
        self._device, self._memory, self._named_files = checked_device(device), Memory(), set[str]()
        self.cursor, self.counters, self.skipped = Cursor(stages.samples, fixed), Counters(), 0

    def with_stages(self, stages: Stages) -> "Executor":
        """Return an executor of other stages, which goes on with these counts from the start of an epoch."""
        self.cursor.start_afresh(stages.samples)
        following = copy.copy(self)  # A loop that is still held keeps the stages that it began with.
        following._stages = stages
        return following

    def run(self, steps_from: Callable[[int], Steps], check: Callable[[bool], None]) -> Generator[Loaded, None, None]:
        """Yield the rest of the cursor's epoch, and move the cursor along.

        `steps_from(position)` gives this rank's batches. `check(is_last)` may raise before one is counted.
        """
        device = bind(self._stages.finish, self._device)
        loop = self.cursor.begin()
        steps = steps_from(loop.position)
        with (
            closing(loop),
            self._memory_for(device),
            closing(ReadAhead()) as reads,
            closing(self._in_order(self._jobs(loop.epoch, steps, reads), device)) as batches,
        ):
            last, asked = len(steps) - 1, time.perf_counter()
            for step, loaded in enumerate(batches):
                check(step == last)
                self.count(loaded, len(steps.batch(step)), waiting_s=time.perf_counter() - asked)
                self.cursor.advance(loop, steps.position_after(step), is_peek=step == 0 != last)
                if steps.ends_epoch(step):
                    self.cursor.finish(loop)
                if loaded.batch is not None:
                    device.hand_over(loaded.batch)
                    yield loaded
                asked = time.perf_counter()
            self.cursor.finish(loop)  # A rank that had no batch in the last step gets here with the others' state.

    def load_now(self, record: Record, finish: bool = True) -> Loaded:
        """Load one batch in the calling thread. Without `finish`, it stays on the host, before the device's steps."""
        (loaded,) = self._load((record, [len(record)]))
        if loaded.error or loaded.batch is None:
            raise loaded.error or next(iter(loaded.skipped.values()))
        if finish:
            device = bind(self._stages.finish, self._device)
            loaded = self._finished(loaded, device)
            device.hand_over(loaded.batch or {})
        return loaded

    def count(self, loaded: Loaded, samples: int, waiting_s: float = 0.0) -> None:
        """Add a batch to the counters, name each bad file once, and stop a run that skips too much."""
        self.counters += replace(loaded.counters, samples=samples, waiting_s=waiting_s)
        for fault in loaded.skipped.values():
            self.skipped += 1
            if self.skipped > self._max_skipped * max(self.counters.samples, _SAMPLES_BEFORE_JUDGING):
                raise FramedexError(
                    f"{self.skipped} of {self.counters.samples} samples were skipped, past max_skipped="
                    f"{self._max_skipped}. Mend the data, or raise that share. The last fault: {fault}"
                )
            if fault.path not in self._named_files:
                self._named_files.add(fault.path)
                _log.warning("Skipping %s", fault)

    def _jobs(self, epoch: int, steps: Steps, reads: ReadAhead) -> Iterator[_Job]:
        """Plan the steps. Jobs shrink as the epoch runs out, so that the workers finish together."""
        step = 0
        while step < len(steps):
            watch, batch_size = Stopwatch(), len(steps.batch(step))
            planned = range(len(steps))[step : step + max(_SAMPLES_PER_PLAN // batch_size, 1)]
            numbers = np.array([number for each in planned for number in steps.batch(each)])
            record, start = self._stages.plan(epoch, numbers), 0
            if self._workers:
                reads.add(record, self._stages.further_files(record))
            most = batches_per_job(self._stages.pixels_per_sample(record), batch_size) if self._workers else 1
            self.counters += watch.as_planning()
            while step < planned.stop:
                count = max(min(most, planned.stop - step, (len(steps) - step) // (2 * self._workers or 1)), 1)
                sizes = [len(steps.batch(each)) for each in range(step, step + count)]
                yield record[start : start + sum(sizes)], sizes
                step, start = step + count, start + sum(sizes)

    @contextmanager
    def _memory_for(self, device: Device) -> Iterator[None]:
        """Paint into pinned memory while a loop on a GPU lasts, and then give that memory back."""
        if not isinstance(device, Cuda):
            yield
            return
        self._memory = pinned = Memory(device.pinned_block)
        try:
            yield
        finally:
            if self._memory is pinned:  # A loop that was left early may be closed only after the next has begun.
                self._memory = Memory()

    def _in_order(self, jobs: Iterable[_Job], device: Device) -> Generator[Loaded, None, None]:
        """Yield finished batches. On the CPU, the workers finish their own. Any other device has one more thread."""
        if not self._workers:
            yield from (_or_raise(self._finished(loaded, device)) for job in jobs for loaded in self._load(job))
            return
        is_host, start = self._device.type == "cpu", partial(_start_thread, _openmp(), device)

        def work(job: _Job) -> deque[Loaded]:
            return deque(self._finished(loaded, device) if is_host else loaded for loaded in self._load(job))

        def take_next(job: Future[deque[Loaded]]) -> Loaded:
            loaded = job.result().popleft()  # The job must not keep host memory that has been uploaded.
            return _or_raise(loaded if is_host else self._finished(loaded, device))

        with ExitStack() as pools:
            begun = pools.enter_context(closing(ahead(work, jobs, self._workers, start)))
            once_per_batch = (future for (_, sizes), future in begun for _ in sizes)
            if is_host:
                yield from map(take_next, once_per_batch)
            else:  # A thread of its own keeps few batches on the device, however many workers there are.
                for _, future in pools.enter_context(closing(ahead(take_next, once_per_batch, 1, start))):
                    yield future.result()

    def _load(self, job: _Job) -> list[Loaded]:
        """Load a job's batches into host memory. Its time counts towards the first."""
        (record, sizes), stages, watch = job, self._stages, Stopwatch()
        painted, batches = None, []
        if stages.recipe.fixed_shapes or not stages.recipe.transform:  # A transform must not see a batch's padding.
            with suppress(UnreadableFile):  # One by one, it will come again, and tell whose file it is.
                painted = stages.load(record, self._memory)
        for start, stop in pairwise(accumulate(sizes, initial=0)):
            part = record[start:stop]
            try:
                if painted is None:
                    batches.append(self._load_one_by_one(part))
                else:  # Cut as arrays, since torch would save a shared storage whole, and track its changes.
                    batch = stages.transform({key: own[start:stop] for key, own in painted.items()}, part, self._memory)
                    batches.append(Loaded(as_tensors(batch), [part]))
            except Exception as error:
                batches.append(Loaded(error=error))
        batches[0].counters = watch.as_loading()
        return batches

    def _load_one_by_one(self, record: Record) -> Loaded:
        """Load each sample alone, doing what `on_error` says about each unreadable file."""
        loaded, samples, stages = Loaded(), [], self._stages
        for position in range(len(record)):
            single: Record | None = record[position : position + 1]
            while single is not None:
                try:
                    batch = stages.load(single, self._memory)
                except UnreadableFile as fault:
                    # A copy has no traceback, which would keep these samples until a garbage collection.
                    loaded.skipped.setdefault(single.draws.samples.item(), copy.copy(fault))
                    single = self._replacement(single, fault)
                else:
                    samples.append(sample_at(stages.transform(batch, single, self._memory), 0))
                    loaded.records.append(single)
                    break
        loaded.batch = as_tensors(join(samples, self._memory)) if samples else None
        return loaded

    def _replacement(self, single: Record, fault: UnreadableFile) -> Record | None:
        draws = single.draws
        if self._on_error == "raise":
            advice = f'This is sample {draws.samples[0]} of epoch {draws.epoch}; on_error="skip" would go on without it'
            raise UnreadableFile(fault.path, fault.kind, f"{fault.reason}. {advice}.") from None
        if not self._stages.recipe.training:  # A replacement would count some other item twice.
            return None
        if draws.attempt == _REPLACEMENTS_TRIED:
            raise FramedexError(f"{draws.attempt} replacements in a row could not be read either. The last: {fault}")
        return self._stages.plan(draws.epoch, draws.samples, draws.attempt + 1)

    def _finished(self, loaded: Loaded, device: Device) -> Loaded:
        if loaded.batch is None:
            return loaded
        start = time.perf_counter()
        batch = device.finish(loaded.batch, self._memory)
        return replace(loaded, batch=batch, counters=replace(loaded.counters, device_s=time.perf_counter() - start))


def batches_per_job(pixels_per_sample: int | None, batch_size: int) -> int:
    """Return how many batches a worker loads at once. If shapes vary it is 1, so that none pads another."""
    if not pixels_per_sample:
        return 1
    return max(min(_MOST_BATCHES, _MOST_SAMPLES // batch_size, _MOST_PIXELS // (pixels_per_sample * batch_size)), 1)


def _or_raise(loaded: Loaded) -> Loaded:
    if loaded.error:
        raise loaded.error
    return loaded


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _start_thread(openmp: ThreadpoolController, device: Device) -> None:
    # Each worker would start a team of torch threads that mostly spin. OpenMP's limit is per thread, so this
    # leaves training alone. torch sets that limit itself on a thread's first call, which must come first.
    torch.get_num_threads()
    openmp.limit(limits=1)
    device.enter_thread()
