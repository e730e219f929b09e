"""Copies of an index that have lost their links, and file systems without links or locks."""

import errno
import fcntl
import os
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import indexer
from indexer import FramedexError
from indexer.readers import lasot
from tests.batches import assert_same
from tests.datasets import write_got10k, write_lasot, write_text
from tests.faults.small_index import batches_of, flip, write_full_index
from tests.test_command import framedex  # noqa: F401

pytestmark = pytest.mark.xdist_group("file systems")


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return write_full_index(tmp_path_factory.mktemp("full"))


@pytest.fixture(scope="module")
def clean(full):
    return batches_of(full)


def following_links(index, copy):
    shutil.copytree(index, copy)


def skipping_links(index, copy):
    shutil.copytree(index, copy, ignore=lambda folder, names: [n for n in names if Path(folder, n).is_symlink()])


def zipped_by_python(index, copy):
    shutil.unpack_archive(shutil.make_archive(copy, "zip", index), copy)


def links_as_text_files(index, copy):
    skipping_links(index, copy)
    for link in filter(Path.is_symlink, index.iterdir()):
        (copy / link.name).write_text(str(link.readlink()))


def plain(index, copy):
    indexer.copy(index, copy)


def refuse(number):
    def call(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return call


def change_in_every_way(path, tmp_path):
    indexer.build(path, write_got10k(tmp_path / "got10k", {"a": "####"}), workers=1)
    indexer.pack(path, workers=1)
    indexer.mine(path, datasets="lasot", per_track="all", workers=1)
    assert set(pl.read_parquet(path / "boxes/*.parquet")["dataset"]) == {"got10k", "lasot"}
    indexer.build(path, remove="got10k", prune=True)
    assert set(pl.read_parquet(path / "packed/*.parquet")["dataset"]) == {"lasot"}
    assert indexer.check(path, workers=1).is_empty()


@pytest.mark.parametrize("copy", [following_links, skipping_links, zipped_by_python, links_as_text_files, plain])
def test_a_copy_opens_and_can_be_changed(full, clean, tmp_path, copy):
    copy(full, path := tmp_path / "copy")
    assert_same(batches_of(path), clean)
    mine = write_text(path / "results/lasot.parquet", "mine") if copy is plain else write_text(path / "notes", "mine")
    opened = indexer.open(path)
    change_in_every_way(path, tmp_path)
    assert_same(batches_of(path), clean)
    assert ((path / "current").is_symlink(), mine.read_text()) == (True, "mine")
    assert opened.generation != indexer.open(path).generation
    assert len(opened.frames.collect()) == 15


def test_a_plain_copy_has_each_file_once_and_no_link(full, clean, tmp_path, framedex):  # noqa: F811
    def sizes(folder):
        return {path.relative_to(folder): path.stat().st_size for path in folder.rglob("*") if path.is_file()}

    copy = tmp_path / "copy"
    assert framedex("copy", full, copy).code == 0
    assert sizes(copy) == sizes((full / "current").resolve())
    assert not any(path.is_symlink() or (path.is_file() and path.stat().st_nlink > 1) for path in copy.rglob("*"))
    assert pl.read_parquet(copy / "boxes/*.parquet").equals(indexer.open(full).boxes.collect())
    with zipfile.ZipFile(shutil.make_archive(tmp_path / "sent", "zip", copy)) as archive:
        archive.extractall(tmp_path / "received")
    assert_same(batches_of(tmp_path / "received"), clean)


def test_copy_overwrites_nothing_and_passes_on_no_damage(full, tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/essay.txt").write_text("mine")
    for destination, cause in ((tmp_path / "mine", "is not empty"), (full / "inner", "inside the index")):
        with pytest.raises(FramedexError, match=cause):
            indexer.copy(full, destination)
    for file in ("mining/raw.npy", "packs/lasot/00000.pack"):
        source = indexer.copy(full, tmp_path / Path(file).name).path
        flip(source / file, np.random.default_rng(0))
        with pytest.raises(FramedexError, match=file):
            indexer.copy(source, tmp_path / "copy")
    monkeypatch.setattr(shutil, "copyfile", refuse(errno.ENOSPC))
    with pytest.raises(FramedexError, match="No space left"):
        indexer.copy(full, tmp_path / "copy")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["00000.pack", "mine", "raw.npy"]


def test_a_copy_of_format_1_is_whole_and_has_checksums(tmp_path, caplog):
    old = indexer.open(Path(__file__).parents[1] / "data/format/v1/index")
    copy = indexer.copy(old, tmp_path / "copy")
    assert all(copy.table(name).collect().equals(old.table(name).collect()) for name in ("boxes", "neighbours"))
    np.testing.assert_array_equal(copy.read_frame("lasot", "cat-1", 0), old.read_frame("lasot", "cat-1", 0))
    indexer.check(copy, workers=1)
    assert "checksums" not in caplog.text


def test_a_link_to_a_lost_generation_does_not_open_an_older_one(full, tmp_path):
    path = shutil.copytree(full, tmp_path / "copy", symlinks=True)
    shutil.rmtree((path / "current").resolve())
    with pytest.raises(FramedexError, match="which is missing"):
        indexer.open(path)


def test_nor_does_an_incomplete_copy(full, tmp_path):
    for copy in (following_links, skipping_links):
        copy(full, tmp_path / copy.__name__)
    shutil.rmtree(tmp_path / "following_links/generations/000003")
    assert len(indexer.build(tmp_path / "following_links").table("packed").collect()) == 15
    for folder in ("sequences", "checksums"):
        shutil.rmtree(tmp_path / "skipping_links/generations/000003" / folder)
    with pytest.raises(FramedexError, match="000003, is incomplete"):
        indexer.open(tmp_path / "skipping_links")


def test_stray_files_are_kept_and_harm_nothing(full, tmp_path):
    following_links(full, path := tmp_path / "copy")
    write_text(path / "boxes/.DS_Store", "mine")
    for name in ("00000 (1).pack", "._00000.pack", "notes.txt"):
        write_text(path / "generations/000003/packs/lasot" / name, "mine")
    indexer.pack(path, workers=1)
    (path / "packs/lasot/notes.txt").unlink()
    assert indexer.check(path, workers=1).is_empty()
    assert len(pl.read_parquet(path / "boxes/*.parquet")) == 15
    assert [file.read_text() for file in path.glob("boxes.kept-*/*")] == ["mine"]
    with pytest.raises(FramedexError, match="one generation of an index"):
        indexer.pack(path / "current")


@pytest.mark.parametrize(("number", "was_linked"), [(errno.EPERM, False), (errno.EOPNOTSUPP, True)])
def test_without_symbolic_links(full, clean, tmp_path, monkeypatch, number, was_linked):
    path = shutil.copytree(full, tmp_path / "index", symlinks=True) if was_linked else None
    monkeypatch.setattr(os, "symlink", refuse(number))
    path = path or write_full_index(tmp_path)
    change_in_every_way(path, tmp_path)
    assert_same(batches_of(path), clean)
    assert not any(map(Path.is_symlink, path.rglob("*")))


def test_without_hard_links_the_copying_is_announced_and_needs_room(clean, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(os, "link", refuse(errno.EPERM))
    path = write_full_index(tmp_path)
    assert_same(batches_of(path), clean)
    assert "no hard links, so" in caplog.text
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(FramedexError, match=r"the copies need .* kB, and 1.0 kB is free"):
        indexer.build(path, force=True)


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_without_locks_there_is_still_one_writer(tmp_path, monkeypatch, number):
    def scan_while_another_builds(files, scan=lasot.scan):
        with pytest.raises(FramedexError, match=r"another build.*delete .*\.lock\.held") as caught:
            indexer.build(tmp_path / "index", other)
        refusals.append(caught)
        return scan(files)

    other, refusals = write_got10k(tmp_path / "got10k", {"a": "##"}), []
    monkeypatch.setattr(fcntl, "flock", refuse(number))
    monkeypatch.setattr(lasot, "scan", scan_while_another_builds)
    path = write_full_index(tmp_path, frames=2)
    assert len(refusals) == 1
    assert indexer.build(path, other, prune=True).datasets == ["got10k", "lasot"]


def test_an_index_is_a_local_folder_whatever_its_name(tmp_path, monkeypatch, framedex):  # noqa: F811
    root = write_lasot(tmp_path / "lasot", {"cat-1": 2})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for command in (("build", "made-up://store/a.index", root), ("info", "made-up://store/a.index")):
        result = framedex(*command)
        assert (result.code, result.err.count("\n"), "must be a local folder" in result.err) == (1, 1, True)
    assert framedex("build", "run:1.index", root).code == framedex("pack", "run:1.index").code == 0
    assert indexer.build("~/t.index", root).path == indexer.open("~/t.index").path == tmp_path / "home/t.index"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "lasot", "run:1.index"]


def test_info_states_the_packs_and_the_mining(full, framedex):  # noqa: F811
    out = framedex("info", full).out
    assert ("Packed lasot: 15 files in 1 shard" in out, "Mined 15 items of lasot" in out) == (True, True)
