import polars as pl

from tests.datasets import write_image, write_text
from tests.readers.tables import BOX, column, faults, rows


def test_copies_count_once_and_flags_decide(root, build):
    for detector in ("DPM", "FRCNN", "SDP"):
        labels = "2,5,3,4,10,20,1,1,0\n1,5,1,2,10,20,1,1,0.5\n1,6,1,2,5,5,0,7,1\n"
        write_text(root / f"train/MOT17-02-{detector}/gt/gt.txt", labels)
    write_text(root / "train/MOT17-02-SDP/seqinfo.ini", "SeqLength = 3\nimWidth=wide\nstray")
    for number in (1, 2):
        write_image(root / f"train/MOT17-02-SDP/img1/{number:06d}.jpg")
    index = build(root, "mot")
    assert rows(index.sequences, "sequence", "split") == [("MOT17-02", "train")]
    assert rows(index.frames, "number", "exists", "width") == [(1, True, 64), (2, True, 64), (3, False, 64)]
    assert faults(index, "bad_line", "line", "severity") == [(2, "warning")]
    assert column(index.tracks, "category") == ["pedestrian", "static person"]
    assert rows(index.boxes, "track", "frame", *BOX, "present", "visible", "visible_ratio") == [
        (5, 0, 1, 2, 11, 22, True, True, 0.5),
        (5, 1, 3, 4, 13, 24, True, False, 0),
        (6, 0, 1, 2, 6, 7, False, False, 1),
    ]


def test_world_coordinates_and_bad_lines(root, build):
    good = "1,1,1,2,10,20,1,4,0,0\n"
    write_text(root / "train/TUD/gt/gt.txt", good + "what\n0,1,1,2,3,4,1,-1,-1,-1\n" + good + "2,1,1,2,3,4\n")
    index = build(root, "mot")
    assert column(index.tracks, "category") == ["pedestrian"]
    assert rows(index.boxes, "visible", "visible_ratio") == [(True, None)] * 2
    assert faults(index, "bad_line", "line") == [(2,), (3,), (4,)]


def test_real(real, build):
    mini, full = (build(real / "mot" / name, "mot") for name in ("mot17-mini", "mot17-full-annotations"))
    assert (sum(column(mini.frames, "exists")), len(mini.boxes.collect())) == (18, 1_021)
    assert rows(full.boxes, pl.len(), (~pl.col("present")).sum()) == [(18_424, 6_182)]
    assert column(full.sequences, "sequence") == ["MOT17-05", "MOT17-09"]
