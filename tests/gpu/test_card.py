"""What only a real GPU can show. The other files here run anywhere, against the stand-in."""

import pytest
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

import loader
from framedex.bench.comparing import differences
from loader import recipes
from tests.faults.test_mining import default_precision_afterwards  # noqa: F401
from tests.loading.test_every_recipe import EVERY

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

CROPS = recipes.ostrack(reference_size=128, target_size=128)  # These are large enough to be painted in pinned memory.


def mismatches(on_cpu, on_gpu):
    count, found = differences(zip(on_cpu, on_gpu, strict=True))
    assert count
    return [each for each in found if each.is_mismatch]


def crops(index, device, **options):
    return loader.Loader(index, CROPS, batch_size=4, samples=128, device=device, **options)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", EVERY)
def test_every_recipe_gives_what_the_cpu_gives(everything, name, workers):
    recipe, datasets = EVERY[name]
    options = {"batch_size": 2, "samples": 32 if recipe.training else 2, "datasets": datasets, "workers": workers}
    on_cpu, on_gpu = (list(loader.Loader(everything, recipe, device=device, **options)) for device in ("cpu", "cuda"))
    assert all(each.is_cuda for each in tree_leaves(on_gpu) if torch.is_tensor(each))
    assert mismatches(on_cpu, on_gpu) == []


@pytest.mark.parametrize("name", ["siam_rcnn", "prdimp", "tamos"])
def test_a_trainers_mixed_precision_changes_no_target(everything, default_precision_afterwards, name):  # noqa: F811
    recipe, datasets = EVERY[name]
    batches = loader.Loader(everything, recipe, samples=4, datasets=datasets, device="cuda", workers=0, fixed=True)
    expected = list(batches)
    torch.set_float32_matmul_precision("medium")
    with torch.autocast("cuda", torch.bfloat16):
        found = list(batches)
    for pair in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        assert torch.equal(*pair) if torch.is_tensor(pair[0]) else pair[0] == pair[1]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_data_loader_with_pinned_memory_gives_the_same_beside_a_running_loader(index):
    samples, running = loader.Samples(index, CROPS, samples=128), iter(crops(index, "cuda", workers=2))
    first = next(running)
    stock = DataLoader(samples, 4, num_workers=2, collate_fn=samples.collate, pin_memory=True)
    found, expected = [samples.to_device(batch, "cuda") for batch in stock], list(crops(index, "cpu"))
    assert mismatches(expected, found) == mismatches(expected, [first, *running]) == []
