"""Forks, killed parents and daemon threads end in a result or an error, and never in a hang or an abort."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest
from torch.utils.data import DataLoader

import indexer
import loader
from loader import recipes
from tests.batches import assert_same, by_sample
from tests.datasets import write_lasot

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(fork|worker processes)"),
    pytest.mark.xdist_group("processes"),
]

TABLE = pl.DataFrame({"number": [3, 1, 2] * 1000})


def small(**options):
    return recipes.ostrack(reference_size=16, target_size=16, **options)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    index = indexer.build(folder / "index", write_lasot(folder / "lasot", {"cat-1": 24}))
    index.boxes.group_by("sequence").len().collect()
    return index


def forked(dataset, **options):
    return DataLoader(dataset, num_workers=1, multiprocessing_context="fork", timeout=20, **options)


def in_a_forked_worker(function):
    """Return the result or the error's text. A DataLoader that has raised takes seconds to be collected."""

    class Calling:
        def __len__(self):
            return 1

        def __getitem__(self, _):
            try:
                return function()
            except indexer.FramedexError as error:
                return str(error)

    (outcome,) = forked(Calling(), batch_size=None)
    return outcome


@pytest.mark.parametrize(
    "use",
    [
        lambda index, _: loader.Samples(indexer.open(index.path), small(), samples=1)[0],
        lambda index, _: indexer.open(index.path).read_frame("lasot", "cat-1", 0),
        lambda index, _: index.sql("SELECT count(*) FROM boxes"),
        lambda _, batches: batches.plan(),
    ],
    ids=["Samples", "read_frame", "sql", "plan"],
)
def test_reading_tables_after_a_fork_says_to_use_spawn(index, use):
    batches = loader.Loader(index, small(), samples=1)
    assert "Use spawn" in in_a_forked_worker(lambda: use(index, batches))


@pytest.mark.parametrize("query", [lambda: TABLE.group_by("number").len(), lambda: TABLE["number"].sort()])
def test_a_transform_that_would_hang_after_a_fork_says_to_use_spawn(index, query):
    samples = loader.Samples(index, small(transform=lambda sample: sample | {"rows": len(query())}), samples=1)
    assert "Use spawn" in in_a_forked_worker(lambda: samples[0])


def test_a_slow_transform_that_needs_no_threads_of_polars_works_after_a_fork(index):
    def transform(sample):
        time.sleep(1.1 * (os.getpid() != parent))
        return sample | {"number": TABLE.row(1)[0]}

    parent, recipe = os.getpid(), small(transform=transform)
    samples = loader.Samples(index, recipe, samples=1)
    batches = map(samples.to_device, forked(samples, batch_size=1, collate_fn=samples.collate))
    assert_same(by_sample(batches), by_sample(loader.Loader(index, recipe, samples=1)))


def test_a_loader_that_is_forked_while_it_compares_annotations_works(index, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("threading.Thread.start", lambda _: None)  # The comparison has not ended when the fork comes.
        batches = loader.Loader(index, small(), samples=2, workers=1)
    assert in_a_forked_worker(lambda: len(list(batches))) == 2


BUSY_PARENT = """
import os, time
from indexer.parallel import map_in_order

def work(item):
    time.sleep(0.1)
    return os.getpid()

for worker in map_in_order(work, range(10_000), workers=2):
    if worker != os.getpid():
        print(flush=True)
"""


def living_members(session):
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, _, own_session = path.read_text().rpartition(")")[2].split()[:4]
            if int(own_session) == session and state != "Z":
                yield int(path.parent.name)


@pytest.mark.skipif(sys.platform != "linux", reason="it lists processes from /proc")
def test_no_worker_or_resource_tracker_outlives_a_killed_parent():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", BUSY_PARENT], start_new_session=True, **pipes) as parent:
        assert parent.stdout.readline()
        started = list(living_members(parent.pid))
        parent.kill()
    deadline = time.monotonic() + 20
    while (left := list(living_members(parent.pid))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in left:
        os.kill(process, 9)
    assert len(started) >= 4  # the parent, two workers, and one tracker at least
    assert not left


LOOPS_IN_THREADS = """
import sys, threading
import indexer, loader

index, has_begun = indexer.open(sys.argv[1]), threading.Semaphore(0)

def forever(items):
    for number, _ in enumerate(items):
        if not number:
            has_begun.release()

def past_the_main_thread(batches):
    numbers = []
    for batch in batches:
        has_begun.release()
        threading.main_thread().join()
        numbers += batch["sample"].tolist()
    print(numbers == list(range(6)))

def dimp(**options):
    return loader.Loader(index, loader.recipes.dimp(), **options)

lasting = threading.Thread(target=past_the_main_thread, args=[dimp(samples=6, workers=1)])
(video,) = loader.sequences(index)
endless = [dimp(batch_size=2, samples=10**6, workers=workers) for workers in (0, 0, 0, 2)]
for items in [*endless, (frame for _ in range(10**6) for frame in video)]:
    threading.Thread(target=forever, args=[items], daemon=True).start()
for _ in range(len(endless) + 1):
    has_begun.acquire()
lasting.start()
has_begun.acquire()
"""


def test_daemon_threads_end_quietly_and_other_threads_outlast_the_main_one(index):
    ended = subprocess.run([sys.executable, "-c", LOOPS_IN_THREADS, index.path], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, b"True\n", b"")
