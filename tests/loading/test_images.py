import colorsys
import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import polars as pl
import pytest
import torch
from PIL import ExifTags, Image

import indexer
import loader
from loader import recipes
from tests.batches import assert_same, by_sample
from tests.datasets import BLUE, write_image, write_lasot

LUMA = np.array([0.299, 0.587, 0.114])
# The whole image at its own size, with every augmentation off.
NOTHING = {"min_area": 1, "aspect": (1, 1), "p_flip": 0, "p_grey": 0, "p_jitter": 0, "normalize": False}
NO_JITTER = {"p_jitter": 1, "brightness": 0, "contrast": 0, "saturation": 0, "hue": 0}
NOISE = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)


def index_of(tmp_path, pixels):
    (tmp_path / "data/train/a").mkdir(parents=True)
    Image.fromarray(pixels).save(tmp_path / "data/train/a/0.png")
    return indexer.build(tmp_path / "index", f"imagenet:{tmp_path / 'data'}")


def views(index, count, make=recipes.moco_v2, size=12, **options):
    """(count, size, size, 3) float64."""
    recipe = make(size=size, **NOTHING | ({"p_blur": 0} if make is recipes.moco_v2 else {}) | options)
    (batch,) = loader.Loader(index, recipe, batch_size=count // 2, samples=count // 2)
    return batch["views"].flatten(0, 1).movedim(1, 3).double().numpy()


def turned(image, degrees):
    colours = (colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3))
    return np.reshape([colorsys.hsv_to_rgb((h + degrees / 360) % 1, s, v) for h, s, v in colours], image.shape)


def blurred(image, sigma):
    taps = np.exp(-0.5 * (np.arange(-11, 12) / sigma) ** 2)
    for axis in (0, 1):
        image = np.apply_along_axis(
            lambda line: np.convolve(np.pad(line, 11, "edge"), taps / taps.sum(), "valid"), axis, image
        )
    return image


@pytest.mark.parametrize(
    ("options", "reference", "low", "high"),
    [
        (NO_JITTER | {"brightness": 0.4}, lambda x, f: x * f, 0.6, 1.4),
        (NO_JITTER | {"contrast": 0.4}, lambda x, f: x * f + (1 - f) * (x @ LUMA).mean(), 0.6, 1.4),
        (NO_JITTER | {"saturation": 0.4}, lambda x, f: x * f + (1 - f) * (x @ LUMA)[..., None], 0.6, 1.4),
        (NO_JITTER | {"hue": 36}, turned, -36, 36),
        ({"p_blur": 1}, blurred, 0.1, 2),
    ],
)
def test_each_colour_step_is_its_reference_at_a_uniform_strength(tmp_path, options, reference, low, high):
    strengths = np.linspace(low, high, 401)
    expected = np.clip([reference(NOISE.astype(float), strength) for strength in strengths], 0, 255)
    errors = np.array(
        [np.abs(expected - view).max((1, 2, 3)) for view in views(index_of(tmp_path, NOISE), 300, **options)]
    )
    assert errors.min(axis=1).max() < 2
    quartiles = np.quantile((strengths[errors.argmin(axis=1)] - low) / (high - low), [0.25, 0.5, 0.75])
    assert quartiles == pytest.approx([0.25, 0.5, 0.75], abs=0.09)


def test_grey_and_wide_hue_turns(tmp_path):
    index = index_of(tmp_path, NOISE)
    assert np.abs(views(index, 2, p_grey=1) - (NOISE @ LUMA)[..., None]).max() <= 0.51
    expected = np.array([turned(NOISE.astype(float), degrees) for degrees in np.arange(-144, 144.1, 0.5)])
    found = views(index, 40, recipes.moco_v1, **NO_JITTER | {"hue": 144})
    assert max(np.abs(expected - view).max((1, 2, 3)).min() for view in found) < 2


def test_jitter_takes_its_steps_in_either_order(tmp_path):
    """Black stays black only if contrast rises; how far white then falls tells which step came last."""
    pixels = np.zeros((12, 12, 3), np.uint8)
    pixels[:6] = 255
    found = views(index_of(tmp_path, pixels), 2000, **NO_JITTER | {"brightness": 0.4, "contrast": 0.4})
    white, black = found[:, 0, 0, 0], found[:, -1, 0, 0]
    # Brightness first cannot lift white, so the two still add up to 255 at most. Brightness last can.
    assert (white + black > 257).mean() == pytest.approx(1 / 8, abs=0.025)


@pytest.mark.parametrize(
    ("make", "option", "share"),
    [
        (recipes.moco_v2, "p_jitter", 0.8),
        (recipes.moco_v2, "p_grey", 0.2),
        (recipes.moco_v2, "p_flip", 0.5),
        (recipes.moco_v2, "p_blur", 0.5),
        (recipes.moco_v1, "p_grey", 0.2),
        (recipes.moco_v1, "p_flip", 0.5),
    ],
)
def test_default_probabilities_by_counting(tmp_path, make, option, share):
    off = NOTHING | ({"p_blur": 0} if make is recipes.moco_v2 else {})
    off |= {"blur_sigma": (1, 2)} if option == "p_blur" else {}
    del off[option]
    (batch,) = loader.Loader(index_of(tmp_path, NOISE), make(size=12, **off), batch_size=2000, samples=2000)
    changed = (batch["views"] != torch.from_numpy(NOISE).movedim(2, 0)).flatten(2).any(2).float()
    assert [changed.mean(), changed.prod(1).mean()] == pytest.approx([share, share**2], abs=0.03)


def test_random_crops_follow_the_rule(tmp_path):
    y, x = np.mgrid[:200, :250]
    index = index_of(tmp_path, np.stack([x, y, 0 * x], axis=2).astype(np.uint8))
    (batch,) = loader.Loader(index, recipes.imagenet_train(size=10, normalize=False), batch_size=3000, samples=3000)
    images = batch["images"].float().numpy()
    width, height = (images[:, 0, 0, -1] - images[:, 0, 0, 0]) / 0.9, (images[:, 1, -1, 0] - images[:, 1, 0, 0]) / 0.9

    random = np.random.default_rng(0)
    area, aspect = random.uniform(0.08, 1, 100_000) * 50_000, random.uniform(0.75, 1.333, 100_000)
    sides = random.permuted(np.sqrt([area * aspect, area / aspect]), axis=0).round()
    expected = sides[:, (sides[0] <= 250) & (sides[1] <= 200)]
    deciles = np.linspace(0.1, 0.9, 9)
    assert np.quantile([abs(width), height], deciles, axis=1) == pytest.approx(
        np.quantile(expected, deciles, axis=1), abs=4
    )
    assert [(width < 0).mean(), images[:, 0].mean(), images[:, 1].mean()] == pytest.approx([0.5, 124.5, 99.5], rel=0.05)


def test_evaluation_and_the_fallback_take_the_centre(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 400, 3), np.uint8)
    index = index_of(tmp_path, pixels)
    assert np.array_equal(views(index, 2, size=16)[0], pixels[:, 192:208])
    image = loader.Loader(index, recipes.imagenet_eval(size=28, short_edge=32, normalize=False)).sample(0)["images"]
    doubled = torch.nn.functional.interpolate(
        torch.from_numpy(pixels).movedim(2, 0)[None].float(), scale_factor=2, mode="bilinear"
    )
    assert (image - doubled[..., 2:30, 386:414]).abs().max() <= 1


@pytest.fixture
def classes(tmp_path):
    for split, name, count in (("train", "b", 4), ("train", "a", 3), ("val", "b", 5)):
        for number in range(count):
            write_image(tmp_path / f"data/{split}/{name}/{split}{name}{number}.JPEG")
    Image.new("RGB", (40, 30), BLUE).convert("CMYK").save(tmp_path / "data/val/b/valb0.JPEG", "JPEG")
    Image.new("RGB", (40, 30), BLUE).save(tmp_path / "data/val/b/valb1.JPEG", "PNG")
    return indexer.build(tmp_path / "index", tmp_path / "data")


def test_training_permutes_each_epoch_and_evaluation_keeps_the_short_batch(classes):
    batches, orders = loader.Loader(classes, recipes.imagenet_train(size=8), batch_size=7), []
    for _ in range(3):
        orders.append(tuple(batches.plan()["path"]))
        (batch,) = batches
        assert batch["labels"].tolist() == [int("/b/" in path) for path in orders[-1]]
    assert (len(set(orders)), {len(set(order)) for order in orders}) == (3, {7})

    evaluated = list(loader.Loader(classes, recipes.imagenet_eval(), batch_size=3, split="val"))
    assert [batch["labels"].tolist() for batch in evaluated] == [[1, 1, 1], [1, 1]]
    images, labels = loader.compat.tensorpack(evaluated[0])
    assert (images.shape, images.dtype, labels.dtype) == ((3, 224, 224, 3), torch.uint8, torch.int64)
    assert (images.int() - torch.tensor(BLUE[::-1])).abs().max() <= 3  # CMYK, PNG and JPEG alike.


def test_views_are_repeatable_and_compat_undoes_normalising(tmp_path):
    index = index_of(tmp_path, NOISE)
    plain, normal = (
        loader.Loader(index, recipes.moco_v2(normalize=flag), batch_size=4, samples=4) for flag in (False, True)
    )
    (batch,) = plain
    assert_same(by_sample([batch]), by_sample(plain.sample(n, epoch=0) for n in range(4)))
    torch.testing.assert_close(loader.compat.tensorpack(next(iter(normal))), loader.compat.tensorpack(batch))


def test_video_frames_are_images_too(index):
    plan = loader.Loader(index, recipes.moco_v1()).plan()
    assert Counter(plan["dataset"]) == {"lasot": 46, "got10k": 9}
    chosen = loader.Loader(
        index, recipes.imagenet_eval(size=8), datasets="lasot", split="all", where=pl.col("frame") == 4
    )
    assert [batch["labels"].item() for batch in chosen] == [0, 1, 1]  # cat-1 is occluded there.


def test_a_filter_that_leaves_no_frame_says_what_removed_them(index):
    with pytest.raises(
        indexer.FramedexError, match=r"(?s)5 removed: outside the split.*46 removed: .*where.*fill_null"
    ):
        loader.Loader(index, recipes.moco_v2(), datasets="lasot", where=~pl.col("truncated"))


def test_a_split_of_single_frames_keeps_only_those(tmp_path):
    index = indexer.build(tmp_path / "index", Path(__file__).parents[1] / "data/co3d/dataset")
    listed = index.splits.filter(split="fewview_dev/train").select("sequence", "frame").collect()
    plan = loader.Loader(index, recipes.moco_v2(), split="fewview_dev/train").plan()
    assert sorted(plan.select("sequence", "frame").rows()) == sorted(listed.rows())


def test_resuming_tells_splits_of_the_same_sequences_apart(tmp_path):
    index = indexer.build(tmp_path / "index", Path(__file__).parents[1] / "data/co3d/dataset")
    train, again, test = (
        loader.Loader(index, recipes.moco_v2(), samples=4, split=f"fewview_dev/{name}")
        for name in ("train", "train", "test")
    )
    again.load_state_dict(train.state_dict())
    with pytest.raises(indexer.FramedexError, match="split or the filter"):
        test.load_state_dict(train.state_dict())


def write_oriented(path, orientation, byte_order=">", **options):
    """Write 64 x 48 pixels that look different in each of the eight orientations."""
    exif = Image.Exif()
    exif.endian, exif[ExifTags.Base.Make], exif[ExifTags.Base.Orientation] = byte_order, "camera", orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(NOISE).resize((64, 48)).save(path, **{"exif": exif} | options)


def copy_as_opencv_reads(root, copy):
    """Copy a dataset, with each image under its own name as a PNG of what OpenCV makes of it."""
    shutil.copytree(root, copy)
    for path in copy.rglob("*"):
        if path.suffix in (".jpg", ".png", ".webp", ".tif"):
            if path.suffix == ".webp":  # OpenCV 4.12 ignores a WebP's orientation, so it gets both in a PNG.
                stored = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
                with Image.open(path) as image:
                    exif = image.getexif()
                Image.fromarray(stored[..., ::-1]).save(path, "PNG", exif=exif)
            pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
            path.write_bytes(cv2.imencode(".png", pixels)[1])
    return copy


def whole_pass(index, recipe):
    return by_sample(loader.Loader(index, recipe, batch_size=1, split="all"))


@pytest.mark.parametrize("make", [recipes.moco_v1, recipes.moco_v2, recipes.imagenet_train, recipes.imagenet_eval])
def test_images_are_turned_as_opencv_turns_them_loose_and_packed(tmp_path, make):
    folder, recipe = tmp_path / "data/train/a", make(size=32, exact=True, normalize=False)
    for orientation in range(1, 9):
        write_oriented(folder / f"little{orientation}.jpg", orientation, "<")
        for suffix in ("jpg", "png", "webp", "tif"):
            write_oriented(folder / f"{suffix}{orientation}.{suffix}", orientation)
    write_oriented(folder / "unknown.jpg", 9)
    write_oriented(folder / "xmp.jpg", 1, exif=b"", xmp=b'<x tiff:Orientation="6"/>')
    write_oriented(folder / "garbled.jpg", 1, exif=b"Exif\0\0no TIFF header", dpi=(72, 72))
    write_oriented(folder / "cut.jpg", 1, exif=b"Exif\0\0MM\0*\0", dpi=(72, 72))
    upright = copy_as_opencv_reads(tmp_path / "data", tmp_path / "upright")
    expected = whole_pass(indexer.build(tmp_path / "upright.index", f"imagenet:{upright}"), recipe)
    assert len(expected) == 44

    index = indexer.build(tmp_path / "index", f"imagenet:{tmp_path / 'data'}")
    assert_same(whole_pass(index, recipe), expected)
    packed = indexer.pack(index)
    shutil.rmtree(tmp_path / "data")
    assert_same(whole_pass(packed, recipe), expected)


def test_frames_of_known_size_are_turned_too_but_not_for_tracking(tmp_path):
    root, recipe = write_lasot(tmp_path / "lasot", {"cat-1": 8}), recipes.imagenet_train(size=32, exact=True)
    untagged = shutil.copytree(root, tmp_path / "untagged")
    for number in range(1, 9):
        write_oriented(root / f"cat/cat-1/img/{number:08d}.jpg", number)
        write_oriented(untagged / f"cat/cat-1/img/{number:08d}.jpg", 1)
    tagged, plain, upright = (
        indexer.build(tmp_path / f"{each.name}.index", each)
        for each in (root, untagged, copy_as_opencv_reads(root, tmp_path / "upright"))
    )
    assert_same(whole_pass(tagged, recipe), whole_pass(upright, recipe))
    assert_same(
        *(by_sample(loader.Loader(each, recipes.siam_rcnn(short_edge=48), samples=16)) for each in (tagged, plain))
    )


def test_real_images_load(real, tmp_path):
    index = indexer.build(tmp_path / "index", real / "imagenet/ilsvrc12-8-classes")
    (batch,) = loader.Loader(index, recipes.imagenet_eval(), batch_size=8)
    assert (batch["images"].shape, batch["labels"].tolist()) == ((8, 3, 224, 224), list(range(8)))


def test_where_picks_images_of_a_dataset_without_boxes(tmp_path):
    for name in ("a/0", "a/1", "b/2"):
        write_image(tmp_path / f"data/train/{name}.jpg")
    index = indexer.build(tmp_path / "index", f"imagenet:{tmp_path / 'data'}")

    def images(where):
        return loader.Loader(index, recipes.imagenet_train(), where=where)

    assert sorted(images(pl.col("category") == "a").plan()["path"]) == ["train/a/0.jpg", "train/a/1.jpg"]
    first, last = (images(pl.col("path").str.ends_with(name)) for name in ("0.jpg", "2.jpg"))
    assert last.plan()["path"].to_list() == ["train/b/2.jpg"]
    with pytest.raises(indexer.FramedexError, match="the filter keeps other data"):
        last.load_state_dict(first.state_dict())
