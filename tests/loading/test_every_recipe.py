"""What must hold for all recipes alike, on one index that has something for each."""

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
    "ostrack": (recipes.ostrack(transform=mirrored, **CROPS), VIDEOS),
    "lwl": (recipes.lwl(**CROPS), "davis"),
    "kys": (recipes.kys(targets=4, **CROPS), VIDEOS),
    "tamos": (recipes.tamos(feature_size=6, **CROPS), VIDEOS),
    "keeptrack": (recipes.keeptrack(size=32, frame_states=None, subseq_states=None), "lasot"),
    "moco_v1": (recipes.moco_v1(size=16), VIDEOS),
    "moco_v2": (recipes.moco_v2(size=16, blur_sigma=1), VIDEOS),
    "imagenet_train": (recipes.imagenet_train(size=16), VIDEOS),
}
EVERY = TRAINING | {
    "siam_rcnn_eval": (recipes.siam_rcnn_eval(normalize=True), "davis"),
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
def everything(tmp_path_factory):
    return build(tmp_path_factory.mktemp("everything"))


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
