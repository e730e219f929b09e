"""No epoch repeats by accident, and all ranks agree on where they are."""

import copy
import pickle
from itertools import islice

import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader

import indexer
import loader
from loader import recipes
from tests.datasets import write_lasot

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")

RECIPE = recipes.atom(min_frames=1, reference_size=8, target_size=8, normalize=False)


def boxes(batches, count=None):
    return [batch["target_boxes"].tolist() for batch in islice(batches, count)]


@pytest.fixture
def make(index):
    return lambda **options: loader.Loader(index, RECIPE, samples=12, batch_size=2, workers=0, **options)


@pytest.fixture
def epochs(make):
    batches = make()
    return [boxes(batches) for _ in range(4)]


def test_a_loop_after_one_that_was_left_early_is_a_new_epoch(make, epochs):
    batches, fixed = make(), make(fixed=True)
    assert [boxes(batches, 3) for _ in range(3)] == [each[:3] for each in epochs[:3]]
    assert [boxes(fixed, 3) for _ in range(2)] == [epochs[0][:3]] * 2
    batches.set_epoch(2)
    assert boxes(batches, 3) == epochs[2][:3]
    resumed = make()
    resumed.load_state_dict(batches.state_dict())
    assert [boxes(resumed), boxes(resumed)] == [epochs[2][3:], epochs[3]]


def test_a_peek_is_undone_unless_it_follows_another(make, epochs):
    batches = make()
    assert [boxes(batches, 1), boxes(batches)] == [epochs[0][:1], epochs[0]]
    assert [boxes(batches, 1) for _ in range(4)] == [epochs[number][:1] for number in (1, 1, 2, 3)]
    batches.set_epoch(0)
    boxes(batches, 2)
    resumed = make()
    resumed.load_state_dict(batches.state_dict())
    assert [boxes(resumed, 1), boxes(resumed)] == [epochs[0][2:3], epochs[0][2:]]


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_samples_move_on_without_set_epoch(index, epochs, workers):
    samples = loader.Samples(index, RECIPE, samples=12)
    stock = DataLoader(samples, batch_size=2, collate_fn=samples.collate, **workers)
    assert [boxes(stock) for _ in range(3)] == epochs[:3]
    samples.set_epoch(1)
    assert [boxes(stock), boxes(stock)] == epochs[1:3]
    for epoch, count in ((0, 1), (3, None), (1, 2), (1, None)):
        samples.set_epoch(epoch)
        assert boxes(stock, count) == epochs[epoch][:count]


def test_samples_move_on_behind_a_wrapper(index, epochs):
    samples = loader.Samples(index, RECIPE, samples=12)
    stock = DataLoader(ConcatDataset([samples]), batch_size=2, collate_fn=samples.collate)
    assert [boxes(stock) for _ in range(3)] == epochs[:3]


def test_a_peek_direct_indexing_and_fixed_samples_stay_in_their_epoch(index, epochs):
    samples, fixed = (loader.Samples(index, RECIPE, samples=12, fixed=flag) for flag in (False, True))
    assert [samples[0]["target_boxes"].tolist() for _ in range(2)] == [epochs[0][0][0]] * 2
    stock, repeating = (DataLoader(each, batch_size=2, collate_fn=each.collate) for each in (samples, fixed))
    assert [boxes(stock, 1), boxes(stock, 3), boxes(stock)] == [epochs[0][:1], epochs[0][:3], epochs[1]]
    assert [boxes(repeating), boxes(repeating)] == [epochs[0]] * 2


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda samples: pickle.loads(pickle.dumps(samples)), None])
def test_set_epoch_reaches_the_workers_of_a_copy(index, epochs, copied):
    with torch.inference_mode(copied is None):
        samples = loader.Samples(index, RECIPE, samples=12)
    samples = copied(samples) if copied else samples
    workers = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "fork"}
    stock = DataLoader(samples, batch_size=2, collate_fn=samples.collate, **workers)
    for epoch in (0, 1, 0):
        samples.set_epoch(epoch)
        assert boxes(stock) == epochs[epoch]


def test_all_ranks_save_the_same_state(tmp_path):
    index = indexer.build(tmp_path / "index", write_lasot(tmp_path / "lasot", {"cat-2": 35}))
    ranks = [loader.Loader(index, recipes.siam_rcnn_eval(), batch_size=4, rank=rank, world_size=7) for rank in range(7)]
    loops = list(map(iter, ranks))
    for place in ((0, 28), (1, 0)):
        for loop in loops:
            next(loop, None)
        states = [rank.state_dict() for rank in ranks]
        assert states == [states[0]] * 7
        assert (states[0]["epoch"], states[0]["position"]) == place


def test_samples_that_set_epoch_skips_after_a_resume_are_counted(make, epochs, caplog):
    stopped, resumed = make(), make()
    boxes(stopped, 2)
    resumed.load_state_dict(stopped.state_dict())
    resumed.set_epoch(0)
    assert not caplog.text
    resumed.set_epoch(1)
    assert "skips 8 samples" in caplog.text
    assert boxes(resumed) == epochs[1]
