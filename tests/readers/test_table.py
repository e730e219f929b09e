import io
import json
from random import Random

import polars as pl
import pytest

import indexer
from indexer import FramedexError, Source
from indexer.media.frame_store import FrameStore
from tests.datasets import write_image, write_text
from tests.readers.own_damage import assert_tables_or_named_problem, damaged
from tests.readers.tables import BOX, column, faults, rows

CLEAN = "sequence,path,x1,y1,x2,y2,visible\n007,a/10.jpg,9,7,29,23,false\n007,a/2.jpg,8.5,6,28,22,true\n7,a/2.jpg,1,2,3,4,true\n"  # noqa: E501
BOXES = [("007", 0, 8.5, 6, 28, 22, True), ("007", 1, 9, 7, 29, 23, False), ("7", 0, 1, 2, 3, 4, True)]
FRAME = pl.read_csv(io.StringIO(CLEAN), schema_overrides={"sequence": pl.String})


@pytest.fixture
def table(root):
    for name in ("2", "10"):
        write_image(root / f"a/{name}.jpg")
    return write_text(root / "boxes.csv", CLEAN)


def boxes(index):
    return rows(index.boxes, "sequence", "frame", *BOX, "visible")


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("sequence", "Sequence").replace("x1", " X1 ").replace("/", "\\").encode("utf-8-sig"),
        CLEAN.replace(",", ";").replace("8.5", "8,5").replace("true", "TRUE").replace("false", "no").encode(),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").replace("true", "1").encode(),
        CLEAN.replace(",", " ").replace("true", "yes").encode(),
        ("My boxes\n\n" + CLEAN.replace("\n", ",\n") + ",,,,\n\n").encode(),
        FRAME.with_columns(note=pl.lit("two,\nlines")).write_csv(quote_style="always").encode(),
    ],
    ids=["clean", "names", "semicolons", "tabs", "spaces", "title", "quotes"],
)
def test_as_people_save_it(table, build, data):
    table.write_bytes(data)
    index = build(table.parent, "table")
    assert boxes(index) == BOXES
    assert rows(index.problems, "kind") == []


def test_parquet_and_dataframes(table, root, build, tmp_path, monkeypatch):
    FRAME.write_parquet(root / "boxes.parquet")
    assert boxes(build(root / "boxes.parquet", "table")) == BOXES
    with pytest.raises(FramedexError, match="several tables"):
        build(root, "table")
    monkeypatch.chdir(root)
    assert boxes(indexer.build(tmp_path / "index", FRAME)) == BOXES
    index = indexer.build(tmp_path / "index", [Source(root, name="mine", table=FRAME), FRAME])
    assert column(index.frames, "exists") == [True] * 6
    assert json.loads((tmp_path / "index/manifest.json").read_text())["datasets"]["mine"]["options"]["in_memory"]


@pytest.mark.parametrize(
    "line",
    ["8,a/2.jpg,x,2,3,4,1", "8,a/2.jpg,1,2,3", '8,"a/2.jpg,1,2,3,4,1', '8,a/2.jpg,"1,234",2,3,4,1', ",a,1,2,3,4,1"],
)
def test_a_faulty_row_costs_only_itself(table, build, line):
    table.write_text(CLEAN.replace("\n", f"\n\n{line}\n", 1))
    index = build(table, "table")
    assert boxes(index) == BOXES
    assert faults(index, "bad_line", "path", "line") == [("boxes.csv", 3)]


def test_optional_columns(table, build):
    table.write_text(
        "sequence,path,frame,track,x,y,w,h,category,split,visible_ratio\n"
        "v,a/2.jpg,30,4,1,2,3,4,cat,Valid,0\nv,a/10.jpg,5,4,1,2,3,4,cat,Valid,.5\nv,a/2.jpg,30,9,1,2,3,4,dog,Valid,\n"
        "v,a/2.jpg,30,9,5,5,5,5,dog,Valid,\nv,gone.jpg,40,,,,,,,,\n"
    )
    index = build(table, "table")
    assert rows(index.frames, "number", "exists") == [(5, True), (30, True), (40, False)]
    assert rows(index.boxes, "track", "frame", "x2", "visible") == [(4, 0, 4, True), (4, 1, 4, False), (9, 1, 4, True)]
    assert column(index.tracks, "category") == ["cat", "dog"]
    assert column(index.sequences, "split") == ["val"]
    assert faults(index, "bad_line", "line") == [(5,)]


def test_normalised_boxes_use_each_image(table, root, build):
    write_image(root / "a/10.jpg", (32, 24))
    table.write_text("sequence,path,x,y,w,h\nv,a/2.jpg,.5,.5,.5,.5\nv,a/10.jpg,.5,.5,.5,.5\n")
    with pytest.raises(FramedexError, match=r"look normalised.*normalized=true"):
        build(table, "table")
    index = build(table, "table", normalized=True, box_format="cxcywh")
    assert rows(index.boxes, *BOX) == [(16, 12, 48, 36), (8, 6, 24, 18)]


def test_paths_outside_the_root(table, root, build, tmp_path):
    climbing = build(write_text(root / "labels/t.csv", CLEAN.replace("a/", "../a/")), "table")
    assert FrameStore(climbing, ["table"]).picture(0).width == 64
    (tmp_path / "empty").mkdir()
    source = Source(tmp_path / "empty", table=FRAME.with_columns(path=f"{root}/" + pl.col("path")))
    assert FrameStore(indexer.build(tmp_path / "index", source), ["table"]).picture(0).width == 64


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_damaged_tables(table, tmp_path, suffix):
    path, random = table.with_suffix(f".{suffix}"), Random(2)
    getattr(FRAME.with_columns(frame=pl.Series([1, 0, 0]), track=3), f"write_{suffix}")(path)
    clean = path.read_bytes()
    for _ in range(40):
        path.write_bytes(damaged(clean, random))
        assert_tables_or_named_problem(tmp_path / "index", path)


@pytest.mark.parametrize("slip", ["BIKE", "bike.", "\uff42ike"])
def test_lookalike_names_are_reported(table, build, slip):
    table.write_text(f"sequence,path,x,y,w,h\nbike,a/2.jpg,1,2,3,4\n{slip},a/10.jpg,1,2,3,4\n")
    assert faults(build(table, "table"), "similar_names", "line") == [(3,)]
