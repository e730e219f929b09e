import numpy as np
import pytest

import loader
from tests.datasets import box_lines, moving_boxes, write_image, write_text
from tests.readers import samples
from tests.readers.samples import write_frames
from tests.readers.tables import BOX, column, faults, rows


def labelled_numbers(index):
    return index.sql("SELECT number FROM boxes JOIN frames USING (sequence, frame) ORDER BY number")["number"].to_list()


@pytest.mark.parametrize(
    ("name", "numbers", "count", "first", "problems"),
    [
        ("David", range(1, 302), 2, 300, []),
        ("David", range(1, 3), 2, 1, []),
        ("BlurCar1", range(247, 250), 3, 247, []),
        ("BlurCar1", range(248, 250), 3, 247, ["missing_frames"]),
        ("Football1", range(1, 82), 74, 1, []),
        ("Man", [2, 3], 3, 1, ["missing_frames"]),
        ("Man", [1, 2, 3], 2, 1, ["count_mismatch"]),
    ],
)
def test_otb_boxes_find_their_frames(root, build, name, numbers, count, first, problems):
    write_frames(root / name / "img", "%04d.jpg", numbers)
    write_text(root / name / "groundtruth_rect.txt", box_lines(moving_boxes(count)))
    index = build(root, "otb")
    assert labelled_numbers(index) == list(range(first, first + count))
    assert column(index.problems, "kind") == problems


def test_otb_targets(root, build):
    for name, first in (("Human4", ""), ("Jogging", "1\t2\t3\t4\n")):
        write_frames(root / name / "img", "%04d.jpg", [1])
        write_text(root / name / "groundtruth_rect.1.txt", first)
        write_text(root / name / "groundtruth_rect.2.txt", "5,6,7,8\n")
    index = build(root, "otb")
    assert rows(index.boxes, "sequence", "track", "x2") == [("Human4", 2, 12), ("Jogging", 1, 4), ("Jogging", 2, 12)]
    assert not column(index.problems, "kind")


def test_uav123(root, build):
    for video, numbers in (("car1", [1, 2, 751, 752]), ("car1_s", [1, 2])):
        write_frames(root / "data_seq/UAV123" / video, "%06d.jpg", numbers)
    for name in ("UAV123/car1_1", "UAV123/car1_2", "UAV123/car1_9", "UAV123/car1_s", "UAV123/att/car1", "UAV20L/car1"):
        write_text(root / f"anno/{name}.txt", "1,2,3,4\nNaN,NaN,NaN,NaN\n")
    index = build(root, "uav123")
    assert rows(index.frames.filter(frame=0), "sequence", "path") == [
        ("car1_1", "data_seq/UAV123/car1/000001.jpg"),
        ("car1_2", "data_seq/UAV123/car1/000751.jpg"),
        ("car1_s", "data_seq/UAV123/car1_s/000001.jpg"),
        ("UAV20L/car1", "data_seq/UAV123/car1/000001.jpg"),
    ]
    assert column(index.boxes, "present") == [True, False] * 4
    assert rows(index.problems, "kind", "sequence") == [("bad_name", "car1_9")]
    assert rows(build(root, "uav123", splits="UAV20L").sequences, "sequence", "split") == [("UAV20L/car1", "test")]


def test_vot_regions_and_tags(root, build):
    samples.vot(root)
    lines = "m10,20,3,2,1,4,1\n1,2,3,4\n5,1,9,5,5,9,1,5\n0\n1\nnan,nan,nan,nan\nm0,0,0,0,0\n3,4\n1,2,3\nm0,0,2,2,1,9\n"
    write_text(root / "bag/groundtruth.txt", lines)
    index = build(root, "vot")
    expected = [(10, 20, 13, 22, False), (1, 2, 4, 6, True), (1, 1, 9, 9, False)]
    assert rows(index.boxes.filter("valid"), *BOX, "occluded") == expected
    assert column(index.boxes, "frame") == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert faults(index, "bad_line", "line") == [(9,), (10,)]
    assert not faults(index, "count_mismatch", "path")


def test_vot_mask_boxes_enclose_their_pixels(root, build):
    masks = [mask for mask in np.random.default_rng(0).random((60, 4, 5)) < 0.15 if mask.any()]
    runs = (np.diff(np.flatnonzero(np.diff(mask.ravel(), prepend=False)), prepend=0, append=20) for mask in masks)
    write_text(root / "bag/groundtruth.txt", box_lines(("m7", 3, 5, 4, *each) for each in runs))
    write_text(root / "bag/sequence", "")
    expected = [(7 + x.min(), 3 + y.min(), 8 + x.max(), 4 + y.max()) for y, x in map(np.nonzero, masks)]
    assert rows(build(root, "vot").boxes, *BOX) == expected


def test_vot_objects_and_named_frames(root, build):
    write_frames(root / "ants/rgb", "%03dv.jpg", [1, 2, 3])
    write_text(root / "ants/sequence", "channels.color=rgb/%03dv.jpg\nlength=3\n")
    write_text(root / "ants/groundtruth_2.txt", "1,2,3,4\n")
    write_text(root / "ants/groundtruth_10.txt", "5,6,7,8\n5,6,7,8\n")
    write_text(root / "list.txt", "ants\nbees\n")
    index = build(root, "vot")
    assert rows(index.frames, "exists", "width") == [(True, 64)] * 3
    assert rows(index.boxes, "track", "x1") == [(0, 1), (1, 5), (1, 5)]
    assert faults(index, "count_mismatch", "path") == [("ants/groundtruth_10.txt",)]
    assert faults(index, "missing_sequence", "sequence") == [("bees",)]


@pytest.mark.parametrize(("path", "counts"), [("otb/otb-4seq", [4, 475, 468]), ("vot/vot-bag", [1, 196, 196])])
def test_real_roots_load(real, build, path, counts):
    index = build(real / path, path.partition("/")[0])
    assert [len(table.collect()) for table in (index.sequences, index.frames, index.boxes)] == counts
    assert set(column(index.sequences, "split")) == {"test"}
    assert not column(index.problems, "kind")
    batch = next(iter(loader.Loader(index, loader.recipes.dimp(), split="test", batch_size=2, samples=2)))
    assert len(batch["target_images"]) == 2
    assert batch["target_images"].std() > 0


@pytest.mark.parametrize(
    ("format", "images", "boxes"), [("vot", "color", "groundtruth.txt"), ("otb", "img", "groundtruth_rect.txt")]
)
def test_a_benchmarks_layout_may_hold_training_data(root, build, format, images, boxes):
    for folder in (root / "train/cup01_indoor", root / "test/ball01_wild"):
        write_frames(folder / images, "%08d.jpg", [1])
        write_frames(folder / "depth", "%08d.png", [1])
        write_text(folder / boxes, "1,2,3,4\n")
    expected = [("ball01_wild", "test"), ("cup01_indoor", "train")]
    assert rows(build(root, format).sequences, "sequence", "split") == expected
    assert rows(build(root / "train", format).sequences, "sequence", "split") == expected[1:]


def test_an_ignored_region_is_no_track(root, build):
    write_frames(root / "ants/color", "%08d.jpg", [1])
    write_text(root / "ants/groundtruth_1.txt", "1,2,3,4\n")
    write_text(root / "ants/groundtruth__ignore.txt", "5,6,7,8\n")
    assert rows(build(root, "vot").boxes, "track", "x1") == [(0, 1)]


def test_uav123_at_10_fps(root, build):
    for video, number in (("boat1", 1), ("bird1", 259), ("uav1", 825)):
        write_frames(root / "data_seq/UAV123_10fps" / video, "%06d.jpg", [number])
    for name in ("boat1", "bird1_2", "uav1_3"):
        write_text(root / f"anno/UAV123_10fps/{name}.txt", "1,2,3,4\n")
    index = build(root, "uav123")
    assert rows(index.frames.filter("exists"), "sequence", "number") == [
        ("bird1_2", 259),
        ("boat1", 1),
        ("uav1_3", 825),
    ]
    assert column(index.sequences, "split") == ["test"] * 3
    write_text(root / "anno/UAV123/boat1.txt", "1,2,3,4\n")
    assert {"boat1", "UAV123_10fps/boat1"} < set(column(build(root, "uav123").sequences, "sequence"))


@pytest.mark.parametrize(("name", "piece"), [("copy", []), ("UAV123_10fps", [("bird1_2", 259)])])
def test_a_flat_copy_of_uav123_is_held_out(tmp_path, build, name, piece):
    for video, number, stem in (("boat1", 1, "boat1"), ("boat2", 1, "boat2"), ("bird1", 259, "bird1_2")):
        write_image(tmp_path / name / video / f"{number:06d}.jpg", (64, 48) if piece else (1280, 720))
        write_text(tmp_path / name / f"{stem}.txt", "1,2,3,4\n")
    index = build(tmp_path / name, "uav123")
    assert rows(index.frames.filter("exists"), "sequence", "number") == [*piece, ("boat1", 1), ("boat2", 1)]
    assert set(column(index.sequences, "split")) == {"test"}
    assert column(index.problems, "kind") == ([] if piece else ["ambiguous_layout"])


def test_own_videos_with_the_names_of_uav123_are_not_held_out(root, build):
    for name in ("car1", "car2"):
        write_frames(root / name, "%06d.jpg", [1])
        write_text(root / f"{name}.txt", "1,2,3,4\n")
    assert column(build(root, "folder").sequences, "split") == [None, None]
