"""Small files that imply far more frames, slots or objects than they hold."""

import gzip
import json
import tracemalloc

import pytest

import indexer
from indexer import limits
from tests.datasets import write_image, write_text
from tests.readers import samples
from tests.readers.tables import column, faults, rows

FAR = 2**21 - 1


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def build(root, format):
    return indexer.build(root.with_name("index"), f"{format}:{root}", workers=1)


def mot_lines(tracks, frames):
    return "".join(f"{frame},{track},1,1,5,5,1,1,1\n" for track in range(tracks) for frame in frames)


@pytest.mark.parametrize(
    ("format", "path", "text"),
    [
        ("mot", "train/far/gt/gt.txt", mot_lines(8, (1, FAR))),
        ("mot", "train/far/seqinfo.ini", f"seqLength={FAR}"),
        ("vot", "far/sequence", f"length={FAR}"),
    ],
    ids=["frame", "seqLength", "length"],
)
def test_a_stated_length_needs_boxes_or_images(root, format, path, text):
    samples.SAMPLES[format][0](root)
    write_text(root / path, text)
    if format == "vot":
        write_text(root / "far/groundtruth.txt", "1,2,3,4\n")
        write_text(root / "list.txt", "bag\nfar\n")
    index = build(root, format)
    ((named, message),) = faults(index, "over_limit", "path", "message")
    assert named == path
    assert f"frame {FAR:,}" in message
    assert "far" not in column(index.sequences, "sequence")


def test_a_stray_image_number_costs_its_sequence(root):
    samples.mot(root)
    write_image(root / "train/far/img1/100000.jpg")
    index = build(root, "mot")
    assert column(index.sequences, "sequence") == ["MOT17-02"]
    assert "frame 100,000" in faults(index, "bad_sequence", "message")[0][0]


def write_two_videos(root, format, tracks, length):
    """Write `far`, whose tracks have a box in its first and last frames only, and then a sound `near`."""
    boxes = [("far", track, frame) for track in range(tracks) for frame in (0, length - 1)] + [("near", 0, 0)]
    frames = [("far", frame) for frame in range(length)] + [("near", 0)]
    if format == "mot":
        write_text(root / "far/gt/gt.txt", mot_lines(tracks, (1, length)))
        write_text(root / "near/gt/gt.txt", mot_lines(1, [1]))
    elif format == "table":
        lines = [f"{name},{name}/{frame}.jpg,{track},1,1,5,5" for name, track, frame in boxes]
        lines += [f"{name},{name}/{frame}.jpg,,,,," for name, frame in frames]
        write_text(root / "boxes.csv", "\n".join(["sequence,path,track,x,y,w,h", *lines]))
    else:
        content = {
            "videos": [{"id": "far"}, {"id": "near"}],
            "images": [{"id": f"{v}{n}", "video_id": v, "frame_id": n, "file_name": f"{v}/{n}.jpg"} for v, n in frames],
            "annotations": [{"image_id": f"{v}{n}", "track_id": t, "bbox": [1, 1, 5, 5]} for v, t, n in boxes],
        }
        samples.write_json(root / "train.json", content)


@pytest.mark.parametrize("format", ["mot", "table", "coco"])
@pytest.mark.parametrize(("length", "kept"), [(768, [("far", 128)]), (769, [])])
def test_slots_keep_in_step_with_boxes(root, format, length, kept):
    write_two_videos(root, format, 128, length)  # 256 boxes allow 2^16 + 2^15 slots, which is 128 x 768.
    index = build(root, format)
    assert rows(index.sequences, "sequence", "num_tracks") == [*kept, ("near", 1)]
    assert rows(index.boxes.tail(1), "sequence", "frame", "x2") == [("near", 0, 6)]
    refused = [name for name, message in rows(index.problems, "sequence", "message") if "span 98,432 frames" in message]
    assert refused == ([] if kept else ["far"])


@pytest.mark.parametrize("format", ["mot", "table"])
def test_images_on_disk_allow_more_slots(root, format):
    write_two_videos(root, format, 128, 769)
    write_image(root / ("far/img1/000001.jpg" if format == "mot" else "far/1.jpg"))
    assert column(build(root, format).sequences, "sequence") == ["far", "near"]


def peak_of_refusal(root, format, path):
    """Build, require that `path` is refused for its memory, and return the most bytes that Python held meanwhile."""
    tracemalloc.start()
    try:
        index = build(root, format)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    ((named, message),) = faults(index, "over_limit", "path", "message")
    assert named == path
    assert "bytes of memory" in message
    return peak


@pytest.mark.parametrize("record", [b"{},", b"[],", b'{"a":0},'])
@pytest.mark.parametrize("section", [b"images", b"annotations"])
def test_json_of_empty_records_is_not_parsed(root, record, section):
    samples.coco(root)
    data = b'{"images": [], "%b": [%b{}]}' % (section, record * (12_000_000 // len(record)))
    (root / "train.json").write_bytes(data)
    assert peak_of_refusal(root, "coco", "train.json") < 2 * len(data)


def test_a_jgz_of_empty_records_is_not_unpacked(root):
    samples.co3d(root)
    megabyte = gzip.compress(b"{}," * (2**20 // 3))
    (root / "cup/sequence_annotations.jgz").write_bytes(gzip.compress(b"[") + 1000 * megabyte + gzip.compress(b"{}]"))
    assert peak_of_refusal(root, "co3d", "cup/sequence_annotations.jgz") < 2**25


def test_dense_but_real_json_is_within_the_limit(root, monkeypatch):
    monkeypatch.setattr(limits, "JSON_MEMORY_ON_TRUST", 0)  # So that a small file stands for a large one.
    images = [{"id": 0, "file_name": "a.jpg", "width": 9, "height": 9}]
    boxes = [
        {"id": n, "image_id": 0, "bbox": [1, 1, 5, 5], "segmentation": [[1, 1, 5, 1, 5, 5] * 99]} for n in range(9)
    ]
    write_text(root / "train.json", json.dumps({"images": images, "annotations": boxes}, separators=(",", ":")))
    assert len(build(root, "coco").table("masks").collect()) == 9
