import io
import random

import numpy as np
import polars as pl
import pytest
import torch
from torch.utils.data import DataLoader

import indexer
import loader
from tests.batches import assert_same, by_sample
from tests.datasets import write_lasot, write_text


def numbers(batches):
    return [batch["sample"].tolist() for batch in batches]


@pytest.mark.parametrize("datasets", [None, {"lasot": 3, "got10k": 1}])
@pytest.mark.parametrize(("batch_size", "workers", "world_size"), [(3, 1, 1), (8, 3, 1), (2, 2, 3), (24, 0, 1)])
def test_a_sample_is_the_same_however_it_is_batched(index, small, datasets, batch_size, workers, world_size):
    def make(**options):
        return loader.Loader(index, small, samples=24, seed=5, datasets=datasets, **options)

    ranks = [make(batch_size=batch_size, workers=workers, rank=r, world_size=world_size) for r in range(world_size)]
    assert_same(by_sample(batch for rank in ranks for batch in rank), by_sample(make(workers=0)))


def test_batches_that_are_kept_are_never_overwritten(index):
    batches = loader.Loader(index, loader.recipes.siam_rcnn(short_edge=320), batch_size=2, samples=24, fixed=True)
    copies = [(batch["target_images"][0].clone(), batch["anchor_boxes"][0].clone()) for batch in batches]
    views = [(batch["target_images"][0].numpy(), batch["anchor_boxes"][0][:]) for batch in batches]
    list(batches)
    for (image, boxes), (image_view, boxes_view) in zip(copies, views, strict=True):
        assert np.array_equal(image, image_view)
        assert torch.equal(boxes, boxes_view)


def test_seeds_and_epochs_differ_and_global_state_is_untouched(index, small):
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    threads = torch.get_num_threads()
    first, other = (loader.Loader(index, small, batch_size=4, samples=20, seed=seed) for seed in (0, 1))
    plans = [first.plan(), other.plan()]
    list(first)
    plans.append(first.plan())
    assert len({plan.write_csv() for plan in plans}) == 3
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    assert torch.get_num_threads() == threads


def test_ranks_split_each_step_in_order_and_drop_an_incomplete_one(index, small):
    ranks = [loader.Loader(index, small, batch_size=2, samples=11, rank=r, world_size=2) for r in range(2)]
    assert [len(rank) for rank in ranks] == [2, 2]
    assert [numbers(rank) for rank in ranks] == [[[0, 1], [4, 5]], [[2, 3], [6, 7]]]


def test_the_last_batch_moves_to_the_next_epoch_without_exhausting_the_iterator(index, small):
    batches = loader.Loader(index, small, batch_size=2, samples=4)
    iterator = iter(batches)
    next(iterator)
    assert batches.epoch == 0
    next(iterator)
    assert batches.epoch == 1
    assert_same(by_sample([next(iter(batches))])[1], by_sample([batches.sample(1, epoch=1)])[1])


def test_a_peek_leaves_the_epoch_whole(index, small):
    batches = loader.Loader(index, small, batch_size=2, samples=6)
    next(iter(batches))
    assert (batches.epoch, numbers(batches)) == (0, [[0, 1], [2, 3], [4, 5]])


def test_set_epoch_picks_one_and_a_fixed_loader_repeats_its_own(index, small):
    moving, fixed = (loader.Loader(index, small, batch_size=2, samples=4, fixed=flag) for flag in (False, True))
    first = by_sample(moving)
    moving.sampler.set_epoch(0)
    assert_same(by_sample(moving), first)
    for epoch in range(2):
        fixed.sampler.set_epoch(epoch)
        assert_same(by_sample(fixed), first)
    fixed.set_epoch(1, fixed=True)
    second = by_sample(moving)
    for _ in range(2):
        assert_same(by_sample(fixed), second)


def test_resuming_under_another_world_size_goes_on_with_the_same_samples(index, small):
    def make(**options):
        return loader.Loader(index, small, samples=18, **options)

    whole, stopped = make(), make(batch_size=3, workers=3, rank=1, world_size=2)
    whole.set_epoch(2)
    stopped.set_epoch(2)
    next(iter(stopped))
    checkpoint = io.BytesIO()
    torch.save(stopped.state_dict(), checkpoint)
    state = torch.load(io.BytesIO(checkpoint.getvalue()), weights_only=True)

    ranks = [make(batch_size=2, rank=rank, world_size=3) for rank in range(3)]
    for rank in ranks:
        rank.load_state_dict(state)
        rank.set_epoch(2)  # As a training loop would.
    rest = {number: sample for number, sample in by_sample(whole).items() if number >= 6}
    assert_same(by_sample(batch for rank in ranks for batch in rank), rest)
    assert (ranks[0].epoch, len(list(ranks[0]))) == (3, 3)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"seed": 1}, "seed was 0 and is 1"),
        ({"samples": 9}, "samples was 8"),
        ({"datasets": ["lasot"]}, "datasets was"),
        ({"datasets": {"got10k": 2, "lasot": 1}}, "weights was None"),
        ({"split": "all"}, "split or the filter"),
        ({"where": pl.col("frame") > 0}, "split or the filter"),
        ({"recipe": loader.recipes.siam_rcnn(p_grey=0)}, "p_grey"),
    ],
)
def test_resuming_refuses_changed_settings(index, change, reason):
    settings = {"recipe": loader.recipes.siam_rcnn(), "samples": 8}
    state = loader.Loader(index, **settings).state_dict() | {"epoch": 4}
    changed = loader.Loader(index, **settings | change)
    with pytest.raises(indexer.FramedexError, match=reason):
        changed.load_state_dict(state)
    changed.load_state_dict(state, strict=False)
    assert changed.epoch == 4


def test_a_set_of_names_is_taken_in_sorted_order(index, small):
    class Backwards(frozenset):
        """A set's order follows the process's hash seed, so ranks may disagree on it."""

        def __iter__(self):
            return iter(sorted(super().__iter__(), reverse=True))

    datasets, objects = ["got10k", "lasot"], ["cat-10__0", "dog-2__0"]
    plans = [loader.Loader(index, small, samples=20, datasets=kind(datasets)).plan() for kind in (list, Backwards)]
    passes = [loader.Loader(index, loader.recipes.siam_rcnn_eval(kind(objects))).plan() for kind in (list, Backwards)]
    assert plans[0].equals(plans[1])
    assert passes[0].equals(passes[1])


def test_resuming_refuses_changed_tables_but_not_a_move_or_a_rebuild(tmp_path, small):
    root = write_lasot(tmp_path / "a", {"cat-1": 2})
    state = loader.Loader(indexer.build(tmp_path / "index", root), small).state_dict()
    root = root.rename(tmp_path / "b")
    loader.Loader(indexer.build(tmp_path / "index", root), small).load_state_dict(state)
    write_text(root / "cat/cat-1/groundtruth.txt", "1,1,9,9\n2,2,9,9\n")
    with pytest.raises(indexer.FramedexError, match="tables have been rebuilt"):
        loader.Loader(indexer.build(tmp_path / "index", root), small).load_state_dict(state)


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_a_stock_data_loader_gives_the_same_samples(index, small, start):
    samples, batches = loader.Samples(index, small, samples=8), loader.Loader(index, small, samples=8)
    workers = {"num_workers": 1, "multiprocessing_context": start, "persistent_workers": True} if start else {}
    stock = DataLoader(samples, batch_size=4, collate_fn=samples.collate, **workers)
    for epoch in range(2):
        samples.set_epoch(epoch)
        assert_same(by_sample(samples.to_device(batch, "cpu") for batch in stock), by_sample(batches))
