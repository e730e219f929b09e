"""DAVIS and YouTube-VOS."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

import indexer
from indexer.parsing.masks import decode_mask, measure, object_pixels
from tests.datasets import write_davis, write_image, write_mask, write_text
from tests.readers.tables import BOX, column, faults, rows

MASK, VIDEO = "Annotations/480p/otter/00000.png", "0123456789"


def painted(*values):
    ids = np.zeros((48, 64), np.uint8)
    for place, value in enumerate(values):
        ids[4:12, 10 * place : 10 * place + 5] = value
    return ids


def write_vos(folder, video=VIDEO, meta=True):
    for number, values in {10: [1], 15: [], 20: [1, 2]}.items():
        write_image(folder / f"JPEGImages/{video}/{number:05d}.jpg")
        write_mask(folder / f"Annotations/{video}/{number:05d}.png", painted(*values))
    if meta:
        objects = {"1": {"category": "dog"}, "2": {}, "3": {"category": "unseen"}}
        write_text(folder / "meta.json", json.dumps({"videos": {video: {"objects": objects}}}))


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=st.sampled_from([0, 1, 2, 255])))
def test_measure_agrees_with_a_search_per_id(ids):
    expected = []
    for value in np.unique(ids[ids > 0]):
        y, x = np.nonzero(ids == value)
        expected.append((value, [x.min(), y.min(), x.max() + 1, y.max() + 1], len(x)))
    assert list(zip(*(each.tolist() for each in measure(ids)), strict=True)) == expected


def test_rows_and_visibility(root, build):
    index = build(write_davis(root, {"otter": [{3: (2, 4, 11, 1)}, {}, {3: (2, 4, 10, 1)}]}), "davis")
    expected = [(3, 0, 2, 4, 13, 5, True, True), (3, 2, 2, 4, 12, 5, True, False)]
    assert rows(index.boxes, "track", "frame", *BOX, "present", "visible") == expected
    assert column(index.frames, "mask_path")[0] == MASK


@pytest.mark.parametrize(
    ("palette", "mode", "values", "tracks"),
    [
        *((False, mode, [255], [0]) for mode in ("L", "1", "LA", "RGB", "RGBA")),
        (False, "L", [1, 2, 255], [1, 2]),
        (False, "I;16", [1, 2], [1, 2]),
        *((True, mode, [1, 2, 255], [1, 2]) for mode in ("P", "RGB", "RGBA")),
        (True, "P", [255], []),
    ],
)
def test_encodings(root, build, palette, mode, values, tracks):
    path = write_mask(write_davis(root, {"otter": [{}]}) / MASK, painted(*values))
    with Image.open(path) as written:
        (written if palette else Image.fromarray(painted(*values))).convert(mode).save(path)
    expected = [(track, 10 * place, 10 * place + 5) for place, track in enumerate(tracks)]
    assert rows(build(root, "davis").boxes, "track", "x1", "x2") == expected
    ids = decode_mask(path.read_bytes(), MASK)
    assert [object_pixels(ids, track).sum() for track in tracks] == [40] * len(tracks)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "cannot be decoded"),
        (lambda path: Image.new("RGB", (64, 48), (1, 2, 3)).save(path), "#010203"),
        (lambda path: Image.linear_gradient("L").save(path), "shades of grey"),
        (lambda path: write_mask(path, np.ones((24, 32))), "32 x 24"),
    ],
)
def test_a_bad_mask_costs_only_its_frame(root, build, damage, cause):
    damage(write_davis(root, {"otter": [{1: (2, 2, 9, 9)}] * 2}) / MASK)
    index = build(root, "davis")
    [(path, message)] = rows(index.problems, "path", "message")
    assert path == MASK
    assert cause in message
    assert column(index.boxes, "frame") == [1]
    assert column(index.frames, "mask_path")[0] is None


def test_davis_lists(root, build):
    write_davis(root, {"otter": [{}], "seal": [{}], "wolf": [{}]})
    write_text(root / "ImageSets/480p/val.txt", f"/JPEGImages/480p/otter/00000.jpg /{MASK} \n")
    write_text(root / "ImageSets/2017/test-dev.txt", "wolf\n")
    index = build(root, "davis")
    assert column(index.sequences, "split") == ["val", "train", "test"]
    assert sorted(column(index.splits.filter(sequence="otter"), "split")) == ["2016/val", "2017/train"]


def test_davis_options(root, build):
    write_davis(root, {"otter": [{1: (2, 2, 9, 9)}]})
    write_image(root / "JPEGImages/Full-Resolution/otter/00000.jpg")
    write_mask(root / "Annotations_unsupervised/Full-Resolution/otter/00000.png", painted(2))
    assert column(build(root, "davis").tracks, "track") == [1]
    assert column(build(root, "davis", resolution="Full-Resolution", unsupervised=True).tracks, "track") == [2]
    with pytest.raises(indexer.FramedexError, match="480p, Full-Resolution"):
        build(root, "davis", resolution="720p")


def test_youtube_vos(root, build):
    write_vos(root / "train")
    write_vos(root / "valid", "abcdefabcd", meta=False)
    index = build(root, "youtube-vos")
    assert column(index.sequences, "split") == ["train", "val"]
    assert column(index.frames, "number") == [10, 15, 20] * 2
    assert rows(index.tracks, "category", "num_boxes") == [("dog", 2), (None, 1), (None, 2), (None, 1)]
    assert rows(index.problems, "path", "severity") == [("valid/meta.json", "warning")]
    assert rows(build(root / "valid", "youtube-vos").sequences, "sequence", "split") == [("abcdefabcd", "val")]


@pytest.mark.parametrize("text", ["{", "[1]"])
def test_damaged_meta_costs_only_categories(root, build, text):
    write_vos(root / "train")
    write_text(root / "train/meta.json", text)
    index = build(root, "youtube-vos")
    assert column(index.tracks, "category") == [None, None]
    assert faults(index, "damaged_file", "path") == [("train/meta.json",)]


def test_youtube_vos_years(root, build):
    write_vos(root / "2019/train")
    assert column(build(root, "youtube-vos").frames, "path")[0].startswith("2019/train/")
    shutil.copytree(root / "2019", root / "2018")
    with pytest.raises(indexer.FramedexError, match=r"2018 or .*2019"):
        build(root, "youtube-vos")


def write_pairs(folder, video, stems, mask_stems=None):
    """Mask i shows object 1 with its left edge at i."""
    for stem in stems:
        write_image(folder / f"JPEGImages/{video}/{stem}.jpg")
    for place, stem in enumerate(stems if mask_stems is None else mask_stems):
        write_mask(folder / f"Annotations/{video}/{stem}.png", np.roll(painted(1), place, axis=1))


def test_mose(root, build):
    write_pairs(root / "train", "0a1b2c3d", ["00000", "00001"])
    write_pairs(root / "valid", "ffeeddcc", ["00000", "00001"], ["00000"])
    write_text(root / "meta_train.json", json.dumps({"videos": {"0a1b2c3d": {"objects": [1], "length": 2}}}))
    index = build(root, "youtube-vos")
    assert rows(index.sequences, "sequence", "split") == [("0a1b2c3d", "train"), ("ffeeddcc", "val")]
    assert column(index.frames, "annotated") == [True, True, True, False]
    assert (column(index.tracks, "num_boxes"), column(index.problems, "message")) == ([2, 1], [])


def test_lvos(root, build):
    write_pairs(root / "train", "0tCWPOrc", ["00000001", "00000006"])
    for name, entry in {
        "meta": {"frame_range": {"start": "00000001"}},
        "expression_meta": {"caption": "A kite"},
    }.items():
        write_text(root / f"train/train_{name}.json", json.dumps({"videos": {"0tCWPOrc": {"objects": {"1": entry}}}}))
    for source in (root, root / "train"):
        index = build(source, "youtube-vos")
        assert rows(index.sequences, "split", "description") == [("train", "A kite")]
        assert (column(index.frames, "number"), column(index.problems, "message")) == ([1, 6], [])
        assert column(index.boxes, "caption") == ["A kite"] * 2


@pytest.mark.parametrize("video", ["bike", "480p", "test", "My clip 1"])
def test_no_resolution_folder(root, tmp_path, build, video):
    write_pairs(root, video, ["00000", "00001"])
    for index in (build(root, "davis"), indexer.build(tmp_path / "named", f"youtube-vos:{root}", workers=1)):
        assert rows(index.sequences, "sequence", "split", "num_frames") == [(video, None, 2)]
        assert column(index.boxes, "x1") == [0, 1]
    write_text(root / "ImageSets/val.txt", video)
    assert column(build(root, "davis").sequences, "split") == ["val"]


@pytest.mark.parametrize("video", ["bike", "480p/bike"])
@pytest.mark.parametrize(
    ("stems", "mask_stems", "frames"),
    [
        (["frame_1", "frame_2", "frame_10"], None, [0, 1, 2]),
        (["frame_001", "frame_002", "frame_003"], ["mask_001", "mask_003"], [0, 2]),
        (["frame_001", "frame_002", "frame_003"], ["00000", "00001", "00002"], [0, 1, 2]),
        (["7605.25", "7605.75", "7606.25"], ["7605.75"], [1]),
        (["7605.25", "7605.75", "7606.25"], ["7605.25_m", "7605.75_m", "7606.25_m"], [0, 1, 2]),
        (["a", "b", "c"], None, [0, 1, 2]),
    ],
)
def test_other_names(root, build, video, stems, mask_stems, frames):
    write_pairs(root, video, stems, mask_stems)
    index = build(root, "davis")
    assert column(index.frames, "path") == [f"JPEGImages/{video}/{stem}.jpg" for stem in stems]
    assert rows(index.boxes, "frame", "x1") == list(zip(frames, range(3), strict=False))
    assert "error" not in column(index.problems, "severity")


def test_one_name_in_two_splits(root, build):
    write_pairs(root / "train", "clip", ["00000", "00001"])
    write_pairs(root / "val", "clip", ["00000"])
    index = build(root, "youtube-vos")
    assert rows(index.sequences, "split", "num_frames", "num_tracks") == [("train", 2, 1), ("val", 1, 1)]
    assert len(set(column(index.sequences, "sequence"))) == 2
    assert column(index.problems, "message") == []
