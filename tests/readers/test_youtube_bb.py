import gzip

import pytest

from tests.datasets import write_image, write_text
from tests.readers.tables import BOX, column, faults, rows
from tests.readers.voc import write_voc

VIDEO = "-bCdEfGh_-1"
CLIP = f"{VIDEO}+19+2"
HEADER = "youtube_id,timestamp_ms,class_id,class_name,object_id,object_presence,xmin,xmax,ymin,ymax\n"
CSV = (
    f"{VIDEO},10000,19,dog,2,uncertain,-1.0,-1.0,-1.0,-1.0\n"
    f"{VIDEO},9000,9,potted plant,0,present,0.0,1.0,0.0,1.0\n"
    f"{VIDEO},9000,19,dog,2,present,0.25,0.5,0.125,0.75\n"
)


@pytest.mark.parametrize(
    ("suffix", "data"),
    [
        ("csv", CSV.encode()),
        ("csv.gz", gzip.compress(CSV.encode(), mtime=0)),
        ("csv", (HEADER + CSV).replace("\n", ",\r\n").encode("utf-8-sig")),
        ("csv", (HEADER + CSV).replace(",", ";").replace(".", ",").encode()),
    ],
    ids=["plain", "gzip", "header", "spreadsheet"],
)
def test_csv(root, build, suffix, data):
    for time in (9000, 10000):
        write_image(root / f"frames/{VIDEO}/{time}.jpg")
    (root / f"my_validation.{suffix}").write_bytes(data)
    write_text(root / "yt_bb_classification_train.csv", f"{VIDEO},9000,19,dog,present\n")
    index = build(root, "youtube-bb")
    expected = [(CLIP, "val", "dog"), (f"{VIDEO}+9+0", "val", "potted plant")]
    assert rows(index.sequences, "sequence", "split", "category") == expected
    assert rows(index.boxes, "track", *BOX, "present")[:2] == [(2, 16, 6, 32, 36, True), (2, -1, -1, -1, -1, False)]
    assert column(index.frames, "number") == [9000, 10000, 9000]
    assert not column(index.problems, "kind")


def test_csv_without_frames_keeps_fractions(root, build):
    write_text(root / "yt_bb_detection_train.csv", CSV)
    index = build(root, "youtube-bb")
    assert rows(index.boxes, *BOX)[0] == (0.25, 0.125, 0.5, 0.75)
    assert set(rows(index.frames, "width", "exists")) == {(None, False)}
    assert faults(index, "unknown_size", "sequence") == [(CLIP,), (f"{VIDEO}+9+0",)]


def test_csv_bad_lines(root, build):
    bad = f"\ncut,off\n../up,0,0,person,0,present,0,1,0,1\n{VIDEO},9000,19,dog,2,present,0,1,0,1\n"
    write_text(root / "yt_bb_detection_train.csv", CSV + bad)
    index = build(root, "youtube-bb")
    assert sorted(faults(index, "bad_line", "line")) == [(5,), (6,), (7,)]
    assert column(index.boxes, "x1") == [0.25, -1, 0]


def test_csv_bad_lines_keep_their_numbers_after_blank_and_ragged_ones(root, build):
    good = f"{VIDEO},11000,19,dog,2,present,0,1,0,1"
    lines = ["", "", '"open,quote', f"{good},surplus", "", good.replace(",", ";"), "short"]
    write_text(root / "yt_bb_detection_train.csv", "\n".join(lines))
    index = build(root, "youtube-bb")
    assert sorted(faults(index, "bad_line", "line")) == [(3,), (4,), (7,)]
    assert column(index.frames, "number") == [11000]


def test_csv_repeated_or_cut_off(root, build):
    write_text(root / "yt_bb_detection_train.csv", CSV)
    write_text(root / "yt_bb_detection_validation.csv", CSV)
    (root / "yt_bb_detection_more.csv.gz").write_bytes(gzip.compress(CSV.encode())[:-20])
    index = build(root, "youtube-bb")
    assert column(index.sequences, "split") == ["val", "val"]
    assert faults(index, "duplicate_sequence", "path") == [("yt_bb_detection_train.csv",)]
    assert faults(index, "damaged_file", "path") == [("yt_bb_detection_more.csv.gz",)]


def test_devkit(root, build):
    base = root / "youtubebbdevkit2017/youtubebb2017"
    write_voc(base / f"Annotations/{CLIP}+9000.xml", ((1, 2, 30, 40), {"name": "dog", "truncated": 1}))
    write_voc(base / f"Annotations/{CLIP}+10000.xml")
    write_text(base / f"Annotations/{CLIP}+11000.xml", "<annot")
    for time in (9000, 10000, 11000):
        write_image(base / f"JPEGImages/{CLIP}+{time}.jpg")
    write_text(base / "ImageSets/Main/test.txt", f"{CLIP}+9000\n")
    for index in (build(root, "youtube-bb"), build(base, "youtube-bb")):
        assert rows(index.sequences, "sequence", "split", "category", "num_frames") == [(CLIP, "val", "dog", 3)]
        assert rows(index.boxes, "track", *BOX, "truncated")[0] == (2, 1, 2, 30, 40, True)
        assert column(index.boxes, "present") == [True, False]
        assert column(index.problems, "kind") == ["damaged_file"]


def test_clip_folders(root, build):
    part = root / "yt_bb_detection_train"
    for time in (9000, 10000):
        write_voc(part / f"annotations/19/{CLIP}/{time}.xml", ((0.25, 0.125, 0.5, 0.75), {}))
        write_image(part / f"frames/19/{CLIP}/{time}.jpg")
    walked = build(root, "youtube-bb")
    write_text(part / "sets/clips.txt", f"19/{CLIP}\n../../outside\ngone\n")
    listed = build(part, "youtube-bb")
    for index in (walked, listed):
        assert rows(index.sequences, "sequence", "split") == [(CLIP, "train")]
        assert rows(index.boxes, *BOX) == [(16, 6, 32, 36)] * 2
        assert column(index.frames, "number") == [9000, 10000]
    assert column(listed.problems, "kind") == ["unsafe_path", "missing_sequence"]
