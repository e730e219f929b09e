import io
import json
from random import Random

import numpy as np
import polars as pl
import pytest

import indexer
import loader
from indexer import FramedexError, Source
from indexer.media.frame_store import FrameStore
from tests.datasets import write_image, write_mask, write_text
from tests.readers.own_damage import assert_tables_or_named_problem, damaged
from tests.readers.tables import BOX, column, faults, rows
from tests.videos import shown_number, write_video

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


def test_columns_that_fill_the_index(table, root, build):
    write_mask(root / "m/2.png", np.ones((48, 64), np.uint8))
    table.write_text(
        "sequence,path,x,y,w,h,Occluded,is crowd,out_of_view,truncated,mask_path,description,annotated\n"
        "v,a/2.jpg,1,2,3,4,yes,0,0,0.25,m\\2.png,a cat,\nv,a/10.jpg,1,2,3,4,partly,1,1,0,gone.png,,\n"
        "empty,a/2.jpg,,,,,,,,,,,\nunseen,a/2.jpg,,,,,,,,,,,no\nfaulty,a/2.jpg,x,2,3,4,,,,,,,\n"
    )
    index = build(table, "table")
    flags = rows(index.boxes, "occluded", "is_crowd", "out_of_view", "present", "truncated")
    assert flags == [(True, False, False, True, True), (None, True, True, False, False)]
    assert rows(index.boxes, "own_occluded", "own_truncated") == [("yes", 0.25), ("partly", 0)]
    assert column(index.frames, "mask_path") == ["m/2.png", *[None] * 4]
    assert column(index.frames, "annotated") == [True, True, True, False, False]
    assert column(index.sequences, "description") == ["a cat", None, None, None]
    assert faults(index, "unexpected_value", "line") == [(3,)]
    assert faults(index, "missing_file", "path") == [("gone.png",)]
    assert faults(index, "mask_values", "path") == [("m/2.png",)]  # Its object is 1, and the track is 0.


def test_masks_reach_the_loader(table, root, build):
    write_mask(root / "m.png", np.full((48, 64), 2, np.uint8))
    FRAME.with_columns(track=2, mask_path=pl.lit("m.png"), occluded=np.nan).write_parquet(root / "boxes.parquet")
    index = build(root / "boxes.parquet", "table")
    assert rows(index.problems, "kind") == []
    batch = next(iter(loader.Loader(index, loader.recipes.lwl(), samples=1, batch_size=1, workers=1)))
    assert batch["target_masks"].any()


def test_a_mask_for_each_object_is_not_taken_for_the_frames(table, build):
    table.write_text("sequence,path,x,y,w,h,mask_path\ns,a/2.jpg,1,2,3,4,0.png\ns,a/2.jpg,5,6,7,8,1.png\n")
    index = build(table, "table")
    assert (column(index.frames, "mask_path"), column(index.boxes, "own_mask_path")) == ([None], ["0.png", "1.png"])
    assert rows(index.problems, "kind") == [("unexpected_value",)]


def test_other_columns_are_the_users_own(table, build):
    table.write_text(
        ";sequence;path;x1;y1;x2;y2; Weather ;speed;camera;count;night;x;width;blank\n"
        "0;v;a/10.jpg;1;2;3;4;none;1,5;007;3;TRUE;8;1;\n1;v;a/2.jpg;1;2;3;4;rain;NA;12;;no;9;2;\n"
        "2;empty;a/2.jpg;;;;;fog;;;;;;;\n"
    )
    index = build(table, "table")
    own = index.boxes.collect()[:, 16:].to_dict(as_series=False)
    assert own == {
        "Weather": ["rain", "none"],
        "speed": [None, 1.5],
        "camera": ["12", "007"],
        "count": [None, 3],
        "night": [False, True],
        "x": [9, 8],
        "own_width": [2, 1],
        "blank": [None, None],
    }
    assert rows(index.frames, "Weather", "width") == [("rain", 64), ("none", 64), ("fog", 64)]


def test_a_column_of_lists_is_left_out_aloud(table, root, build, caplog):
    FRAME.with_columns(vector=[1, 2], kind=pl.lit("a", pl.Categorical)).write_parquet(root / "boxes.parquet")
    assert build(root / "boxes.parquet", "table").boxes.collect()[:, 16:].rows() == [("a",)] * 3
    assert "'vector' holds" in caplog.text


def test_video_files(table, root, build):
    write_video(root / "clip.MP4", 6)
    write_text(root / "cut.mp4", "no video")
    table.write_text(
        "sequence,path,frame,x,y,w,h,speed\nv,clip.MP4,4,.5,.5,.5,.5,4\nv,clip.MP4,6,.1,.1,.1,.1,6\n"
        "v,clip.MP4,1,.5,0,.5,.5,1\nv,clip.MP4,2,,,,,\nv,clip.MP4,-1,,,,,\nv,a/2.jpg,3,,,,,\n"
        "cut,cut.mp4,0,.1,.1,.1,.1,\nstill,a/2.jpg,9,0,0,.5,.5,9\n"
    )
    index = build(table, "table", normalized=True)
    assert rows(index.frames, "number", "annotated") == [(n, n in (1, 2, 4)) for n in range(6)] + [(9, True)]
    assert rows(index.boxes, "frame", "x2", "y2", "speed") == [(1, 80, 24, 1), (4, 80, 48, 4), (0, 32, 24, 9)]
    assert shown_number(index.read_frame("table", "v", 4)) == 4
    assert faults(index, "frame_past_end", "sequence", "path", "line") == [("v", "boxes.csv", 3)]
    assert faults(index, "bad_line", "line") == [(6,), (7,)]
    assert rows(index.problems.filter(sequence="cut"), "path") == [("cut.mp4",)]

    table.write_text("sequence,path,x,y,w,h\nv,clip.MP4,1,2,3,4\n")
    with pytest.raises(FramedexError, match="no column frame"):
        build(table, "table")


@pytest.mark.parametrize(
    ("paths", "frames", "expected"),
    [
        (["train/1.jpg", "val/1.jpg"], None, [("train/clip", "train"), ("val/clip", "val")]),
        (["train/clip/a.jpg", "val/clip/b.jpg"], None, [("train/clip", "train"), ("val/clip", "val")]),
        (["a.jpg", "b.jpg"], [0, 0], [("train/clip", "train"), ("val/clip", "val")]),
        (["clip/1.jpg", "clip/2.jpg"], None, [("clip", "val")]),
        (["train/1.jpg", "val/2.jpg"], [1, 2], [("clip", "val")]),
        (["1.jpg", "1.jpg"], [1, 1], [("clip", "val")]),
    ],
)
def test_one_name_in_two_splits(root, build, paths, frames, expected):
    for path in paths:
        write_image(root / path)
    cells = {"sequence": "clip", "path": paths, "split": ["Train", "valid"], "track": [0, 1]} | dict.fromkeys("xywh", 5)
    pl.DataFrame(cells | ({"frame": frames} if frames else {})).write_csv(root / "boxes.csv")
    index = build(root / "boxes.csv", "table")
    assert rows(index.sequences, "sequence", "split") == expected
    assert len(column(index.boxes, "x1")) == 2
