import errno
import json
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import indexer
from indexer import FramedexError, Source, parallel
from indexer.readers import lasot as lasot_reader
from indexer.schema import FORMAT_VERSION
from tests.datasets import write_got10k, write_lasot, write_text

# Programs outside the project are written against these names.
PROMISED = {
    "sequences": "split category num_frames is_video",
    "frames": "frame number path width height exists",
    "tracks": "track category num_boxes num_visible",
    "boxes": "track frame x1 y1 x2 y2 valid present visible visible_ratio occluded out_of_view truncated is_crowd",
    "splits": "split frame",
    "cameras": "frame",
    "problems": "path line kind severity message",
}


@pytest.fixture
def lasot(tmp_path):
    return write_lasot(tmp_path / "lasot", {"cat-1": "##.#", "dog-1": 2}, test=["dog-1"])


@pytest.fixture
def got10k(tmp_path):
    return write_got10k(tmp_path / "got10k", {"a": "#+."})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my.index"


def names(index):
    return index.sequences.collect()["sequence"].to_list()


def contents(path):
    generation = (path / "current").resolve()
    return {file.relative_to(generation): file.read_bytes() for file in generation.rglob("*") if file.is_file()}


def test_tables_read_in_plain_polars_with_the_promised_columns(path, lasot, got10k):
    index = indexer.build(path, [lasot, got10k])
    for table, columns in PROMISED.items():
        plain = pl.read_parquet(path / table / "*.parquet")
        assert plain.columns[:2] == ["dataset", "sequence"]
        assert set(columns.split()) <= set(plain.columns)
        assert_frame_equal(plain, getattr(index, table).collect())
    boxes = pl.read_parquet(path / "boxes/*.parquet").filter(sequence="cat-1", frame=2)
    assert boxes.select("x1", "y1", "x2", "y2").dtypes == [pl.Float32] * 4
    assert boxes.row(0) == ("lasot", "cat-1", 0, 2, 10, 8, 30, 24, True, False, False, None, True, False, None, None)


def test_adding_a_dataset_leaves_the_others_unread(path, lasot, got10k):
    indexer.build(path, lasot)
    before = (path / "boxes/lasot.parquet").stat()
    shutil.rmtree(lasot)
    assert names(indexer.build(path, got10k)) == ["a", "cat-1", "dog-1"]
    assert os.path.samestat((path / "boxes/lasot.parquet").stat(), before)


def test_an_open_index_stays_on_its_generation(path, lasot):
    old = indexer.build(path, lasot)
    pending = old.sequences
    write_lasot(lasot, {"eel-1": 2})
    assert names(indexer.build(path, lasot)) == ["cat-1", "dog-1", "eel-1"]
    assert names(old) == pending.collect()["sequence"].to_list() == ["cat-1", "dog-1"]


def test_an_index_and_a_root_can_move(path, lasot, tmp_path):
    indexer.build(path, lasot)
    moved = indexer.open(path.rename(tmp_path / "é [1]"), roots={"lasot": tmp_path / "elsewhere"})
    assert (names(moved), moved.roots) == (["cat-1", "dog-1"], {"lasot": tmp_path / "elsewhere"})
    with pytest.raises(FramedexError, match=r"no dataset 'lassot'\. It has: lasot"):
        indexer.open(moved.path, roots={"lassot": tmp_path})


def test_a_source_with_nothing_readable_leaves_the_earlier_index_whole(path, lasot, got10k):
    indexer.build(path, lasot)
    before = contents(path)
    for labels in lasot.glob("*/*/groundtruth.txt"):
        labels.write_text("")
    with pytest.raises(FramedexError, match=r"groundtruth\.txt"):
        indexer.build(path, [got10k, lasot])
    assert contents(path) == before


@pytest.mark.parametrize("step", ["fsync", "rename", "symlink", "replace"])
def test_a_full_disk_leaves_the_earlier_index_whole(path, lasot, got10k, monkeypatch, step):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    indexer.build(path, lasot)
    before = contents(path)
    with monkeypatch.context() as patch:
        patch.setattr(os, step, fail)
        with pytest.raises(FramedexError, match="No space left"):
            indexer.build(path, got10k)
    assert contents(path) == before
    assert indexer.build(path, got10k).datasets == ["got10k", "lasot"]


def test_a_second_build_is_refused_while_the_first_runs(path, lasot, got10k, monkeypatch):
    started, resume, scan = threading.Event(), threading.Event(), lasot_reader.scan

    def paused_scan(files):
        started.set()
        resume.wait(60)
        return scan(files)

    monkeypatch.setattr(lasot_reader, "scan", paused_scan)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(indexer.build, path, lasot)
        try:
            assert started.wait(60)
            with pytest.raises(FramedexError, match="another build"):
                indexer.build(path, got10k)
        finally:
            resume.set()
    assert names(first.result()) == ["cat-1", "dog-1"]


def test_a_folder_of_other_files_is_not_made_an_index(lasot):
    before = sorted(lasot.iterdir())
    with pytest.raises(FramedexError, match="is not an index"):
        indexer.build(lasot, lasot)
    assert sorted(lasot.iterdir()) == before


def test_a_newer_format_is_refused_with_both_versions(path, lasot):
    indexer.build(path, lasot)
    write_text(path / "manifest.json", json.dumps({"format_version": 99}))
    for attempt in (lambda: indexer.open(path), lambda: indexer.build(path, lasot)):
        with pytest.raises(FramedexError, match=f"version 99.*version {FORMAT_VERSION}"):
            attempt()


@pytest.mark.parametrize(("prefix", "name"), [("", "lasot"), ("lasot:", "lasot"), ("x=lasot:", "x"), ("x=", "x")])
@pytest.mark.parametrize("folder", ["plain", "é [1] a=b:c"])
def test_source_strings(path, lasot, monkeypatch, prefix, name, folder):
    root = lasot.rename(lasot.with_name(folder))
    monkeypatch.chdir(root.parent)
    for written in (root, folder):
        assert indexer.build(path, f"{prefix}{written}").roots == {name: root}


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        ([], "nothing to index"),
        ([""], "empty path"),
        (["lasot:"], "empty path"),
        (["nowhere"], "no such folder"),
        (["lassot:lasot"], "no format 'lassot'"),
        (["a b=lasot:lasot"], "cannot name a dataset"),
        (["lasot", "lasot"], "2 sources are named lasot"),
    ],
)
def test_wrong_sources(path, lasot, monkeypatch, sources, cause):
    monkeypatch.chdir(lasot.parent)
    with pytest.raises(FramedexError, match=cause):
        indexer.build(path, sources)


@pytest.mark.parametrize("wrong", ["{root}/..", "lasot:{root}/..", "{root}/cat/cat-1", "got10k:{root}"])
def test_a_wrong_root_or_format_names_the_right_one(path, tmp_path, wrong):
    root = write_lasot(tmp_path / "data/downloads/lasot", {"cat-1": 2})
    with pytest.raises(FramedexError, match=re.escape(f"give lasot:{root}")):
        indexer.build(path, wrong.format(root=root))


@pytest.mark.parametrize(
    ("splits", "expected"),
    [("train", ["cat-1"]), ("testing_set", ["dog-1"]), ("mine", ["dog-1"]), (["train", "test"], ["cat-1", "dog-1"])],
)
def test_splits_choose_by_split_or_list(path, lasot, tmp_path, caplog, splits, expected):
    source = Source(lasot, lists={"mine": write_text(tmp_path / "mine.txt", "dog-1\n")})
    assert names(indexer.build(path, source, splits=splits)) == expected
    assert not caplog.records


def test_sql_joins_tables(path, lasot):
    query = """SELECT split, COUNT(*) AS boxes FROM boxes JOIN sequences USING (dataset, sequence)
        WHERE visible GROUP BY split ORDER BY split"""
    assert indexer.build(path, lasot).sql(query).rows() == [("test", 2), ("train", 3)]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELEKT 1", "SELEKT"),
        ("SELECT * FROM boxen", "boxen"),
        ("SELECT x3 FROM boxes", "x3"),
        ("SELECT CAST(sequence AS INT) FROM boxes", "cat-1"),
        ("SELECT * FROM read_csv('nowhere.csv')", "nowhere"),
        ("", "statement"),
    ],
)
def test_sql_errors_name_the_cause(path, lasot, query, cause):
    with pytest.raises(FramedexError, match=cause):
        indexer.build(path, lasot).sql(query)


def test_files_and_digest_do_not_depend_on_the_workers(tmp_path, monkeypatch):
    root = write_lasot(tmp_path / "data", {f"cat-{n}": "#.#" if n % 5 else "." for n in range(24)}, test=["cat-3"])
    (root / "cat/cat-7/img/00000002.jpg").unlink()
    (root / "cat/cat-11/groundtruth.txt").unlink()
    pools, start_pool = [], parallel.loky.ProcessPoolExecutor
    monkeypatch.setattr(parallel.loky, "ProcessPoolExecutor", lambda *a, **k: pools.append(a) or start_pool(*a, **k))

    def built(workers, inline_s):
        monkeypatch.setattr(parallel, "_INLINE_S", inline_s)
        return contents(indexer.build(tmp_path / f"index-{workers}", root, workers=workers).path)

    alone = built(1, inline_s=0)
    assert built(5, inline_s=float("inf")) == alone
    assert built(2, inline_s=0) == alone
    assert pools == [(2,)]


def test_the_digest_follows_the_labels(path, lasot):
    def digest():
        indexer.build(path, lasot)
        return json.loads((path / "manifest.json").read_text())["datasets"]["lasot"]["digest"]

    first = digest()
    write_text(lasot / "dog/dog-1/groundtruth.txt", "8 6 20 16\n9 7 20 16\n")
    assert digest() == first
    write_text(lasot / "dog/dog-1/groundtruth.txt", "8 6 20 16\n9 7 20 17\n")
    assert digest() != first


@pytest.mark.parametrize(
    "query",
    [
        "UPDATE boxes SET x1 = 0",
        "/* SELECT */ delete from boxes",
        "INSERT INTO boxes SELECT * FROM boxes",
        "-- all of it\nTRUNCATE boxes",
        "DROP TABLE boxes",
        "CREATE TABLE mine AS SELECT * FROM boxes",
        "WITH few AS (SELECT 1) UPDATE boxes SET x1 = 0",
    ],
)
def test_queries_only_read(path, lasot, query):
    index = indexer.build(path, lasot)
    with pytest.raises(FramedexError, match="Queries only read"):
        index.sql(query)
    assert len(index.sql("""SELECT 'update x set' AS "delete from", truncated FROM boxes -- drop table""")) == 6


def test_sql_finds_tables_in_any_letter_case_and_lists_them(path, lasot):
    index = indexer.build(path, lasot)
    assert index.sql("SELECT x1 AS `update`, x2 AS `set` FROM Boxes").shape == (6, 2)
    assert {"boxes", "frames"} <= set(index.sql("SHOW TABLES")["name"])
