"""What must hold for all recipes alike, on one index that has something for each."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader

import indexer
import loader
from loader import recipes
from tests.batches import assert_same, by_sample
from tests.cityscapes.copies import write_cityscapes
from tests.datasets import write_davis, write_lasot, write_text
from tests.readers.test_candidates import entry

COUNT = 4
CO3D = Path(__file__).parents[1] / "data/co3d/dataset"
VIDEOS = ["davis", "lasot"]
CROPS = {"reference_size": 32, "target_size": 48, "p_grey": 0.5}
HARD = {"hard_examples": True, "hard_negatives": 1, "hard_positives": 1, "hard_crop_size": 8}


def mirrored(sample):
    return sample | {"target_images": sample["target_images"].flip(-1)}


TRAINING = {
    "siam_rcnn": (recipes.siam_rcnn(short_edge=(40, 80), p_blur=0.5, p_grey=0.5, **HARD), VIDEOS),
    "atom": (recipes.atom(crop=None, normalize=False), VIDEOS),
    "dimp": (recipes.dimp(max_gap=2, negatives=0.2, feature_size=6, **CROPS), VIDEOS),
    "prdimp": (recipes.prdimp(**CROPS), VIDEOS),
    "super_dimp": (recipes.super_dimp(**CROPS), VIDEOS),
    "ostrack": (recipes.ostrack(transform=mirrored, rule="trident_pro", references=2, p_absent=0.5, **CROPS), VIDEOS),
    "lorat": (recipes.lorat(reference_size=28, target_size=56, min_side=4), VIDEOS),
    "lwl": (recipes.lwl(**CROPS), "davis"),
    "kys": (recipes.kys(targets=4, **CROPS), VIDEOS),
    "tamos": (recipes.tamos(feature_size=6, **CROPS), VIDEOS),
    "clips": (recipes.clips(frames=2, stride=(1, 3), max_objects=2, masks=True, size=32, rotation=10), "davis"),
    "sam2": (recipes.sam2(frames=2, size=32), "davis"),
    "motip": (recipes.motip(frames=2, short_edges=32, p_crop=0), "davis"),
    "detection": (recipes.detection(short_edge=(40, 80), max_size=96, aspect_block=4, masks=True), "davis"),
    "keeptrack": (recipes.keeptrack(size=32, frame_states=None, subseq_states=None), "lasot"),
    "moco_v1": (recipes.moco_v1(size=16), VIDEOS),
    "moco_v2": (recipes.moco_v2(size=16, blur_sigma=1), VIDEOS),
    "imagenet_train": (recipes.imagenet_train(size=16), "lasot"),
}
EVERY = TRAINING | {
    "siam_rcnn_eval": (recipes.siam_rcnn_eval(normalize=True), "davis"),
    "detection_eval": (recipes.detection_eval(short_edge=40), VIDEOS),
    "imagenet_eval": (recipes.imagenet_eval(size=16, short_edge=20), "lasot"),
    "cityscapes_motion": (recipes.cityscapes_motion(normalize=True), None),
    # A generator cannot be pickled, so the recipe must not keep it.
    "co3d": (recipes.co3d(image_height=24, views=2, limit_category_to=(name for name in ["apple"])), None),
}


def build(folder):
    """Videos of two sizes, whose frames are noise, so that one frame's pixels cannot pass for another's."""
    lasot = write_lasot(folder / "lasot", {"cat-1": 24, "cat-2": 24}, size=(96, 72))
    davis = write_davis(folder / "davis", {"a": [{1: (2, 2, 12, 12), 2: (30, 20, 12, 12)}] * 24})
    random = np.random.default_rng(0)
    for path in sorted(folder.rglob("*.jpg")):
        shape = (72, 96, 3) if path.is_relative_to(lasot) else (48, 64, 3)
        Image.fromarray(random.integers(0, 256, shape, np.uint8)).save(path)
    found = write_text(folder / "found.json", json.dumps({name: entry(" HHHK HGJ") for name in ("cat-1", "cat-2")}))
    city = write_cityscapes(folder / "cityscapes", [19, 50])
    sources = [lasot, davis, f"lasot=candidates:{found}", city, CO3D]
    return indexer.mine(indexer.build(folder / "index", sources, workers=1), datasets=VIDEOS, per_track="all")


@pytest.fixture(scope="module")
def damaged(tmp_path_factory):
    """The header of every frame numbered 2 is whole, so the damage shows only while a batch is painted."""
    folder = tmp_path_factory.mktemp("damaged")
    index = build(folder)
    for path in [*folder.glob("lasot/**/*02.jpg"), *folder.glob("davis/**/*02.jpg")]:
        path.write_bytes(path.read_bytes()[:700])
    return index


def test_no_recipe_is_left_out():
    assert sorted(EVERY) == sorted(recipes.__all__)


@pytest.mark.filterwarnings("ignore:.*worker processes")
def test_a_spawned_worker_gives_the_loaders_batches_also_on_the_meta_device(everything):
    each = [loader.Samples(everything, recipe, samples=COUNT, datasets=names) for recipe, names in EVERY.values()]
    stock = DataLoader(
        ConcatDataset(each), COUNT, num_workers=1, collate_fn=loader.Samples.collate, multiprocessing_context="spawn"
    )
    for batch, samples, (recipe, names) in zip(stock, each, EVERY.values(), strict=True):
        (expected,) = loader.Loader(everything, recipe, batch_size=COUNT, samples=COUNT, datasets=names)
        on_host, on_meta = samples.to_device(batch), samples.to_device(batch, "meta")
        assert on_host.keys() == on_meta.keys() == expected.keys()
        for key, value in expected.items():
            if isinstance(value, torch.Tensor) or key.startswith("anchor_"):
                torch.testing.assert_close(on_host[key], value, rtol=0, atol=0, equal_nan=True)
                assert [(part.shape, part.is_meta) for part in on_meta[key]] == [(part.shape, True) for part in value]
            else:
                assert on_host[key] == value


@pytest.mark.parametrize("name", TRAINING)
def test_skipping_does_not_depend_on_the_batch_size(damaged, name):
    recipe, names = TRAINING[name]
    together, alone = (
        loader.Loader(damaged, recipe, batch_size=size, samples=64, datasets=names, on_error="skip", max_skipped=1)
        for size in (16, 1)
    )
    assert_same(by_sample(together), by_sample(alone))
    assert together.skipped == alone.skipped > 0


def numbered(sample):
    assert not any(torch.is_tensor(value) and value.device.type != "cpu" for value in sample.values())
    return sample | {"luck": sample["seed"] % 1000}


@pytest.mark.parametrize("name", EVERY)
def test_a_transform_adds_its_key_and_changes_no_other(everything, name):
    recipe, names = EVERY[name]
    plain, changed = (
        by_sample(loader.Loader(everything, each, batch_size=2, samples=COUNT, datasets=names))
        for each in (getattr(recipes, name)(**{**recipe.given, "transform": function}) for function in (None, numbered))
    )
    assert len({int(sample.pop("luck")) for sample in changed.values()}) > 1
    for sample in (*plain.values(), *changed.values()):
        sample |= {key: value.nan_to_num() for key, value in sample.items() if torch.is_tensor(value)}
    assert_same(plain, changed)


@pytest.mark.parametrize("name", EVERY)
def test_columns_say_what_the_plan_does(everything, name):
    recipe, names = EVERY[name]
    columns = ["sequence", "frame", "path"]
    batches = loader.Loader(everything, recipe, batch_size=2, samples=COUNT, datasets=names, columns=columns)
    plan = batches.plan(2, epoch=3)
    batches.set_epoch(3)
    batch = next(iter(batches))
    for row in plan.iter_rows(named=True):
        found = [batch[f"{row['role']}_{column}"][row["sample"]][row["slot"]] for column in columns]
        assert found == [row[column] for column in columns]


@pytest.mark.parametrize("name", EVERY)
def test_help_shows_every_option_with_its_default(name):
    make = getattr(recipes, name)
    shown = inspect.signature(make).parameters
    assert all(each.default is not each.empty for each in shown.values())
    assert make().options.keys() | make().unused.keys() >= shown.keys() >= make().options.keys() | {"transform"}
    with pytest.raises(TypeError, match="there is no option 'sise'"):
        make(sise=3)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (recipes.ostrack, {"pad_to": 512}),
        (recipes.ostrack, {"max_shrink": 2}),
        (recipes.dimp, {"target_size": 100, "crop": None}),
        (recipes.dimp, {"sigma": 2}),
        (recipes.dimp, {"nearest_tracks": 5}),
        (recipes.siam_rcnn, {"hard_negatives": 5}),
        (recipes.co3d, {"max_points": 5}),
        (recipes.co3d, {"seed": 1, "shuffle": True}),
        (recipes.siam_rcnn, {"blur_width": 3, "p_blur": 0}),
        (recipes.siam_rcnn, {"foreground_share": 0.2, "per_image": None}),
        (recipes.moco_v2, {"hue": 10, "p_jitter": 0}),
    ],
)
def test_an_option_without_effect_is_an_error(make, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} has no effect"):
        make(**options)


@pytest.mark.parametrize(
    "options",
    [{"normalize": (0.5, 0.5)}, {"normalize": ((124, 116, 104), (58, 57, 57))}, {"normalize": "no"}, {"masks": "no"}],
)
def test_a_value_that_would_be_misread_is_an_error(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        recipes.ostrack(**options)


@pytest.mark.parametrize("name", sorted(EVERY.keys() - {"co3d", "kys"}))
def test_an_own_mean_and_deviation_are_used(everything, name):
    recipe, names = EVERY[name]
    plain, scaled = (
        loader.Loader(everything, each, samples=1, datasets=names).sample(0)
        for normalize in (False, ((0.5, 0.5, 0.5), (0.25, 0.25, 0.25)))
        for each in [getattr(recipes, name)(**{**recipe.given, "normalize": normalize})]
    )
    keys = [key for key in plain if recipe.kinds.get(key) == "images"]
    assert keys
    for key in keys:
        torch.testing.assert_close(scaled[key], plain[key] / 255 * 4 - 2)
