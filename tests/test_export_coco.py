import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pycocotools.coco import COCO

import indexer
from framedex.cli import main
from indexer.exports import coco_rows
from indexer.exports.coco import export_coco
from tests.datasets import write_davis, write_got10k, write_lasot, write_text


@pytest.fixture
def index(tmp_path):
    lasot = write_lasot(tmp_path / "data/lasot", {"cat-1": "##.#", "dog-1": 3}, test=["dog-1"])
    write_text(lasot / "dog/dog-1/groundtruth.txt", "0.1,-2.7,33.3,10.01\nNaN,NaN,NaN,NaN\n5,5,0,9\n")
    got10k = write_got10k(tmp_path / "data/got10k", {"a": "#+."})
    davis = write_davis(tmp_path / "data/davis", {"a": [{1: (2, 3, 9, 7), 2: (30, 20, 2, 2)}, {}, {2: (9, 9, 5, 6)}]})
    return indexer.build(tmp_path / "index", [lasot, got10k, davis], workers=1)


def assert_round_trip(index, tmp_path):
    done = export_coco(index, tmp_path / "out/export.json", missing=True)
    source = indexer.Source(tmp_path / "out/export.json", options={"images": str(done.image_root)})
    again = indexer.build(tmp_path / "again", source, workers=1)
    name = pl.format("{}/{}", "dataset", "sequence") if len(index.datasets) > 1 else pl.col("sequence")
    for before, after in (
        (index.boxes.filter("valid").with_columns(pl.col("is_crowd").fill_null(False)), again.boxes),
        *(
            (index.table(table).select("dataset", *columns), again.table(table).select("dataset", *columns))
            for table, columns in {
                "sequences": ("sequence", "split", "is_video", "num_frames"),
                "frames": ("sequence", "frame", "number", "width", "height", "exists"),
            }.items()
        ),
    ):
        before = before.with_columns(sequence=name).drop("dataset")
        assert_frame_equal(before, after.drop("dataset"), check_row_order=False, check_exact=True)
    assert len(COCO(tmp_path / "out/export.json").anns) == done.annotations > 0
    return again


@pytest.mark.parametrize("rows_per_batch", [3, 2**16])
def test_indexing_the_export_gives_the_same_rows(index, tmp_path, monkeypatch, rows_per_batch):
    monkeypatch.setattr(coco_rows, "_ROWS_PER_BATCH", rows_per_batch)
    again = assert_round_trip(index, tmp_path)
    assert again.frames.collect()["exists"].all()


@pytest.mark.parametrize(
    "root",
    [
        "coco/tiny-coco-val2017",
        "mot/mot17-mini",
        "davis/davis2017-bear-tennis-void",
        "cityscapes/val-frankfurt-downscaled",
    ],
)
def test_real_datasets_come_back(real, root, tmp_path):
    index = indexer.build(tmp_path / "index", real / root, workers=1)
    again = assert_round_trip(index, tmp_path)
    if root.startswith("coco"):
        assert_frame_equal(index.table("masks"), again.table("masks"))
        (tmp_path / "second").mkdir()
        assert_round_trip(again, tmp_path / "second")  # Its paths are absolute.


def test_pycocotools_finds_the_masks_tracks_and_images(index, tmp_path):
    done = export_coco(index, tmp_path / "out.json")
    coco = COCO(tmp_path / "out.json")
    tracks = {track["id"]: track for track in coco.dataset["tracks"]}
    assert len(tracks) == 5
    assert all((done.image_root / image["file_name"]).is_file() for image in coco.imgs.values())
    for each in coco.anns.values():
        assert tracks[each["track_id"]]["video_id"] == coco.imgs[each["image_id"]]["video_id"]
    masked = [each for each in coco.anns.values() if "segmentation" in each]
    assert [each["area"] for each in masked] == [63, 4, 30]
    assert np.argwhere(coco.annToMask(masked[1])).tolist() == [[20, 30], [20, 31], [21, 30], [21, 31]]


@pytest.mark.parametrize(
    ("choice", "counts"),
    [
        ({"datasets": ["davis"]}, (1, 3, 3)),
        ({"splits": ["test"]}, (1, 3, 1)),
        ({"splits": ["2017/train", "test"]}, (2, 6, 4)),
        ({"sql": "SELECT dataset, sequence FROM boxes WHERE track = 2"}, (1, 3, 3)),
        ({"sql": "SELECT dataset, sequence, track FROM boxes WHERE track = 2"}, (1, 2, 2)),
        ({"sql": "SELECT dataset, sequence, frame FROM boxes WHERE track = 1"}, (1, 1, 2)),
        ({"sql": "SELECT * FROM boxes WHERE present", "datasets": ["lasot"], "splits": ["train"]}, (1, 3, 3)),
    ],
)
def test_selections(index, tmp_path, choice, counts):
    export_coco(index, tmp_path / "out.json", **choice)
    content = json.loads((tmp_path / "out.json").read_text())
    assert tuple(len(content[name]) for name in ("videos", "images", "annotations")) == counts


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"sql": "SELECT x1 FROM boxes"}, "must return dataset and sequence"),
        ({"sql": "SELECT dataset, sequence, x1 AS frame FROM boxes"}, "whole numbers"),
        ({"sql": "SELECT * FROM boxes WHERE track = 9"}, "holds no frame"),
        ({"datasets": ["mot"]}, "no dataset 'mot'"),
        ({"splits": ["tset"]}, "split 'tset'"),
        ({}, "00002.png"),
    ],
)
def test_a_failure_leaves_the_earlier_file(index, tmp_path, choice, message):
    (index.roots["davis"] / "Annotations/480p/a/00002.png").unlink()
    out = write_text(tmp_path / "out/export.json", "earlier")
    with pytest.raises(indexer.FramedexError, match=message):
        export_coco(index, out, force=True, **choice)
    assert [file.read_text() for file in out.parent.iterdir()] == ["earlier"]


def test_the_command_tells_the_counts(index, tmp_path, capsys):
    with pytest.raises(SystemExit) as ending:
        main(["export", "coco", str(index.path), str(tmp_path / "out.json"), "--datasets", "lasot", "got10k"])
    out, err = capsys.readouterr()
    assert ending.value.code == 0
    assert "3 videos, 10 images, 8 annotations" in out
    assert "left out: 2" in err
    assert "ignore set to 1: 2" in err
