"""`test_slow_disk.py` runs these in a process whose disk is `benchmarks/slow_disk.c`."""

import json
import time

import psutil
import pytest

import indexer
import loader
from benchmarks.slow_disk import disk_variable
from loader import recipes
from tests.batches import assert_same, by_sample
from tests.datasets import write_lasot
from tests.jpegs import jpeg_of
from tests.loading.test_every_recipe import EVERY
from tests.test_command import framedex  # noqa: F401

FRAME = jpeg_of((320, 240))
PAIRS = recipes.ostrack(reference_size=32, target_size=32)
DELAY, FAILURES, OPENS, READS, IN_FLIGHT, MOST_IN_FLIGHT = map(
    disk_variable, ["delay_us", "reads_to_fail", "opens", "reads", "in_flight", "most_in_flight"]
)


def slow_down(milliseconds):
    DELAY.value = 1000 * milliseconds
    OPENS.value = READS.value = MOST_IN_FLIGHT.value = FAILURES.value = 0


@pytest.fixture(autouse=True)
def quick_again():
    yield
    slow_down(0)


@pytest.fixture
def loose(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 30})
    for path in root.rglob("*.jpg"):
        path.write_bytes(FRAME)
    return indexer.build(tmp_path / "index", root, workers=1)


def pairs(index, samples=200, **options):
    return loader.Loader(index, PAIRS, **{"batch_size": 4, "samples": samples, "workers": 1, "fixed": True} | options)


def settled(reading):
    """Return a reading once it has stopped changing."""
    before = None
    while before != (before := reading()):
        time.sleep(0.2)
    return before


@pytest.mark.parametrize("is_packed", [False, True])
def test_one_worker_keeps_many_reads_in_flight_and_reads_nothing_twice(loose, is_packed):
    index = indexer.pack(loose, workers=1) if is_packed else loose
    expected, batches = by_sample(pairs(index, workers=0)), pairs(index)
    frames = len(batches.plan().unique(["sample", "path"]))
    slow_down(10)
    assert_same(by_sample(batches), expected)
    assert MOST_IN_FLIGHT.value > 16
    assert (OPENS.value, READS.value) == ((1, 2 * frames) if is_packed else (frames, frames))


@pytest.mark.parametrize("name", ["lwl", "co3d", "cityscapes_motion"])
def test_masks_and_depth_are_read_ahead_too(everything, monkeypatch, name):
    recipe, datasets = EVERY[name]
    batches = loader.Loader(everything, recipe, datasets=datasets, samples=8, workers=1, fixed=True)
    expected = by_sample(loader.Loader(everything, recipe, datasets=datasets, samples=8, workers=0))
    slow_down(10)
    monkeypatch.delattr("indexer.media.disk.read_file")  # Python would read whatever had not been read for it.
    assert_same(by_sample(batches), expected)
    assert batches.counters.files_opened == OPENS.value > len(batches.plan().unique(["sample", "path"]))


def test_reading_ahead_stops_at_its_budget_and_its_threads_end_with_the_loop(loose, monkeypatch):
    monkeypatch.setattr("loader.running.read_ahead.MOST_BYTES", 40 * len(FRAME))
    list(pairs(loose))
    threads = settled(psutil.Process().num_threads)
    slow_down(10)
    stream = iter(pairs(loose, 1024, batch_size=1))
    next(stream)
    taken = 2 * 8 * 4  # by the jobs that the worker has been given
    assert 40 <= settled(lambda: READS.value) <= taken + 40 + 2
    assert psutil.Process().num_threads() > threads + 8
    stream.close()
    assert settled(psutil.Process().num_threads) <= threads


def test_the_budget_holds_when_large_files_follow_small_ones(tmp_path, monkeypatch):
    root, large = write_lasot(tmp_path / "lasot", {"cat-1": 12, "cat-2": 150}), FRAME + bytes(2**18)
    for path in root.glob("cat/cat-2/img/*"):
        path.write_bytes(large)
    monkeypatch.setattr("loader.running.read_ahead.MOST_BYTES", 4 * len(large))
    recipe = loader.Recipe(
        "frames", loader.parts.EveryImage(shuffle=False), paint=[lambda record: {"size": record.frames.sizes}]
    )
    batches = loader.Loader(indexer.build(tmp_path / "index", root, workers=1), recipe, workers=1)
    slow_down(10)
    stream = iter(batches)
    next(stream)
    assert 3 < settled(lambda: READS.value) <= 12 + 4 + 1


def test_a_file_that_fails_ahead_of_time_is_an_error_at_its_own_sample(loose):
    batches = pairs(loose, batch_size=1)
    first_uses = batches.plan().group_by("path", maintain_order=True).first()
    (loose.roots["lasot"] / first_uses["path"][-1]).unlink()
    slow_down(10)
    given = []
    with pytest.raises(indexer.UnreadableFile, match=first_uses["path"][-1]):
        given.extend(batch["sample"].item() for batch in batches)
    assert given == list(range(first_uses["sample"][-1]))


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("failures", [3, 1000])
def test_an_io_error_is_tried_again_and_never_redrawn(loose, failures, is_packed):
    batches = pairs(indexer.pack(loose, workers=1) if is_packed else loose, 4, workers=0, on_error="skip")
    expected = by_sample(batches)
    FAILURES.value = failures
    if failures == 3:
        assert_same(by_sample(batches), expected)
        assert FAILURES.value == 0
    else:
        with pytest.raises(indexer.FramedexError, match="reading keeps failing"):
            list(batches)
    assert batches.skipped == 0


def test_bench_blames_a_disk_that_cannot_keep_up(loose, framedex, monkeypatch):  # noqa: F811
    monkeypatch.setattr("loader.running.read_ahead.MOST_THREADS", 1)
    slow_down(10)
    options = ("--option", "reference_size=24", "--option", "target_size=24", "--workers", 1, "--batch-size", 1)
    outcome = framedex("bench", loose.path, "--recipe", "atom", *options, "--seconds", 0.1, "--json")
    assert json.loads(outcome.out)["verdict"].startswith("The disk is the limit")
