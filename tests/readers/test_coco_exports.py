"""COCO files as annotation tools and converters write them."""

import json
import shutil

import polars as pl
import pytest

import indexer
from indexer.exports.coco import export_coco
from indexer.files import Files
from indexer.readers import coco
from tests.datasets import write_image, write_text
from tests.readers.tables import BOX, column, faults, rows
from tests.readers.test_coco import box, write_coco
from tests.videos import shown_number, write_video

POLYGON = [[10, 10, 30, 10, 30, 20, 10, 20]]
BRUSH = {"size": [48, 64], "counts": [48 * 10 + 5, 3, 45, 3, 48 * 53 - 8]}  # columns 10 and 11, rows 5 to 7


def shape(id, image, **attributes):
    return box(id, image_id=image, segmentation=[], iscrowd=0, attributes={"occluded": False, **attributes})


def write_export(root, names, annotations, subset="default"):
    for name in names:
        write_image(root / "images" / subset / name)
    return write_coco(root / f"annotations/instances_{subset}.json", names, annotations)


def frame_names(*numbers):
    return [f"frame_{number:06d}.PNG" for number in numbers]


def write_videos(path, video, numbers):
    """Each image's box has its number as x1."""
    images = [
        {"id": at, "video_id": 1, "frame_id": at, "file_name": f"{video}/{number:06d}.jpg"}
        for at, number in enumerate(numbers, 1)
    ]
    boxes = [box(at, image_id=at, track_id=1, bbox=[number, 5, 9, 9]) for at, number in enumerate(numbers, 1)]
    write_text(path, json.dumps({"videos": [{"id": 1, "file_name": video}], "images": images, "annotations": boxes}))


def boxes_on_images(index):
    key = ["dataset", "sequence"]
    both = index.boxes.join(index.frames.filter("exists"), on=[*key, "frame"]).join(index.sequences, on=key)
    return sorted(rows(both, "split", "path", "x1"))


def test_each_subset_has_its_folder(root, build):
    for subset in ("default", "Train", "day_1"):
        write_export(root, ["a.jpg"], [shape(1, 0)], subset)
    index = build(root, "coco")
    both = index.frames.filter("exists").join(index.sequences, on="sequence")
    assert dict(rows(both, "path", "split")) == {
        "images/Train/a.jpg": "train",
        "images/day_1/a.jpg": None,
        "images/default/a.jpg": None,
    }
    shutil.rmtree(root / "images")
    assert len(column(build(root, "coco").boxes, "track")) == 3


@pytest.mark.parametrize("tracked", [{"track_id": 0}, {}])
def test_a_clip_takes_the_place_of_the_pictures(root, build, tmp_path, tracked):
    export = root / "export"
    write_coco(export / "annotations/instances_default.json", frame_names(2, 5), [shape(1, 1, **tracked)])
    clip = write_video(root / "street.mp4", 6, (64, 48))
    download = shutil.make_archive(export, "zip", export)
    for index in (build(download, "coco"), build(export, "coco", video=clip)):
        assert [shown_number(index.read_frame("coco", "street", frame)) for frame in (0, 1)] == [2, 5]
        assert rows(index.boxes, "sequence", "frame") == [("street", 1)]
        assert not column(index.problems, "kind")
    write_video(clip, 6, (80, 48))
    with pytest.raises(indexer.FramedexError, match="it is 80 x 48, but was labelled as 64 x 48"):
        build(download, "coco")


def test_the_only_clip_is_not_given_to_each_of_several_subsets(root, build):
    write_video(root / "street.mp4", 3, (64, 48))
    for subset in ("Train", "Test"):
        write_coco(root / f"annotations/instances_{subset}.json", frame_names(0, 1), [shape(1, 1, track_id=0)])
    assert not any(column(build(root, "coco").frames, "exists"))
    with pytest.raises(indexer.FramedexError, match="needs one annotation file"):
        build(root, "coco", video="street.mp4")


def test_tracks_make_a_video(root, build):
    tracked = [shape(at, at, track_id=0, keyframe=True, occluded=at == 1, team="red") for at in range(3)]
    write_export(root / "match", frame_names(10, 15, 20, 25), [shape(7, 0), *tracked, shape(8, 0, speed=2.5)])
    for source in (root / "match", shutil.make_archive(root / "match", "zip", root / "match")):
        index = build(source, "coco")
        assert rows(index.sequences, "sequence", "is_video") == [("match", True)]
        assert rows(index.frames, "number", "exists", "annotated") == [(n, True, True) for n in (10, 15, 20, 25)]
        assert rows(index.boxes, "track", "frame", "occluded", "team", "speed") == [
            *((0, at, at == 1, "red", None) for at in range(3)),
            (1, 0, False, None, None),
            (2, 0, False, None, 2.5),
        ]
        assert not column(index.problems, "message")


def test_a_projects_tasks_stay_apart(root, build):
    second = ["frame_000000_1.PNG", "frame_000001_1.PNG", "frame_000002.PNG"]
    names = [*frame_names(0, 1), *second, "night/b.jpg", "night/a.jpg", "photos/c.jpg"]
    write_export(root, names, [*(shape(at, at, track_id=0) for at in range(7)), shape(7, 7)], "Train")
    index = build(root, "coco")
    assert rows(index.sequences, "sequence", "num_frames") == [("Train", 2), ("Train_1", 3), ("night", 2), ("c", 1)]
    assert column(index.frames, "path") == [f"images/Train/{name}" for name in names]
    assert column(index.frames, "number") == [0, 1, 0, 1, 2, 0, 1, 0]


def test_turned_boxes_and_brush_masks(root, build):
    turned = shape(1, 0, rotation=90.0) | {"bbox": [10, 10, 20, 10]}
    brushed = shape(2, 0, rotation=30.0) | {"iscrowd": 1, "segmentation": BRUSH}
    write_export(root, ["a.jpg"], [turned, brushed, box(3, iscrowd=1, segmentation=BRUSH)])
    assert rows(build(root, "coco").boxes, *BOX, "is_crowd") == [
        (15, 5, 25, 25, False),
        (8, 8, 18, 18, False),
        (8, 8, 18, 18, True),
    ]


@pytest.mark.parametrize("attributes", [{}, {"track_id": 0}])
@pytest.mark.parametrize(("empty", "split"), [("image_info_default", None), ("a", None), ("test", "test")])
def test_a_file_without_labels_hides_none(root, build, empty, split, attributes):
    write_export(root, ["a.jpg", "b.jpg"], [shape(1, 0, **attributes)])
    write_coco(root / f"annotations/{empty}.json", [f"images/default/{name}.jpg" for name in "ac"], [])
    write_image(root / "images/default/c.jpg")
    index = build(root, "coco")
    assert boxes_on_images(index) == [(split, "images/default/a.jpg", 8)]
    assert column(index.frames, "annotated") == [True, True, False]
    assert not column(index.problems, "message")


@pytest.mark.parametrize("halves", [("train_half", "val_half"), ("half-train_cocoformat", "half-val_cocoformat")])
def test_halves_of_a_video(root, build, halves):
    for number in range(1, 5):
        write_image(root / f"train/clip/{number:06d}.jpg")
    for name, numbers in zip(("train", *halves), ([1, 2, 3, 4], [1, 2], [3, 4]), strict=True):
        write_videos(root / f"annotations/{name}.json", "clip", numbers)
    expected = [("train" if n < 3 else "val", f"train/clip/00000{n}.jpg", n) for n in range(1, 5)]
    index = build(root, "coco")
    assert (boxes_on_images(index), column(index.sequences, "num_frames")) == (expected, [2, 2])
    assert boxes_on_images(build(root, "coco", splits=["train"])) == expected[:2]


def test_one_name_in_two_splits(root, build):
    for split, numbers in {"train": [1, 2, 3], "val": [1, 2]}.items():
        write_videos(root / f"annotations/{split}.json", "clip", numbers)
        for number in numbers:
            write_image(root / f"{split}/clip/{number:06d}.jpg")
    expected = [
        (split, f"{split}/clip/00000{n}.jpg", n)
        for split, last in (("train", 3), ("val", 2))
        for n in range(1, last + 1)
    ]
    assert boxes_on_images(build(root, "coco")) == expected
    shutil.rmtree(root / "val")
    assert boxes_on_images(build(root, "coco")) == expected[:3]


@pytest.mark.parametrize("ids", [[0, 0, 0], ["x1", "x2", "x3"], [None, 0, 2**70], ["7", "007", 7]])
def test_each_box_of_a_still_is_kept_whatever_its_id(root, build, ids):
    write_image(root / "a.jpg")
    write_coco(root / "labels.json", ["a.jpg"], [box(id, bbox=[x, 0, 9, 9]) for x, id in enumerate(ids)])
    index = build(root, "coco")
    assert sorted(column(index.boxes, "x1")) == [0, 1, 2]
    assert (column(index.tracks, "num_boxes"), column(index.problems, "message")) == ([1, 1, 1], [])


def test_named_and_untracked_objects_of_a_video(root, build):
    images = [{"id": f"i{n}", "video_id": "v", "frame_id": n, "file_name": f"{n}.jpg"} for n in range(2)]
    boxes = [box(0, image_id=f"i{n}", track_id=track) for n in range(2) for track in ("ann", 0, -1)]
    content = {"videos": [{"id": "v"}], "images": images, "annotations": [*boxes, boxes[0]]}
    write_text(root / "labels.json", json.dumps(content))
    index = build(root, "coco")
    assert rows(index.tracks, "track", "num_boxes") == [(0, 2), (1, 2), (2, 1), (3, 1)]
    assert len(faults(index, "bad_record", "path")) == 1


@pytest.mark.parametrize("empty", [{}, {"bbox": []}, {"bbox": None}, {"bbox": [0, 0, 0, 0]}])
def test_a_box_comes_from_the_outline(root, build, empty):
    shapes = [{"id": id, "image_id": 0, "segmentation": each, **empty} for id, each in enumerate([POLYGON, BRUSH])]
    write_coco(root / "labels.json", ["a.jpg"], shapes)
    index = build(root, "coco")
    assert rows(index.boxes, *BOX) == [(10, 10, 30, 20), (10, 5, 12, 8)]
    assert column(index.table("masks"), "track") == [0, 1]


def test_absolute_and_climbing_names_within_the_root(root, tmp_path, build):
    (tmp_path / "link").symlink_to(root)
    outside = write_image(tmp_path / "data/d.jpg")
    names = [str(root / "data/a.jpg"), str(tmp_path / "link/data/b.jpg"), "../data/c.jpg", str(outside)]
    for name in "abcd":
        write_image(root / f"data/{name}.jpg")
    write_coco(root / "annotations/labels.json", names, [box(1)])
    index = build(root, "coco")
    assert rows(index.frames, "path", "exists") == [*((f"data/{n}.jpg", True) for n in "abc"), (str(outside), False)]
    assert faults(index, "unsafe_path", "path") == [(str(outside),)]


def test_an_export_keeps_which_frames_are_annotated(root, tmp_path, build):
    write_export(root, ["a.jpg", "b.jpg"], [shape(1, 0)])
    write_coco(root / "annotations/image_info_default.json", ["c.jpg"], [])
    write_image(root / "images/default/c.jpg")
    export_coco(build(root, "coco"), tmp_path / "again.json")
    assert column(build(tmp_path / "again.json", "coco", images=root).frames, "annotated") == [True, True, False]


def test_youtube_vis_is_not_claimed(root):
    write_text(root / "train.json", json.dumps({"videos": [{"id": 1, "file_names": ["a/0.jpg"]}], "annotations": []}))
    assert not coco.detect(Files(root))


def test_real(real, build):
    index = build(real / "cvat/coco-tennis", "coco")
    assert rows(index.sequences, "is_video", "num_frames", "num_tracks") == [(True, 541, 2)]
    assert rows(index.boxes, pl.len(), pl.col("occluded").sum()) == [(1082, 1)]
    assert set(rows(index.boxes, "track", "id")) == {(0, "1"), (1, "2")}
