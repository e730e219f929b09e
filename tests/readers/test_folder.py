from random import Random

import pytest

import indexer
from indexer import FramedexError, Source
from tests.datasets import box_lines, moving_boxes, write_image, write_lasot, write_text
from tests.readers.own_damage import assert_tables_or_named_problem, damaged
from tests.readers.tables import BOX, column, faults, rows

CLEAN = box_lines(moving_boxes(3))
CORNERS = [(8, 6, 28, 22), (9, 7, 29, 23), (10, 8, 30, 24)]


def write_video(folder, text=CLEAN, names=("1.jpg", "2.JPG", "3.png"), box_file="groundtruth.txt"):
    for name in names:
        write_image(folder / name)
    write_text(folder / box_file, text)
    return folder


def test_the_root_may_be_the_video(root, build):
    index = build(write_video(root), "folder")
    assert rows(index.boxes, *BOX) == CORNERS
    assert rows(index.problems, "kind") == []


def test_nested_folders_side_files_and_splits(root, build):
    write_video(root / "train/day/a", names=("img/1.jpg", "img/2.jpg", "img/3.jpg", "preview.jpg"))
    write_video(root / "Valid/a", box_file="mine.txt")
    write_text(write_video(root / "b") / "occlusion.txt", "0,1,0")
    write_text(root / "b/category.txt", "=SUM(A1)\n")
    write_text(root / "test.txt", "b\n")
    (root / "train/up").symlink_to(root)
    index = build(root, "folder")
    assert sorted(rows(index.sequences, "sequence", "split", "category")) == [
        ("Valid/a", "val", None),
        ("b", "test", "=SUM(A1)"),
        ("train/day/a", "train", None),
    ]
    assert column(index.boxes.filter(sequence="b"), "present") == [True, False, True]


@pytest.mark.parametrize(
    ("numbers", "lines", "expected"),
    [
        ((1, 2, 4), 4, [1, 2, 3, 4]),
        ((2, 3), 3, [1, 2, 3]),
        ((0, 1), 3, [0, 1, 2]),
        ((10, 20, 40), 4, [10, 20, 30, 40]),
        ((5, 6, 9), 3, [5, 6, 9]),
    ],
)
def test_missing_images_keep_their_lines(root, build, numbers, lines, expected):
    write_video(root, box_lines(moving_boxes(lines)), [f"cam2_{number:03d}.jpg" for number in numbers])
    frames = rows(build(root, "folder").frames, "number", "path", "exists")
    assert frames == [(number, f"cam2_{number:03d}.jpg", number in numbers) for number in expected]


def test_a_video_that_cannot_be_paired_is_left_out(root, build):
    write_video(root / "good")
    write_video(root / "bad", names=("x.jpg", "y.jpg"))
    index = build(root, "folder")
    assert column(index.sequences, "sequence") == ["good"]
    assert "3 boxes for 2 images" in faults(index, "count_mismatch", "message")[0][0]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("16,12,48,36", {"box_format": "xyxy"}),
        ("x1,y1,x2,y2\r\n16,12,48,36", {}),
        ("\ufeff32;24;32;24", {"box_format": "cxcywh"}),
        (".5 .5 .5 .5", {"box_format": "cxcywh", "normalized": True}),
    ],
)
def test_box_formats(root, build, text, options):
    index = build(write_video(root, text, ["1.jpg"]), "folder", **options)
    assert rows(index.boxes, *BOX) == [(16, 12, 48, 36)]


@pytest.mark.parametrize(("text", "cause"), [(".1,.1,.5,.5", "normalized=true"), ("y,x,h,w\n1,2,3,4", "order")])
def test_doubtful_boxes_are_refused(root, build, text, cause):
    with pytest.raises(FramedexError, match=cause):
        build(write_video(root, text, ["1.jpg"]), "folder")


def test_a_published_dataset_does_not_pass_for_a_folder(root, tmp_path):
    write_lasot(root / "downloads/lasot", {"cat-1": 2})
    with pytest.raises(FramedexError, match="give lasot:"):
        indexer.build(tmp_path / "index", root)


def test_damaged_box_files(root, tmp_path):
    random = Random(1)
    for number in range(150):
        folder = write_video(root / f"v{number}")
        (folder / "groundtruth.txt").write_bytes(damaged(CLEAN.encode(), random))
        (folder / "absent.txt").write_bytes(damaged(b"0\n1\n0\n", random))
    assert_tables_or_named_problem(tmp_path / "index", Source(root, "folder"))
    assert len(column(indexer.open(tmp_path / "index").sequences, "sequence")) > 10


def test_box_files_beside_their_folders(root, build):
    for name in ("kite", "swan"):
        write_video(root / name, box_file=f"../{name}.txt")
    index = build(root, "folder")
    assert rows(index.boxes, "sequence", *BOX) == [(name, *box) for name in ("kite", "swan") for box in CORNERS]
    assert not column(index.problems, "message")


@pytest.mark.parametrize(
    ("source", "splits"),
    [
        ("", {"train": "train", "test": "test"}),
        ("", {"train1": "train", "Test-Set": "test", "extra": None}),
        ("", {"test_videos/a": "test", "Test-Set/b": "test", "day/c": None}),
        ("", {"test1": None, "test2": None}),
        ("", {"train": None, "bus": None}),
        ("test", {"test": "test"}),
        ("test", {"test/train": "test"}),
    ],
)
def test_a_videos_own_folder_may_be_its_split(root, build, source, splits):
    for path in splits:
        write_video(root / path)
    found = dict(rows(build(root / source, "folder").sequences, "sequence", "split"))
    assert found == {path.rpartition("/")[2]: split for path, split in splits.items()}
