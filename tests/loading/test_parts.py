import polars as pl
import pytest
import torch

import indexer
import loader
from loader import parts
from tests.datasets import write_lasot


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    return indexer.build(folder / "index", write_lasot(folder / "lasot", {"cat-1": "..##.###.#", "dog-1": 2}))


def first_and_any(frames, random):
    return [frames[0], *random.choice(frames[1:], 2)]


def own(choose=first_and_any, min_visible=3, **options):
    return parts.cropped("own", parts.OwnFrames(choose, targets=2, min_visible=min_visible), **options)


def test_any_pair_chooses_as_siam_rcnn_does_and_is_cropped(index):
    batches = loader.Loader(index, parts.cropped("pairs", parts.AnyPair(), target_size=40), samples=20)
    assert batches.plan().equals(loader.Loader(index, loader.recipes.siam_rcnn(), samples=20).plan())
    assert batches.sample(0)["target_images"].shape == (1, 1, 3, 40, 40)


def test_an_own_choice_is_offered_the_visible_frames_that_pass_the_filter(index):
    plan = loader.Loader(index, own(), samples=100, where=pl.col("frame") != 6).plan()
    assert set(plan["sequence"]) == {"cat-1"}
    assert set(plan.filter(role="reference")["frame"]) == {2}
    assert set(plan.filter(role="target")["frame"]) == {3, 5, 7, 9}


def test_an_own_choice_replays_and_changes_with_the_epoch(index):
    batches = loader.Loader(index, own(), samples=16, batch_size=8)
    first = batches.plan()
    assert torch.equal(list(batches)[1]["target_images"][3], batches.sample(11, epoch=0)["target_images"][0])
    assert not batches.plan().equals(first)


@pytest.mark.parametrize("chosen", [[2, 3], [2, 3, 4], [2, 3, 3.5], [[2], [3], [5]], None])
def test_frames_that_were_not_offered_are_refused(index, chosen):
    with pytest.raises(ValueError, match=r"must return 3 of the frames.*cat-1"):
        loader.Loader(index, own(lambda frames, random: chosen), samples=1).plan()


def test_mistakes_show_when_the_recipe_or_the_loader_is_made(index):
    with pytest.raises(TypeError, match="OwnFrames"):
        parts.cropped("own", first_and_any)
    with pytest.raises(indexer.FramedexError, match="2 removed: fewer than 7 visible frames"):
        loader.Loader(index, own(min_visible=7), samples=1)


@pytest.mark.parametrize("change", [{"min_visible": 2}, {"crop": None}, {"choose": max}])
def test_resuming_notices_a_changed_recipe(index, change):
    state = loader.Loader(index, own(), samples=4).state_dict()
    loader.Loader(index, own(), samples=4).load_state_dict(state)
    with pytest.raises(indexer.FramedexError, match="options was"):
        loader.Loader(index, own(**change), samples=4).load_state_dict(state)
