"""Iterators leave each other alone, and a loop can be described, saved and resumed."""

import copy
from itertools import islice

import pytest
from torch.utils.data import DataLoader

import indexer
import loader
from loader import recipes
from tests.datasets import write_lasot

RECIPE = recipes.atom(reference_size=8, target_size=8, normalize=False, labels=False)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loops")
    return indexer.build(folder / "index", write_lasot(folder / "lasot", {"cat-1": 24, "cat-2": 24}))


@pytest.fixture(scope="module")
def make(index):
    return lambda recipe=RECIPE, **options: loader.Loader(index, recipe, samples=8, batch_size=2, workers=0, **options)


@pytest.fixture(scope="module")
def epochs(make):
    batches = make()
    return [boxes(batches) for _ in range(5)]


def boxes(batches, count=None):
    return [batch["target_boxes"].tolist() for batch in islice(batches, count)]


def place(batches):
    state = batches.state_dict()
    return state["epoch"], state["position"]


@pytest.mark.parametrize("inner", [1, 3, None], ids=["a peek", "left early", "whole"])
def test_an_inner_loop_leaves_the_outer_one_alone(make, epochs, inner):
    batches, seen, places = make(), [], []
    for batch in batches:
        seen += boxes([batch])
        places.append(place(batches))
        boxes(batches, inner)
        if len(seen) in (2, 3):  # During its first batch, a loop looks like a peek, and its last one ends it.
            assert place(batches) == places[-1]
    assert places == [(0, 2), (0, 4), (0, 6), (1, 0)]
    assert (seen, place(batches), boxes(batches)) == (epochs[0], (1, 0), epochs[1])


def test_an_outer_loop_that_is_left_keeps_its_position_despite_an_inner_one_that_is_held(make, epochs):
    batches = make()
    outer, inner = iter(batches), iter(batches)
    boxes(outer, 2)
    boxes(inner, 3)
    boxes(outer, 1)
    boxes(inner)
    del outer
    assert (place(batches), boxes(batches)) == ((0, 6), epochs[1])


def test_a_peek_that_is_held_is_no_outer_loop(make, epochs):
    batches = make()
    peek = iter(batches)
    next(peek)
    assert (boxes(batches, 2), place(batches)) == (epochs[0][:2], (0, 4))
    assert (boxes(batches), place(batches)) == (epochs[1], (2, 0))
    assert batches.plan().equals(batches.plan(epoch=2))


def test_an_iterator_that_is_held_but_never_used_again_repeats_no_epoch(make, epochs):
    batches = make()
    held = iter(batches)
    boxes(held, 2)
    copied = copy.deepcopy(batches)
    assert (boxes(copied), place(copied)) == (epochs[1], (2, 0))
    assert ([boxes(batches) for _ in range(3)], place(batches)) == (epochs[1:4], (4, 0))


def test_set_epoch_starts_afresh_beside_a_held_iterator(make, epochs):
    batches = make()
    held = iter(batches)
    boxes(held, 2)
    batches.set_epoch(0)
    assert (boxes(batches, 3), place(batches)) == (epochs[0][:3], (0, 6))


def test_inside_a_loop_the_plan_and_the_samples_are_that_loops(make):
    batches = make()
    before = batches.plan()
    for batch in batches:
        next(iter(batches))
        assert batches.plan().equals(before)
        assert boxes([batches.sample(batch["sample"][0])]) == [boxes([batch])[0][:1]]
        state = batches.state_dict()
    assert state["epoch"] == 1
    assert batches.plan().equals(batches.plan(epoch=1))
    assert not batches.plan().equals(before)


def skip_first_batches(batches, count):
    """What accelerate's function of this name makes of anything that is not one of its own loaders."""

    class Later:
        def __iter__(self):
            return islice(batches.batch_sampler, count, None)

        def __len__(self):
            return len(batches.batch_sampler) - count

    defaults = {"num_workers": 0, "collate_fn": None, "prefetch_factor": 2}
    options = {name: getattr(batches, name, default) for name, default in defaults.items()}
    return DataLoader(batches.dataset, batch_sampler=Later(), **options)


@pytest.fixture(params=["a stand-in", "accelerate"])
def skip(request):
    """accelerate is no dependency, so it is used only where it happens to be installed."""
    if request.param == "accelerate":
        return pytest.importorskip("accelerate").skip_first_batches
    return skip_first_batches


@pytest.mark.parametrize("count", [0, 2, 4])
def test_skipped_batches_are_not_loaded_and_the_epoch_goes_on(make, epochs, skip, count):
    batches = make()
    batches.set_epoch(1)
    rest = skip(batches, count)
    assert (len(rest), boxes(rest), batches.counters.samples) == (4 - count, epochs[1][count:], 8 - 2 * count)
    assert boxes(batches) == epochs[2]


def test_skipping_counts_a_ranks_batches_and_does_not_add_to_a_loaded_position(make, epochs, skip):
    assert boxes(skip(make(rank=1, world_size=2), 1)) == epochs[0][3:]
    stopped, resumed = make(), make()
    boxes(stopped, 2)
    resumed.load_state_dict(stopped.state_dict())
    assert boxes(skip(resumed, 2)) == epochs[0][2:]


@pytest.mark.parametrize(("length", "taken", "epoch"), [(8, 0, 2), (8, 3, 2), (8, None, 3), (9, None, 3)])
def test_samples_resume_in_their_epoch(index, epochs, length, taken, epoch):
    stopped, resumed = (loader.Samples(index, RECIPE, samples=length) for _ in range(2))
    first, second = (DataLoader(each, 2, collate_fn=each.collate, drop_last=True) for each in (stopped, resumed))
    stopped.set_epoch(2)
    boxes(first, taken)
    resumed.load_state_dict(stopped.state_dict())
    assert [boxes(second), boxes(second)] == epochs[epoch : epoch + 2]


def test_samples_refuse_a_state_with_other_settings(index, make):
    state = loader.Samples(index, RECIPE, samples=8).state_dict() | {"epoch": 3}
    make().load_state_dict(state)
    changed = loader.Samples(index, RECIPE, samples=8, seed=1)
    with pytest.raises(indexer.FramedexError, match="seed was 0 and is 1"):
        changed.load_state_dict(state)
    changed.load_state_dict(state, strict=False)
    assert changed.state_dict()["epoch"] == 3
