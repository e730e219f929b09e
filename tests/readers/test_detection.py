"""Look-alike layouts, sequences that share a name, and what a build says at its end."""

import logging
import shutil

import pytest

import indexer
from indexer.outputs import EXPORTED
from indexer.plugin import Frames, Job, Sequence
from indexer.readers import imagenet
from tests.datasets import write_image, write_mask, write_text
from tests.readers.samples import write_frames, write_json
from tests.readers.tables import column, faults, rows


def refusal(root, tmp_path):
    with pytest.raises(indexer.FramedexError) as raised:
        indexer.build(tmp_path / "refused", root, workers=1)
    return str(raised.value)


def write_files(root, paths):
    for path in paths.split():
        write_image(root / path) if path.endswith((".jpg", ".png")) else write_text(root / path, "{}")


def write_clip(folder, x=1):
    for number in (1, 2, 3):
        write_image(folder / f"img1/{number:06d}.jpg", box=(x, 5, 20, 20))
    write_text(folder / "gt/gt.txt", "".join(f"{number},1,{x},5,20,20,1,1,1\n" for number in (1, 2, 3)))


def write_masked_clip(split, x):
    write_image(split / "JPEGImages/clip/00000.jpg", box=(x, 5, 20, 20))
    write_mask(split / "Annotations/clip/00000.png", [[0] * x + [1] * (64 - x)] * 48)
    write_json(split / "meta.json", {"videos": {"clip": {"objects": {"1": {"category": "cat"}}}}})


def test_unknown_labels_are_not_imagenet(root, tmp_path):
    write_files(root, "a/000001.jpg a/000002.jpg a/labels.json b/000001.jpg b/000002.jpg b/labels.json")
    seen, nearest = refusal(root, tmp_path).split("The nearest formats are: ")
    assert "a/000001.jpg" in seen
    assert "a/labels.json" in seen
    assert "folder (" in nearest
    assert len(column(indexer.build(tmp_path / "index", f"imagenet:{root}", workers=1).sequences, "label")) == 4


def test_renamed_cityscapes_is_near_cityscapes(root, tmp_path):
    for folder, kind in [("img", "leftImg8bit"), ("inst", "gtFine_instanceIds"), ("label", "gtFine_labelIds")]:
        write_image(root / f"train_{folder}/aachen_000000_000019_{kind}.png")
    assert "The nearest formats are: cityscapes" in refusal(root, tmp_path)


@pytest.mark.parametrize(
    "paths",
    [
        "images/a.jpg masks/a.png",
        "day/a.jpg night/a.png",
        "a/a_01.jpg a/a_02.jpg b/b_01.jpg",
        "cat/tom.jpg dog/rex.jpg boxes.txt",
        "train/images/a.jpg train/masks/a.png val/images/b.jpg val/masks/b.png",
        "train/a/0001.jpg train/a/0002.jpg train/b/0005.jpg train/b/0006.jpg val/c/0001.jpg",
        "train/a/x.jpg train/a/x.xml train/b/y.jpg val/a/z.jpg val/b/z.jpg",
        "train/a/x.jpg train/b/y.jpg boxes.json",
        "train/seq1/1.jpg train/seq2/1.jpg val/seq1/1.jpg val/seq2/1.jpg",
    ],
)
def test_folders_of_images_are_not_classes_by_default(root, tmp_path, paths):
    write_files(root, paths)
    assert "not recognised. It holds" in refusal(root, tmp_path)


@pytest.mark.parametrize(
    "paths",
    [
        "cat/tom.jpg dog/rex.jpg",
        "n01440764/1.jpg n01443537/1.jpg",
        "train/cat/0.jpg train/dog/0.jpg val/cat/1.jpg val/dog/1.jpg",
        "train/cat/tom.jpg train/dog/rex.jpg README.txt",
    ],
)
def test_evidence_of_classes(root, build, paths):
    write_files(root, paths)
    assert set(column(build(root, "imagenet").sequences, "label")) == {0, 1}


def test_numbered_pictures_of_many_sizes_are_no_frames(root, build, tmp_path):
    for at, path in enumerate(("cat/0.jpg", "cat/1.jpg", "dog/0.jpg", "dog/1.jpg")):
        write_image(root / path, (32 + at, 24))
    assert column(build(root, "imagenet").sequences, "label") == [0, 0, 1, 1]
    shutil.copytree(root / "cat", root / "dog", dirs_exist_ok=True)  # Masks have their pictures' names and sizes.
    assert "not recognised" in refusal(root, tmp_path)


def test_box_files_beside_their_folders(root, tmp_path):
    for name in ("boat1", "boat2"):
        write_frames(root / name, "%06d.jpg", [1, 2])
        write_text(root / f"{name}.txt", "1,2,3,4\n" * 2)
    assert rows(indexer.build(tmp_path / "index", root, workers=1).tracks, "sequence", "num_boxes") == [
        ("boat1", 2),
        ("boat2", 2),
    ]


def test_an_advised_root_builds(root, tmp_path):
    write_clip(root / "mot/train/clip")
    write_text(root / "gts/train/clip/img1/000001.txt", "0 1 0.5 0.5 0.1 0.1\n")
    write_text(root / "labels/train/clip/gt/gt.txt", "1,1,1,5,20,20,1,1,1\n")
    advised = refusal(root, tmp_path).rpartition("; give ")[2]
    assert column(indexer.build(tmp_path / "index", advised, workers=1).frames, "exists") == [True] * 3


def test_a_neighbouring_dataset_is_no_reason_to_refuse(root, build):
    write_clip(root / "train/clip")
    write_frames(root / "mine/cat", "%d.jpg", [1, 2])
    write_text(root / "mine/cat/boxes.txt", "1,2,3,4\n" * 2)
    assert column(build(root / "mine", "folder").sequences, "sequence") == ["cat"]


def test_a_converters_labels_are_passed_over(root, build, caplog):
    write_clip(root / "images/train/clip")
    write_text(root / "gts/train/clip/img1/000001.txt", "0 1 0.5 0.5 0.1 0.1\n")
    assert rows(build(root, "mot").sequences, "sequence", "split") == [("clip", "train")]
    assert "gts/train/clip/img1/000001.txt" in caplog.text


@pytest.mark.parametrize("format", ["mot", "youtube-vos"])
def test_namesakes_in_two_splits(root, build, format):
    for split, x in [("train", 1), ("val", 9)]:
        write_clip(root / split / "clip", x) if format == "mot" else write_masked_clip(root / split, x)
    index = build(root, format)
    assert rows(index.sequences, "sequence", "split") == [("train/clip", "train"), ("val/clip", "val")]
    assert set(rows(index.boxes, "sequence", "x1")) == {("train/clip", 1), ("val/clip", 9)}
    assert all(path.startswith(name[:3]) for name, path in rows(index.frames, "sequence", "path"))
    assert column(index.problems, "kind") == []
    assert column(build(root, format, splits="val").sequences, "sequence") == ["val/clip"]


def test_namesakes_in_one_split_and_true_repeats(root, build):
    for folder, x in [("train1/clip", 1), ("train2/clip", 2), ("train1/other", 3), ("train1/copied", 4)]:
        write_clip(root / folder, x)
    shutil.copytree(root / "train1/copied", root / "val/copied")
    index = build(root, "mot")
    assert dict(rows(index.sequences, "sequence", "split")) == {
        "train1/clip": "train",
        "train2/clip": "train",
        "other": "train",
        "copied": "val",
    }
    assert faults(index, "duplicate_sequence", "sequence") == [("copied",)]


def test_namesakes_that_only_reading_shows(root, build, monkeypatch):
    def still(path, split):
        return Sequence(path.rpartition("/")[2], Frames([path]), split=split, is_video=False)

    write_files(root, "train/n00000001/b.jpg train/n00000001/c.jpg train/n00000001/a.jpg")
    write_image(root / "val/n00000001/a.jpg", (32, 24))
    jobs = [
        Job(None, lambda _: [still(f"train/n00000001/{name}.jpg", "train") for name in "abc"]),
        Job(None, lambda _: [still("val/n00000001/a.jpg", "val"), still("train/n00000001/c.jpg", "val")]),
    ]
    monkeypatch.setattr(imagenet, "scan", lambda files: jobs)
    assert rows(build(root, "imagenet").sequences, "sequence", "split") == [
        ("train/a.jpg", "train"),
        ("b.jpg", "train"),
        ("val/a.jpg", "val"),
        ("c.jpg", "val"),
    ]


def test_a_build_says_what_it_understood_and_passed_over(root, build, caplog):
    write_clip(root / "train/clip")
    write_text(root / "train/clip/det/det.txt", "1,-1,1,5,20,20,0.9\n")
    write_text(root / "README.txt", "Recorded in 2020.\n")
    for name in ("train", "train_half", "val_half"):
        write_json(root / f"annotations/{name}.json", {"images": [], "annotations": [], "videos": []})
    for number in range(30):
        write_text(root / f"labels_with_ids/{number}.txt", "0 1 0.5 0.5 0.1 0.1\n")
    with caplog.at_level(logging.INFO, "framedex"):
        build(root, "mot")
    assert caplog.messages == [
        "mot: 1 sequence, 3 frames, 3 boxes, 0 problems",
        "  read as mot: 1 track; sequences: 1 train",
        "  mot passed over these annotation files: "
        "annotations/train.json, annotations/train_half.json, annotations/val_half.json, labels_with_ids/*.txt",
    ]


def test_splits_that_were_not_asked_for_are_not_passed_over(root, build, caplog):
    write_clip(root / "train/a")
    write_clip(root / "val/b")
    write_json(root / "labels.json", {})
    build(root, "mot", splits="train")
    assert caplog.messages == ["  mot passed over these annotation files: labels.json"]


def test_own_output_in_the_root_is_no_change_and_not_passed_over(root, build, caplog):
    write_clip(root / "train/a")
    index = build(root, "mot")
    for path in ("labels.json", "exports/new/labels.json"):
        write_json(root / path, {"info": EXPORTED})
    assert indexer.build(index.path, workers=1).generation == index.generation
    assert not caplog.messages
    write_json(root / "more.json", {})
    assert indexer.build(index.path, workers=1).generation != index.generation
