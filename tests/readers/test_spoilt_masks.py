"""Masks that were blurred, resized smoothly or speckled."""

import cv2
import numpy as np
import pytest
from PIL import Image

import loader
from indexer.parsing.mask_faults import Blending, blending
from indexer.parsing.masks import Runs, decode_mask
from tests.datasets import write_image, write_mask
from tests.readers.tables import BOX, column, faults, rows

SQUARE = (10, 10, 26, 26)


def square(value):
    ids = np.zeros((48, 64), np.uint8)
    ids[10:26, 10:26] = value
    return ids


def write_video(root, masks, palette=False, suffix="png"):
    paths = [f"Annotations/480p/otter/{number:05d}.{suffix}" for number in range(len(masks))]
    for number, (path, ids) in enumerate(zip(paths, masks, strict=True)):
        write_image(root / f"JPEGImages/480p/otter/{number:05d}.jpg")
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        write_mask(root / path, ids) if palette else Image.fromarray(ids).save(root / path)
    (root / "ImageSets/2017").mkdir(parents=True)
    (root / "ImageSets/2017/train.txt").write_text("otter\n")
    return paths


def painted_boxes(index):
    batch = next(
        iter(
            loader.Loader(index, loader.recipes.lwl(crop=None, p_flip=0, targets=1), batch_size=2, samples=4, workers=0)
        )
    )
    masks = np.asarray(batch["target_masks"])[:, 0]
    return {(x.min(), y.min(), x.max() + 1, y.max() + 1) for y, x in map(np.nonzero, masks)}


@pytest.mark.parametrize(
    ("soften", "suffix"),
    [
        (lambda ids: cv2.blur(ids, (3, 3)), "png"),
        (lambda ids: cv2.blur(ids, (7, 7)), "png"),
        (lambda ids: cv2.GaussianBlur(ids, (0, 0), 2), "png"),
        (lambda ids: cv2.resize(cv2.resize(ids, (32, 24)), (64, 48)), "png"),
        (lambda ids: ids, "jpg"),
    ],
)
def test_soft_edges_are_one_object(root, build, soften, suffix):
    paths = write_video(root, [soften(square(255))] * 5, suffix=suffix)
    index = build(root, "davis")
    [box] = set(rows(index.boxes, *BOX))
    assert np.abs(np.subtract(box, SQUARE)).max() <= 1
    assert rows(index.tracks, "track", "num_visible") == [(0, 5)]
    assert rows(index.problems, "path", "kind", "severity") == [(paths[0], "soft_edges", "warning")]
    assert painted_boxes(index) == {box}


@pytest.mark.parametrize("palette", [True, False])
@pytest.mark.parametrize(("value", "is_round"), [(5, False), (2, False), (5, True), (2, True)])
def test_blended_ids_give_no_boxes(root, build, palette, value, is_round):
    ids = np.zeros((96, 128), np.uint8)
    ids[10:30, 10:30] = 1
    cv2.circle(ids, (90, 60), 22, value, -1) if is_round else cv2.rectangle(ids, (81, 51), (110, 80), value, -1)
    paths = write_video(root, [cv2.resize(ids, (64, 48)), ids[::2, ::2]], palette)
    index = build(root, "davis")
    [(path, severity, message)] = rows(index.problems, "path", "severity", "message")
    assert (path, severity) == (paths[0], "error")
    assert "nearest neighbour" in message
    assert rows(index.boxes, "track", "frame") == [(1, 1), (value, 1)]
    assert column(index.frames, "mask_path") == [None, paths[1]]


@pytest.mark.parametrize("palette", [True, False])
def test_thin_and_touching_objects_are_sound(root, build, palette):
    ids = square(3)
    ids[10:26, 26], ids[26:36, 10:26], ids[40, 2:60], ids[2:38, 50] = 1, 2, 4, 5
    ids[36, 10:26] = 255
    write_video(root, [ids], palette)
    index = build(root, "davis")
    assert (column(index.tracks, "track"), column(index.problems, "message")) == ([1, 2, 3, 4, 5], [])


def test_real_masks_are_blended_only_by_a_smooth_resize(real):
    for path in [*real.glob("davis/*2017*/**/00000.png"), *real.glob("youtube-vos/**/*0.png")]:
        ids = decode_mask(path.read_bytes(), path.name)
        for scale in (1, 0.5, 0.25):
            nearest = cv2.resize(ids, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
            assert blending(nearest, Runs(nearest)) is not Blending.CERTAIN, path
        smooth = cv2.resize(ids, None, fx=0.5, fy=0.5)
        assert (blending(smooth, Runs(smooth)) is Blending.CERTAIN) == (ids.max() > 1), path


def test_real_videos_have_no_spoilt_masks(real, build):
    for root in [*(real / "davis").iterdir(), *(real / "youtube-vos").iterdir()]:
        kinds = column(build(root, root.parent.name).problems, "kind")
        assert not {"blended_mask", "soft_edges", "stray_pixels", "stray_value"} & set(kinds), root


@pytest.mark.parametrize(("value", "palette"), [(1, True), (255, False)])
@pytest.mark.parametrize(("speck", "box"), [(np.s_[46, 62], (10, 10, 63, 47)), (np.s_[12:14, :2], (0, 10, 26, 26))])
def test_stray_pixels_stretch_the_box_with_a_warning(root, build, value, palette, speck, box):
    specked = square(value)
    specked[speck] = value
    paths = write_video(root, [square(value), specked], palette)
    index = build(root, "davis")
    assert rows(index.boxes, *BOX) == [SQUARE, box]
    assert rows(index.problems, "path", "kind", "severity") == [(paths[1], "stray_pixels", "warning")]


@pytest.mark.parametrize("value", [1, 254])
def test_a_stray_value_is_no_object(root, build, value):
    specked = square(255)
    specked[12, 12] = specked[46, 62] = value
    specked[46, 62] %= 128
    paths = write_video(root, [square(255), specked, *[square(255)] * 3])
    index = build(root, "davis")
    assert rows(index.boxes, "track", *BOX) == [(0, *SQUARE)] * 5
    [(path, severity, message)] = faults(index, "stray_value", "path", "severity", "message")
    assert (path, severity, str(value) in message) == (paths[1], "warning", True)
    assert painted_boxes(index) == {SQUARE}
