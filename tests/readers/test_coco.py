import json
import pickle
from random import Random

import numpy as np
import pytest
from pycocotools import mask as coco
from pycocotools.coco import COCO

import indexer
from indexer.errors import UnreadableFile
from indexer.media.frame_store import FrameStore
from indexer.media.mask_store import MaskStore
from tests.datasets import write_davis, write_image, write_text
from tests.readers.tables import BOX, column, faults, rows

SIZE = (64, 48)
SQUARE = [[8, 8, 18, 8, 18, 18, 8, 18]]


def box(id, **more):
    return {"id": id, "image_id": 0, "category_id": 3, "bbox": [8, 8, 10, 10], **more}


def write_coco(path, names, annotations):
    images = [{"id": id, "file_name": name, "width": 64, "height": 48} for id, name in enumerate(names)]
    content = {"images": images, "annotations": annotations, "categories": [{"id": 3, "name": "dog"}]}
    return write_text(path, json.dumps(content))


def mask_of(masks, row, slot, track, size):
    (mask,) = masks.masks(row, [slot], [track], size)
    return mask


def store(index, datasets):
    return pickle.loads(pickle.dumps(MaskStore(index, datasets, FrameStore(index, datasets))))


def test_stills(root, build):
    write_image(root / "images/val2017/a.jpg")
    file = write_coco(root / "annotations/instances_val2017.json", ["a.jpg", "b.jpg"], [box(2**40, iscrowd=1), box(7)])
    write_coco(root / "annotations/person_keypoints_val2017.json", ["c.jpg"], [])
    for source in (root, file):
        index = build(source, "coco")
        assert rows(index.sequences, "sequence", "split", "is_video") == [("a", "val", False), ("b", "val", False)]
        assert rows(index.frames, "path", "exists") == [("images/val2017/a.jpg", True), ("images/val2017/b.jpg", False)]
        assert rows(index.boxes, "track", *BOX, "is_crowd") == [(7, 8, 8, 18, 18, None), (2**40, 8, 8, 18, 18, True)]
        assert column(index.tracks, "category") == ["dog", "dog"]


def test_video(root, build):
    images = [{"id": id, "video_id": 0, "frame_id": 30 - 10 * id, "file_name": f"v/{id}.jpg"} for id in range(3)]
    annotations = [box(id, image_id=id, instance_id=4, visibility=id / 2, occluded=id == 0) for id in (0, 2)]
    categories = [{"id": 1, "name": "dog", "merged": [{"id": 3}]}]
    content = {"videos": [{"id": 0, "name": "v"}], "images": images, "annotations": annotations}
    write_text(root / "annotations/validation.json", json.dumps({**content, "categories": categories}))
    write_image(root / "frames/v/2.jpg")
    index = build(root, "coco")
    assert rows(index.sequences, "sequence", "split", "is_video") == [("v", "val", True)]
    assert rows(index.frames, "number", "width") == [(10, 64), (20, None), (30, None)]
    assert rows(index.tracks, "track", "category") == [(4, "dog")]
    assert rows(index.boxes, "frame", "visible", "occluded") == [(0, True, False), (2, False, True)]


def test_repeated_images_and_stems(root, build):
    for name in ("train", "val"):
        write_coco(root / f"{name}.json", ["both/a.jpg", f"{name}/b.jpg"], [box(1)])
    index = build(root, "coco")
    assert rows(index.sequences, "sequence", "split") == [("a", "val"), ("b", "val"), ("train/b.jpg", "train")]
    assert column(index.splits.filter(sequence="a"), "split") == ["val", "train"]
    assert faults(index, "duplicate_sequence", "path") == [("train.json",)]


def test_other_splits_are_not_parsed(root, build):
    write_coco(root / "val.json", ["a.jpg"], [])
    write_text(root / "train.json", "{")
    assert faults(build(root, "coco"), "damaged_file", "path") == [("train.json",)]
    assert not faults(build(root, "coco", splits=["val"]), "damaged_file", "path")
    with pytest.raises(indexer.FramedexError, match="Its splits are: train, val"):
        build(root, "coco", splits=["test"])


@pytest.mark.parametrize("folder", ["odd", "../outside"])
def test_stated_image_folder(root, build, folder):
    write_coco(root / "labels.json", ["a.jpg"], [])
    write_image((root / folder / "a.jpg").resolve())
    assert FrameStore(build(root, "coco", images=folder), ["coco"]).picture(0).width == 64


def test_an_option_may_be_a_path_object(root, build):
    write_coco(root / "labels.json", ["a.jpg"], [])
    index = build(root, "coco", images=write_image(root / "pictures/a.jpg").parent)
    assert column(index.frames, "path") == ["pictures/a.jpg"]
    assert indexer.build(index.path).generation == index.generation


def test_a_faulty_record_costs_only_itself(root, build):
    faulty = [
        None,
        box(2, bbox=[1]),
        box(3, image_id=9),
        box(7, bbox=[]),
        box(8, iscrowd="x"),
        box(4, bbox=[None] * 4),
        {"id": 5},
    ]
    write_coco(root / "labels.json", ["a.jpg", 5, "\ud800", "../up.jpg"], [box(1), *faulty, box(6)])
    index = build(root, "coco")
    assert column(index.boxes, "track") == [1, 6]
    assert len(faults(index, "bad_record", "path")) == len(faulty) + 2
    assert faults(index, "unsafe_path", "path") == [("../up.jpg",)]


def test_a_damaged_segmentation_costs_only_the_mask(root, build):
    damaged = [{"size": [48, 64], "counts": counts} for counts in ("o", "é", "", "52203", [-1, 3073], [1], None)]
    damaged += [[[0, 0, far, 0, 5, 5]] for far in (1e12, 1e7, float("nan"), "x", None)]
    damaged += [[[1, 2, 3, 4]], [1, 2, 3, 4, 5, 6], "mask", {"size": [4, 4], "counts": "52203"}]
    write_coco(root / "a.json", ["a.jpg"], [box(id, segmentation=each) for id, each in enumerate([SQUARE, *damaged])])
    index = build(root, "coco")
    assert len(index.boxes.collect()) == len(damaged) + 1
    assert column(index.table("masks"), "track") == [0]
    assert len(faults(index, "bad_mask", "path")) == len(damaged)


def test_masks_of_two_datasets(tmp_path):
    noise = np.asfortranarray(np.random.default_rng(0).random((48, 64)) < 0.02).astype(np.uint8)
    compressed = {"size": [48, 64], "counts": coco.encode(noise)["counts"].decode()}
    annotations = [
        box(1, segmentation=SQUARE),
        box(2),
        box(3, image_id=299, segmentation=compressed),
        box(4, image_id=299),
    ]
    write_coco(tmp_path / "coco/a.json", [f"{number}.jpg" for number in range(300)], annotations)
    write_davis(tmp_path / "davis", {"cat": [{1: (8, 8, 10, 10), 2: (30, 30, 5, 5)}]})
    index = indexer.build(tmp_path / "index", [tmp_path / "coco", tmp_path / "davis"], workers=1)
    masks, square = store(index, ["davis", "coco"]), np.zeros((48, 64), np.uint8)
    square[8:18, 8:18] = 1
    assert [masks.has_masks(name) for name in index.datasets] == [True, True]
    for place, expected in {(0, 0, 1): square, (1, 2, 1): square, (300, 4, 3): noise}.items():
        np.testing.assert_array_equal(mask_of(masks, *place, SIZE), expected, strict=True)
        with pytest.raises(UnreadableFile, match="64 x 48 and its frame 32 x 24"):
            mask_of(masks, *place, (32, 24))
    assert [mask_of(masks, 1, 3, 2, SIZE), mask_of(masks, 300, 5, 4, SIZE)] == [None, None]
    next(tmp_path.glob("davis/Annotations/*/cat/*.png")).write_bytes(b"cut")
    with pytest.raises(UnreadableFile, match=r"00000\.png"):
        mask_of(masks, 0, 0, 1, SIZE)


def drawn_polygons(random):
    """Polygons that cross themselves, each other and the border. Points on a coarse grid make ties in rounding."""
    step, reach = random.choice([0.01, 0.1, 0.5, 1, 8]), random.choice([1, 6, 40, 300])
    centre = random.uniform(0, 48)
    counts = random.choices([6, 8, 20], k=random.choice([1, 1, 2, 3]))
    return [[step * round((centre + random.uniform(-reach, reach)) / step) for _ in range(count)] for count in counts]


def test_polygons_give_exactly_the_masks_of_pycocotools(root, build):
    random = Random(0)
    shapes = [[[0, 0, 64, 0, 64, 48, 0, 48]], [[5, 5] * 3], *(drawn_polygons(random) for _ in range(5000))]
    write_coco(root / "val.json", ["a.jpg"], [box(id, segmentation=each) for id, each in enumerate(shapes)])
    expected = [coco.merge(coco.frPyObjects(each, 48, 64))["counts"].decode() for each in shapes]
    assert column(build(root, "coco").table("masks"), "counts") == expected


def test_lines_and_odd_counts_beside_a_polygon_are_dropped(root, build):
    write_coco(root / "val.json", ["a.jpg"], [box(1, segmentation=[[], [1, 1, 9, 9], [30] * 7, *SQUARE])])
    expected = coco.frPyObjects(SQUARE, 48, 64)[0]["counts"].decode()
    assert column(build(root, "coco").table("masks"), "counts") == [expected]


UNUSABLE_POINTS = [None, "1", [1], 10**30, 10**400, 3e6, float("nan"), float("inf")]


@pytest.mark.parametrize(
    "polygons",
    [*([[8, 8, 18, 8, value, 18]] for value in UNUSABLE_POINTS), [[True, False] * 32] * 48, [*SQUARE, [3e6] * 6]],
)
def test_unusable_polygons_are_a_problem_and_keep_their_box(root, build, polygons):
    write_coco(root / "val.json", ["a.jpg"], [box(1, segmentation=polygons)])
    index = build(root, "coco")
    assert (column(index.boxes, "track"), column(index.table("masks"), "track")) == ([1], [])
    assert faults(index, "bad_mask", "path") == [("val.json",)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("path", "counts"), [("coco/tiny-coco-val2017", (50, 50, 382, 5)), ("lvis/lvis-val-100", (100, 0, 977, 0))]
)
def test_real_counts_and_masks(real, build, path, counts):
    index = build(real / path, "coco")
    exists, crowds = column(index.frames, "exists"), column(index.boxes, "is_crowd")
    assert (len(exists), sum(exists), len(crowds), crowds.count(True)) == counts
    assert all(each.startswith("val2017/0") for each in column(index.frames, "path"))
    masks, reference = store(index, ["coco"]), COCO(next((real / path).rglob("*.json")))
    frame_rows = {name: row for row, name in enumerate(column(index.frames, "sequence"))}
    for slot, (sequence, track) in enumerate(rows(index.boxes, "sequence", "track")):
        expected = reference.annToMask(reference.anns[track])
        assert np.array_equal(mask_of(masks, frame_rows[sequence], slot, track, expected.shape[::-1]), expected)


def test_real_tao(real, build):
    index = build(real / "tao/mock", "coco")
    assert rows(index.sequences, "is_video", "num_frames", "num_tracks") == [(True, 2, 2)]
    assert column(index.frames, "number") == [390, 420]
    assert column(index.tracks, "category") == ["person", "class 95"]  # The file does not list category 95.
    assert len(index.boxes.collect()) == 4
    assert not store(index, ["coco"]).has_masks("coco")
