import shutil

import pytest

import indexer
from tests.datasets import write_got10k, write_lasot, write_text
from tests.readers.tables import BOX, column, faults, rows

FIRST, SECOND = "GOT-10k_Train_000001", "GOT-10k_Train_000002"


@pytest.mark.parametrize(
    "data",
    [
        b"1\t2\t3\t4\r\n5\t6\t7\t8\r\n\r\n",
        b"\xef\xbb\xbf1 2 3 4\n5 6 7 8",
        b"x;y;w;h\n1;2;3;4\n5;6;7;8\n",
        b"1,2,3,4,\n5,6,7,8,\n",
    ],
)
def test_boxes_as_people_save_them(root, build, data):
    (write_lasot(root, {"cat-1": 2}) / "cat/cat-1/groundtruth.txt").write_bytes(data)
    index = build(root, "lasot")
    assert rows(index.boxes, *BOX) == [(1, 2, 4, 6), (5, 6, 12, 14)]
    assert not column(index.problems, "kind")


def test_bad_boxes_keep_their_rows(root, build):
    lines = "-1,-1,-1,-1\n10,10,0,20\n\nNaN,NaN,NaN,NaN\n60,1,8,8\n99,1,8,8\n"
    write_text(write_lasot(root, {"cat-1": 6}) / "cat/cat-1/groundtruth.txt", lines)
    index = build(root, "lasot")
    assert column(index.boxes, "valid") == [False] * 4 + [True] * 2
    assert faults(index, "bad_line", "line") == [(3,)]
    assert faults(index, "box_outside_image", "path") == [("cat/cat-1/img/00000006.jpg",)]


def test_flagged_and_unflagged_frames_are_not_present(root, build):
    write_text(write_lasot(root, {"cat-1": "#.##"}) / "cat/cat-1/out_of_view.txt", "0,0,0")
    index = build(root, "lasot")
    assert rows(index.boxes, "valid", "present") == [(True, True), (True, False), (True, True), (True, False)]
    assert "3 flags for 4 boxes" in faults(index, "count_mismatch", "message")[0][0]


def test_lasot_without_lists(root, build):
    write_lasot(root, {"cat-1": 1, "cat-2": 1}, test=["cat-2"])
    (root / "training_set.txt").unlink()
    moved = (root / "testing_set.txt").rename(root.parent / "mine.txt")
    index = build(root, "lasot")
    assert column(index.sequences, "split") == ["test", None]
    assert column(index.problems, "kind") == ["published_split"]
    assert column(build(root, "lasot", lists={"test": moved}).sequences, "split") == ["test", "test"]


def test_got10k_cover(root, build):
    index = build(write_got10k(root, {FIRST: "#+.", SECOND: ".."}), "got10k")
    expected = [(True, 1, False), (True, 0.5, True), (False, 0, True)]
    assert rows(index.boxes.filter(sequence=FIRST), "present", "visible_ratio", "occluded") == expected
    assert faults(index, "never_visible", "sequence") == [(SECOND,)]


def test_got10k_listed_folder_is_missing(root, build):
    shutil.rmtree(write_got10k(root, {FIRST: 2, SECOND: 2}) / "train" / FIRST)
    index = build(root / "train", "got10k")
    assert rows(index.sequences, "sequence", "split") == [(SECOND, "train")]
    assert faults(index, "missing_sequence", "sequence") == [(FIRST,)]


def test_got10k_position_past_the_end(root, build):
    positions = write_text(root.parent / "positions.txt", "0\n2\n")
    with pytest.raises(indexer.FramedexError, match=r"position 2 .* 2 names"):
        build(write_got10k(root, {FIRST: 1, SECOND: 1}), "got10k", lists={"mine": positions})


def test_root_one_level_too_high(root, build):
    write_got10k(root / "inner", {FIRST: 1})
    with pytest.raises(indexer.FramedexError, match=r"got10k:.*inner"):
        build(root, "got10k")


def test_the_extension_is_test_beside_the_lists(root, build):
    write_lasot(root, {"cat-1": 1, "cat-2": 1}, test=["cat-2"])
    write_lasot(root.with_name("extension"), {"atv-1": 1}).joinpath("atv").rename(root / "atv")
    expected = [("atv-1", "test"), ("cat-1", "train"), ("cat-2", "test")]
    assert rows(build(root, "lasot").sequences, "sequence", "split") == expected


def test_lasots_layout_in_split_folders(root, build):
    for split, names in {"train": ["cat-1", "cat-2"], "val": ["train-2"]}.items():
        for path in write_lasot(root / split, dict.fromkeys(names, 1)).glob("*.txt"):
            path.unlink()
    expected = [("cat-1", "test"), ("cat-2", "train"), ("train-2", "val")]  # LaSOT's authors hold out cat-1.
    assert rows(build(root, "lasot").sequences, "sequence", "split") == expected
    assert rows(build(root / "val", "lasot").sequences, "sequence", "split") == expected[2:]
