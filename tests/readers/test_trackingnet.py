import shutil
import zipfile

import pytest

from indexer.media.disk import read_image
from tests.datasets import box_lines, moving_boxes, write_image, write_text
from tests.readers.tables import column, faults, rows

NAME = "-abcdefgh_k_0"


def write_sequence(chunk, name=NAME, frames=12, boxes=12, zipped=False):
    write_text(chunk / f"anno/{name}.txt", box_lines(moving_boxes(boxes)))
    paths = [write_image(chunk / f"frames/{name}/{number}.jpg") for number in range(frames)]
    if zipped:
        (chunk / "zips").mkdir(exist_ok=True)
        with zipfile.ZipFile(chunk / f"zips/{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for path in paths:
                archive.write(path, path.name)
    return paths


def test_chunks(root, build):
    write_sequence(root / "TRAIN_3")
    write_sequence(root / "TEST", "bbbbbbbbbbb_0", frames=3, boxes=1)
    index = build(root, "trackingnet")
    assert rows(index.sequences, "split", "num_frames") == [("test", 3), ("train", 12)]
    assert column(index.splits, "split") == ["TEST", "TRAIN_3"]
    assert not column(index.problems, "kind")
    assert column(build(root, "trackingnet", splits="TRAIN_3").sequences, "sequence") == [NAME]
    assert column(build(root / "TRAIN_3", "trackingnet").frames, "path")[10] == f"frames/{NAME}/10.jpg"


def test_last_frame_missing(root, build):
    write_sequence(root / "TRAIN_0", frames=19, boxes=20)
    index = build(root, "trackingnet")
    assert column(index.frames, "exists") == [True] * 19 + [False]
    assert column(index.problems, "kind") == ["missing_frames"]


def test_straight_from_the_zip(root, build):
    original = write_sequence(root / "TRAIN_0", zipped=True)[10].read_bytes()
    shutil.rmtree(root / "TRAIN_0/frames")
    path, width, *span = rows(build(root, "trackingnet").frames, "path", "width", "zip_offset", "zip_length")[10]
    assert (path, width) == (f"TRAIN_0/zips/{NAME}.zip/10.jpg", 64)
    assert read_image(f"{root}/{path}", span) == original


@pytest.mark.parametrize("boxes", [1, 12])
def test_zip_replaces_only_a_partial_folder(root, build, boxes):
    paths = write_sequence(root / "TRAIN_0", boxes=boxes, zipped=True)
    assert all("/frames/" in path for path in column(build(root, "trackingnet").frames, "path"))
    paths[-1].unlink()
    index = build(root, "trackingnet")
    assert [".zip/" in path for path in column(index.frames, "path")] == [True] * 12
    assert not column(index.problems, "kind")


def test_damaged_zip_keeps_the_boxes(root, build):
    write_sequence(root / "TRAIN_0", frames=0)
    write_text(root / f"TRAIN_0/zips/{NAME}.zip", "cut off")
    index = build(root, "trackingnet")
    assert len(index.boxes.collect()) == 12
    assert faults(index, "damaged_file", "path") == [(f"TRAIN_0/zips/{NAME}.zip",)]
