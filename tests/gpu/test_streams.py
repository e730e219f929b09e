"""The order of streams, events and reuse, against the stand-in."""

import gc
import weakref
from dataclasses import replace
from mmap import PAGESIZE

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import loader
from indexer import FramedexError
from loader import recipes
from loader.batches import Memory
from loader.running.devices import Cuda
from loader.targets.steps import DeviceSteps
from tests.gpu import stand_in
from tests.gpu.conftest import join_workers
from tests.gpu.stand_in import EARLY_FREE, EARLY_READ, EARLY_REUSE
from tests.loading.test_every_recipe import EVERY

# Their images are large enough to come from the pool. A job of crops holds several batches in one block.
FRAMES = recipes.siam_rcnn(short_edge=120, max_size=224, normalize=True)
CROPS = recipes.ostrack(reference_size=128, target_size=128)
each_worker_count = pytest.mark.parametrize("workers", [0, 2])


def batches_of(index, recipe=FRAMES, **options):
    return loader.Loader(index, recipe, **{"batch_size": 2, "samples": 32, "device": "cuda", "workers": 0} | options)


def train(batches):
    """Queue work on every tensor and drop the batch, without ever waiting, as a training loop may."""
    for batch in batches:
        for tensor in filter(torch.is_tensor, stand_in.tree_leaves(batch)):
            tensor.sum()


def with_step(step):
    return replace(FRAMES, device=[*FRAMES.device, step])


def with_own_tensor():
    weight = torch.ones(1, device="cuda") * 2  # The default stream may not have got to this yet.
    return with_step(lambda batch: {"weighted": batch["sample"] * weight})


@each_worker_count
@pytest.mark.parametrize("recipe", [FRAMES, CROPS], ids=["frames", "crops"])
def test_a_loop_misses_no_wait_and_gives_what_the_cpu_gives(card, index, recipe, workers):
    train(batches_of(index, recipe, workers=workers))
    assert card.pinned_uploads >= 2 * 16
    found = list(batches_of(index, recipe, workers=workers))
    assert found[0]["target_images"].device == torch.device("cuda", 0)
    found = stand_in.tree_map(lambda value: value.cpu() if torch.is_tensor(value) else value, found)
    for actual, expected in zip(found, batches_of(index, recipe, device="cpu"), strict=True):
        assert actual.keys() == expected.keys()
        for pair in zip(stand_in.tree_leaves(actual), stand_in.tree_leaves(expected), strict=True):
            assert torch.equal(*pair) if torch.is_tensor(pair[0]) else pair[0] == pair[1]
    assert card.faults == set()


@each_worker_count
@pytest.mark.parametrize(
    ("owner", "wait", "faults"),
    [
        (stand_in.Event, "synchronize", {EARLY_READ, EARLY_REUSE}),
        (stand_in.Event, "record", {EARLY_READ, EARLY_REUSE}),
        (stand_in.Stream, "wait_stream", {EARLY_READ}),
        (Cuda, "hand_over", {EARLY_FREE}),
    ],
)
def test_each_wait_is_needed(card, index, monkeypatch, workers, owner, wait, faults):
    train(batches_of(index, workers=workers))  # The tables' first uploads wait too, and would hide one that is missing.
    train(batches_of(index, with_own_tensor(), workers=workers))
    assert card.faults == set()
    monkeypatch.setattr(owner, wait, lambda *arguments: None)
    train(batches_of(index, with_own_tensor(), workers=workers))
    assert card.faults >= faults


def test_a_replayed_sample_is_safe_on_the_users_own_stream(card, index):
    with torch.cuda.stream(torch.cuda.Stream(torch.device("cuda", 0))):
        train([batches_of(index).sample(3)])
    assert (card.faults, card.started, card.most_pinned) == (set(), {0}, 0)


def test_tensors_inside_a_steps_own_containers_are_handed_over_too(card, index):
    train(batches_of(index, with_step(lambda batch: {"own": {"pair": (batch["sample"] + 1, None)}})))
    assert card.faults == set()


def test_a_step_that_fails_still_waits_for_the_uploads(card, index):
    train(batches_of(index))
    with pytest.raises(ZeroDivisionError):
        train(batches_of(index, with_step(lambda batch: 1 / 0)))
    gc.collect()
    assert (card.faults, card.pinned) == (set(), {})


@each_worker_count
def test_no_wait_spins_once_the_tables_are_uploaded(card, index, workers):
    batches = batches_of(index, workers=workers, fixed=True)
    train(batches)
    card.spins = 0
    train(batches)
    assert card.spins == 0


@pytest.mark.parametrize("name", EVERY)
def test_no_recipes_steps_wait_for_the_card(card, everything, name):
    recipe, datasets = EVERY[name]
    batches = batches_of(everything, recipe, datasets=datasets, samples=2, fixed=True)
    train(batches)
    card.spins = 0
    train(batches)
    assert (card.started, card.spins, card.faults) == ({0}, 0, set())


@each_worker_count
def test_a_bare_cuda_is_the_current_gpu_of_each_loop(card, index, workers):
    seen = set()
    recipe = replace(FRAMES, transform=lambda sample: seen.add(torch.cuda.current_device()) or sample)
    batches = batches_of(index, recipe, workers=workers, samples=8)
    assert card.started == set()
    assert batches.sample(0)["sample"].device.index == 0
    torch.cuda.set_device(1)
    card.started.clear()
    seen.clear()
    assert {batch["sample"].device.index for batch in batches} == {1}
    assert card.started == seen == {1}


@each_worker_count
def test_a_numbered_gpu_starts_no_other(card, index, workers):
    train(batches_of(index, workers=workers, device="cuda:1"))
    join_workers()
    assert (card.started, card.faults, card.pinned, torch.cuda.current_device()) == ({1}, set(), {}, 0)


@pytest.mark.parametrize("taken", [3, 16])
def test_memory_is_pinned_only_for_batches_that_wait_and_only_during_the_loop(card, index, taken):
    batches = batches_of(index, workers=2)
    loop = iter(batches)
    kept = [next(loop) for _ in range(taken)]
    loop.close()
    join_workers()
    batch_bytes = 2 * kept[0]["target_images"].numel()
    assert batch_bytes <= card.most_pinned <= (2 + 4) * (batch_bytes + 2 * PAGESIZE)
    assert (card.pinned, card.faults) == ({}, set())


def test_a_loop_that_is_closed_late_leaves_the_next_its_pinned_memory(card, index):
    batches = batches_of(index)
    old, new = iter(batches), iter(batches)
    train([next(old), next(new)])
    old.close()
    card.pinned_uploads = 0
    train([next(new)])
    assert card.pinned_uploads == 2


def test_a_block_is_whole_pages_and_stays_pinned_while_any_view_lives(card):
    view = Cuda(DeviceSteps([], {}), torch.device("cuda")).pinned_block(3 * PAGESIZE + 1)[5:]
    assert card.pinned == {view.ctypes.data - 5: 4 * PAGESIZE}
    assert (view.ctypes.data - 5) % PAGESIZE == 0
    del view
    assert card.pinned == {}


def test_a_larger_block_replaces_one_that_is_a_little_too_small(card):
    memory = Memory(Cuda(DeviceSteps([], {}), torch.device("cuda")).pinned_block)
    for pages in (20, 100, 110, 120, 100, 20):
        memory.array((pages, PAGESIZE), "uint8")
    assert sorted(card.pinned.values()) == [20 * PAGESIZE, 120 * PAGESIZE]
    assert card.most_pinned == 140 * PAGESIZE


def test_a_job_lets_go_of_a_batch_once_it_is_uploaded(card, index, monkeypatch):
    on_host, still_held, finish = [], [], Cuda.finish

    def watched(device, batch, memory):
        still_held.extend(each for each in on_host if each() is not None)
        on_host.append(weakref.ref(batch["target_images"]))
        return finish(device, batch, memory)

    monkeypatch.setattr(Cuda, "finish", watched)
    train(batches_of(index, workers=2))
    assert (len(on_host), still_held) == (16, [])


def test_a_refusal_to_pin_names_the_remedy(card, index):
    torch.cuda.cudart().cudaHostRegister = lambda *arguments: 2
    with pytest.raises(FramedexError, match=r"cannot pin 0.1 MiB .* \(error 2\). Use fewer workers"):
        train(batches_of(index))


@pytest.mark.parametrize(("device", "non_blocking"), [("mps", False), ("xpu", False), ("cuda", True)])
def test_only_cuda_gets_copies_that_do_not_block(device, non_blocking):
    copies = []

    class Copies(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            copies.append((function, args[1].type, kwargs))

    batch, target = {"sample": torch.zeros(1), "levels": [torch.zeros(1)]}, torch.device(device)
    with Copies():
        DeviceSteps([], {})(batch, target)
    assert copies == [(torch.Tensor.to, device, {"non_blocking": non_blocking})] * 2


def test_a_siam_rcnn_batch_takes_few_operations(index):
    operations = []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            is_bare_colon = function is torch.ops.aten.slice.Tensor and args[2:] == (0, 2**63 - 1)
            if not is_bare_colon:  # Only older versions of torch dispatch those.
                operations.append(function)
            return function(*args, **(kwargs or {}))

    samples = loader.Samples(index, recipes.siam_rcnn(short_edge=64), samples=2)
    batch = samples.collate([samples[0], samples[1]])
    samples.to_device(batch, "meta")
    with Counting():
        samples.to_device(batch, "meta")
    assert 0 < sum(not each.is_view and "empty" not in each.__name__ for each in operations) <= 204
    assert len(operations) <= 265
