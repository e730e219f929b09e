import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco

import loader
from indexer.media.rle import Rle, extents, from_pixels
from tests.datasets import write_image, write_text
from tests.readers.more_samples import sa_v_val
from tests.readers.tables import BOX, column, faults, rows
from tests.videos import shown_number, write_video

SIZE, NAME, EMPTY = (80, 48), "sav_000001", (0, 0, 0, 0)
FOLDER = "sav_train/sav_000"
MANUAL = [[(2, 4, 12, 20), EMPTY], [None, None], [EMPTY, EMPTY], [(6, 4, 9, 7), (30, 0, 40, 3)]]


def pixels_of(box):
    pixels = np.zeros(SIZE[::-1], np.uint8)
    pixels[box[1] : box[3], box[0] : box[2]] = 1
    return pixels


def encoded(pixels):
    return {"size": list(pixels.shape), "counts": coco.encode(np.asfortranarray(pixels, np.uint8))["counts"].decode()}


def write_masklets(folder, entries, kind="manual", name=NAME):
    """Each entry has a box or None for each object."""
    content = {
        "video_frame_count": 4.0 * len(entries) - 2,
        "video_width": float(SIZE[0]),
        "video_height": float(SIZE[1]),
        "video_split": "train",
        "masklet": [[box and encoded(pixels_of(box)) for box in entry] for entry in entries],
        "masklet_id": list(range(len(entries[0]))),
    }
    return write_text(folder / f"{name}_{kind}.json", json.dumps(content, indent=1))


def write_frames(folder, numbers):
    for number in numbers:
        write_image(folder / f"{number:05d}.jpg", SIZE)


@given(st.lists(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40)), min_size=1, max_size=4))
def test_rle_agrees_with_pycocotools(masks):
    theirs, ours = list(map(encoded, masks)), list(map(from_pixels, masks))
    assert [each.counts for each in ours] == [each["counts"] for each in theirs]
    assert all(np.array_equal(each.pixels(), mask) for each, mask in zip(ours, masks, strict=True))
    boxes, pixels = extents(ours)
    assert pixels.tolist() == [mask.sum() for mask in masks]
    for box, mask in zip(boxes.tolist(), masks, strict=True):
        y, x = np.nonzero(mask)
        assert box == ([x.min(), y.min(), x.max() + 1, y.max() + 1] if mask.any() else [0] * 4)


@pytest.mark.parametrize("counts", ["", "é", "P", "PPPPPP0", "5", "7O", "33 "])
def test_damaged_rle_is_refused_among_sound_ones(counts):
    with pytest.raises(ValueError, match=r"garbled|add up"):
        extents([Rle(2, 3, "33"), Rle(2, 3, counts), Rle(2, 3, "6")])
    with pytest.raises(ValueError, match=r"garbled|add up"):
        Rle(2, 3, counts).pixels()


def test_manual_and_automatic_masklets(root, build):
    write_masklets(root / FOLDER, MANUAL)
    write_masklets(root / FOLDER, [[(40, 10, 60, 30)], [None], [EMPTY], [EMPTY]], "auto")
    write_video(root / FOLDER / f"{NAME}.mp4", 14, SIZE)
    index = build(root, "sa-v")
    assert column(index.problems, "message") == []
    assert rows(index.sequences, "sequence", "split", "num_frames") == [(NAME, "train", 14)]
    assert column(index.frames.filter("annotated"), "frame") == [0, 8, 12]
    assert rows(index.boxes, "track", "frame", *BOX, "visible", "automatic") == [
        (0, 0, 2, 4, 12, 20, True, False),
        (0, 12, 6, 4, 9, 7, False, False),
        (1, 12, 30, 0, 40, 3, True, False),
        (1000, 0, 40, 10, 60, 30, True, True),
    ]
    assert column(build(root / FOLDER, "sa-v", automatic=False).tracks, "track") == [0, 1]


@pytest.mark.parametrize(
    ("folder", "names", "numbers"),
    [
        (FOLDER, range(14), range(14)),
        ("JPEGImages_24fps", range(0, 14, 4), range(0, 14, 4)),
        ("sav_train/frames", range(1, 15), range(14)),
    ],
)
def test_extracted_frames(root, build, folder, names, numbers):
    write_masklets(root / FOLDER, MANUAL)
    write_frames(root / folder / NAME, names)
    index = build(root, "sa-v")
    assert column(index.problems, "message") == []
    paths = [f"{folder}/{NAME}/{name:05d}.jpg" for name in names]
    assert rows(index.frames, "number", "path") == list(zip(numbers, paths, strict=True))
    assert [numbers[frame] for frame in column(index.boxes, "frame")] == [0, 12, 12]


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda folder: write_video(folder / f"{NAME}.mp4", 4, SIZE), "4 frames, and its labels are for 14"),
        (lambda folder: write_video(folder / f"{NAME}.mp4", 14, (40, 24)), "40 x 24, and their masks 80 x 48"),
        (lambda folder: write_frames(folder / NAME, range(4)), "name each by its video frame"),
    ],
)
def test_frames_that_do_not_fit_the_labels_are_left_out(root, build, write, cause):
    write_masklets(root, MANUAL)
    write_masklets(root, MANUAL, name="sav_000002")
    write(root)
    index = build(root, "sa-v")
    [message] = column(index.problems.filter(sequence=NAME), "message")
    assert cause in message
    assert column(index.sequences, "sequence") == ["sav_000002"]


@pytest.mark.parametrize(
    ("change", "cause", "boxes"),
    [
        (lambda text: f"\ufeff{text}\n\n".replace("\n", "\r\n").encode(), None, 6),
        (lambda text: text.encode("utf-16"), "UTF-8", 3),
        (lambda text: text[:-9].encode(), "not valid JSON", 3),
        (lambda text: text.replace("masklet_id", "ids").encode(), "masklet_id", 3),
        (lambda text: text.replace("14.0", "null").encode(), "`video_frame_count` is None", 3),
        (lambda text: text.replace("14.0", "1e9").encode(), "every fourth", 3),
        (lambda text: text.replace('"counts": "', '"counts": "11', 1).encode(), "masklet 0", 5),
    ],
)
def test_a_fault_costs_only_its_file_or_mask(root, build, change, cause, boxes):
    write_masklets(root, MANUAL)
    write_frames(root / NAME, range(0, 14, 4))
    path = write_masklets(root, MANUAL, "auto")
    path.write_bytes(change(path.read_text()))
    index = build(root, "sa-v")
    assert len(column(index.boxes, "frame")) == boxes
    errors = rows(index.problems.filter(severity="error"), "path", "message")
    assert [(own, cause in text) for own, text in errors] == [(path.name, True)] * bool(cause)


def test_val_and_test_have_a_folder_for_each_object(root, build):
    for split, name in (("sav_val", NAME), ("sav_test", "sav_000002")):
        write_frames(root / split / "JPEGImages_24fps" / name, range(10))
        write_text(root / split / f"{split}.txt", f"\ufeff{name}\r\n")
        for id, boxes in enumerate([[(2, 4, 30, 40), EMPTY, EMPTY], [(10, 10, 20, 20), (12, 10, 22, 20), EMPTY]]):
            folder = root / split / "Annotations_6fps" / name / f"{id:03d}"
            folder.mkdir(parents=True)
            for entry, box in enumerate(boxes):
                Image.fromarray(pixels_of(box) * (255 if id else 1)).save(folder / f"{4 * entry:05d}.png")
    assert rows(build(root, "sa-v").sequences, "sequence", "split") == [("sav_000002", "test"), (NAME, "val")]
    index = build((root / "sav_val").rename(root / "copy"), "sa-v")
    assert column(index.problems, "message") == []
    assert rows(index.sequences, "split", "num_frames") == [("val", 10)]
    assert column(index.frames.filter("annotated"), "frame") == [0, 4, 8]
    boxes = [(0, 0, 2, 4, 30, 40), (1, 0, 10, 10, 20, 20), (1, 4, 12, 10, 22, 20)]
    assert rows(index.boxes, "track", "frame", *BOX) == boxes
    for box, mask in zip(boxes, rows(index.table("masks"), *Rle._fields), strict=True):
        assert (Rle(*mask).pixels() == pixels_of(box[2:])).all()

    for tree in ("JPEGImages_24fps", "Annotations_6fps"):
        (root / "copy" / tree).rename(root / "copy" / tree.partition("_")[0])
    (root / f"copy/Annotations/{NAME}/001/00008.png").write_bytes(b"")
    index = build(root / "copy", "sa-v")
    assert column(index.frames.filter("annotated"), "frame") == [0, 4]
    assert len(faults(index, "damaged_file", "path")) == 1


def test_recipes_train_on_the_labelled_frames(root, build):
    write_masklets(root, [[(entry, 4, entry + 20, 30)] for entry in range(16)])
    write_masklets(root, [[(50, 10, 70, 30)]] * 16, "auto")
    write_video(root / f"{NAME}.mp4", 62, SIZE)
    index, recipes = build(root, "sa-v"), loader.recipes
    for recipe in (recipes.dimp(), recipes.ostrack(), recipes.kys(), recipes.tamos(), recipes.siam_rcnn()):
        assert next(iter(loader.Loader(index, recipe, batch_size=1, samples=4, workers=0)))
    manual = loader.Loader(
        index,
        recipes.lwl(crop=None, p_flip=0, p_grey=0, normalize=False),
        batch_size=4,
        samples=4,
        workers=0,
        where=~pl.col("automatic"),
    )
    batch = next(iter(manual))
    for image, mask in zip(batch["target_images"].flatten(0, 1), batch["target_masks"].flatten(0, 1), strict=True):
        entry, between = divmod(shown_number(image[:, :48, :80].permute(1, 2, 0).numpy()), 4)
        assert not between
        assert (mask[:48, :80].numpy() == pixels_of((entry, 4, entry + 20, 30))).all()


def test_real_annotations(real, build):
    index = build(real / "sa-v/example-annotations", "sa-v")
    assert set(rows(index.frames, "width", "height", "exists")) == {(480, 848, False)}
    annotated = column(index.frames, "annotated")
    assert (len(annotated), sum(annotated)) == (483, 121)
    counts = index.boxes.group_by("automatic").agg(pl.col("track").n_unique(), pl.col("present").sum())
    assert sorted(counts.collect().rows()) == [(False, 5, 480), (True, 9, 952)]
    assert column(index.problems, "kind") == ["missing_frames"]


def test_an_object_without_masks_is_a_problem(root, build):
    sa_v_val(root)
    (root / f"sav_val/Annotations_6fps/{NAME}/001").mkdir()
    assert faults(build(root, "sa-v"), "missing_file", "path") == [(f"sav_val/Annotations_6fps/{NAME}",)]
