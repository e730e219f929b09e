import json
import os
import pickle
import re
import sys
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

import indexer
from indexer.plugin import Facts
from indexer.readers import FORMATS, facts_of
from indexer.schema import TABLES
from tests.datasets import write_image, write_lasot, write_text
from tests.readers.tables import BOX, column, faults, rows

PAGE = (Path(__file__).parents[2] / "docs/own-data.md").read_text()
READER = re.search(r'```python\n("""clips_reader.*?)```', PAGE, re.DOTALL)[1]
WITH_TABLE = (
    READER.replace("partial(read,", "partial(read_with_weather,")
    + (re.search(r"```python\n(import pyarrow.*?)```", PAGE, re.DOTALL)[1])
)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(code):
        site = tmp_path / "site"
        write_text(site / "clips_reader.py", code)
        write_text(site / "clips-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: clips\nVersion: 1\n")
        write_text(site / "clips-1.dist-info/entry_points.txt", "[framedex.readers]\nclips = clips_reader\n")
        monkeypatch.syspath_prepend(site)

    yield install
    sys.modules.pop("clips_reader", None)


@pytest.fixture
def clips(root):
    write_image(root / "1.jpg")
    for name in "abc":
        clip = {"label": "cat", "frames": [{"image": "1.jpg", "box": [1, 2, 3, 4], "rain": 0.5}]}
        write_text(root / f"{name}.clip", json.dumps(clip))
    return root


def test_the_documented_reader(install, clips, build):
    install(READER)
    write_text(clips / "d.clip", "{}")
    index = build(clips, "clips", split="val")
    assert rows(index.boxes, *BOX) == [(1, 2, 3, 4)] * 3
    assert rows(index.sequences, "split", "category") == [("val", "cat")] * 3
    assert faults(index, "damaged_file", "path") == [("d.clip",)]


def test_jobs_run_in_workers(install, clips, tmp_path, monkeypatch):
    install(READER.replace('clip["label"]', 'str(__import__("os").getpid())'))
    monkeypatch.setattr("indexer.parallel._INLINE_S", 0)
    processes = column(indexer.build(tmp_path / "index", f"clips:{clips}", workers=2).sequences, "category")
    assert len(processes) == 3
    assert processes[-1] != str(os.getpid())


@pytest.mark.parametrize(("code", "cause"), [("import not_there", "not_there"), ("", "no function scan")])
def test_a_broken_reader_harms_only_itself(install, root, build, tmp_path, caplog, code, cause):
    install(code)
    write_image(root / "1.jpg")
    write_text(root / "groundtruth.txt", "1,2,3,4")
    assert rows(build(root, "folder").boxes, *BOX) == [(1, 2, 4, 6)]
    assert "clips is left out of detection" in caplog.text
    with pytest.raises(indexer.FramedexError, match=cause):
        indexer.build(tmp_path / "index", f"clips:{root}")


def tables_with_files(index, dataset):
    return {path.parent.name for path in index.path.glob(f"*/{dataset}.parquet")}


def test_a_dataset_writes_the_core_tables_and_its_own(install, clips, tmp_path):
    install(WITH_TABLE)
    index = indexer.build(tmp_path / "index", [f"clips:{clips}", write_lasot(tmp_path / "lasot", {"cat-1": 2})])
    assert tables_with_files(index, "lasot") == set(TABLES)
    assert tables_with_files(index, "clips") == {*TABLES, "weather"}
    expected = [("clips", name, 0, 0.5) for name in "abc"]
    assert index.table("weather").collect().rows() == index.sql("SELECT * FROM weather").rows() == expected
    assert pl.read_parquet(tmp_path / "index/weather/*.parquet").rows() == expected
    assert index.table("weather", "lasot").collect().is_empty()
    assert index.table("co3d_frames").collect().is_empty()
    assert tables_with_files(indexer.build(index.path, remove=["clips"]), "clips") == set()


def test_a_table_outlives_its_reader(install, clips, tmp_path):
    install(WITH_TABLE)
    indexer.build(tmp_path / "index", f"clips:{clips}")
    (tmp_path / "site/clips-1.dist-info/entry_points.txt").unlink()
    assert column(indexer.open(tmp_path / "index").table("weather"), "rain") == [0.5] * 3


def test_a_lost_file_of_a_table_is_an_error(install, clips, tmp_path):
    install(WITH_TABLE)
    index = indexer.build(tmp_path / "index", f"clips:{clips}")
    (index.generation / "weather/clips.parquet").unlink()
    with pytest.raises(indexer.FramedexError, match=r"clips\.parquet: this file of the index is missing"):
        index.table("weather")


def test_the_files_that_a_table_names_are_checked_and_packed(install, clips, tmp_path):
    code = WITH_TABLE.replace('"rain": pa.float32()', '"radar_path": pa.string()')
    install(code.replace('"rain": rain', '"radar_path": [name + ".bin"]'))
    for name in "ab":
        write_text(clips / f"{name}.bin", name)
    index = indexer.build(tmp_path / "index", f"clips:{clips}")
    assert indexer.check(index).filter(kind="missing_file")["path"].to_list() == ["c.bin"]
    assert sorted(column(indexer.pack(index).table("packed"), "path")) == ["1.jpg", "a.bin", "b.bin"]


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ('rows["weather"]', 'rows["wether"]', "unknown table 'wether'"),
        ('"rain": rain', '"snow": rain', "undeclared column 'snow'"),
        ('"rain": rain', '"rain": rain * 2', "differ in length"),
        ('"rain": rain', '"rain": ["wet"]', "do not fit the table weather"),
        ("list(range(len(rain)))", "[1]", "outside the 1 frames of a"),
        ('"weather"', '"vehicle"', "built-in table vehicle"),
    ],
)
def test_rows_that_do_not_fit_their_table(install, clips, tmp_path, right, wrong, cause):
    install(WITH_TABLE.replace(right, wrong))
    with pytest.raises(indexer.FramedexError, match=cause):
        indexer.build(tmp_path / "index", f"clips:{clips}")


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"boxes": {}}, "cannot be named"),
        ({"../up": {}}, "cannot be named"),
        ({"weather": {"sequence": pa.string()}}, "leave it out"),
        ({"weather": {"rain": float}}, "cannot have the type"),
        ({"weather": {"frame": pa.string()}}, "is a position"),
    ],
)
def test_tables_that_cannot_be_declared(tables, cause):
    with pytest.raises(ValueError, match=cause):
        Facts(tables=tables)


@pytest.mark.parametrize("format", FORMATS)
def test_facts_can_go_to_a_worker(format):
    assert pickle.loads(pickle.dumps(facts_of(format))).tables == facts_of(format).tables
