"""From jobs to finished batches on the device."""

import time
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, closing

from indexer import FramedexError
from loader.counters import Stopwatch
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
        watch = Stopwatch()
        values = self._pipeline.together(job.whole, self._uploader.host_memory)
        if values is None:
            made = list(map(self._singly, job.parts))
        else:
            made = [Loaded(batch, orders=[part]) for batch, part in zip(job.cut(values), job.parts, strict=True)]
        if isinstance(made[0], Loaded):
            made[0].spent = watch.as_loading()
        return list(map(self._finished, made)) if self._uploader.is_host else made

    def _singly(self, order: Order) -> _Made:
        try:
            return self._pipeline.singly(order, self._uploader.host_memory)
        except FramedexError as error:
            return error

    def _awaited(self, place: tuple[Future[list[_Made]], int]) -> Loaded:
        job, part = place
        return self._delivered(job.result()[part])

    def _delivered(self, made: _Made) -> Loaded:
        made = made if self._uploader.is_host else self._finished(made)
        if isinstance(made, FramedexError):
            raise made
        return made

    def _finished(self, made: _Made) -> _Made:
        """A new object, since a job keeps the old one until its last batch is handed over."""
        if isinstance(made, FramedexError) or made.batch is None:
            return made
        start = time.perf_counter()
        batch = self._uploader.upload(made.batch)
        return Loaded(batch, made.skipped, made.spent | {"device_s": time.perf_counter() - start}, made.orders)
