"""A running loader takes up a newer generation between two epochs."""

import copy
import json
import shutil

import numpy as np
import polars as pl
import pytest

import indexer
import loader
from framedex.replaying import restored
from indexer import FramedexError
from tests.datasets import write_lasot
from tests.loading.refreshing_ranks import drawn, make, only
from tests.torchrun import run_two_ranks

NAMES = ["cat-1", "cat-2", "dog-1"]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("refresh")
    indexer.build(folder / "index", write_lasot(folder / "lasot", dict.fromkeys(NAMES, 20)), workers=1)
    return only(folder / "index", "cat-1")


@pytest.fixture
def index(first, tmp_path):
    """It is on generation 2."""
    return indexer.open(shutil.copytree(first.path, tmp_path / "index", symlinks=True))


def test_new_weights_count_only_after_a_refresh(index):
    batches = make(index)
    sampler = batches.sampler
    only(index.path, "dog-1")
    assert (drawn(batches), batches.state_dict()["generation"]) == (["cat-1"], 2)
    batches.refresh()
    assert (drawn(batches), batches.state_dict()["generation"]) == (["dog-1"], 3)
    assert (batches.epoch, batches.counters.samples) == (2, 8)
    batches.refresh(generation=2)
    sampler.set_epoch(7)
    assert (batches.epoch, drawn(batches)) == (7, ["cat-1"])


def test_new_neighbours_are_taken_up(index):
    items = index.boxes.filter(frame=0).select("dataset", "sequence", "track", "frame").collect()

    def mine(*places):
        embeddings = np.array([[np.cos(place), np.sin(place)] for place in places])
        return indexer.mine(index, items=items, embeddings=embeddings, workers=1)

    def negatives():
        plan = batches.plan().pivot("role", index="sample", values="sequence")
        return set(plan.filter(reference="cat-1")["target"])

    batches = loader.Loader(mine(0, 0.1, 2), loader.recipes.ostrack(negatives=1, nearest_tracks=1), samples=30)
    mine(0, 2, 0.1)
    assert negatives() == {"cat-2"}
    batches.refresh()
    assert negatives() == {"dog-1"}


def test_an_epoch_under_way_or_just_resumed_is_not_changed(index):
    batches = make(index)
    only(index.path, "dog-1")
    for step, batch in enumerate(batches):
        assert batch["target_sequence"] == [["cat-1"]]
        if step < 3:
            state = batches.state_dict()
            with pytest.raises(FramedexError, match="middle of epoch 0"):
                batches.refresh()
    batches.load_state_dict(state)
    with pytest.raises(FramedexError, match="middle of epoch 0"):
        batches.refresh()


@pytest.mark.parametrize(("steps", "epoch"), [(1, 0), (2, 1)], ids=["a peek", "left early"])
def test_after_a_loop_that_was_left_it_goes_where_the_next_would_begin(index, steps, epoch):
    batches = make(index)
    for step, _ in enumerate(batches, 1):
        if step == steps:
            break
    only(index.path, "dog-1")
    batches.refresh()
    assert [batches.state_dict()[key] for key in ("epoch", "position")] == [epoch, 0]
    assert drawn(batches) == ["dog-1"]


def test_a_loop_that_was_given_up_keeps_its_generation(index):
    batches = make(index)
    loop = iter(batches)
    next(loop), next(loop)
    only(index.path, "dog-1")
    batches.set_epoch(1)
    batches.refresh()
    assert (drawn(loop), drawn(batches), batches.epoch) == (["cat-1"], ["dog-1"], 2)


def test_a_state_names_the_generation_that_resumes_and_replays_it(index):
    state = make(index).state_dict()
    newest = only(index.path, "dog-1")
    with pytest.raises(FramedexError, match=r"indexer.open\(path, generation=2\)"):
        make(newest).load_state_dict(state)
    resumed = make(indexer.open(index.path, generation=state["generation"]))
    resumed.load_state_dict(state)
    assert drawn(resumed) == ["cat-1"]
    replayed, notes = restored(newest, state)
    assert set(replayed.plan()["sequence"]) == {"cat-1"}
    assert "generation 2" in notes[0]
    shutil.rmtree(index.generation)
    with pytest.raises(FramedexError, match=r"no generation 2\. It was pruned"):
        indexer.open(index.path, generation=2)
    with pytest.raises(FramedexError, match="`weights` gives other values"):
        restored(newest, state)


def test_a_state_saved_on_a_plain_copy_resumes_before_and_after_that_changes(index, tmp_path):
    state = make(indexer.copy(index, path := tmp_path / "copy")).state_dict()
    for later in NAMES[1:]:
        resumed = make(indexer.open(path, generation=state["generation"]))
        resumed.load_state_dict(state)
        assert drawn(resumed) == ["cat-1"]
        only(path, later)


def test_a_state_replays_a_filter_on_a_column_that_was_replaced_since(index):
    state = loader.Loader(index, loader.recipes.ostrack(), samples=4, where=pl.col("wanted")).state_dict()
    replayed, _ = restored(only(index.path, "dog-1"), state)
    assert set(replayed.plan()["sequence"]) == {"cat-1"}


def test_a_refresh_that_fails_leaves_the_loader_as_it_was(index, tmp_path):
    batches = make(index)
    only(index.path, "none of them")
    with pytest.raises(FramedexError, match="3 removed: `weights` is 0"):
        batches.refresh()
    indexer.build(index.path, f"more=lasot:{write_lasot(tmp_path / 'more', {'fox-1': 20})}", workers=1)
    indexer.add_columns(index, indexer.open(index.path).sequences.select("dataset", "sequence", wanted=1).collect())
    with pytest.raises(FramedexError, match="only neighbours and columns, but datasets was"):
        batches.refresh()
    assert drawn(batches) == ["cat-1"]
    with pytest.raises(FramedexError, match="copied loader"):
        copy.deepcopy(batches).refresh()


def test_ranks_that_cannot_talk_must_be_given_the_generation(index):
    batches = make(index, rank=1, world_size=2)
    only(index.path, "dog-1")
    with pytest.raises(ValueError, match="the same generation="):
        batches.refresh()
    batches.refresh(generation=3)
    assert drawn(batches) == ["dog-1"]


def test_two_ranks_change_together_or_not_at_all(index, tmp_path):
    run_two_ranks(tmp_path, "tests.loading.refreshing_ranks", str(tmp_path))
    assert indexer.open(index.path).generation.name == "000004"
    for rank in range(2):
        before, after, refusal, generation = json.loads((tmp_path / f"{rank}.json").read_text())
        assert (before, after, generation) == (["cat-1"], ["cat-2"], 3)
        assert "middle of epoch 2" in refusal
