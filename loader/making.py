"""From jobs to finished batches on the device."""

import time
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress

from indexer import FramedexError, UnreadableFile
from loader.batching import Batch
from loader.counters import Spent, Stopwatch
from loader.device import Uploader
from loader.jobs import Job
from loader.order import Order
from loader.pipeline import Loaded, Pipeline
from loader.workers import ahead

_Made = Loaded | FramedexError  # An error waits in its batch's place, so that those before it are handed over.


class Maker:
    """On the CPU, the workers finish their own batches. Any other device gets them from one further thread."""

    def __init__(self, pipeline: Pipeline, uploader: Uploader) -> None:
        self._pipeline, self._uploader = pipeline, uploader

    def batches(self, jobs: Iterable[Job], workers: int) -> Generator[Loaded, None, None]:
        """In order. With no workers, the calling thread does each job when it is asked for."""
        if not workers:
            yield from (self._delivered(made) for job in jobs for made in self._do(job))
            return
        prepare = self._uploader.enter_thread
        with ExitStack() as stages:
            begun = stages.enter_context(closing(ahead(self._do, jobs, workers, prepare)))
            places = ((future, part) for job, future in begun for part in range(len(job.parts)))
            if self._uploader.is_host:
                yield from map(self._awaited, places)
            else:  # A stage of its own keeps few batches on the device, however many workers.
                for _, future in stages.enter_context(closing(ahead(self._awaited, places, 1, prepare))):
                    yield future.result()

    def _do(self, job: Job) -> list[_Made]:
        """What the job took counts towards its first batch."""
        watch, whole = Stopwatch(), None
        with suppress(UnreadableFile):  # It is met again, and then with the sample that it belongs to.
            whole = self._pipeline.make(job.whole, self._uploader.host_memory)
        if whole is None:
            return [self._singly(part, Stopwatch() if number else watch) for number, part in enumerate(job.parts)]
        spent = watch.as_loading()
        batches = job.cut(self._finished(whole, spent) if self._uploader.is_host else whole)
        return [
            Loaded(batch, orders=[part], spent={} if number else spent)
            for number, (batch, part) in enumerate(zip(batches, job.parts, strict=True))
        ]

    def _singly(self, order: Order, watch: Stopwatch) -> _Made:
        try:
            loaded = self._pipeline.load_singly(order, self._uploader.host_memory)
        except FramedexError as error:
            return error
        loaded.spent = watch.as_loading()
        if loaded.batch and self._uploader.is_host:
            loaded.batch = self._finished(loaded.batch, loaded.spent)
        return loaded

    def _awaited(self, place: tuple[Future[list[_Made]], int]) -> Loaded:
        job, part = place
        return self._delivered(job.result()[part])

    def _delivered(self, made: _Made) -> Loaded:
        if isinstance(made, FramedexError):
            raise made
        if made.batch is None or self._uploader.is_host:
            return made
        spent = dict(made.spent)  # A new object, since the job's list keeps the old one until its last batch.
        return Loaded(self._finished(made.batch, spent), made.skipped, spent, made.orders)

    def _finished(self, batch: Batch, spent: Spent) -> Batch:
        start = time.perf_counter()
        finished = self._uploader.upload(batch)
        spent["device_s"] = time.perf_counter() - start
        return finished
