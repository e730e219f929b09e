import json
import math

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import indexer
import loader
from loader import recipes
from tests.batches import assert_same, by_sample, red_box
from tests.datasets import BLUE, box_lines, write_davis, write_got10k, write_image, write_lasot, write_text

SIZE = (320, 240)
CROPPING = [recipes.atom, recipes.dimp, recipes.ostrack, recipes.lwl, recipes.kys, recipes.tamos]
PLAIN = {"normalize": False, "p_grey": 0, "brightness": 0}
UNWARPED = {"rotation": 0, "zoom": 0, "warp_shift": 0}
STILL = {"reference_shift": 0, "reference_scale": 0, "target_shift": 0, "target_scale": 0}


@pytest.fixture(scope="module")
def davis(tmp_path_factory):
    folder = tmp_path_factory.mktemp("davis")
    sequences = {
        "middle": [{1: (130 + frame, 90, 50, 36)} for frame in range(24)],
        "corner": [{3: (4, 2 + frame, 41, 63)} for frame in range(24)],
    }
    return indexer.build(folder / "index", write_davis(folder / "davis", sequences, SIZE))


def short(make, **options):
    return make(**({"targets": 4} if make is recipes.kys else {}) | options)


def load(index, recipe, samples=12, **options):
    return list(by_sample(loader.Loader(index, recipe, batch_size=4, samples=samples, **options)).values())


def one_box(tmp_path, box, size=SIZE):
    root = write_got10k(tmp_path / "got", {"GOT-10k_Train_000001": 20})
    for number in range(1, 21):
        write_image(root / f"train/GOT-10k_Train_000001/{number:08d}.jpg", size, box)
    write_text(root / "train/GOT-10k_Train_000001/groundtruth.txt", box_lines([box] * 20))
    return indexer.build(tmp_path / "index", root)


@pytest.mark.parametrize("make", CROPPING)
@pytest.mark.parametrize("turned", [UNWARPED, {"rotation": 15, "p_flip": 0.5, "p_crop_flip": 0.5}])
def test_the_painted_rectangle_lies_in_its_box_and_its_mask(davis, make, turned):
    checked, options = 0, {"masks": make is not recipes.tamos, **PLAIN, **turned}  # That one has no masks.
    unwarped = load(davis, short(make, **options | UNWARPED))
    for sample, before in zip(load(davis, short(make, **options)), unwarped, strict=True):
        for role in ("reference", "target"):
            boxes = torch.stack([each[f"{role}_boxes"] for each in (sample, before)], dim=1)
            boxes = boxes.sum(dim=2) if make is recipes.tamos else boxes
            masks = sample[f"{role}_masks"] if options["masks"] else [None] * len(boxes)
            for image, both, mask in zip(sample[f"{role}_images"], boxes, masks, strict=True):
                box = both[0]
                if both.min() < 1 or both[:, 2].max() > image.shape[2] - 1 or both[:, 3].max() > image.shape[1] - 1:
                    continue  # The crop cuts the object, before the warp or after it.
                checked += 1
                # Enlarging rounds a turned corner, in pixels and mask alike, by a part of a source pixel.
                redness = image[0].int() - image[2].int()
                area = (redness > 120).sum() if mask is None else mask.sum()
                zoom = max(math.sqrt(area / (50 * 36)), 1) if turned["rotation"] else 1
                assert red_box(image) == pytest.approx(box.tolist(), abs=zoom)
                if mask is None:
                    continue
                assert red_box(torch.stack([mask, mask, 0 * mask])) == pytest.approx(box.tolist(), abs=1)
                assert mask[redness > 120].all()
                assert not mask[redness < -80].any()
    assert checked >= 16


@pytest.mark.parametrize(
    ("make", "reference", "target"),
    [
        (recipes.atom, (1, 3, 288, 288), (1, 3, 288, 288)),
        (recipes.dimp, (3, 3, 288, 288), (3, 3, 288, 288)),
        (recipes.ostrack, (1, 3, 128, 128), (1, 3, 256, 256)),
        (recipes.lwl, (1, 3, 480, 832), (3, 3, 480, 832)),
        (recipes.kys, (3, 3, 288, 288), (50, 3, 288, 288)),
        (recipes.tamos, (1, 3, 384, 576), (1, 3, 384, 576)),
    ],
)
def test_default_shapes_on_the_meta_device(davis, make, reference, target):
    batch = loader.Loader(davis, make(feature_size=18), samples=1, device="meta").sample(0)
    assert (batch["reference_images"].shape[1:], batch["target_images"].shape[1:]) == (reference, target)
    assert (batch["target_images"].dtype, batch["target_maps"].device.type) == (torch.float32, "meta")


@pytest.mark.parametrize("make", CROPPING)
def test_a_sample_is_the_same_from_any_loader(davis, make):
    recipe = short(make, reference_size=48, target_size=64)
    samples = loader.Samples(davis, recipe, samples=6)
    stock = (samples.to_device(batch) for batch in DataLoader(samples, batch_size=2, collate_fn=samples.collate))
    assert_same(by_sample(stock), by_sample(loader.Loader(davis, recipe, batch_size=3, samples=6)))


def test_jitter_has_the_stated_spread(tmp_path):
    recipe = recipes.atom(reference_size=16, target_size=20, **PLAIN)
    (batch,) = loader.Loader(one_box(tmp_path, (150, 110, 16, 9), (320, 240)), recipe, batch_size=1500, samples=1500)
    torch.testing.assert_close(batch["reference_boxes"][0, 0], torch.tensor([-8, -4.5, 8, 4.5]) * 16 / 60 + 8)
    boxes = batch["target_boxes"][:, 0]
    side, offset = (boxes[:, 2:] - boxes[:, :2]).prod(1).sqrt(), (boxes[:, 2:] + boxes[:, :2]) / 2 - 10
    assert [side.log().mean(), side.log().std()] == pytest.approx([math.log(4), 0.5 / math.sqrt(2)], abs=0.025)
    assert [offset.abs().max(), offset.std()] == pytest.approx([9, 18 / math.sqrt(12)], abs=0.2)


def test_flips_grey_and_brightness_by_counting(tmp_path):
    recipe = recipes.ostrack(reference_size=16, target_size=16, normalize=False, p_crop_flip=0.2, **STILL)
    (batch,) = loader.Loader(one_box(tmp_path, (0, 16, 16, 16), (64, 48)), recipe, batch_size=6000, samples=6000)
    flipped = torch.cat([batch[f"{role}_padding"][:, :, 8, -1] for role in ("reference", "target")], 1)
    centres = torch.cat([batch[f"{role}_images"][..., 8, 8] for role in ("reference", "target")], 1).float()
    grey = centres[..., 0] == centres[..., 2]
    assert flipped.float().mean() == pytest.approx(0.5, abs=0.03)
    assert (flipped[:, 0] != flipped[:, 1]).float().mean() == pytest.approx(2 * 0.2 * 0.8, abs=0.03)
    assert grey[:, 0].equal(grey[:, 1])
    assert grey.float().mean() == pytest.approx(0.05, abs=0.015)
    green = centres[~grey[:, 0]][..., 1] / 30
    assert [green.min(), green.mean(), green.max()] == pytest.approx([0.8, 1, 1.2], abs=0.04)
    assert (green[:, 0] != green[:, 1]).float().mean() > 0.8


@pytest.mark.parametrize(("crop", "colour"), [("zeros", (0, 0, 0)), ("edge", BLUE)])
def test_padding_marks_what_lies_outside_the_image(tmp_path, crop, colour):
    (sample, *_) = load(one_box(tmp_path, (10, 20, 20, 20)), recipes.atom(crop=crop, reference_size=100, **PLAIN))
    expected = torch.zeros(100, 100, dtype=torch.bool)
    expected[:20], expected[:, :30] = True, True
    assert sample["reference_padding"][0].equal(expected)
    assert (sample["reference_images"][0][:, expected].T - torch.tensor(colour)).abs().max() <= 3


@pytest.mark.parametrize(
    ("max_shrink", "box", "expected"),
    [
        (math.inf, (4, 2, 20, 20), [4, 2, 24, 22]),  # moved inside
        (math.inf, (100, 0, 100, 100), [31.25, 12.5, 62.5, 43.75]),  # shrunk to the width, centred in height
        (1.5, (110, 70, 100, 100), [35, 35, 65, 65]),  # shrunk 1.5 times only, and centred
    ],
)
def test_inside_shrinks_and_moves_the_window(tmp_path, max_shrink, box, expected):
    recipe = recipes.dimp(crop="inside", max_shrink=max_shrink, target_size=100, **STILL)
    boxes = load(one_box(tmp_path, box), recipe)[0]["target_boxes"]
    assert boxes.flatten()[:4].tolist() == pytest.approx(expected)


def test_a_window_that_misses_the_image_is_drawn_again(tmp_path):
    recipe = recipes.atom(target_size=32, target_shift=12, target_factor=2)
    assert all((~sample["target_padding"]).any() for sample in load(one_box(tmp_path, (0, 0, 30, 30)), recipe, 4))
    boxes = torch.cat([sample["target_boxes"] for sample in load(indexer.open(tmp_path / "index"), recipe, 100)])
    assert (boxes[:, :2] < 32).all()  # The box's corner is the image's.


def test_reduced_scale_keeps_the_geometry_and_exact_turns_it_off(tmp_path):
    index = one_box(tmp_path, (301, 203, 155, 117), (771, 555))
    fast, exact = (load(index, recipes.ostrack(reference_size=32, exact=flag, **PLAIN)) for flag in (False, True))
    for quick, slow in zip(fast, exact, strict=True):
        assert quick["reference_boxes"].equal(slow["reference_boxes"])
        assert red_box(quick["reference_images"][0]) == pytest.approx(quick["reference_boxes"][0].tolist(), abs=0.7)
        assert not quick["reference_images"].equal(slow["reference_images"])


def test_whole_frames(index):
    for sample in load(index, recipes.atom(crop=None, normalize=False), datasets="lasot"):
        assert (sample["target_sizes"].tolist(), sample["dataset"]) == ([[48, 64]], "lasot")
        assert red_box(sample["target_images"][0, :, :48]) == sample["target_boxes"][0].tolist()


def test_a_transform_changes_each_sample_repeatably(davis):
    def transform(sample):
        assert sample["target_images"].shape == (1, 3, 256, 256)
        return sample | {"target_images": sample["target_images"].flip(-1), "noise": sample["seed"] % 1000}

    plain, changed = (load(davis, recipes.ostrack(transform=function)) for function in (None, transform))
    assert all(a["target_images"].flip(-1).equal(b["target_images"]) for a, b in zip(plain, changed, strict=True))
    again = loader.Loader(davis, recipes.ostrack(transform=transform), samples=12).sample(7)
    assert again["noise"].item() == changed[7]["noise"]
    assert len({int(sample["noise"]) for sample in changed}) > 8


@pytest.mark.parametrize(
    ("added", "message"),
    [
        (lambda odd: {"extra": 1} if odd else {}, "only some samples of a batch have extra"),
        (lambda odd: {"extra": torch.tensor([0.5 if odd else 1])}, "extra is float32 with 1 axes and int64"),
    ],
)
def test_a_transform_whose_results_cannot_share_a_batch_is_refused(davis, added, message):
    recipe = recipes.ostrack(transform=lambda sample: sample | added(sample["seed"] % 2))
    with pytest.raises(ValueError, match=message):
        list(loader.Loader(davis, recipe, batch_size=12, samples=12))


def test_a_clip_shows_the_corner_through_a_gap_and_pads_with_zeros(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 20})
    write_text(root / "cat/cat-1/groundtruth.txt", "2,2,20,16\n" * 17 + "0,0,0,0\n" * 3)
    recipe = recipes.kys(targets=16, occlusions=False, reference_size=32, target_size=32)
    for sample in load(indexer.build(tmp_path / "index", root), recipe):
        valid, frames = int(sample["target_valid"].sum()), int(sample["target_is_frame"].sum())
        assert valid + 3 == frames < 16
        beyond = torch.arange(32) < 12  # The window spans the frame's pixels from -19 to 31.
        assert all(each.equal(beyond | beyond[:, None]) for each in sample["target_padding"][valid:frames])
        assert not sample["target_boxes"][valid:].any()
        assert not sample["target_images"][frames:].any()
        assert sample["target_images"][frames - 1].any()


def test_several_objects_keep_their_ids(tmp_path):
    boxes = {2: (2, 2, 9, 9), 7: (30, 20, 12, 9)}
    index = indexer.build(tmp_path / "index", write_davis(tmp_path / "davis", {"two": [boxes] * 8}))
    batch = loader.Loader(index, recipes.tamos(crop=None), samples=1).sample(0)
    assert (batch["target_boxes"].shape, batch["target_valid"].sum()) == ((1, 1, 10, 4), 2)
    (annotations,) = loader.compat.pytracking(batch)["test_anno"]
    expected = [boxes.get(object_id, (-1,) * 4) for object_id in batch["object_ids"][0].tolist()]
    assert {slot: tuple(box[:, 0].tolist()) for slot, box in annotations.items()} == dict(enumerate(expected))


def test_masks_come_from_polygons_and_stills_mix_with_videos(davis, tmp_path):
    write_image(tmp_path / "coco/train2017/1.jpg", SIZE, (100, 80, 60, 40))
    annotation = {"id": 5, "image_id": 1, "category_id": 1, "bbox": [100, 80, 60, 40], "iscrowd": 0}
    content = {
        "images": [{"id": 1, "file_name": "1.jpg", "width": 320, "height": 240}],
        "annotations": [annotation | {"segmentation": [[100, 80, 160, 80, 100, 120]]}],
        "categories": [{"id": 1, "name": "wedge"}],
    }
    write_text(tmp_path / "coco/annotations/instances_train2017.json", json.dumps(content))
    index = indexer.build(tmp_path / "index", [tmp_path / "coco", davis.roots["davis"]])
    samples = load(index, recipes.lwl(crop=None), 24)
    areas = {(sample["dataset"], sample["category"]): sample["target_masks"][2].sum() for sample in samples}
    assert areas.keys() == {("coco", "wedge"), ("davis", None)}
    assert areas["coco", "wedge"] == pytest.approx(1200, abs=40)


def test_masks_from_a_dataset_without_any_fail_at_once(index):
    with pytest.raises(indexer.FramedexError, match=r"none in lasot.*masks=False"):
        loader.Loader(index, recipes.lwl(), samples=4, datasets="lasot")


@pytest.mark.parametrize(
    "options",
    [
        *({"sise": 3}, {"crop": "mirror"}, {"target_size": 0}, {"p_flip": 2}, {"rule": "x"}),
        *({"p_grey": None}, {"max_shrink": None}, {"target_shift": (1, 2, 3)}, {"transform": "flip"}),
        *({"rotation": math.inf}, {"target_factor": math.inf}, {"reference_scale": math.inf}),
    ],
)
def test_wrong_options_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        recipes.dimp(**options)


def test_gaussian_maps():
    boxes = torch.tensor([[16.0, 48, 32, 64], [10, 20, 31, 45], [0, 0, 0, 0]])
    maps = loader.gaussian_maps(boxes, (96, 128), (6, 8), sigma=1.5)
    y, x = np.mgrid[:6, :8] + 0.5
    assert (maps[0, 3, 1], maps[2].sum()) == (1, 0)
    assert maps[1].numpy() == pytest.approx(np.exp(-((x - 20.5 / 16) ** 2 + (y - 32.5 / 16) ** 2) / 4.5), abs=1e-6)


def test_compat_puts_frames_first_and_boxes_as_xywh(davis):
    def batch_of(recipe):
        return next(iter(loader.Loader(davis, recipe, batch_size=2, samples=2)))

    batch = batch_of(recipes.kys(targets=5, masks=True, target_size=64))
    theirs = loader.compat.pytracking(batch)
    x1, y1, x2, y2 = batch["target_boxes"][1, 3].tolist()
    assert theirs["test_images"].view(-1, 3, 64, 64)[7].equal(batch["target_images"][1, 3])
    assert theirs["test_anno"][3, 1].tolist() == pytest.approx([x1, y1, x2 - x1, y2 - y1])
    assert (theirs["train_masks"].shape, theirs["test_valid_image"].shape) == ((3, 2, 288, 288), (5, 2))
    assert theirs["dataset"] == ["davis", "davis"]

    theirs = loader.compat.ostrack(batch_of(recipes.ostrack()))
    x, y, w, h = theirs["template_anno"][0, 1].tolist()
    assert [x + w / 2, y + h / 2, w * h] == pytest.approx([0.5, 0.5, 0.25])
    assert (theirs["search_att"].shape, theirs["search_images"].shape) == ((1, 2, 256, 256), (1, 2, 3, 256, 256))


def test_real_videos_and_stills_load_together(real, tmp_path):
    index = indexer.build(tmp_path / "index", [real / "davis/davis2016-car-shadow", real / "coco/tiny-coco-val2017"])
    assert {sample["dataset"] for sample in load(index, recipes.ostrack(), split="all")} == {"coco", "davis"}
    assert all(sample["reference_masks"].any() for sample in load(index, recipes.lwl(), split="all", datasets="davis"))


def test_batches_made_together_share_no_storage(davis):
    """Saving one would save them all, and changing one would invalidate the others' gradients."""
    recipe = recipes.ostrack(reference_size=16, target_size=32, feature_size=4)
    first, second, *_ = loader.Loader(davis, recipe, batch_size=2, samples=200, workers=1)
    tensors = [value for value in first.values() if isinstance(value, torch.Tensor)]
    assert [tensor.untyped_storage().nbytes() for tensor in tensors] == [tensor.nbytes for tensor in tensors]
    weight = torch.ones((), requires_grad=True)
    loss = (weight * first["target_images"]).sum()
    second["target_images"].add_(1)
    loss.backward()
    assert weight.grad.item() == pytest.approx(first["target_images"].sum().item(), rel=1e-3)


def test_turned_padding_lies_around_the_picture(tmp_path):
    """The box is the whole picture, so the padding is what lies outside the box's own turned outline."""
    index = one_box(tmp_path, (0, 0, 60, 40), (60, 40))
    recipe = recipes.ostrack(reference_size=200, rotation=180, **PLAIN)
    for sample in load(index, recipe):
        inside, image = ~sample["reference_padding"][0], sample["reference_images"][0]
        assert inside.equal(image.any(dim=0))
        assert inside.sum() == pytest.approx(200 * 200 / 4, rel=0.005)
        rows, columns = inside.nonzero().T
        outline = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert outline == pytest.approx(sample["reference_boxes"][0].tolist(), abs=1.5)


def test_brightness_scales_each_value_and_stops_at_white(tmp_path):
    index = one_box(tmp_path, (100, 80, 60, 40))
    plain, lit = (load(index, recipes.atom(normalize=False, brightness=spread)) for spread in (0, 1))
    factors = []
    for before, after in ((a["target_images"].double(), b["target_images"]) for a, b in zip(plain, lit, strict=True)):
        unclipped = after < 255
        factors.append(after[unclipped].sum() / before[unclipped].sum())
        assert (after - (before * factors[-1]).clamp(max=255)).abs().max() < 2
    assert min(factors) < 0.5 < 1.5 < max(factors)


def test_a_frame_without_a_box_keeps_the_window_before_it(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 20})
    write_text(root / "cat/cat-1/groundtruth.txt", "2,2,20,16\n" * 17 + "0,0,0,0\n" * 3)
    recipe = loader.parts.cropped("clips", loader.parts.Clips(targets=16, occlusions=False), target_size=32)
    for sample in load(indexer.build(tmp_path / "index", root), recipe):
        valid, frames = int(sample["target_valid"].sum()), int(sample["target_is_frame"].sum())
        assert valid < frames
        assert all(each.equal(sample["target_padding"][valid - 1]) for each in sample["target_padding"][valid:frames])


def test_a_warp_brings_in_black_and_not_more_of_the_frame(tmp_path):
    index = one_box(tmp_path, (150, 110, 20, 20))
    recipe = recipes.atom(reference_size=100, reference_factor=1.1, rotation=180, zoom=0.5, **PLAIN)
    shown = []
    for sample in load(index, recipe, 40):
        inside, image, box = ~sample["reference_padding"][0], sample["reference_images"][0], sample["reference_boxes"]
        assert inside.equal(image.any(dim=0))
        assert 0 <= box.min() <= box.max() <= 100
        shown.append(inside.float().mean())
    assert math.exp(-1) - 0.01 < min(shown) < 0.5 < 0.95 < max(shown)


def test_lwl_turns_each_role_grey_by_itself_with_red_and_blue_exchanged(tmp_path):
    index = one_box(tmp_path, (140, 100, 40, 40))
    recipe = recipes.lwl(reference_size=16, target_size=16, masks=False, **PLAIN | {"p_grey": 0.3}, **STILL, **UNWARPED)
    (batch,) = loader.Loader(index, recipe, batch_size=1000, samples=1000)
    corners = torch.cat([batch["reference_images"], batch["target_images"]], dim=1)[..., 0, 0].float()
    grey = corners[..., 0] == corners[..., 2]
    assert grey[:, 1:].all(dim=1).equal(grey[:, 1:].any(dim=1))
    assert [grey.float().mean(), grey.all(dim=1).float().mean()] == pytest.approx([0.3, 0.09], abs=0.04)
    assert corners[grey].mean() == pytest.approx(np.dot(BLUE, (0.114, 0.587, 0.299)), abs=2)


@pytest.mark.parametrize(("size", "shown"), [((320, 101), (181, 576)), ((101, 240), (384, 161))])
def test_tamos_puts_the_whole_frame_at_the_top_left_even_when_it_is_flipped(tmp_path, size, shown):
    recipe = recipes.tamos(p_crop_flip=0, **PLAIN, **UNWARPED)
    expected, lefts = torch.ones(384, 576, dtype=torch.bool), set()
    expected[: shown[0], : shown[1]] = False
    for sample in load(one_box(tmp_path, (0, 10, 20, 20), size), recipe):
        assert sample["target_padding"][0].equal(expected)
        lefts.add(round(sample["target_boxes"].sum(dim=1)[0, 0].item() * size[0] / shown[1]))
    assert lefts == {0, size[0] - 20}


@pytest.mark.parametrize("options", [{"crop": "inside"}, {"target_factor": 4}, {"max_shrink": 1.5}])
def test_tamos_has_no_crop_around_an_object(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        recipes.tamos(**options)
