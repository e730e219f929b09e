"""torch's default device changes nothing, and a device without float64 needs none."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import loader
from loader import recipes
from loader.targets import constants
from tests.gpu.conftest import CACHES
from tests.gpu.stand_in import Card
from tests.loading.test_every_recipe import EVERY


def assert_identical(first, second):
    assert first.keys() == second.keys()
    for one, other in zip(tree_leaves(first), tree_leaves(second), strict=True):
        if torch.is_tensor(one):
            torch.testing.assert_close(one, other, rtol=0, atol=0, equal_nan=True)
        else:
            assert one == other


@pytest.mark.parametrize("name", EVERY)
def test_the_default_device_changes_nothing(everything, name):
    def both_ways():
        recipe = getattr(recipes, name)(
            **EVERY[name][0].given | {"transform": lambda own: own | {"one": torch.ones(2)}}
        )
        options = {"samples": 2, "datasets": EVERY[name][1]}
        samples = loader.Samples(everything, recipe, **options)
        batch = loader.Loader(everything, recipe, **options).sample(0)
        return {"Loader": batch, "Samples": samples.to_device(samples.collate([samples[0]]))}

    def under_meta_and_after():
        torch.set_default_device("meta")
        try:
            under_meta = both_ways()
        finally:
            torch.set_default_device(None)
        return under_meta, both_ways()

    for cache in CACHES:
        cache.cache_clear()
    with ThreadPoolExecutor(1) as thread:  # In torch 2.4 the reset breaks its thread for transformers.
        assert_identical(*thread.submit(under_meta_and_after).result())


@pytest.fixture
def without_float64(card, monkeypatch):
    """The stand-in, refusing float64 as mps does."""
    label = Card._label

    def refusing(self, tensor, allocation):
        if tensor.dtype == torch.float64:
            raise TypeError("this device has no float64")
        return label(self, tensor, allocation)

    monkeypatch.setattr(Card, "_label", refusing)
    monkeypatch.setattr(constants, "_WITHOUT_FLOAT64", ("cuda",))


@pytest.mark.parametrize("name", EVERY)
def test_no_recipe_needs_float64_on_a_device_that_lacks_it(everything, without_float64, name):
    recipe, names = EVERY[name]
    on_host, on_device = (
        loader.Loader(everything, recipe, samples=1, datasets=names, device=device).sample(0)
        for device in ("cpu", "cuda")
    )
    assert all(each.is_cuda for each in tree_leaves(on_device) if torch.is_tensor(each))
    assert_identical(tree_map_only(torch.Tensor, lambda each: each.cpu(), on_device), on_host)


def test_a_grid_gives_boxes_on_a_device_without_float64(without_float64):
    grid, index = loader.AnchorGrid.named("fpn"), torch.tensor([0, 77, 400_000])
    boxes = grid.boxes(index.to("cuda"))
    assert boxes.is_cuda
    assert torch.equal(boxes.cpu(), grid.boxes(index))


def test_mps_is_such_a_device():
    assert [constants.exact_device(torch.device(name)).type for name in ("mps", "cuda")] == ["cpu", "cuda"]
