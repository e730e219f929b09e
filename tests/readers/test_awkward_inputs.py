import gzip
import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

import indexer
import loader
from indexer import limits
from tests.datasets import write_image, write_lasot, write_text
from tests.readers import samples
from tests.readers.tables import BOX, column, faults, rows

UNUSABLE = [[-1, -1, -1, -1], [10, 10, 0, 20], [613, 731, 247, -11], [float("nan")] * 4, [99, 1, 8, 8]]


def test_a_box_past_the_edge_is_kept_as_written(root, build):
    write_text(write_lasot(root, {"cat-1": 2}) / "cat/cat-1/groundtruth.txt", "60,1,8,8\n99,1,8,8\n")
    assert rows(build(root, "lasot").boxes, *BOX) == [(60, 1, 68, 9), (99, 1, 107, 9)]


@pytest.mark.parametrize("line", ["", "9,7,x,16"])
def test_later_boxes_keep_their_frames(root, build, line):
    write_text(write_lasot(root, {"cat-1": 3}) / "cat/cat-1/groundtruth.txt", f"1,1,8,8\n{line}\n3,1,8,8\n")
    index = build(root, "lasot")
    assert rows(index.boxes.filter("valid"), "frame", "x1") == [(0, 1), (2, 3)]
    assert rows(index.problems, "path", "line") == [("cat/cat-1/groundtruth.txt", 2)]


def test_unusable_boxes_of_stills_are_kept_and_never_drawn(root, build):
    write_image(root / "a.jpg")
    boxes = [{"id": n, "image_id": 1, "bbox": box} for n, box in enumerate([*UNUSABLE, [8, 6, 20, 16]])]
    samples.write_json(root / "train.json", {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": boxes})
    index = build(root, "coco")
    assert column(index.boxes, "valid") == [False] * 4 + [True] * 2
    assert set(loader.Loader(index, loader.recipes.dimp(), samples=64).plan()["track"]) == {5}


def test_any_image_type_is_found_and_clutter_is_not(root, build):
    images = write_lasot(root, {"cat-1": 3}) / "cat/cat-1/img"
    names = ["00000001.JPG", "00000002.jpeg", "00000003.png"]
    for name in names:
        (images / f"{name[:8]}.jpg").unlink()
        write_image(images / name)
    for folder in (root, root / "cat", images):
        for name in (".DS_Store", "._00000004.jpg", "Thumbs.db", "__MACOSX/cat-2/groundtruth.txt"):
            write_text(folder / name, "clutter")
    index = build(root, "lasot")
    assert column(index.frames, "path") == [f"cat/cat-1/img/{name}" for name in names]
    assert not column(index.problems, "kind")


def test_odd_characters_and_linked_folders(tmp_path):
    root = write_lasot(tmp_path / "my data=[é]:1", {"cat-1": 2})
    (root / "cat").symlink_to(shutil.move(root / "cat", tmp_path / "elsewhere"))
    for source in (str(root), f"lasot:{root}"):
        assert column(indexer.build(tmp_path / "index (1)", source).frames, "exists") == [True, True]


@pytest.mark.parametrize("name", ["otb", "uav123", "vot", "davis", "imagenet_vid"])
def test_a_root_one_level_off_names_the_right_one(root, tmp_path, name):
    write, format = samples.SAMPLES[name]
    write(root / "inner")
    for wrong in (root, min(path for path in (root / "inner").iterdir() if path.is_dir())):
        with pytest.raises(indexer.FramedexError, match=f"{format}:.*inner$"):
            indexer.build(tmp_path / "index", f"{format}:{wrong}")


@pytest.mark.parametrize(("stated", "loaded"), [({}, [48, 64]), ({"width": 48, "height": 64}, [64, 48])])
def test_exif_turns_an_image_only_to_fit_its_stated_size(root, build, stated, loaded):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write_image(root / "a.jpg", exif=exif)
    images = [{"id": n, "file_name": "a.jpg", "video_id": 1, "frame_id": n, **stated} for n in range(3)]
    boxes = [{"image_id": n, "track_id": 1, "bbox": [1, 1, 9, 9]} for n in range(3)]
    samples.write_json(root / "train.json", {"videos": [{"id": 1}], "images": images, "annotations": boxes})
    index = build(root, "coco")
    assert rows(index.frames, "height", "width") == [tuple(loaded)] * 3
    assert loader.Loader(index, loader.recipes.siam_rcnn_eval()).sample(0)["target_sizes"].tolist() == [[loaded]]


def test_a_folder_without_frames_is_a_named_problem(root, build):
    samples.davis(root)
    (root / "JPEGImages/480p/empty").mkdir()
    assert rows(build(root, "davis").problems, "sequence", "path", "kind") == [("empty", None, "bad_sequence")]


@pytest.mark.parametrize(("depth", "kinds"), [(64, []), (65, ["over_limit"]), (100_000, ["over_limit"])])
def test_json_nesting(root, build, depth, kinds):
    samples.youtube_vos(root)
    decoy = json.dumps(["\\", '"' + "[" * 99])
    write_text(
        root / "train/meta.json", f'{{"videos": {{}}, "a": {decoy}, "b": {"[" * (depth - 1)}{"]" * (depth - 1)}}}'
    )
    assert column(build(root, "youtube-vos").problems, "kind") == kinds


@pytest.mark.parametrize(
    ("limit", "value", "name"),
    [
        ("PIXELS_PER_IMAGE", 3000, "davis"),
        ("BYTES_PER_IMAGE", 99, "davis"),
        ("BYTES_PER_IMAGE", 99, "trackingnet"),
        ("BYTES_PER_LINE", 12, "lasot"),
        ("BYTES_PER_LINE", 99, "imagenet_vid"),
        ("LINES_PER_TEXT_FILE", 2, "lasot"),
        ("BYTES_PER_JSON_FILE", 99, "youtube_vos"),
        ("FRAMES_PER_SEQUENCE", 2, "lasot"),
    ],
)
def test_input_past_a_limit_is_a_problem(root, build, monkeypatch, limit, value, name):
    write, format = samples.SAMPLES[name]
    write(root)
    monkeypatch.setattr(limits, limit, value)
    assert any(f"{value:,}" in message for (message,) in faults(build(root, format), "over_limit", "message"))


def test_half_a_character_in_json_is_named(root, build):
    samples.co3d(root)
    (root / "cup/sequence_annotations.jgz").write_bytes(gzip.compress(rb'[{"sequence_name":"s","category":"\ud800"}]'))
    with pytest.raises(indexer.FramedexError, match=r"sequence_annotations\.jgz.*surrogates"):
        build(root, "co3d")


def test_a_small_file_that_unpacks_past_the_limit(root, build, monkeypatch):
    samples.co3d(root)
    (root / "cup/sequence_annotations.jgz").write_bytes(gzip.compress(b" " * 2**20))
    monkeypatch.setattr(limits, "BYTES_PER_UNPACKED_JSON", 2**16)
    assert faults(build(root, "co3d"), "over_limit", "path") == [("cup/sequence_annotations.jgz",)]


def test_huge_frame_numbers_and_lengths_allocate_nothing(root, build):
    samples.mot(root)
    write_text(root / "train/MOT17-02/seqinfo.ini", "seqLength=999999999\n")
    write_text(root / "train/MOT17-02/gt/gt.txt", "1,5,1,2,10,20\n4000000000,5,1,2,10,20\n")
    for name in ("000001", "20240101120000"):
        write_image(root / f"train/MOT17-03/img1/{name}.jpg")
    write_text(
        root / "train/MOT17-04/gt/gt.txt", "".join(f"{at},{n},1,1,1,1\n" for n in range(200) for at in (1, 99999))
    )
    index = build(root, "mot")
    assert rows(index.sequences, "sequence", "num_frames") == [("MOT17-02", 2)]
    assert np.isin(["bad_line", "over_limit", "bad_sequence"], column(index.problems, "kind")).all()


def test_a_stated_folder_cannot_leave_the_root(root, build):
    samples.vot(root)
    shutil.copytree(root / "bag", root / "ball")
    write_text(root / "ball/sequence", "channels.color=../../%08d.jpg\n")
    assert rows(build(root, "vot").problems, "sequence", "kind") == [("ball", "unsafe_path")]


@pytest.mark.parametrize("name", samples.SAMPLES)
def test_nothing_is_written_into_the_dataset(root, build, name):
    write, format = samples.SAMPLES[name]
    write(root)
    before = {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))}
    build(root, format)
    assert {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))} == before
