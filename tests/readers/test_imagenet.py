import sys

import numpy as np
import pytest

import indexer
from indexer.files import Files
from indexer.readers import imagenet
from tests.datasets import write_text
from tests.readers.tables import column, faults, rows

VAL = [f"ILSVRC2012_val_0000000{number}.JPEG" for number in (1, 2, 3)]
TRAIN = ["train/n02/b.JPEG", "train/n01/a_2.JPEG", "train/n01/a_10.JPEG", "train/n03/c.png"]
VAL_ROWS = [(f"val/{VAL[1]}", "n01", 0), (f"val/{VAL[0]}", "n03", 2), (f"val/{VAL[2]}", "n03", 2)]


def touch(root, *paths):
    """Empty files will do, since no image is opened."""
    for path in paths:
        write_text(root / path, "")
    return root


def labelled(index):
    return rows(index.sequences, "sequence", "category", "label")


@pytest.fixture
def flat(root):
    return touch(root, *TRAIN, *(f"val/{name}" for name in VAL))


def test_labels_count_the_classes_of_every_split(root, build):
    touch(root, *TRAIN, "val/n03/c.png", "val/n00/z.jpg", "test/t.jpg", "train/n01/._a.JPEG")
    index = build(root, "imagenet")
    assert column(index.sequences, "label") == [1, 1, 2, 3, 0, 3, None]
    assert column(index.sequences, "split") == ["train"] * 4 + ["val"] * 2 + ["test"]
    assert column(index.frames, "path")[:2] == ["train/n01/a_10.JPEG", "train/n01/a_2.JPEG"]
    assert set(rows(index.sequences, "is_video", "num_frames", "num_tracks")) == {(False, 1, 0)}
    assert column(index.problems, "kind") == []
    assert column(build(root, "imagenet", splits=["val"]).sequences, "label") == [0, 3]


def test_classes_in_the_root_may_be_named_train_and_nest(root, tmp_path):
    touch(root, "car/1.jpg", "car/more/1.jpg", "train/1.jpg")
    (root / "car/more/loop").symlink_to(root / "car")
    expected = [("car/1.jpg", "car", 0), ("car/more/1.jpg", "car", 0), ("train/1.jpg", "train", 1)]
    assert labelled(indexer.build(tmp_path / "index", f"imagenet:{root}", workers=1)) == expected


def test_videos_with_a_box_file_are_not_claimed(root):
    touch(root, "a/1.jpg", "a/2.jpg", "a/labels.txt", "b/1.jpg", "b/labels.txt")
    assert not imagenet.detect(Files(root))


@pytest.mark.parametrize(
    "text",
    [
        f"{VAL[0]} 2\n{VAL[1]} 0\n{VAL[2]} 2\n",
        f"val/{VAL[2]} 2\r\nval/{VAL[1]} 0\r\nval/{VAL[0]} 2".replace("JPEG", "jpeg"),
        "n03\nn01\nn03\n",
    ],
)
def test_each_form_of_label_file(flat, build, tmp_path, text):
    outside = write_text(tmp_path / "labels.txt", text)
    assert labelled(build(flat, "imagenet", splits=["val"], labels=str(outside))) == VAL_ROWS
    write_text(flat / "val.txt", text)
    assert labelled(build(flat, "imagenet", splits=["val"])) == VAL_ROWS


def test_kaggle(root, build):
    touch(root / "ILSVRC/Data/CLS-LOC", *TRAIN, f"val/{VAL[0]}", "test/t.JPEG")
    write_text(root / "LOC_val_solution.csv", f"ImageId,PredictionString\n{VAL[0][:-5]},n02 1 2 3 4 n02 5 6 7 8 \n")
    assert column(build(root, "imagenet").sequences, "label") == [0, 0, 1, 2, 1, None]


def test_labels_do_not_slide_in_a_partial_copy(flat, build):
    (flat / "val" / VAL[0]).unlink()
    write_text(flat / "val.txt", "n03\nn01\nn03\n")
    assert labelled(build(flat, "imagenet", splits=["val"])) == VAL_ROWS[::2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3\n1\n3\n", "put meta.mat beside"),
        (f"{VAL[0]} 3\n", "not a position from 0 to 2"),
        ("n03\n\nn03\n", "not one class"),
        ("n03\nn01\n", "2 lines for 3 images"),
    ],
)
def test_a_doubtful_label_file_labels_nothing(flat, build, text, message):
    write_text(flat / "val.txt", text)
    index = build(flat, "imagenet", splits=["val"])
    assert column(index.sequences, "label") == [None] * 3
    assert any(message in each for each in column(index.problems, "message"))
    assert faults(index, "unlabelled_images", "path") == [(f"val/{VAL[0]}",)]
    with pytest.raises(indexer.FramedexError, match=message):
        build(flat, "imagenet", labels="val.txt")


def test_the_devkit_goes_through_meta_mat(flat, build):
    matlab = pytest.importorskip("scipy.io")
    write_text(flat / "devkit/truth.txt", "1\n2\n1\n")
    fields = [("ILSVRC2012_ID", object), ("WNID", object), ("num_children", object)]
    synsets = np.array([(1, "n03", 0), (2, "n01", 0), (3, "n02", 0), (4, "n00", 3)], fields)
    matlab.savemat(flat / "devkit/meta.mat", {"synsets": synsets})
    assert labelled(build(flat, "imagenet", splits=["val"], labels="devkit/truth.txt")) == VAL_ROWS


def test_the_devkit_without_scipy_says_what_to_give(flat, build, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.io", None)
    write_text(touch(flat, "meta.mat") / "truth.txt", "1\n2\n1\n")
    with pytest.raises(indexer.FramedexError, match=r"install scipy.*one wnid per line"):
        build(flat, "imagenet", labels="truth.txt")


def test_real_root(real, build):
    index = build(real / "imagenet/ilsvrc12-8-classes", "imagenet")
    assert column(index.sequences, "label") == list(range(8))
    assert column(index.sequences, "category")[0] == "n01440764"
    assert set(rows(index.frames, "width", "exists")) == {(None, True)}
