import pytest

import indexer
from tests.datasets import write_image, write_text
from tests.readers.tables import BOX, column, faults, rows

VIDEO, STILL = "uav0000086_00000", "0000001_02999_d_0000005"
LINES = "1,0,1,2,10,20,1,4,0,0\n2,0,2,2,10,20,1,4,1,2\n1,7,5,5,9,9,0,0,0,0\n"


def write_download(folder, name, pattern, text=None, labels="annotations"):
    for number in (1, 2, 3):
        write_image(folder / "sequences" / name / (pattern % number))
    if text:
        write_text(folder / labels / f"{name}.txt", text)
    return folder


@pytest.mark.parametrize(
    "text", [LINES, "\ufeffframe;id;x;y;w;h;score;class;cut;hidden\r\n" + LINES.replace(",", ";") + ";;;;;;;;;\r\n"]
)
def test_several_objects(root, build, text):
    for source in (write_download(root / "VisDrone2019-MOT-val", f"{VIDEO}_v", "%07d.jpg", text), root):
        index = build(source, "visdrone")
        assert rows(index.sequences, "sequence", "split") == [(f"{VIDEO}_v", "val")]
        assert rows(index.frames, "exists", "annotated") == [(True, True)] * 3
        assert rows(index.tracks, "track", "category") == [(0, "car"), (7, "ignored region")]
        assert rows(index.boxes, "frame", *BOX, "present", "truncated", "occluded", "visible_ratio") == [
            (0, 1, 2, 11, 22, True, False, False, None),
            (1, 2, 2, 12, 22, True, True, True, None),
            (0, 5, 5, 14, 14, False, False, False, None),
        ]
        assert column(index.problems, "kind") == ["never_visible"]


def test_one_object(root, build):
    train = root / "VisDrone2019-SOT-train_part1/VisDrone2019-SOT-train"
    write_download(train, "uav0000003_00000_s", "img%07d.jpg", "1,2,10,20\n" * 3)
    write_text(train / "attributes/uav0000003_00000_s_attr.txt", "0,1,0,1,0,0,0,0,1,0,0,1\n")
    write_download(root / "VisDrone2019-SOT-test-challenge", f"{VIDEO}_s", "img%07d.jpg", "1,2,3,4", "initialization")
    index = build(root, "visdrone")
    assert rows(index.sequences, "split", "num_frames") == [("test", 3), ("train", 3)]
    assert column(index.tracks, "num_boxes") == [1, 3]
    assert column(index.frames, "annotated") == [True, False, False, True, True, True]
    assert all(column(index.frames, "exists"))
    assert not column(index.problems, "message")


def test_stills(root, build):
    folder = root / "VisDrone2019-DET-train"
    for name, text in {STILL: "1,2,10,20,1,9,0,1,\n1,2,10,20,1,1,0,0\n", "empty": "", "lost": None}.items():
        write_image(folder / f"images/{name}.jpg")
        if text is not None:
            write_text(folder / f"annotations/{name}.txt", text)
    index = build(folder, "visdrone")
    assert rows(index.sequences, "split", "is_video", "num_tracks") == [("train", False, n) for n in (2, 0, 0)]
    assert rows(index.frames, "width", "annotated") == [(64, True), (64, True), (64, False)]
    assert column(index.tracks, "category") == ["bus", "pedestrian"]
    assert rows(index.boxes, *BOX, "occluded") == [(1, 2, 11, 22, True), (1, 2, 11, 22, False)]
    assert faults(index, "missing_file", "path") == [("annotations/lost.txt",)]


def test_a_challenge_without_labels(root, build):
    index = build(write_download(root / "VisDrone2019-MOT-test-challenge", f"{VIDEO}_v", "%07d.jpg"), "visdrone")
    assert rows(index.sequences, "split", "num_frames", "num_tracks") == [("test", 3, 0)]


def test_the_same_folders_under_other_names_are_not_claimed(root, tmp_path):
    write_download(root, "boats", "%06d.jpg", LINES)
    with pytest.raises(indexer.FramedexError, match="not recognised"):
        indexer.build(tmp_path / "index", root, workers=1)
    index = indexer.build(tmp_path / "index", f"visdrone:{root}", workers=1)
    assert column(index.tracks, "category") == ["car", "ignored region"]


def test_a_file_that_is_cut_off_gives_no_wrong_box(root, build):
    write_download(root, f"{VIDEO}_v", "%07d.jpg", LINES[: LINES.index("2,10,20,1,4,1,2") + len("2,10,2")])
    write_download(root, "uav0000087_00000_v", "%07d.jpg", LINES[: len("1,0,1,2")])
    write_download(root, f"{VIDEO}_s", "img%07d.jpg", "1,2,10,20\n")
    index = build(root, "visdrone")
    assert rows(index.boxes, "sequence", *BOX) == [(f"{VIDEO}_{kind}", 1, 2, 11, 22) for kind in "sv"]
    assert faults(index, "bad_line", "sequence", "line") == [(f"{VIDEO}_v", 2), ("uav0000087_00000_v", 1)]
    assert faults(index, "count_mismatch", "sequence") == [(f"{VIDEO}_s",)]
