import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

import indexer
from indexer.media.frame_store import FrameStore
from indexer.media.rle import Rle
from tests.datasets import write_image, write_text
from tests.readers.cvat import block, box, document, element, image, moving, project, track, write_export
from tests.readers.tables import BOX, column, faults, rows
from tests.videos import shown_number, write_video


def kinds(index):
    return set(column(index.problems, "kind"))


def masks(index):
    return [Rle(*row).pixels() for row in rows(index.table("masks"), "width", "height", "counts")]


@pytest.mark.parametrize("name", ["annotations.xml", "Renamed.XML", "task_7.zip", "unpacked/annotations.xml"])
def test_an_export_beside_its_clip(root, build, name):
    write_video(root / "street.mp4", 6)
    shapes = box(frame=1), box(frame=2, keyframe=0, occluded=1), box(frame=3, outside=1), box(frame=5)
    export = write_export(root / name, block("job"), track(*shapes, id=4))
    for source in {root, root if "/" in name else export}:
        index = build(source, "cvat")
        assert rows(index.tracks, "sequence", "track", "category") == [("street", 4, "car")]
        assert rows(index.boxes, "frame", "present", "occluded") == [(1, 1, 0), (2, 1, 1), (3, 0, 0), (5, 1, 0)]
        assert rows(index.frames, "path", "exists", "annotated") == [("street.mp4", True, True)] * 6
        assert not kinds(index)
    stored = "".join(str(index.table(table).collect().rows()) for table in ("sequences", "boxes", "splits", "inputs"))
    assert "jdoe" not in stored


def test_boxes_lie_on_the_frames_that_a_start_and_a_step_name(root, build):
    write_video(root / "clip.mp4", 12)
    index = build(write_export(root / "a.xml", block("job", 3, start=2, step=3), moving([2, 5])), "cvat")
    assert np.flatnonzero(column(index.frames, "annotated")).tolist() == [2, 5, 8]
    store = FrameStore(index, ["cvat"])
    assert [(shown_number(store.pixels(frame)), x1) for frame, x1 in rows(index.boxes, "frame", "x1")] == [
        (2, 2),
        (5, 5),
    ]


def test_a_project_counts_on_from_task_to_task_within_a_subset(root, build):
    tasks = [("a", "Train", 1, 2), ("b", "Train", 0, 1), ("c", "Validation", 0, 1), ("d", "day_1", 0, 1)]
    meta = project(*(block(count=3, id=n, source=f"{n}.mp4", subset=s, start=at, step=by) for n, s, at, by in tasks))
    for name, _, start, step in tasks:
        write_video(root / f"videos/{name}.mp4", start + 2 * step + 1)
    numbers = {"a": [3, 5], "b": [8, 9], "c": [0, 1], "d": [1, 2]}  # b's offset is 1 + 2 * 3.
    index = build(write_export(root / "p.zip", meta, *(moving(own, task_id=n) for n, own in numbers.items())), "cvat")
    assert rows(index.tracks, "sequence", "first_frame") == [("a", 3), ("b", 1), ("c", 0), ("d", 1)]
    assert column(index.sequences, "split") == ["train", "train", "val", None]
    assert ("d", "day_1") in rows(index.table("splits"), "sequence", "split")
    assert not kinds(index)


def test_each_of_several_exports_finds_its_own_clip(root, build):
    for name, count in (("named", 3), ("stem", 4), ("left", 5)):
        write_video(root / f"{name}.mp4", count)
    write_export(root / "1.xml", block(count=3, source="NAMED.avi"), moving([0, 1]))
    write_export(root / "stem.zip", block("job", 4), moving([1, 2]))
    write_export(root / "stem/annotations.xml", block("job", 4), moving([1, 2]))  # The zip, unpacked.
    write_export(root / "3.xml", block("job", 5), moving([2, 3]))
    index = build(root, "cvat")
    assert sorted(rows(index.tracks, "sequence", "first_frame")) == [("left", 2), ("named", 0), ("stem", 1)]
    assert not kinds(index)


@pytest.mark.parametrize("has_clips", [True, False])
def test_a_zip_of_several_exports_keeps_their_splits_and_clips(root, build, tmp_path, has_clips):
    for split, name in (("train", "a"), ("test", "b")):
        write_export(root / split / f"{name}.xml", block(source=f"{name}.mp4"), moving([0, 1]))
        write_video((root / split if has_clips else tmp_path / "download") / f"{name}.mp4", 6)
    index = build(shutil.make_archive(tmp_path / "download/all", "zip", root), "cvat")
    assert sorted(rows(index.sequences, "sequence", "split")) == [("a", "train"), ("b", "test")]
    assert not kinds(index)


def test_a_clip_in_doubt_is_not_taken_until_it_is_named(root, build, tmp_path):
    write_video(root / "other.mp4", 6)
    write_export(root / "other.xml", block("job"), moving([0, 1]))
    export = write_export(root / "mine.xml", block("job"), moving([0, 1]))
    index = build(export, "cvat")
    assert not any(column(index.frames, "exists"))
    assert "option video" in faults(index, "missing_file", "message")[0][0]
    clip = write_video(tmp_path / "elsewhere/x.mp4", 6, first=20)
    assert shown_number(FrameStore(build(export, "cvat", video=clip), ["cvat"]).pixels(3)) == 23
    with pytest.raises(indexer.FramedexError, match="of 2 videos"):
        build(root, "cvat", video="other.mp4")
    with pytest.raises(indexer.FramedexError, match="no such file"):
        build(export, "cvat", video="gone.mp4")


def test_the_jobs_of_one_video_share_its_clip(root, build):
    write_video(root / "clip.mp4", 6)
    for start in (0, 3):
        write_export(root / f"job_{start}.zip", block("job", 3, start=start), moving([start, start + 1]))
    assert rows(build(root, "cvat").tracks, "sequence", "first_frame") == [("job_0/clip", 0), ("job_3/clip", 3)]


def test_a_clip_is_held_to_the_stated_size_and_length(root, build):
    write_video(root / "clip.mp4", 6)

    def read(**stated):
        return build(write_export(root / "clip.xml", block(**stated), moving([2, 3])), "cvat")

    halved = read(size=(160, 96))
    assert rows(halved.boxes, *BOX)[0] == (1, 5, 11, 15)
    assert kinds(halved) == {"size_mismatch"}
    assert kinds(read(count=4)) == {"count_mismatch"}
    assert column(read(count=7).frames, "exists") == [True] * 6 + [False]
    with pytest.raises(indexer.FramedexError, match="80 x 48, but was labelled as 48 x 80"):
        read(size=(48, 80))
    with pytest.raises(indexer.FramedexError, match="6 frames, but the labels are for 12"):
        read(count=12)


def test_a_video_with_its_pictures_in_the_zip(root, build):
    write_export(root / "in/annotations.xml", block(count=3, start=4, step=5, size=(64, 48)), moving([9, 14]))
    for number in (4, 9, 14):
        write_image(root / f"in/images/frame_{number:06d}.PNG")
    index = build(shutil.make_archive(root / "out/walk", "zip", root / "in"), "cvat")
    assert rows(index.frames, "sequence", "number", "exists") == [("walk", n, True) for n in (4, 9, 14)]
    assert rows(index.boxes, "frame", "x1") == [(1, 9), (2, 14)]
    assert FrameStore(index, ["cvat"]).pixels(2).shape == (48, 64, 3)


def test_tracks_on_a_task_of_images_follow_their_order(root, build):
    write_export(root / "annotations.xml", block(count=2, size=None), moving([0, 1]))
    write_image(root / "images/b/1.jpg", (32, 24))
    write_image(root / "images/a/2.jpg")
    assert rows(build(root, "cvat").frames, "path", "width") == [("images/a/2.jpg", 64), ("images/b/1.jpg", 32)]
    write_image(root / "images/a/3.jpg")
    assert "count_mismatch" in kinds(index := build(root, "cvat"))
    assert not any(column(index.frames, "exists"))


def test_a_video_exported_for_images(root, build):
    write_video(root / "clip.mp4", 3)
    frames = image("frame_000000", size=(80, 48)), image("frame_000002", box(label="a"), box(label="b"), id=2)
    index = build(write_export(root / "clip.xml", block(count=3), *frames), "cvat")
    assert rows(index.tracks, "category", "first_frame") == [("a", 2), ("b", 2)]
    assert column(index.frames, "annotated") == [True, False, True]
    assert kinds(index) == {"no_track_ids"}


def test_key_frames_are_interpolated(root, build):
    keys = box(frame=0), box(frame=2, corners=(14, 10, 34, 20), outside=1), box(frame=4, corners=(0, 0, 8, 8))
    turning = box(frame=0, rotation=350), box(frame=2, rotation=10, outside=1)
    index = build(write_export(root / "a.xml", block(), track(*keys), track(*turning, id=1)), "cvat")
    found = rows(index.boxes.filter(track=0), "frame", "x1", "present")
    assert found == [(0, 10, True), (1, 12, True), (2, 14, False), (4, 0, True), (5, 0, True)]
    assert rows(index.boxes.filter(track=1, frame=1), *BOX) == [(10, 10, 30, 20)]
    assert "interpolated" in kinds(index)


def test_a_deleted_frame_is_neither_interpolated_nor_annotated(root, build):
    index = build(write_export(root / "a.xml", block(count=4), moving([0, 1, 3])), "cvat")
    assert column(index.boxes, "frame") == [0, 1, 3]
    assert column(index.frames, "annotated") == [True, True, False, True]


def test_shapes(root, build):
    write_image(root / "images/a.jpg")
    shapes = [
        box(rotation=90),
        element("polygon", points="10,10;30,10;30,20;10,20"),
        element("ellipse", cx=20, cy=20, rx=10, ry=5, rotation=90),
        element("mask", left=5, top=7, width=3, height=2, rle="1, 3, 2"),
        element("polyline", points="1,1;9,9"),
        element("tag", label="night"),
    ]
    index = build(write_export(root / "a.xml", block(size=None), image("a.jpg", *shapes)), "cvat")
    expected = [(15, 5, 25, 25), (10, 10, 30, 20), (15, 10, 25, 30), (5, 7, 8, 9)]
    assert np.allclose(rows(index.boxes, *BOX), expected)
    polygon, ellipse, brush = masks(index)
    assert (polygon.sum(), ellipse.sum()) == (200, pytest.approx(np.pi * 50, abs=5))
    assert np.argwhere(brush).tolist() == [[7, 6], [7, 7], [8, 5]]
    assert faults(index, "unsupported_shape", "message")[0][0].endswith("1 <polyline>, 1 <tag>")


@pytest.mark.parametrize("size", [(64, 48), (48, 48)])
def test_labels_follow_the_picture_that_exif_turned(root, build, size):
    images = []
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        path = write_image(root / f"images/{orientation}.jpg", size, (8, 16, 24, 8), exif=exif)
        with Image.open(path) as stored:
            shown = np.asarray(ImageOps.exif_transpose(stored))[..., 0] > 127
        (top, left), (height, width) = np.argwhere(shown).min(axis=0), np.ptp(np.argwhere(shown), axis=0) + 1
        brush = element("mask", left=left, top=top, width=width, height=height, rle=f"0, {width * height}")
        images.append(image(path.name, brush, id=orientation, size=shown.shape[::-1]))
    index = build(write_export(root / "a.xml", block(size=None), *images), "cvat")
    store = FrameStore(index, ["cvat"])
    for row, (mask, corners) in enumerate(zip(masks(index), rows(index.boxes, *BOX), strict=True)):
        is_red = store.pixels(row)[..., 0] > 127
        assert (mask == is_red).all()
        assert corners == (*np.argwhere(is_red).min(axis=0)[::-1], *np.argwhere(is_red).max(axis=0)[::-1] + 1)


def test_attributes_are_typed_columns(root, build):
    types = {"parked": "checkbox", "speed": "number", "plate": "text"}
    values = [element("attribute", text, name=name) for name, text in zip(types, ("true", "2.5", "007"), strict=True)]
    meta = block(count=2, types=types)
    index = build(write_export(root / "a.xml", meta, track(box(*values, frame=0), box(frame=1))), "cvat")
    assert rows(index.boxes, *types) == [(True, 2.5, "007"), (None, None, None)]


def test_stills_of_one_name_in_two_subsets(root, build):
    subsets = {"Train": (64, 48), "holdout": (32, 24)}
    for subset, size in subsets.items():
        write_image(root / f"images/{subset}/a.jpg", size)
    meta = project(*(block(id=subset, subset=subset, size=None) for subset in subsets))
    write_export(root / "annotations.xml", meta, *(image("a.jpg", size=s, task_id=n) for n, s in subsets.items()))
    index = build(root, "cvat")
    assert rows(index.sequences, "split", "is_video") == [("train", False), ("val", False)]
    assert rows(index.frames, "width", "exists", "annotated") == [(64, True, True), (32, True, True)]


@pytest.mark.parametrize(
    "bad", [box(frame="x"), box(frame=99), box(frame=0), box(frame=1, corners=("1,5", 2, 3, 4)), '<box frame="1"/>']
)
def test_a_faulty_shape_costs_only_itself(root, build, bad):
    index = build(write_export(root / "a.xml", block(), track(box(frame=0), bad, box(frame=2, keyframe=0))), "cvat")
    assert column(index.boxes, "frame") == [0, 2]
    assert len(faults(index, "bad_record", "path")) == 1


def test_a_picture_outside_the_root_is_not_read(root, build):
    write_image(root.parent / "a.jpg")
    index = build(write_export(root / "a.xml", block(size=None), image("../../a.jpg", box())), "cvat")
    assert column(index.frames, "exists") == [False]
    assert "unsafe_path" in kinds(index)


CLEAN = document(block(), moving([0, 1], label="vélo"))


def test_a_file_that_windows_saved(root, build):
    write_text(root / "a.xml", "").write_bytes(("\ufeff\n" + CLEAN).replace("\n", "\r\n").encode())
    assert rows(build(root, "cvat").tracks, "category", "num_boxes") == [("vélo", 2)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (CLEAN.encode()[:-30], "not valid XML"),
        (CLEAN.replace("<annotations>", '<!DOCTYPE a [<!ENTITY e "x">]><annotations>').encode(), "entities"),
        (CLEAN.replace("<meta>", "<meta>" + "<a>" * 70).encode(), "nests deeper"),
        (document(block(count=10**9)).encode(), "not within 0 to"),
        (document(block(count=10**6), moving([0, 1])).encode(), "past the"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_refused_with_its_cause(root, build, data, cause):
    write_text(root / "a.xml", "").write_bytes(data)
    with pytest.raises(indexer.FramedexError, match=rf"a\.xml.*{cause}"):
        build(root, "cvat")


def test_other_xml_is_not_claimed(root, build):
    write_text(root / "a.xml", "<annotation><object/></annotation>")
    with pytest.raises(indexer.FramedexError, match="not recognised"):
        build(root, "cvat")


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("video-job-traffic", [221, 20, 1751, 1740]),
        ("video-task-2024", [341, 3, 1023, 1023]),
        ("video-task-2020", [1011, 2, 140, 136]),
        ("images-task-cat-dog", [2, 1, 1, 1]),
        ("images-project-shapes", [4, 8, 8, 8]),
    ],
)
def test_real_exports(real, build, name, counts):
    index = build(real / "cvat" / name, "cvat")
    tables = index.frames.filter(annotated=True), index.tracks, index.boxes, index.boxes.filter(present=True)
    assert [len(table.collect()) for table in tables] == counts
    assert faults(index, "size_mismatch", "path") == [("images/dog.jpg",)] * ("dog" in name)
    assert not kinds(index) & {"bad_record", "bad_mask", "interpolated"}
