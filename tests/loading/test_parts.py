import numpy as np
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
    with pytest.raises(indexer.FramedexError, match=r"(frames|crop) was"):
        loader.Loader(index, own(**change), samples=4).load_state_dict(state)


def left_half(record):
    height, width = np.moveaxis(record.sizes, -1, 0)
    return parts.Windows.showing(np.stack([0 * width, 0 * height, width / 2, height], axis=-1), (48, 32))


def test_an_own_window_moves_pixels_and_boxes_alike(index):
    whole, half = (
        loader.Loader(index, loader.Recipe("own", parts.AnyPair(), place=[place]), samples=4).sample(1)
        for place in (parts.WholeFrames(), left_half)
    )
    assert half["target_images"].equal(whole["target_images"][..., :32])
    assert half["target_boxes"].equal(whole["target_boxes"])


def test_windows_give_back_their_regions_and_move_boxes():
    regions = np.array([[[10.0, 20, 50, 40]]])
    windows = parts.Windows.showing(regions, (10, 20))
    assert windows.mirrored(True).regions() == pytest.approx(regions)
    assert windows.mirrored(True).shifted((1, 2)).move(np.array([[[10, 20, 30, 30]]])).tolist() == [[[11, 2, 21, 7]]]
    assert windows.turned(np.array([[90]])).move(regions) == pytest.approx(np.array([[[5, -5, 15, 15]]]))


def test_own_colour_paint_and_device_steps(index):
    def darken(image, draws):
        image //= 2

    def copy(record):
        return {"copy_images": record.batch["target_images"].copy(), "_hidden": np.arange(len(record))}

    def load(*paint, **more):
        recipe = loader.Recipe("own", parts.AnyPair(), place=[parts.WholeFrames()], paint=paint, **more)
        return loader.Loader(index, recipe, samples=4)

    normalize, painting = (
        parts.Normalize((0, 0, 0), (1, 1, 1)),
        [parts.Images(), copy, parts.Recolour([darken], ["target"])],
    )
    device = [normalize, lambda batch: {"seen": batch["_hidden"] + 1}]
    batches = load(*painting, device=device, kinds={"copy_images": "images"})
    plain, batch = load(parts.Images()).sample(0), batches.sample(0)
    for key, pixels in {
        "reference_images": plain["reference_images"],
        "copy_images": plain["target_images"],
        "target_images": plain["target_images"] // 2,
    }.items():
        torch.testing.assert_close(batch[key], pixels / 255)
    assert (batch["seen"].tolist(), "_hidden" in batch) == ([1], False)
    assert "copy_image 0" in batches.preview(1).info["description"]


def test_a_preview_undoes_an_own_mean_and_deviation(index):
    sheets = [
        loader.Loader(index, own(normalize=normalize), samples=1).preview()
        for normalize in (False, ((0.1, 0.9, 0.5), (0.05, 1, 0.3)))
    ]
    assert sheets[0].tobytes() == sheets[1].tobytes()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"place": [lambda record: record.boxes]}, "must return Windows, not ndarray"),
        ({"place": [parts.WholeFrames]}, "place must be a list of functions or of parts"),
        ({"place": [parts.WholeFrames()], "device": [lambda batch: None]}, "must return a dict"),
        ({}, "needs a step that makes windows"),
        ({"place": [parts.Flip()]}, "needs a step that makes windows"),
    ],
)
def test_a_wrong_step_is_named(index, steps, message):
    with pytest.raises(TypeError, match=message):
        loader.Loader(index, loader.Recipe("own", parts.AnyPair(), **steps), samples=1).sample(0)


def test_resuming_notices_a_changed_part(index):
    def make(probability):
        recipe = loader.Recipe("own", parts.AnyPair(), place=[left_half, parts.Flip(probability)])
        return loader.Loader(index, recipe, samples=4)

    make(0.5).load_state_dict(make(0.5).state_dict())
    with pytest.raises(indexer.FramedexError, match="place was"):
        make(0.4).load_state_dict(make(0.5).state_dict())
