"""Timing a recipe on the user's own data and machine."""

import math
import random
import time
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from framedex.bench.bottleneck import Measurements, Throughput
from framedex.bench.comparing import usable_device
from indexer import FramedexError, Index, UnreadableFile
from indexer.media.pictures import Picture
from indexer.media.video import VideoPicture
from indexer.packing.reading import lookup_path
from indexer.packing.video_frames import DEFAULT_QUALITY, jpeg_of
from indexer.parallel import worker_count
from loader.choose.selection import Choice, Datasets, Split
from loader.loading import Loader
from loader.recipe import Recipe
from loader.record import NONE
from loader.running.counters import Counters, Stopwatch
from loader.running.executor import batches_per_job
from loader.running.stages import Stages

_ENDLESS = 2**40
_WARM_UP_ROUNDS = 2
_SAMPLES_PLANNED = 1024
_FRAMES_DECODED = 32
_DECODES_PER_FRAME = 3
_AS_STORED = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION


@dataclass(frozen=True)
class _Run:
    """`numbers` are the timed samples', and `untouched` is the first that no worker has begun."""

    workers: int
    numbers: list[int]
    untouched: int
    seconds: float
    cpu_s: float
    counters: Counters

    def throughput(self) -> Throughput:
        spent, samples = self.counters, len(self.numbers)
        loading_s = spent.reading_s + spent.decoding_s + spent.transforming_s
        return Throughput(self.workers, samples, samples / self.seconds, spent.reading_s / loading_s)


def benchmark(
    index: Index,
    recipe: Recipe,
    *,
    workers: Sequence[int] = (),
    seconds: float,
    batch_size: int,
    device: str = "cpu",
    datasets: Datasets = None,
    split: Split = None,
) -> Measurements:
    """Load for about `seconds` with one worker, and then with each count of `workers`, by default up to the cores.

    Each run goes on where the last stopped, and each call starts somewhere else, to keep clear of the page cache.
    """
    device_type = usable_device(device).type
    cores, seed = worker_count(None), random.getrandbits(32)
    stages = Stages(index, recipe, Choice(datasets, split), _ENDLESS, seed)
    runs, position = [], 0 if recipe.training else seed % max(stages.samples, 1)
    for count in sorted({1, *(workers or _doubling_to(cores))}):
        batches = Loader(
            index,
            recipe,
            batch_size=batch_size,
            samples=_ENDLESS,
            seed=seed,
            workers=count,
            device=device,
            datasets=datasets,
            split=split,
            on_error="skip",
        )
        batches.sampler.resume(0, position)
        runs.append(_run(stages, batches, count, seconds))
        position = runs[-1].untouched % stages.samples
    alone, samples = runs[0], len(runs[0].numbers)
    pictures = _pictures(stages, alone.numbers) if alone.counters.decoding_s else []
    rows = _frame_rows(stages, [number for run in runs for number in run.numbers])
    return Measurements(
        recipe=recipe.name,
        device=device_type,
        batch_size=batch_size,
        cores=cores,
        packed=all(lookup_path(index.generation, name).exists() for name in stages.catalog.datasets),
        crops_jpegs=recipe.fixed_shapes and any(each.is_plain_jpeg for each in pictures),
        throughput=[run.throughput() for run in runs],
        stages_s=_stages_s(stages, alone),
        cpu_s=alone.cpu_s / samples,
        decode_s=_decode_seconds_of_copies(pictures) if pictures else None,
        bytes_read=alone.counters.bytes_read / samples,
        files_opened=alone.counters.files_opened / samples,
        repeated_share=1 - len(np.unique(rows)) / len(rows),
        decodes_video=any(isinstance(each, VideoPicture) for each in pictures),
    )


def decode_seconds(pictures: Sequence[Path]) -> float:
    """The mean CPU time of one plain OpenCV decode into a reused buffer. Fresh memory can cost as much again."""
    shapes = [_plain_shape(path) for path in pictures]
    memory = np.ones(max(map(math.prod, shapes)), np.uint8)
    jobs = [(str(path), np.ndarray(shape, np.uint8, memory)) for path, shape in zip(pictures, shapes, strict=True)]
    start = time.thread_time()
    for path, buffer in jobs * _DECODES_PER_FRAME:
        cv2.imread(path, buffer, _AS_STORED)
    return (time.thread_time() - start) / len(jobs) / _DECODES_PER_FRAME


def _plain_shape(path: Path) -> tuple[int, ...]:
    if (pixels := cv2.imread(str(path), _AS_STORED)) is None:
        raise FramedexError(f"{path}: OpenCV cannot decode this frame, so there is no decode to compare with.")
    return pixels.shape


def _decode_seconds_of_copies(pictures: list[Picture]) -> float:
    """OpenCV reuses a buffer only when it reads a file, and a zipped or packed frame has none of its own."""
    with TemporaryDirectory() as folder:
        copies = [Path(folder, f"{number}-{Path(each.path).name}") for number, each in enumerate(pictures)]
        for copy, picture in zip(copies, pictures, strict=True):
            copy.write_bytes(jpeg_of(picture, DEFAULT_QUALITY) if isinstance(picture, VideoPicture) else picture.data)
        return decode_seconds(copies)


def _doubling_to(cores: int) -> list[int]:
    return [*(2**power for power in range(cores.bit_length())), cores]


def _run(stages: Stages, batches: Loader, workers: int, seconds: float) -> _Run:
    """Workers finish at about the same moments, so it times whole rounds of one job each."""
    if not len(batches):
        raise FramedexError("The recipe finds no sample in the chosen data. Loosen its options, or the choice.")
    per_job = batches_per_job(stages.pixels_per_sample(stages.plan(0, np.arange(1))), batches.batch_size)
    timed: list[list[int]] = []
    with closing(_sample_numbers(batches)) as stream:
        list(islice(stream, _WARM_UP_ROUNDS * workers * per_job))
        before, cpu_start, watch = batches.counters, time.process_time(), Stopwatch()
        while not timed or watch.seconds < seconds:
            timed += islice(stream, workers * per_job)
        elapsed, cpu_s = watch.seconds, time.process_time() - cpu_start
    numbers = [number for batch in timed for number in batch]
    read_ahead = (workers + 4) * per_job * max(map(len, timed))  # Both of the loader's queues, when full.
    return _Run(workers, numbers, numbers[-1] + 1 + read_ahead, elapsed, cpu_s, batches.counters - before)


def _sample_numbers(batches: Loader) -> Generator[list[int], None, None]:
    """Each batch's, starting again whenever a pass ends."""
    while True:
        for batch in batches:
            yield batch["sample"].tolist()
        batches.set_epoch(0)


def _stages_s(stages: Stages, run: _Run) -> dict[str, float]:
    # A loader plans many samples ahead at once, so its counter for a short run holds none of that or too much.
    numbers, watch = np.arange(min(_SAMPLES_PLANNED, stages.samples)), Stopwatch()
    stages.plan(0, numbers)
    planning_s, spent = watch.seconds / len(numbers), run.counters
    totals = {
        "reading": spent.reading_s,
        "decoding": spent.decoding_s,
        "transforming": spent.transforming_s,
        "device": spent.device_s,
    }
    return {"planning": planning_s} | {stage: total / len(run.numbers) for stage, total in totals.items()}


def _frame_rows(stages: Stages, numbers: list[int]) -> np.ndarray:
    """The frames that the samples show. One that a sample shows twice is read once, and listed once."""
    rows = stages.choose(0, np.array(numbers)).rows
    sample, place = np.nonzero(rows != NONE)
    return np.unique([sample, rows[sample, place]], axis=1)[1]


def _pictures(stages: Stages, numbers: list[int]) -> list[Picture]:
    """Some of the samples' frames, evenly spread."""
    rows, pictures = _frame_rows(stages, numbers).tolist(), []
    for row in rows[:: -(-len(rows) // _FRAMES_DECODED)]:
        with suppress(UnreadableFile):  # The loader has warned of it, and timed another sample in its place.
            picture = stages.catalog.frames.picture(row)
            picture.decode()
            pictures.append(picture)
    return pictures
