import pytest

from tests.datasets import write_image, write_text
from tests.readers.tables import BOX, column, rows
from tests.readers.voc import write_voc

SNIPPET = "train/ILSVRC2017_VID_train_0000/ILSVRC2017_train_00000000"


def write_snippet(root, folder, pattern):
    """One character per frame: # visible, + occluded, . gone."""
    for number, mark in enumerate(pattern):
        write_image(root / f"Data/VID/{folder}/{number:06d}.JPEG")
        dog = (1, 2, 30, 40), {"trackid": 4, "name": "n02084071", "occluded": int(mark == "+")}
        write_voc(root / f"Annotations/VID/{folder}/{number:06d}.xml", *[dog][: mark != "."])
    return root


def test_track_goes_on_after_a_gap(root, build):
    index = build(write_snippet(root, SNIPPET, ".#.+"), "imagenet-vid")
    expected = [(1, 1, 2, 30, 40, True, True, False), (3, 1, 2, 30, 40, True, False, True)]
    assert rows(index.boxes, "frame", *BOX, "present", "visible", "occluded") == expected
    assert rows(index.tracks, "track", "category") == [(4, "dog")]


def test_tree_is_walked(root, build):
    for folder in (SNIPPET, "train/val/ILSVRC2015_val_00000001", "val/mine"):
        write_snippet(root, folder, "#")
    write_image(root / "Data/VID/test/ILSVRC2015_test_00000000/000000.JPEG")
    write_text(root / "Data/VID/snippets/train/a.mp4", "")
    index = build(root, "imagenet-vid")
    assert rows(index.sequences, "split", "num_tracks") == [("test", 0), ("train", 1), ("val", 1), ("val", 1)]
    assert not column(index.problems, "kind")


@pytest.mark.parametrize(
    "text",
    [
        "<annotation><obj",
        "<html/>",
        '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>',
        f"<annotation>{'<a>' * 99}{'</a>' * 99}</annotation>",
        "<annotation><object><bndbox><xmin>one</xmin></bndbox></object></annotation>",
        "<annotation><object><name>no id</name></object></annotation>",
    ],
)
def test_a_bad_file_costs_only_its_frame(root, build, text):
    path = f"Annotations/VID/{SNIPPET}/000001.xml"
    write_text(write_snippet(root, SNIPPET, "###") / path, text)
    index = build(root, "imagenet-vid")
    assert column(index.boxes, "frame") == [0, 2]
    assert column(index.problems, "path") == [path]
