import json

import numpy as np
import pytest

import indexer
from indexer.media.rle import Rle
from tests.datasets import write_image, write_text
from tests.readers.tables import BOX, column, faults, rows

VIDEO = "0a1b2c3d4e"
NAMES = [f"{VIDEO}/{number:05d}.jpg" for number in (5, 10, 15, 20)]
SEGMENTATIONS = [
    {"size": [48, 64], "counts": [100, 20, 2952]},
    None,
    {"size": [48, 64], "counts": "T3d0Xl2"},
    [[10, 10, 30, 10, 30, 20, 10, 20]],
]
BOXES = [[2, 4, 1, 20], None, [2, 4, 1, 20], [10.0, 10.0, 20.0, 10.0]]
CORNERS = [(0, 2, 4, 3, 24), (2, 2, 4, 3, 24), (3, 10, 10, 30, 20)]


def track(**changes):
    return {"id": 7, "video_id": 1, "category_id": 8, "bboxes": BOXES, "segmentations": SEGMENTATIONS, **changes}


def write_vis(root, tracks, path="train.json", images="train/JPEGImages"):
    for name in NAMES if images else ():
        write_image(root / images / name)
    content = {
        "videos": [{"id": 1, "width": 64, "height": 48, "file_names": NAMES}],
        "annotations": tracks,
        "categories": [{"id": 8, "name": "dog"}],
    }
    return write_text(root / path, json.dumps(content, indent=1))


@pytest.mark.parametrize(
    ("path", "images", "split"),
    [
        ("train.json", "train/JPEGImages", "train"),
        ("annotations/instances_train_sub.json", "train/JPEGImages", "train"),
        ("valid/instances.json", "valid/JPEGImages", "val"),
        ("annotations/annotations_valid.json", "valid", "val"),
        ("annotations_test.json", "Images/test", "test"),
    ],
)
def test_layouts(root, build, path, images, split):
    file = write_vis(root, [track()], path, images)
    for source in (root, file):
        index = build(source, "youtube-vis")
        assert column(index.problems, "message") == []
        assert rows(index.sequences, "sequence", "split") == [(VIDEO, split)]
        assert rows(index.frames, "number", "exists", "annotated") == [(n, True, True) for n in (5, 10, 15, 20)]
        assert rows(index.tracks, "track", "category") == [(7, "dog")]
        assert rows(index.boxes, "frame", *BOX) == CORNERS


def test_masks_of_every_form_also_stand_in_for_boxes(root, build):
    write_vis(root, [track(bboxes=None)])
    index = build(root, "youtube-vis")
    assert rows(index.boxes, "frame", *BOX) == CORNERS
    assert [np.sum(Rle(*mask).pixels()) for mask in rows(index.table("masks"), *Rle._fields)] == [20, 20, 200]


def test_ovis_occlusion(root, build):
    write_vis(root, [track(occlusion=["no_occlusion", None, "slight_occlusion", "severe_occlusion"]), track()])
    boxes = rows(build(root, "youtube-vis").boxes, "track", "occluded", "visible_ratio")
    assert boxes == [(1, False, 1), (1, True, 0.75), (1, True, 0.25), *[(2, None, None)] * 3]


def test_a_split_without_labels_is_not_annotated(root, build):
    write_vis(root, None, "valid.json", "valid/JPEGImages")
    assert column(build(root, "youtube-vis").frames, "annotated") == [False] * 4
    write_vis(root, [track()], "valid_gt.json", None)
    assert rows(build(root, "youtube-vis").boxes, "frame", *BOX) == CORNERS


def test_a_held_out_part_of_train_is_read_once(root, build):
    write_vis(root, [track()])
    write_vis(root, [track()], "annotations/instances_val_sub.json", None)
    index = build(root, "youtube-vis")
    assert rows(index.sequences, "split", "num_tracks") == [("val", 1)]
    assert column(index.problems, "message") == []


def test_frames_elsewhere(root, build):
    write_vis(root, [track()], images="pictures")
    assert "option images" in faults(build(root, "youtube-vis"), "missing_file", "message")[0][0]
    assert column(build(root, "youtube-vis", images="pictures").problems, "message") == []


@pytest.mark.parametrize(
    ("changes", "cause", "boxes"),
    [
        ({"bboxes": BOXES[:3]}, "each of the video's 4 frames", 3),
        ({"bboxes": [[1, 2]] * 4}, "four numbers", 3),
        ({"video_id": 2}, "video_id", 3),
        ({"occlusion": ["some"] * 4}, "'some'", 3),
        ({"segmentations": [{"size": [48, 64], "counts": "5"}] * 4}, "add up", 6),
    ],
)
def test_a_fault_costs_only_its_track_or_mask(root, build, changes, cause, boxes):
    write_vis(root, [track(), track(id=8, **changes)])
    index = build(root, "youtube-vis")
    [(path, message)] = rows(index.problems, "path", "message")
    assert (path, cause in message, len(column(index.boxes, "frame"))) == ("train.json", True, boxes)


def test_the_file_as_windows_saves_it(root, build):
    path = write_vis(root, [track(id=7.0, video_id=1.0)])
    text = path.read_text().replace(f"{VIDEO}/", f"{VIDEO}\\\\")
    path.write_text(f"{text}\n\n", "utf-8-sig", newline="\r\n")
    index = build(root, "youtube-vis")
    assert (rows(index.boxes, "frame", *BOX), column(index.problems, "message")) == (CORNERS, [])
    path.write_text(text, "utf-16")
    with pytest.raises(indexer.FramedexError, match=r"train\.json.*UTF-8"):
        build(root, "youtube-vis")


def test_real_annotations(real, build):
    index = build(real / "youtube-vis/2019-one-track", "youtube-vis")
    assert rows(index.sequences, "sequence", "split", "num_frames", "num_tracks") == [("0043f083b5", "train", 12, 1)]
    assert column(index.boxes, "frame") == column(index.table("masks"), "frame") == [8, 9, 10, 11]


def test_a_category_that_the_file_lacks_is_a_problem(root, build):
    write_vis(root, [track(category_id=9)])
    index = build(root, "youtube-vis")
    assert (column(index.tracks, "category"), column(index.problems, "kind")) == (["class 9"], ["unknown_class"])
