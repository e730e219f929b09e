import errno
import gc
import os
import shutil
import subprocess
import sys

import polars as pl
import pyarrow.parquet as pq
import pytest

import indexer
import loader
from framedex.cli import main
from indexer.readers import lasot
from tests.batches import assert_same, by_sample
from tests.datasets import write_got10k, write_image, write_lasot, write_text

BOXES = "cat/cat-1/groundtruth.txt"


@pytest.fixture
def roots(tmp_path):
    return write_lasot(tmp_path / "lasot", {"cat-1": 2, "cat-2": 3}), write_got10k(
        tmp_path / "got", {"GOT-10k_Train_1": 2}
    )


@pytest.fixture
def built(roots, tmp_path):
    return indexer.build(tmp_path / "index", roots)


def read_again(old, new):
    """A dataset that is kept is the very same file in the next generation."""
    return [
        n
        for n in new.datasets
        if not (old.generation / f"boxes/{n}.parquet").samefile(new.generation / f"boxes/{n}.parquet")
    ]


def same_size_edit(root):
    write_text(root / BOXES, (root / BOXES).read_text().replace("20", "21"))


@pytest.mark.parametrize(
    "change",
    [
        same_size_edit,
        lambda root: write_text(root / "cat/cat-1/nlp.txt", "a cat"),
        lambda root: (root / "cat/cat-2/img/00000003.jpg").unlink(),
        lambda root: write_image(root / "cat/cat-2/img/00000001.jpg", (32, 32)),
        lambda root: shutil.copytree(root / "cat/cat-1", root / "dog/dog-1"),
        lambda root: write_text(root / "testing_set.txt", "cat-2"),
    ],
)
def test_only_the_dataset_that_changed_is_read_again(roots, built, change):
    change(roots[0])
    refreshed = indexer.build(built.path)
    assert read_again(built, refreshed) == ["lasot"]
    assert refreshed.manifest["lasot"].digest != built.manifest["lasot"].digest


def test_touched_files_are_no_change_but_force_reads_them(roots, built):
    for path in roots[0].rglob("*"):
        os.utime(path, (1, 1))
    assert indexer.build(built.path, roots).generation == built.generation
    assert read_again(built, indexer.build(built.path, roots[1], force=True)) == ["got10k"]


def test_a_refresh_keeps_the_options_and_notices_a_changed_list(roots, tmp_path):
    source = indexer.Source(roots[0], lists={"mine": write_text(tmp_path / "mine.txt", "cat-1")})
    indexer.build(tmp_path / "index", source, splits="mine")
    write_text(tmp_path / "mine.txt", "cat-2")
    assert indexer.build(tmp_path / "index").sequences.collect()["sequence"].to_list() == ["cat-2"]
    assert len(indexer.build(tmp_path / "index", roots[0]).sequences.collect()) == 2


@pytest.mark.parametrize("file", ["boxes/lasot.parquet", "packed/lasot.parquet", "arrays/lasot/slots.arrow"])
def test_building_mends_a_damaged_index(built, file):
    whole = (built.generation / file).read_bytes()
    (built.generation / file).write_bytes(whole[:100])
    assert (indexer.build(built.path).generation / file).read_bytes() == whole


@pytest.mark.parametrize("file", ["tracks/lasot.parquet", "inputs/lasot.parquet", "arrays/lasot/slots.arrow"])
def test_a_cut_off_file_of_the_index_is_named(built, file):
    os.truncate(built.generation / file, 100)
    with pytest.raises(indexer.FramedexError, match=f"{file}: this file of the index"):
        indexer.check(built)


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "not valid JSON"), ("[]", "lacks the keys"), ("{}", "lacks the keys")]
)
def test_a_damaged_manifest_is_explained_in_words(roots, built, text, cause):
    write_text(built.path / "manifest.json", text)
    with pytest.raises(indexer.FramedexError, match=f"{cause}.*framedex build"):
        indexer.open(built.path)
    write_text(built.path / "manifest.spare", text)
    with pytest.raises(indexer.FramedexError, match=f"{cause}.*new folder") as caught:
        indexer.build(built.path, roots)
    assert "Error(" not in str(caught.value)


def test_a_dataset_may_have_the_manifests_name(roots, tmp_path):
    first = indexer.build(tmp_path / "index", f"manifest.json=lasot:{roots[0]}")
    assert indexer.check(indexer.build(first.path, roots[1])).is_empty()


def test_a_file_that_is_read_and_then_looked_for_is_still_watched(roots, tmp_path, monkeypatch):
    def read_and_look(files, folder, read=lasot._read, **others):
        sequence = read(files, folder=folder, **others)
        files.has(f"{folder}/groundtruth.txt")
        return sequence

    monkeypatch.setattr(lasot, "_read", read_and_look)
    built = indexer.build(tmp_path / "index", roots[0], workers=1)
    same_size_edit(roots[0])
    assert indexer.check(built).select("kind", "path").rows() == [("stale", BOXES)]


def test_removing_and_pruning(built, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["build", str(built.path), "--remove", "got10k"])
    assert set(pl.read_parquet(built.path / "boxes/*.parquet")["dataset"]) == {"lasot"}
    assert len(built.boxes.collect()) == 7
    second = indexer.open(built.path).generation
    indexer.build(built.path, force=True)
    gc.collect()
    with pytest.raises(SystemExit, match="0"):
        main(["build", str(built.path), "--prune"])
    assert "Old generations deleted: 1" in capsys.readouterr().err
    assert (built.generation.exists(), second.exists()) == (True, False)
    assert len(indexer.open(built.path).boxes.collect()) == 5
    for name, message in (("got10k", "no dataset 'got10k'"), ("lasot", "at least one dataset")):
        with pytest.raises(indexer.FramedexError, match=message):
            indexer.build(built.path, remove=name)


def test_a_running_loader_is_not_disturbed_by_a_rebuild(roots, built):
    def make(index):
        return loader.Loader(index, loader.recipes.siam_rcnn(short_edge=48), samples=12, workers=1, fixed=True)

    batches, snapshot = make(built), indexer.open(built.path, snapshot=True)
    expected, running = by_sample(batches), iter(batches)
    first = next(running)
    same_size_edit(roots[0])
    indexer.build(built.path, roots[0], remove="got10k")
    assert_same(by_sample([first, *running]), expected)
    assert_same(by_sample(make(snapshot)), expected)


# Builds copy after copy, each in a fork that kills itself one step later than the last, until one gets through.
# A run of like calls that change the index is one step.
KILLER = """
import itertools, os, shutil, signal, sys
import indexer

built, root = sys.argv[1:]
calls, previous = 0, None

def watch(event, arguments):
    global calls, previous
    if event in ("os.link", "os.rename", "os.symlink", "os.remove", "os.mkdir", "fsync") and index in str(arguments):
        calls += event != previous or event in ("os.rename", "os.symlink")
        previous = event
        if calls == stop:
            os.kill(os.getpid(), signal.SIGKILL)

for stop in itertools.count(1):
    index = shutil.copytree(built, f"{built}-{stop:03}", symlinks=True)
    if not os.fork():
        fsync = os.fsync
        os.fsync = lambda descriptor: (watch("fsync", index), fsync(descriptor))
        sys.addaudithook(watch)
        indexer.build(index, root, force=True, workers=1)
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
        sys.exit(status)
"""


def test_a_build_killed_at_each_step_leaves_a_whole_index(roots, built):
    before = built.boxes.collect()
    same_size_edit(roots[0])
    after = indexer.build(built.path.with_name("expected"), roots).boxes.collect()
    subprocess.run([sys.executable, "-c", KILLER, built.path, roots[0]], check=True)
    outcomes = []
    for index in sorted(built.path.parent.glob(f"{built.path.name}-*"))[:-1]:
        found = indexer.open(index)
        outcomes.append(found.boxes.collect().equals(after))
        assert outcomes[-1] or found.boxes.collect().equals(before)
        assert pl.read_parquet(index / "boxes/*.parquet").equals(found.boxes.collect())
        assert len(loader.Loader(found, loader.recipes.siam_rcnn()).plan()) == 6
        assert indexer.build(index).boxes.collect().equals(after)
    assert outcomes == sorted(outcomes)
    assert (outcomes.count(False) >= 8, outcomes[-1]) == (True, True)


def test_a_full_disk_leaves_the_earlier_index(roots, built, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    same_size_edit(roots[0])
    with monkeypatch.context() as patch:
        patch.setattr(pq.ParquetWriter, "write_table", full)
        with pytest.raises(indexer.FramedexError, match=r"No space left.*Free some space"):
            indexer.build(built.path)
    assert indexer.open(built.path).generation == built.generation
    assert read_again(built, indexer.build(built.path)) == ["lasot"]
