import shutil
from pathlib import Path

import polars as pl
import pytest

import indexer
from indexer.media.frame_store import FrameStore
from tests.datasets import write_image, write_text
from tests.readers.tables import BOX, column, faults, rows
from tests.videos import shown_number, write_video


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
    write_text(root / "train/TUD/gt/gt.txt", good + "what\n-1,1,1,2,3,4,1,-1,-1,-1\n" + good + "2,1,1,2,3,4\n")
    index = build(root, "mot")
    assert column(index.tracks, "category") == [None]
    assert rows(index.boxes, "visible", "visible_ratio") == [(True, None)] * 2
    assert faults(index, "bad_line", "line") == [(2,), (3,), (4,)]


def test_real(real, build):
    mini, full = (build(real / "mot" / name, "mot") for name in ("mot17-mini", "mot17-full-annotations"))
    assert (sum(column(mini.frames, "exists")), len(mini.boxes.collect())) == (18, 1_021)
    assert rows(full.boxes, pl.len(), (~pl.col("present")).sum()) == [(18_424, 6_182)]
    assert column(full.sequences, "sequence") == ["MOT17-05", "MOT17-09"]


def lines(numbers=(1, 2, 3), id=1, tail="1,1,1"):
    return "".join(f"{number},{id},{x},5,20,20,{tail}\n" for x, number in enumerate(numbers, 1))


def write_clip(folder, labels=None, numbers=(1, 2, 3), pattern="%06d.jpg", names=None):
    """A clip whose box k has x1 = k. With `names` it is an export from CVAT."""
    for number in numbers:
        write_image(folder / "img1" / (pattern % number))
    write_text(folder / "gt/gt.txt", labels or lines())
    if names:
        write_text(folder / "gt/labels.txt", names)
    return folder


def zipped(folder):
    path = Path(shutil.make_archive(folder, "zip", folder))
    shutil.rmtree(folder)
    return path


def boxes_on_images(index):
    both = index.boxes.join(index.frames.filter("exists"), on=["sequence", "frame"]).sort("x1")
    return [(x, path.rpartition("/")[2]) for x, path in rows(both, "x1", "path")]


def test_dancetrack(root, build):
    for number, folder in enumerate(("train1", "train2/train2", "val", "test1")):
        write_clip(root / folder / f"dancetrack000{number}", lines(id=0), pattern="%08d.jpg")
    index = build(root, "mot")
    assert column(index.sequences, "split") == ["train", "train", "val", "test"]
    assert set(rows(index.tracks, "track", "category", "num_visible")) == {(0, "dancer", 3)}
    assert set(column(index.boxes, "visible_ratio")) == {None}
    assert column(build(root / "test1", "mot").sequences, "split") == ["test"]
    assert column(build(root / "val/dancetrack0002", "mot").sequences, "split") == ["val"]


def test_labels_name_the_classes(root, build):
    labels = lines() + lines(id=2, tail="1,2,0.0") + lines(id=3, tail="1,13,1")
    index = build(write_clip(root / "reef", labels, names="\ufefffish\r\ncrab \r\n"), "mot")
    assert column(index.tracks, "category") == ["fish", "crab", "class 13"]
    flags = rows(index.boxes.filter(frame=0), "occluded", "visible", "visible_ratio", "is_crowd")
    assert flags == [(False, True, None, False), (True, True, None, False), (False, True, None, False)]


def test_a_measured_visibility_stays_one_in_an_export(root, build):
    index = build(write_clip(root, lines([1], tail="1,1,0.5") + lines([2], tail="1,1,0"), names="fish"), "mot")
    assert rows(index.boxes, "visible_ratio", "visible", "occluded") == [(0.5, True, None), (0, False, None)]


@pytest.mark.parametrize(("tracked", "expected"), [("", []), (lines(id=1), [(1, 3)])])
def test_each_untracked_shape_is_a_track(root, build, tracked, expected):
    index = build(write_clip(root, lines([1, 1, 2], id=-1) + tracked), "mot")
    assert rows(index.tracks.filter(pl.col("num_boxes") > 1), "track", "num_boxes") == expected
    assert column(index.tracks.filter(num_boxes=1), "first_frame") == [0, 0, 1]
    assert not column(index.problems, "message")


def test_a_clip_as_the_root_as_its_labels_and_as_a_zip(root, build):
    clip = write_clip(root / "pond", pattern="frame_%06d.PNG", numbers=range(3), names="fish")
    indexes = [build(clip, "mot"), build(clip / "gt/gt.txt", "mot"), build(zipped(clip), "mot"), build(root, "mot")]
    for index in indexes:
        assert rows(index.sequences, "sequence", "split") == [("pond", None)]
        assert boxes_on_images(index) == [(x, f"frame_00000{x - 1}.PNG") for x in (1, 2, 3)]
        assert not column(index.problems, "message")
    assert FrameStore(indexes[2], ["mot"]).picture(2).width == 64


@pytest.mark.parametrize(
    ("labelled", "numbers", "pattern", "names", "warnings"),
    [
        ((0, 1, 2), (0, 1, 2), "%06d.jpg", None, 0),
        ((0, 1, 2), (1, 2, 3), "%06d.jpg", None, 1),
        ((1, 2, 3), (0, 1, 2), "%06d.jpg", None, 0),
        ((1, 2, 3), (0, 1, 2), "frame_%06d.PNG", None, 0),
        ((1, 2, 3), (10, 15, 20), "frame_%06d.PNG", None, 1),
        ((1, 2, 3), (10, 15, 20), "frame_%06d.PNG", "fish", 0),
        ((1, 2, 3), (2, 3, 4), "frame_%06d.PNG", "fish", 0),
        ((1, 2, 3), (0, 1, 7), "frame_%06d.PNG", "fish", 1),
        ((10, 15, 20), (10, 15, 20), "%d.jpg", "fish", 0),
        ((0, 1, 2), (0, 1, 2), "%d.jpg", "fish", 0),
    ],
)
def test_the_first_line_is_on_the_first_image(root, build, labelled, numbers, pattern, names, warnings):
    index = build(write_clip(root, lines(labelled), numbers, pattern, names), "mot")
    assert boxes_on_images(index) == [(x, pattern % number) for x, number in enumerate(numbers, 1)]
    assert rows(index.frames, "exists", "annotated") == [(True, True)] * 3
    assert rows(index.problems, "kind", "severity") == [("numbering_gaps", "warning")] * warnings


@pytest.mark.parametrize("lost", range(4))
@pytest.mark.parametrize("step", [1, 5])
def test_a_lost_picture_of_an_export_moves_no_box(root, build, lost, step):
    kept = [at for at in range(4) if at != lost]
    write_clip(root, lines([1, 2, 3, 4]), [at * step for at in kept], "frame_%06d.PNG", "fish")
    index = build(root, "mot")
    assert boxes_on_images(index) == [(at + 1, f"frame_{at * step:06d}.PNG") for at in kept]
    assert faults(index, "missing_frames", "path") == [(f"img1/frame_{lost * step:06d}.PNG",)]


def test_a_zip_beside_what_it_was_unpacked_to_counts_once(root, build):
    archive = zipped(write_clip(root / "download"))
    shutil.unpack_archive(archive, root / "pond")
    assert column(build(root, "mot").sequences, "sequence") == ["pond"]
    archive.rename(root / "pond/download.zip")
    assert column(build(root / "pond", "mot").sequences, "sequence") == ["pond"]


def test_a_stray_frame_0_moves_no_box(root, build):
    index = build(write_clip(root, lines([1, 2, 3, 0])), "mot")
    assert boxes_on_images(index) == [(x, f"00000{x}.jpg") for x in (1, 2, 3)]
    assert rows(index.problems, "kind", "line") == [("bad_line", 4)]


def test_only_mot15_is_all_pedestrians(root, build):
    for name in ("boats", "TUD-Stadtmitte"):
        write_clip(root / name, lines(tail="1,-1,-1,-1"))
    assert dict(rows(build(root, "mot").tracks, "sequence", "category")) == {
        "boats": None,
        "TUD-Stadtmitte": "pedestrian",
    }


def test_one_name_in_two_splits(root, build):
    write_clip(root / "train/clip")
    write_clip(root / "val/clip", lines([1, 2]), (1, 2))
    index, key = build(root, "mot"), ["dataset", "sequence"]
    both = index.frames.filter(frame=0).join(index.sequences, on=key).join(index.tracks, on=key)
    assert sorted(rows(both, "split", "path", "num_boxes")) == [
        ("train", "train/clip/img1/000001.jpg", 3),
        ("val", "val/clip/img1/000001.jpg", 2),
    ]


def test_a_converters_labels_beside_the_images(root, build):
    write_clip(root / "images/train/clip")
    write_text(root / "gts/train/clip/img1/000001.txt", "0 1 0.5 0.5 0.1 0.1\n")
    index = build(root, "mot")
    assert rows(index.sequences, "sequence", "split", "num_frames", "num_tracks") == [("clip", "train", 3, 1)]
    with pytest.raises(indexer.FramedexError, match="not recognised"):
        build(root / "gts", "mot")


def test_bytetracks_json_files_are_named_as_passed_over(root, build, caplog):
    write_clip(root / "train/clip")
    write_text(root / "annotations/val_half.json", '{"images": []}')
    assert column(build(root, "mot").sequences, "split") == ["train"]
    assert "annotations/val_half.json" in caplog.text


def test_frames_are_annotated_as_far_as_the_labels_reach(root, build):
    for name in ("train/all", "train/stated", "test/none"):
        write_clip(root / name, lines([1]))
    write_text(root / "train/stated/seqinfo.ini", "seqLength=2")
    (root / "test/none/gt/gt.txt").unlink()
    counts = build(root, "mot").frames.group_by("sequence").agg(pl.col("annotated").sum())
    assert dict(rows(counts, "sequence", "annotated")) == {"all": 3, "stated": 2, "none": 0}


@pytest.mark.parametrize(
    ("labels", "video", "source"),
    [
        ("train/a/gt/gt.txt", "train/a/video.mp4", ""),
        ("gt/gt.txt", "clip.mp4", ""),
        ("gt.txt", "clip.mp4", ""),
        ("gt.txt", "clip.mp4", "gt.txt"),
        ("export/gt/gt.txt", "clip.mp4", ""),
        ("export/gt/gt.txt", "clip.mp4", "export.zip"),
    ],
)
def test_a_video_file_in_place_of_images(root, build, labels, video, source):
    write_text(root / labels, lines([1, 2, 4]))
    write_video(root / video, 6)
    if source.endswith(".zip"):
        zipped(root / "export")
    index = build(root / source, "mot")
    assert rows(index.frames, "path", "exists", "annotated") == [(video, True, at < 4) for at in range(6)]
    assert rows(index.boxes, "frame", "x1") == [(0, 1), (1, 2), (3, 3)]
    assert shown_number(FrameStore(index, ["mot"]).picture(3).decode()) == 3
    assert not column(index.problems, "message")


def test_clips_are_matched_by_name_and_must_fit(root, build):
    for name, count in {"fits": 3, "long": 12, "short": 3, "lost": 0}.items():
        write_text(root / name / "gt/gt.txt", lines([1, 9] if name == "short" else [1, 3]))
        if count:
            write_video(root / f"{name}.mp4", count)
    index = build(root, "mot")
    assert rows(index.frames.filter("exists", frame=0), "sequence", "path") == [
        (n, f"{n}.mp4") for n in ("fits", "long")
    ]
    assert faults(index, "count_mismatch", "sequence", "severity") == [("long", "warning"), ("short", "error")]
    assert faults(index, "missing_file", "sequence") == [("lost",)]
    assert column(build(root / "lost", "mot", video="../fits.mp4").frames, "exists") == [True] * 3


def test_a_single_objects_gt_txt_is_not_mot(root, build):
    write_image(root / "img1/000001.jpg")
    write_text(root / "gt.txt", "1,2,10,20\n")
    assert rows(build(root, "folder").boxes, *BOX) == [(1, 2, 11, 22)]


@pytest.mark.parametrize("line", ['2,1,2,5,"1,200",20,1,1,1', '2,1,"2,5",5,20,20,1,1,1', "2;1;2;5;1 200;20;1;1;1"])
def test_a_broken_number_does_not_pass_for_a_tenth_column(root, build, line):
    index = build(write_clip(root, lines([1]) + line), "mot")
    assert (column(index.boxes, "frame"), faults(index, "bad_line", "line")) == ([0], [(2,)])


def test_empty_rows_of_a_spreadsheet(root, build):
    index = build(write_clip(root, lines().replace(",", ";") + ";;;;;;;;\r\n" * 2), "mot")
    assert (column(index.boxes, "x1"), column(index.problems, "message")) == ([1, 2, 3], [])


def test_empty_rows_among_the_lines_cost_nothing_and_are_named_once(root, build):
    index = build(write_clip(root, lines().replace(",", ";").replace("\n", "\n;;;;;;;;\n  \n")), "mot")
    assert (column(index.boxes, "x1"), rows(index.problems, "line", "severity")) == ([1, 2, 3], [(2, "warning")])


def test_real_export(real, build):
    index = build(real / "cvat/mot-luggage", "mot")
    assert rows(index.sequences, "sequence", "num_frames", "num_tracks") == [("mot-luggage", 628, 4)]
    counts = index.tracks.group_by("category").agg(pl.col("num_boxes").sum())
    assert dict(rows(counts, "category", "num_boxes")) == {"person": 1118, "backpack": 456, "handbag": 280}
    assert rows(index.boxes.select(pl.col("occluded", "visible").sum()), "occluded", "visible") == [(159, 1854)]


def test_real_sportsmot(real, build):
    index = build(real / "sportsmot/two-annotations", "mot")
    assert rows(index.sequences, "split", "num_frames", "num_tracks") == [("train", 235, 12), ("val", 226, 12)]
    assert rows(index.boxes, pl.len(), pl.col("visible_ratio").count()) == [(2338 + 2441, 0)]
    assert set(column(index.tracks, "category")) == {"player"}
