"""`frames.annotated` tells a frame without objects from one that nobody labelled."""

import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image

import indexer
from indexer.media.frame_store import FrameStore
from tests.cityscapes.copies import write_cityscapes, write_png
from tests.datasets import write_got10k, write_image, write_text
from tests.readers.tables import column, rows
from tests.readers.test_imagenet_vid import SNIPPET, write_snippet
from tests.test_format import FOLDER

KEY = ("dataset", "sequence", "frame")


def annotated(index):
    """The column, once it is known that loaders map the same."""
    flags = column(index.frames, "annotated")
    assert FrameStore(index, index.datasets).table.holds(lambda own: own, "annotated").tolist() == flags
    return flags


@pytest.fixture
def build(tmp_path):
    return lambda source: indexer.build(tmp_path / "index", source, workers=1)


def test_an_xml_file_without_objects_is_a_label(tmp_path, build):
    root = write_snippet(tmp_path / "vid", SNIPPET, "#.##")
    (root / f"Annotations/VID/{SNIPPET}/000002.xml").unlink()
    write_text(root / f"Annotations/VID/{SNIPPET}/000003.xml", "<annot")
    assert annotated(build(root)) == [True, True, False, False]


@pytest.mark.parametrize(
    ("lines", "expected"), [("1,1,9,9\n", [1, 0, 0]), ("1,1,9,9\n1,1,9,x\n0,0,0,0\n", [1, 0, 1])], ids=["first", "bad"]
)
def test_a_frame_without_a_readable_line_is_not_labelled(tmp_path, build, lines, expected):
    got10k = write_got10k(tmp_path / "got10k", {"GOT-10k_Train_000001": 3})
    write_text(got10k / "train/GOT-10k_Train_000001/groundtruth.txt", lines)
    write_text(tmp_path / "net/TRAIN_0/anno/abcdefghijk_0.txt", lines)
    for number in range(3):
        write_image(tmp_path / f"net/TRAIN_0/frames/abcdefghijk_0/{number}.jpg")
    assert annotated(build([got10k, tmp_path / "net"])) == expected * 2


def test_a_snippet_has_one_labelled_frame(tmp_path, build):
    write_cityscapes(tmp_path / "cityscapes", [19])
    index = build(tmp_path / "cityscapes")
    assert len(annotated(index)) > 1
    assert rows(index.frames.filter("annotated"), *KEY) == rows(index.table("snippets"), *KEY)


def test_a_class_folder_says_nothing_of_objects(tmp_path, build):
    write_image(tmp_path / "data/train/n01/a.JPEG")
    assert annotated(build(f"imagenet:{tmp_path / 'data'}")) == [False]


def test_in_format_1_it_means_that_the_frame_has_a_box(tmp_path):
    path = shutil.copytree(FOLDER / "v1/index", tmp_path / "index", symlinks=True)
    old = indexer.open(path)
    boxed = set(rows(old.boxes, *KEY))
    expected = [key in boxed for key in rows(old.frames, *KEY)]
    assert set(expected) == {True, False}
    assert annotated(old) == annotated(indexer.build(path, workers=1)) == expected
    assert pl.read_parquet(path / "frames/*.parquet")["annotated"].to_list() == expected


def test_the_published_test_labels_of_cityscapes_are_no_labels(tmp_path, build):
    root = write_cityscapes(tmp_path / "cityscapes", [19], split="test")
    for path in root.rglob("*instanceIds.png"):
        write_png(path, np.ones(Image.open(path).size[::-1], np.uint16))  # Only the ego vehicle.
    index = build(root)
    assert any(column(index.frames, "mask_path"))
    assert not any(annotated(index))
