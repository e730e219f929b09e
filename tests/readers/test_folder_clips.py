"""The format `folder`, with video files in place of images."""

import pytest

import indexer
from indexer import FramedexError
from tests.datasets import box_lines, moving_boxes, write_image, write_text
from tests.readers.tables import BOX, column, faults, rows
from tests.readers.test_folder import CLEAN, CORNERS, write_video
from tests.videos import write_video as write_clip


def test_a_clip_with_its_groundtruth(root, build):
    clip = write_clip(root / "test/bike/take 1.MP4", 3)
    write_image(clip.with_name("preview.jpg"))
    write_text(clip.with_name("groundtruth.txt"), CLEAN)
    write_text(clip.with_name("occlusion.txt"), "0,1,0")
    index = build(root, "folder")
    assert rows(index.sequences, "sequence", "split") == [("bike", "test")]
    assert rows(index.frames, "path", "number", "width") == [("test/bike/take 1.MP4", n, 80) for n in range(3)]
    assert column(index.boxes, "present") == [True, False, True]
    assert not column(index.problems, "message")
    assert rows(build(clip, "folder").boxes, *BOX) == CORNERS


def test_clips_with_box_files_of_their_names(root, build):
    for name in ("a", "b", "c", "d"):
        write_clip(root / f"{name}.mp4", 3)
    for name, text in {"a.txt": CLEAN, "B.csv": CLEAN, "d.txt": "", "e.txt": CLEAN, "val.txt": "b.mp4"}.items():
        write_text(root / name, text)
    index = build(root, "folder")
    assert sorted(rows(index.sequences, "sequence", "split")) == [("a", None), ("b", "val"), ("c", None)]
    assert rows(index.boxes, *BOX) == CORNERS * 2
    assert column(index.frames.filter(sequence="c"), "annotated") == [False] * 3
    expected = {("missing_file", "c.mp4"), ("damaged_file", "d.txt"), ("missing_frames", "e.txt")}
    assert set(rows(index.problems, "kind", "path")) == expected
    assert column(build(root / "a.mp4", "folder").boxes, "sequence") == ["a"] * 3


def test_clips_without_labels(root, build):
    for path in ("train/a.mp4", "Test-Set/a.mkv"):
        write_clip(root / path, 2)
    write_text(root / "README.txt", "Two clips.")
    index = build(root, "folder")
    assert rows(index.sequences, "sequence", "split", "num_frames") == [
        ("Test-Set/a", "test", 2),
        ("train/a", "train", 2),
    ]
    assert not column(index.problems, "message")
    assert rows(build(root / "Test-Set/a.mkv", "folder").sequences, "sequence", "split") == [("a", "test")]


@pytest.mark.parametrize("labels", ["a.json", "labels/a.xml", "a.txt"])
def test_labels_of_another_kind_are_not_lost_in_silence(root, tmp_path, labels):
    write_clip(root / "a.mp4", 2)
    write_text(root / labels, "1 2 3 4 5 6 7\n")
    with pytest.raises(FramedexError, match=labels):
        indexer.build(tmp_path / "index", root, workers=1)
    assert faults(indexer.build(tmp_path / "index", f"folder:{root}", workers=1), "unread_labels", "path") == [
        (labels,)
    ]


@pytest.mark.parametrize(("lines", "severity"), [(1, "warning"), (2, "error"), (5, "error")])
def test_another_count_of_lines_is_a_problem(root, build, lines, severity):
    write_clip(root / "a.mp4", 3)
    write_text(root / "a.txt", box_lines(moving_boxes(lines)))
    index = build(root, "folder")
    [(found, message)] = faults(index, "count_mismatch", "severity", "message")
    assert (found, f"{lines} boxes for 3 frames" in message) == (severity, True)
    assert column(index.frames, "annotated") == [frame < lines for frame in range(3)]


def test_normalised_boxes_take_the_size_as_shown(root, build):
    write_clip(root / "a.mp4", 1, rotation=90)
    write_text(root / "a.txt", ".25,.5,.5,.25")
    assert rows(build(root, "folder", normalized=True).boxes, *BOX) == [(20, 24, 60, 36)]


def test_extracted_frames_win_over_their_clip(root, build):
    write_clip(write_video(root / "a") / "a.mp4", 3)
    write_clip(root / "demo.mp4", 2)
    index = build(root, "folder")
    assert column(index.frames, "path") == ["a/1.jpg", "a/2.JPG", "a/3.png"]
    assert faults(index, "missing_file", "path") == [("demo.mp4",)]


def test_one_box_file_for_two_clips_is_refused(root, tmp_path):
    write_clip(root / "a.mp4", 3)
    write_clip(root / "b.mp4", 3)
    write_text(root / "groundtruth.txt", CLEAN)
    with pytest.raises(FramedexError, match="its clip's name"):
        indexer.build(tmp_path / "index", f"folder:{root}", workers=1)
    with pytest.raises(FramedexError, match="may belong to other footage"):
        indexer.build(tmp_path / "index", root / "a.mp4", workers=1)


@pytest.mark.parametrize(
    ("name", "count", "size"), [("sam2-coffee", 287, (1280, 720)), ("cvat-rotated-90", 25, (100, 200))]
)
def test_real_clips(real, build, name, count, size):
    assert rows(build(real / "video" / name, "folder").frames, "width", "height") == [size] * count
