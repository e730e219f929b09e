"""A mistake in one's own arguments or parts is named, and never misread."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import indexer
import loader
from loader import parts, recipes


def pairs(**stages):
    return loader.Recipe("own", parts.AnyPair(), **{"place": [parts.WholeFrames()]} | stages)


@pytest.mark.parametrize("kind", [loader.Loader, loader.Samples])
@pytest.mark.parametrize("flag", ["keep_overlap", "fixed"])
def test_text_is_no_flag(index, kind, flag):
    with pytest.raises(TypeError, match=f"{flag} must be True or False"):
        kind(index, pairs(), samples=4, **{flag: "False"})


@pytest.mark.parametrize(
    "make",
    [
        lambda: pairs(training="no"),
        lambda: parts.Images(exact="no"),
        lambda: parts.Flip(50),
        lambda: parts.Flip(0.5, "frame"),
        lambda: parts.Warp(p_flip=9),
        lambda: parts.Tone(brightness=2),
    ],
)
def test_a_part_checks_its_arguments(make):
    with pytest.raises((TypeError, ValueError), match="must be"):
        make()


def test_a_paint_step_must_give_a_value_for_each_sample(index):
    with pytest.raises(ValueError, match="one odd for each sample"):
        list(loader.Loader(index, pairs(paint=[lambda _: {"odd": np.zeros(1)}]), samples=4, batch_size=2))


def test_a_colour_step_may_return_a_new_image(index):
    recipe = pairs(paint=[parts.Images(), parts.Recolour([lambda image, _: image * 0])])
    assert not loader.Loader(index, recipe, samples=1).sample(0)["target_images"].any()


def nth(frames, _, number):
    return [frames[0], frames[number]]


@pytest.mark.parametrize(
    "make",
    [
        lambda way: replace(pairs(), choose=parts.OwnFrames(partial(nth, number=-way))),
        lambda way: replace(recipes.atom(min_frames=1), **({"choose": parts.AnyPair()} if way else {})),
        lambda way: parts.cropped("own", parts.AnyPair()).labelled(parts.GaussianLabels(label_sigma=0.1 + way)),
    ],
)
def test_a_state_notices_a_changed_part(index, make):
    state = loader.Loader(index, make(0), samples=4, datasets="lasot").state_dict()
    loader.Loader(index, make(0), samples=4, datasets="lasot").load_state_dict(state)
    with pytest.raises(indexer.FramedexError, match=r"(choose|device) was"):
        loader.Loader(index, make(1), samples=4, datasets="lasot").load_state_dict(state)
