"""Frames with other names than the usual ones are found when nothing is in doubt, and never move a box."""

import pytest

from indexer.parsing.split_names import root_split
from tests.datasets import box_lines, moving_boxes, write_image, write_text
from tests.readers.tables import column, rows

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


def images_of_boxes(index):
    frames = rows(index.frames.join(index.boxes, on="frame").sort("frame"), "path", "exists")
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
