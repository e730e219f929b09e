"""`Recipe.augmented`, over every recipe."""

import numpy as np
import pytest
import torch

import indexer
import loader
from indexer import FramedexError
from loader import parts, recipes
from tests.batches import assert_same, by_sample, red_box
from tests.datasets import write_davis
from tests.loading.test_every_recipe import EVERY

AFFINE = parts.RandomAffine(rotation=20, zoom=0.2, shift=0.1)
REFUSING = {
    "keeptrack": "stored candidates",
    "cityscapes_motion": "depth",
    "co3d": "cameras",
    "siam_rcnn_eval": "evaluation",
    "detection_eval": "evaluation",
}


def samples(index, recipe, datasets=None, count=2, batch_size=2):
    found = by_sample(loader.Loader(index, recipe, samples=count, batch_size=batch_size, datasets=datasets, workers=0))
    return {
        at: {key: value.nan_to_num() if torch.is_tensor(value) else value for key, value in sample.items()}
        for at, sample in found.items()
    }


def pop_images(found, recipe):
    keys = [key for key in found[0] if recipe.kinds.get(key) == "images" and not key.startswith("hard_")]
    return [sample.pop(key) for sample in found.values() for key in keys]


@pytest.fixture(scope="module")
def square(tmp_path_factory):
    folder = tmp_path_factory.mktemp("square")
    root = write_davis(folder / "davis", {"a": [{1: (60 + at, 40, 30, 24)} for at in range(24)]}, size=(160, 120))
    return indexer.build(folder / "index", root, workers=1)


@pytest.mark.parametrize("name", EVERY)
def test_colours_change_every_image_and_nothing_else(everything, name):
    recipe, names = EVERY[name]
    augmented = recipe.augmented(parts.Jitter(1), parts.Blur(1, (1, 2)))
    plain, changed = (samples(everything, each, names) for each in (recipe, augmented))
    before, after = pop_images(plain, recipe), pop_images(changed, recipe)
    assert before
    assert not any(map(torch.equal, before, after))
    assert_same(plain, changed)


@pytest.mark.parametrize("name", EVERY)
def test_an_affine_map_moves_images_and_boxes_or_is_refused(everything, name):
    recipe, names = EVERY[name]
    if name in REFUSING:
        with pytest.raises(ValueError, match=f"move the images of {name}, but not its .*{REFUSING[name]}"):
            recipe.augmented(AFFINE)
        return
    plain, moved = (samples(everything, each, names) for each in (recipe, recipe.augmented(AFFINE)))
    assert_same(moved, samples(everything, recipe.augmented(AFFINE), names, batch_size=1))
    if "target_boxes" in plain[0]:
        assert not all(plain[at]["target_boxes"].equal(moved[at]["target_boxes"]) for at in plain)
    assert not all(map(torch.equal, pop_images(plain, recipe), pop_images(moved, recipe)))


@pytest.mark.parametrize(
    "recipe",
    [
        recipes.lwl(reference_size=96, target_size=96, rotation=0, p_grey=0, normalize=False),
        recipes.clips(frames=2, masks=True, size=128, normalize=False),
        recipes.detection(short_edge=96, masks=True),
        loader.Recipe(
            "own", parts.AnyPair(), place=[parts.WholeFrames()], paint=[parts.Images(masks=True), parts.Boxes()]
        ),
    ],
    ids=lambda recipe: recipe.name,
)
def test_boxes_and_masks_stay_on_the_object(square, recipe):
    affine = parts.RandomAffine(rotation=10, zoom=0.2, shift=0.05, per="window")
    checked = 0
    for sample in samples(square, recipe.augmented(affine, parts.Flip()), count=8).values():
        image, box = sample["target_images"][0].int(), sample["target_boxes"][0].flatten()
        mask, is_red = sample["target_masks"][0].squeeze(0).bool(), image[0] > image[2] + 20
        assert (mask ^ is_red).sum() <= 0.2 * mask.sum()
        if (box[:2] > 0).all() and (box[2:] < torch.tensor(mask.shape[::-1])).all():
            np.testing.assert_allclose(
                red_box(image[:1].expand(3, -1, -1) * torch.tensor([1, 0, 0])[:, None, None]), box, atol=2
            )
            checked += 1
    assert checked >= 3


def test_labels_follow_and_no_object_is_moved_out_of_view(square):
    recipe = recipes.lorat(p_jitter=0, three_augment=False, normalize=False).augmented(parts.RandomAffine(shift=0.5))
    for sample in samples(square, recipe, count=24).values():
        rows, columns = sample["target_cells"][0].nonzero().T
        cells = 14 * torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        assert (cells[:2] <= torch.tensor(red_box(sample["target_images"][0]))[:2] + 1).all()
        np.testing.assert_allclose(cells, sample["target_boxes"][0], atol=14.01)


def test_an_added_step_has_draws_of_its_own(square):
    """With the same draws, a second flip would always undo the first."""
    recipe = recipes.clips(frames=1, size=(120, 160), p_flip=0)
    plain, flipped = (
        samples(square, each, count=16) for each in (recipe, recipe.augmented(parts.Flip(), parts.Flip()))
    )
    assert 2 < sum(plain[at]["target_images"].equal(flipped[at]["target_images"]) for at in plain) < 14


def test_padding_stays_black(square):
    recipe = recipes.clips(frames=1, size=64, normalize=False).augmented(parts.Jitter(1), parts.Blur(1))
    for sample in samples(square, recipe, count=8).values():
        assert sample["target_padding"].any()
        assert not (sample["target_images"] * sample["target_padding"][:, None]).any()


@pytest.mark.parametrize(
    ("saved", "other"), [(parts.Jitter(), parts.Jitter(hue=9)), (AFFINE, parts.RandomAffine(zoom=1))]
)
def test_a_saved_state_notices(square, saved, other):
    def made(*steps):
        return loader.Loader(square, recipes.ostrack().augmented(*steps), samples=4)

    state = made(saved).state_dict()
    made(saved).load_state_dict(state)
    for steps in ([], [other]):
        with pytest.raises(FramedexError, match="same samples"):
            made(*steps).load_state_dict(state)


@pytest.mark.parametrize("step", [parts.Jitter, print, [parts.Blur()], parts.RandomAffine()])
def test_what_is_no_augmentation_is_refused(step):
    with pytest.raises((TypeError, ValueError), match=r"RandomAffine\(rotation=10"):
        recipes.ostrack().augmented(step)


def test_own_boxes_that_might_not_follow_are_named():
    recipe = loader.Recipe("own", parts.AnyPair(), place=[parts.WholeFrames()], kinds={"faces": "boxes"})
    with pytest.raises(ValueError, match="but not its faces"):
        recipe.augmented(AFFINE)


def test_a_step_of_your_own_can_refuse_moves():
    class Depth:
        unmoved = "depth"

        def __call__(self, record):
            return {"depth": np.zeros(len(record))}

    recipe = loader.Recipe("own", parts.AnyPair(), place=[parts.WholeFrames()], paint=[parts.Images(), Depth()])
    with pytest.raises(ValueError, match="but not its depth"):
        recipe.augmented(AFFINE)
