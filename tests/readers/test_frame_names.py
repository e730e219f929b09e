"""Frames with other names than the usual ones are found when nothing is in doubt, and never move a box."""

import re

import pytest

import indexer
from indexer.parsing.split_names import root_split
from tests.datasets import box_lines, moving_boxes, write_image, write_text
from tests.readers.tables import column, faults, rows

# Each format's folder of images and its box file.
LAYOUTS = {
    "vot": ("bag/color", "bag/groundtruth.txt"),
    "lasot": ("cat/cat-2/img", "cat/cat-2/groundtruth.txt"),
    "got10k": ("train/GOT-10k_Train_000001", "train/GOT-10k_Train_000001/groundtruth.txt"),
    "otb": ("Man/img", "Man/groundtruth_rect.txt"),
    "uav123": ("data_seq/UAV123/boat1", "anno/UAV123/boat1.txt"),
    "trackingnet": ("TRAIN_0/frames/a_0", "TRAIN_0/anno/a_0.txt"),
    "vasttrack": ("test/Ant/Ant-1/imgs", "test/Ant/Ant-1/Groundtruth.txt"),
    "nfs": ("sequences/zebra", "anno/nfs_zebra.txt"),
    "folder": ("bike", "bike/groundtruth.txt"),
}
TIMES = ["7605.250899.jpg", "7605.750899.jpg", "7606.250899.jpg"]
# The images on disk, and those that three boxes get.
CASES = {
    "seconds": (TIMES, TIMES),
    "nanoseconds": ([f"140363657976355558{n}.png" for n in (1, 5, 6)],) * 2,
    "prefix from 0": ([f"frame_00000{n}.PNG" for n in range(3)],) * 2,
    "from 1": (["1.jpg", "2.jpg", "3.jpg"],) * 2,
    "every fifth": (["00.jpg", "05.jpg", "10.jpg"],) * 2,
    "stray": (["cover.jpg", "img01.jpg", "img02.jpg", "img03.jpg"], ["img01.jpg", "img02.jpg", "img03.jpg"]),
    "gap from 0": (["f0.jpg", "f2.jpg"], ["f0.jpg", None, "f2.jpg"]),
}


def write_sequence(root, format, names):
    folder, boxes = LAYOUTS[format]
    for name in names:
        write_image(root / folder / name)
    write_text(root / boxes, box_lines(moving_boxes(3)))
    return root


def write_other_sequence(root, format, numbers):
    folder, boxes = (
        re.sub(r"bag|cat-2|000001|Man|boat1|a_0|Ant-1|zebra|bike", r"\g<0>9", at) for at in LAYOUTS[format]
    )
    for number in numbers:
        write_image(root / folder / f"{number}.jpg")
    write_text(root / boxes, box_lines(moving_boxes(3)))


def images_of_boxes(index, **only):
    frames = rows(
        index.frames.filter(True, **only).join(index.boxes, on=["sequence", "frame"]).sort("frame"), "path", "exists"
    )
    return [path.rpartition("/")[2] if exists else None for path, exists in frames]


@pytest.mark.parametrize("format", LAYOUTS)
def test_each_box_finds_its_image(tmp_path, build, format):
    for case in CASES if format == "vot" else ("seconds", "prefix from 0", "stray"):
        names, expected = CASES[case]
        assert images_of_boxes(build(write_sequence(tmp_path / case, format, names), format)) == expected, case


@pytest.mark.parametrize("format", LAYOUTS)
def test_a_missing_first_image_moves_no_box(root, build, format):
    names = ["img1.jpg", "img2.jpg"] if format == "trackingnet" else ["img2.jpg", "img3.jpg"]
    index = build(write_sequence(root, format, names), format)
    assert images_of_boxes(index) == [None, *names]
    assert "missing_frames" in column(index.problems, "kind")


@pytest.mark.parametrize("format", LAYOUTS)
def test_other_sequences_tell_which_end_an_image_is_missing_from(root, build, format):
    usual, expected = (0, [None, "1.jpg", "2.jpg"]) if format == "trackingnet" else (1, ["1.jpg", "2.jpg", None])
    write_sequence(root, format, ["1.jpg", "2.jpg"])
    write_other_sequence(root, format, range(usual, usual + 3))
    index = build(root, format)
    [name] = column(index.problems.filter(kind="missing_frames"), "sequence")
    assert images_of_boxes(index, sequence=name) == expected


@pytest.mark.parametrize("format", LAYOUTS)
def test_a_sequence_that_may_count_from_0_or_from_1_is_left_out(root, tmp_path, format):
    write_sequence(root, format, ["1.jpg", "2.jpg"])
    write_other_sequence(root, format, [1, 2, 3] if format == "trackingnet" else [0, 1, 2])
    index = indexer.build(tmp_path / "index", f"{format}:{root}", workers=1)
    assert len(column(index.sequences, "sequence")) == 1
    assert faults(index, "ambiguous_layout", "path") == [(LAYOUTS[format][0],)]

    write_sequence(root, format, ["0.jpg"])
    index = indexer.build(tmp_path / "index", f"{format}:{root}", workers=1)
    assert len(column(index.sequences, "sequence")) == 2
    assert set(column(index.frames, "exists")) == {True}


def test_without_a_sign_of_other_numbering_the_format_decides(root, build):
    write_other_sequence(root, "lasot", [1, 2])
    index = build(write_sequence(root, "lasot", ["1.jpg", "2.jpg"]), "lasot")
    assert images_of_boxes(index, sequence="cat-2") == ["1.jpg", "2.jpg", None]


@pytest.mark.parametrize(("first", "sequences"), [(0, 1), (1, 2)])
def test_a_sequence_cut_short_is_kept_unless_others_count_from_0(root, build, first, sequences):
    write_other_sequence(root, "lasot", range(first, first + 3))
    assert len(column(build(write_sequence(root, "lasot", ["1.jpg"]), "lasot").sequences, "sequence")) == sequences


def test_a_lone_box_needs_image_0_where_most_sequences_have_one(root, build):
    for name, first in (("a", 0), ("b", 0), ("c", 1)):
        write_text(root / name / "groundtruth.txt", "1,2,3,4")
        for number in range(first, 3):
            write_image(root / name / f"{number}.jpg")
    index = build(root, "folder")
    assert column(index.sequences, "sequence") == ["a", "b"]
    assert ("ambiguous_layout", "c") in rows(index.problems, "kind", "path")


@pytest.mark.parametrize("names", [TIMES[1:], ["left1.jpg", "left2.jpg", "right1.jpg", "right2.jpg"]])
def test_names_that_leave_doubt_are_a_problem(root, build, names):
    index = build(write_sequence(root, "vot", names), "vot")
    assert images_of_boxes(index) == [None] * 3
    assert ("ambiguous_layout", "bag/color") in rows(index.problems, "kind", "path")


def test_an_extra_image_before_the_first_is_named(root, build):
    index = build(write_sequence(root, "vot", [f"{n}.jpg" for n in range(4)]), "vot")
    assert images_of_boxes(index) == ["1.jpg", "2.jpg", "3.jpg"]
    assert "0.jpg is left out" in column(index.problems, "message")[0]


def test_the_folders_of_published_datasets_name_their_splits():
    names = {
        "train": ["train1", "TNL2K_train_subset", "TNL2K_train_subset_p1", "trainset"],
        "val": ["sav_val", "Validation"],
        "test": ["test1", "test_videos", "Test-Set", "TESTSET", "VisDrone2019-MOT-test-dev"],
        None: ["test_tube", "latest", "valve"],
    }
    assert {split: set(map(root_split, own)) for split, own in names.items()} == {split: {split} for split in names}
