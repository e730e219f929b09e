import shutil

import numpy as np
import pytest
from PIL import Image

import indexer
from indexer.media.frame_store import FrameStore
from tests.datasets import write_image, write_text
from tests.readers.tables import BOX, column, faults, rows
from tests.videos import shown_number, write_video

ROW, CORNERS = "1 0.5 0.5 0.25 0.5", (24, 12, 40, 36)
NAMES = "names: [cat, dog]\n"


def write(root, files):
    """A picture is None, and anything else is text."""
    for path, text in files.items():
        write_image(root / path) if text is None else write_text(root / path, text)
    return root


def pairs(picture, label, splits=("train", "val")):
    """Two pictures of one name in each split, of which `b` has no objects."""
    files = {picture: None, picture.replace("a.jpg", "b.jpg"): None, label: ROW}
    return {path.format(split): text for split in splits for path, text in files.items()}


def one_picture(root, text, description=""):
    return write(root, {"data.yaml": NAMES + description, "images/a.jpg": None, "labels/a.txt": text})


def kinds(index):
    return set(column(index.problems, "kind"))


ULTRALYTICS = pairs("images/{}/a.jpg", "labels/{}/a.txt")
FOLDERS = NAMES + "train: images/train\nval: images/val\n"
LAYOUTS = {
    "ultralytics": ULTRALYTICS | {"any.yml": FOLDERS + "path: /on/another/machine\ntest:\n"},
    "windows paths": ULTRALYTICS | {"data.yaml": NAMES + "train: C:\\test\\images\\train\nval: [images\\val]"},
    "no description": ULTRALYTICS | {"classes.txt": "cat\ndog"},
    "nested": pairs("set/images/{}/x/a.jpg", "set/labels/{}/x/a.txt") | {"data.yaml": FOLDERS + "path: ../set"},
    "roboflow": pairs("{}/images/a.jpg", "{}/labels/a.txt", ("train", "valid"))
    | {"data.yaml": "names: {0: cat, 1: dog}\ntrain: ../train/images\nval: ../valid/images"},
    "beside": pairs("images/{}/a.jpg", "images/{}/a.txt") | {"data.yaml": FOLDERS},
    "labelimg": pairs("{}/a.jpg", "{}/a.txt") | {"train/classes.txt": "cat\ndog", "val/classes.txt": "cat\ndog"},
    "other folders": pairs("images/{}/a.jpg", "labels/{}_labels/a.txt") | {"data.yaml": FOLDERS},
    "other folders, no description": pairs("images/{}/a.jpg", "labels/{}_labels/a.txt") | {"classes.txt": "cat\ndog"},
    "lists": ULTRALYTICS
    | {"data.yaml": NAMES + "Train: Train.txt\nValidation: lists/v.txt", "images/train/unlisted.jpg": None}
    | {
        "Train.txt": "data/images/train/a.PNG\n./images/train/b.jpg",
        "lists/v.txt": "images/val/a.jpg\nimages/val/b.jpg",
    },
    "darknet": pairs("obj_{}_data/a.jpg", "obj_{}_data/a.txt")
    | {"obj.data": "classes = 2\ntrain = data/train.txt\nvalid = data/val.txt\nnames = data/obj.names"}
    | {f"{each}.txt": f"data/obj_{each}_data/a.jpg\ndata/obj_{each}_data/b.jpg" for each in ("train", "val")}
    | {"obj.names": "cat\r\ndog\r\n"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(root, build, layout):
    index = build(write(root, LAYOUTS[layout]), "yolo")
    assert rows(index.sequences, "split", "is_video") == [("train", False)] * 2 + [("val", False)] * 2
    assert rows(index.frames, "exists", "annotated") == [(True, True)] * 4
    assert rows(index.boxes, *BOX) == [CORNERS] * 2
    assert column(index.tracks, "category") == ["dog"] * 2
    assert kinds(index) == ({"other_layout"} if "other" in layout else set())


def test_a_zip_and_a_yaml_file_are_sources(root, build):
    write(root / "set", LAYOUTS["roboflow"])
    flat = shutil.make_archive(root / "a/flat", "zip", root / "set")
    for source in (root / "set/data.yaml", flat, root / "a", shutil.make_archive(root / "b/top", "zip", root, "set")):
        index = build(source, "yolo", splits=["val"])
        assert rows(index.boxes, *BOX) == [CORNERS]
        assert FrameStore(index, ["yolo"]).pixels(0).shape == (48, 64, 3)


def test_pictures_without_labels_and_labels_without_pictures_are_named(root, build):
    files = {"images/train/a.jpg": None, "labels/train/a.txt": ROW, "labels/train/z.txt": ROW, "images/val/b.jpg": None}
    index = build(write(root, files | {"data.yaml": FOLDERS + "test: ../test/images"}), "yolo")
    assert rows(index.frames, "sequence", "annotated") == [("a", True), ("b", False)]
    assert sorted(faults(index, "missing_file", "path")) == [("data.yaml",), ("images/val",)]
    assert faults(index, "missing_frames", "path") == [("labels/train/z.txt",)]


def test_predictions_and_plots_are_not_taken_for_data(root, build):
    files = {"images/test/b.jpg": None, "predicted/b.txt": ROW, "runs/plot.png": None}
    index = build(write(root, pairs("images/{}/a.jpg", "labels/{}/a.txt", ["train"]) | files), "yolo")
    assert rows(index.frames.filter(exists=True, annotated=False), "path") == [("images/test/b.jpg",)]
    assert rows(index.boxes, "sequence") == [("a",)]
    assert faults(index, "other_layout", "path") == [("predicted",)]


def test_a_picture_of_a_train_keeps_its_labels(root, build):
    index = build(write(root, {"train.jpg": None, "train.txt": ROW, "classes.txt": "bus\ntrain"}), "yolo")
    assert rows(index.tracks, "sequence", "category") == [("train", "train")]
    assert not kinds(index)


def test_a_folder_of_two_splits_is_held_out(root, build):
    index = build(one_picture(root, ROW, "train: images\nval: images"), "yolo")
    assert column(index.sequences, "split") == ["val"]
    assert kinds(index) == {"split_overlap"}


SQUARE = "1 0.375 0.25 0.625 0.25 0.625 0.75 0.375 0.75"
KEYPOINTS = " 0.1 0.1 2 0.9 0.9 1 0 0 0"


@pytest.mark.parametrize(
    ("text", "track", "confidence", "has_mask"),
    [
        (f"{ROW} 7", 7, None, False),
        (f"{ROW} 0.5", 0, 0.5, False),
        (f"{ROW} 0.5 7", 7, 0.5, False),
        ("1 0.375 0.25 0.625 0.25 0.5 0.75", 0, None, True),
        (SQUARE, 0, None, True),
        (f"{SQUARE} 7", 7, None, True),
        (f"{SQUARE} 0.5", 0, 0.5, True),
        (ROW + KEYPOINTS, 0, None, False),
        (f"{ROW}{KEYPOINTS} 7", 7, None, False),
    ],
)
def test_kinds_of_rows(root, build, text, track, confidence, has_mask):
    index = build(one_picture(root, text, "kpt_shape: [3, 3]" * (KEYPOINTS in text)), "yolo")
    assert rows(index.boxes, "track", *BOX) == [(track, *CORNERS)]
    assert index.boxes.collect().row(0, named=True).get("confidence") == confidence
    assert len(index.table("masks").collect()) == has_mask


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff\r\n{ROW}\r\n\r\n{ROW}\r\n",
        "class x y w h\n1.0\t.5\t5e-1\t0.25\t0.5",
        "1,0.5,0.5,0.25,0.5,\n,,,,",
        "1;0,5;0,5;0,25;0,5",
        "1 0,5 0,5 0,25 0,5",
    ],
)
def test_rows_as_people_save_them(root, build, text):
    index = build(one_picture(root, text), "yolo")
    assert rows(index.boxes, *BOX) == [CORNERS]
    assert not kinds(index)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 32 24 16 24", "not pixels"),
        ("dog 0.5 0.5 0.2 0.2", "a class number"),
        ("0 0.5 0.5 nan 0.2", "a class number"),
        ("0 0.5 0.5", "a class number"),
        (f"{ROW} 2.5", "whole track id"),
        (ROW + KEYPOINTS, "kpt_shape"),
    ],
)
def test_a_bad_row_costs_only_itself(root, build, line, cause):
    index = build(one_picture(root, f"{line}\n{ROW}"), "yolo")
    assert rows(index.boxes, *BOX) == [CORNERS]
    [(number, message)] = faults(index, "bad_line", "line", "message")
    assert number == 1
    assert cause in message


def test_a_count_of_classes_that_the_names_do_not_fit(root, build):
    assert kinds(build(one_picture(root, ROW, "nc: 1"), "yolo")) == {"count_mismatch"}


def test_class_names_stay_text_and_nothing_is_run(root, build):
    one_picture(root, f"{ROW}\n0{ROW[1:]}\n2{ROW[1:]}")
    code = f"download: !!python/object/apply:os.mkdir ['{root}/ran']"
    index = build(write(root, {"data.yaml": f"names: [no, 007]\n{code}"}), "yolo")
    assert column(index.tracks, "category") == ["007", "no", "class 2"]
    assert kinds(index) == {"unknown_class"}
    assert not (root / "ran").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: [a", "not valid YAML"),
        ("a: " + "[" * 900, "nests"),
        ("#" * 2**20, "limit"),
        ("kpt_shape: 3", "kpt_shape"),
    ],
    ids=range(4),
)
def test_a_faulty_description_is_refused(root, build, text, cause):
    with pytest.raises(indexer.FramedexError, match=rf"data\.yaml.*{cause}"):
        build(one_picture(root, ROW, text), "yolo")


@pytest.mark.parametrize(("orientation", "row"), [(6, "0 0.75 0.25 0.5 0.5"), (3, "0 0.75 0.75 0.5 0.5")])
def test_shares_are_of_the_picture_as_exif_turns_it(root, build, orientation, row):
    (exif := Image.Exif())[0x0112] = orientation
    write_image(one_picture(root, row) / "images/a.jpg", box=(0, 0, 32, 24), exif=exif)
    index = build(root, "yolo")
    red = np.argwhere(FrameStore(index, ["yolo"]).pixels(0)[..., 0] > 127)[:, ::-1]
    assert rows(index.boxes, *BOX) == [(*red.min(axis=0), *red.max(axis=0) + 1)]


TRACKED = {
    "data.yaml": NAMES + "train: train.txt",
    "train.txt": "".join(f"data/images/train/frame_{number:06d}.png\n" for number in (0, 2, 4)),
    "labels/train/frame_000002.txt": f"{ROW} 0\n0 0.5 0.5 0.5 0.5",
    "labels/train/frame_000004.txt": f"{ROW} 0",
}


def test_a_video_without_pictures_needs_a_size(root, build):
    index = build(write(root, TRACKED), "yolo")
    assert rows(index.frames, "number", "exists") == [(0, False), (2, False), (4, False)]
    assert "option size" in faults(index, "unknown_size", "message")[0][0]
    index = build(root, "yolo", size="64x48")
    assert rows(index.tracks, "track", "category", "num_boxes") == [(0, "dog", 2), (1, "cat", 1)]
    assert rows(index.boxes, *BOX)[0] == CORNERS
    assert "unknown_size" not in kinds(index)
    with pytest.raises(indexer.FramedexError, match="1280x720"):
        build(root, "yolo", size="big")


def test_an_export_beside_its_clip(root, build):
    write_video(root / "clip.mp4", 6)
    export = shutil.make_archive(root / "job_1", "zip", write(root / "job_1", TRACKED))
    for source in (export, root):
        index = build(source, "yolo")
        assert rows(index.sequences, "sequence", "split") == [("clip", "train")]
        assert column(index.frames, "annotated") == [True, False] * 3
        assert rows(index.boxes.filter(track=0), "frame", *BOX) == [(2, 30, 12, 50, 36), (4, 30, 12, 50, 36)]
        assert shown_number(FrameStore(index, ["yolo"]).pixels(4)) == 4
        assert not kinds(index)


def test_a_trackers_output_counts_from_1(root, build):
    write_video(root / "my_clip.mp4", 4)
    index = build(write(root, {f"labels/my_clip_{n}.txt": f"{ROW} 0.5 1" for n in (1, 3)}), "yolo")
    assert rows(index.boxes, "sequence", "track", "frame") == [("my_clip", 1, 0), ("my_clip", 1, 2)]
    assert all(column(index.frames, "annotated"))


@pytest.mark.parametrize(("ending", "lengths"), [("", [1, 1]), (" 0.9", [1, 1]), (" 3", [2])])
def test_numbered_pictures_are_a_video_only_with_track_ids(root, build, ending, lengths):
    write(root, {"im9.jpg": None, "im9.txt": ROW + ending, "im10.jpg": None, "im10.txt": ROW + ending})
    assert column(build(root, "yolo").sequences, "num_frames") == lengths


def test_other_text_is_not_claimed(root, build):
    write(root, {"images/a.jpg": None, "labels/a.txt": "Car 0.0 0 1.5 10 10 20 20", "model.yaml": "depth: 3"})
    with pytest.raises(indexer.FramedexError, match="not recognised"):
        build(root, "yolo")


@pytest.mark.parametrize(
    ("path", "sequences", "frames", "boxes", "faulty"),
    [
        ("coco8", 8, 8, {"train": 13, "val": 17}, False),
        ("cvat-pose-step5", 1, 79, {"train": 77}, True),
        ("cvat-darknet-zip", 1, 245, {"train": 1968}, True),
        ("cvat-darknet-zip/1_Abandonment.zip", 1, 245, {"train": 1968}, True),
    ],
)
def test_real_exports(real, build, path, sequences, frames, boxes, faulty):
    index = build(real / "yolo" / path, "yolo")
    assert [len(table.collect()) for table in (index.sequences, index.frames)] == [sequences, frames]
    assert (
        dict(index.sql("select split, count(*) from boxes join sequences using (sequence) group by 1").rows()) == boxes
    )
    assert not any(name.startswith("class ") for name in column(index.tracks, "category"))
    assert kinds(index) - {"unsupported_shape"} == (
        {"missing_file", "missing_frames", "unknown_size"} if faulty else set()
    )


def test_a_description_that_has_lost_its_classes_is_not_passed_over(root, build):
    write(root, {"images/a.jpg": None, "labels/a.txt": ROW, "data.yaml": "val: images"})
    assert column(build(root, "yolo").sequences, "split") == ["val"]
    with pytest.raises(indexer.FramedexError, match=r"data\.yaml.*no keys"):
        build(write(root, {"data.yaml": "nam"}), "yolo")


def test_a_line_of_a_list_that_names_only_a_folder_is_a_problem(root, build):
    write(one_picture(root, ROW, "train: train.txt"), {"train.txt": "images/a.jpg\nimages/"})
    assert faults(build(root, "yolo"), "bad_line", "path", "line") == [("train.txt", 2)]
