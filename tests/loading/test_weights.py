"""`Loader(weights=)`."""

import json

import polars as pl
import pytest

import indexer
import loader
from framedex.replaying import restored
from indexer import FramedexError
from loader import recipes
from tests.batches import assert_same
from tests.cityscapes.copies import write_cityscapes
from tests.datasets import write_davis, write_image, write_lasot, write_text
from tests.loading.test_every_recipe import CO3D
from tests.readers.test_candidates import entry

LOSS, TRACK = pl.col("loss"), ["dataset", "sequence", "track"]
ONE, TWO, THREE = (2, 2, 14, 14), (30, 20, 14, 14), (4, 30, 14, 14)
LOSSES = pl.DataFrame(
    [
        ("davis", "a", 1, 6.0),
        ("davis", "a", 2, 1.0),
        ("davis", "a", 3, 0.0),
        ("davis", "b", 1, 0.5),
        ("davis", "c", 1, 0.0),
        ("lasot", "cat-1", 0, 100.0),
        ("lasot", "cat-2", 0, 700.0),
        ("lasot", "dog-1", 0, 200.0),
    ],
    [*TRACK, "loss"],
    orient="row",
)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """`dog-2` is held out and `dog-3` is too short for most recipes. Neither has a loss."""
    folder = tmp_path_factory.mktemp("weights")
    lasot = write_lasot(folder / "lasot", {"cat-1": 22, "cat-2": 22, "dog-1": 22, "dog-2": 2, "dog-3": 2}, ["dog-2"])
    a = [{1: ONE, 2: TWO, 3: THREE}] * 14 + [{2: TWO, 3: THREE}] * 8
    davis = write_davis(folder / "davis", {"a": a, "b": [{1: TWO}] * 22, "c": [{1: THREE}] * 22})
    found = write_text(folder / "found.json", json.dumps({name: entry(" HHHK HGJ") for name in ("cat-1", "cat-2")}))
    return indexer.build(folder / "index", [lasot, davis, f"lasot=candidates:{found}"], workers=1)


@pytest.fixture(scope="module")
def index(built):
    return indexer.add_columns(built, LOSSES)


def made(index, recipe=None, samples=8, **settings):
    recipe = recipe or recipes.ostrack(reference_size=16, target_size=16)
    return loader.Loader(index, recipe, samples=samples, workers=0, **settings)


def shares(batches, keys):
    firsts = batches.plan().unique("sample", keep="first")
    return firsts.group_by(keys).agg(share=pl.len() / len(firsts))


def assert_multiplied(index, recipe, factors, **settings):
    """Within each dataset, the shares are those without weights, times the `factors`."""
    keys, settings = factors.columns[:-1], settings | {"samples": 20_000, "exclude": "dog-3"}
    plain, drawn = (shares(made(index, recipe, weights=weights, **settings), keys) for weights in (None, LOSS))
    scaled = pl.col("share") * LOSS
    expected = plain.join(factors, keys).with_columns(
        share=(scaled / scaled.sum() * pl.col("share").sum()).over("dataset")
    )
    both = expected.join(drawn, keys, "full").fill_null(0)
    assert (both["share"] - both["share_right"]).abs().sum() / 2 < 0.02
    assert both.filter(loss=0)["share_right"].sum() == 0


@pytest.mark.parametrize("datasets", [None, {"lasot": 1, "davis": 3}], ids=["together", "with shares"])
@pytest.mark.parametrize("name", ["ostrack", "kys", "siam_rcnn", "lorat"])
def test_a_tracks_chance_is_multiplied_and_its_dataset_keeps_its_share(index, name, datasets):
    recipe = getattr(recipes, name)(**{"kys": {"targets": 4}}.get(name, {}))
    assert_multiplied(index, recipe, LOSSES, datasets=datasets)


def test_candidates_are_drawn_by_their_tracks_weight(index):
    assert_multiplied(index, recipes.keeptrack(frame_states=None, subseq_states=None), LOSSES, datasets="lasot")


@pytest.mark.parametrize("recipe", [recipes.tamos(), recipes.clips(frames=2)], ids=repr)
def test_a_sequence_weighs_the_mean_of_its_tracks(index, recipe):
    means = LOSSES.group_by("dataset", "sequence").agg(LOSS.mean())
    assert_multiplied(index, recipe, means, datasets={"lasot": 1, "davis": 2})


@pytest.mark.parametrize("recipe", [recipes.detection(), recipes.moco_v1(), recipes.motip(frames=1)], ids=repr)
def test_a_frame_weighs_the_mean_of_the_objects_that_it_shows(index, recipe):
    means = index.boxes.filter("present").select(*TRACK, "frame").collect().join(LOSSES, TRACK)
    means = means.group_by("dataset", "sequence", "frame").agg(LOSS.mean())
    assert_multiplied(index, recipe, means, datasets={"lasot": 1, "davis": 2})


def test_a_track_of_weight_0_is_left_out_of_the_objects_as_by_where(index):
    (batch,) = made(index, recipes.clips(frames=2, size=16), 16, batch_size=16, datasets="davis", weights=LOSS)
    assert set(batch["object_ids"].flatten().tolist()) - {-1} == {1, 2}


def test_a_pass_has_each_item_as_often_as_its_weight_says(index):
    batches = made(index, recipes.siam_rcnn(), None, datasets="lasot", weights=LOSS.fill_null(0))
    for epoch in range(8):  # Four sequences make a pass, of which cat-2 is due 2.8.
        assert len(batches.plan(epoch=epoch).filter(role="target", sequence="cat-2")) in (2, 3)


@pytest.mark.parametrize("recipe", [recipes.ostrack(), recipes.siam_rcnn(), recipes.detection()], ids=repr)
def test_a_sample_follows_from_its_number_alone(index, recipe):
    whole, few = (made(index, recipe, count, weights=LOSS.fill_null(1)).plan() for count in (300, 7))
    assert whole.head(len(few)).equals(few)


def test_samples_gives_what_the_loader_gives(index):
    recipe, settings = recipes.ostrack(reference_size=16, target_size=16), {"samples": 8, "weights": LOSS}
    samples = loader.Samples(index, recipe, **settings)
    (batch,) = made(index, recipe, batch_size=8, **settings)
    assert_same(samples.to_device(samples.collate([samples[n] for n in range(8)])), batch)


@pytest.mark.parametrize("choice", [{"exclude": ["dog-3"]}, {"where": pl.col("num_frames") > 2}], ids=min)
def test_balancing_counts_only_the_chosen_tracks(index, choice):
    batches = made(index, samples=8000, datasets="lasot", weights=1 / pl.len().over("category"), **choice)
    assert shares(batches, ["sequence"]).filter(sequence="dog-1")["share"].item() == pytest.approx(0.5, abs=0.02)


def test_images_without_tracks_are_weighed_by_their_sequences_columns(tmp_path):
    for name in ("n01/a", "n01/b", "n01/c", "n02/d"):
        write_image(tmp_path / f"data/train/{name}.JPEG")
    index = indexer.build(tmp_path / "index", f"imagenet:{tmp_path / 'data'}", workers=1)
    plan = made(index, recipes.imagenet_train(), 400, weights=1 / pl.len().over("category")).plan()
    assert plan["path"].str.contains("n02").sum() == 200
    with pytest.raises(FramedexError, match="the 4 sequences without tracks that could be drawn have 4 null"):
        made(index, recipes.imagenet_train(), weights=pl.col("num_boxes"))
    with pytest.raises(FramedexError, match="4 removed: `weights` is 0"):
        made(index, recipes.imagenet_train(), weights=pl.lit(0))


def test_snippets_take_weights_and_a_recipe_of_one_pass_refuses_them(tmp_path):
    index = indexer.build(tmp_path / "index", [write_cityscapes(tmp_path / "city", [19, 50]), CO3D], workers=1)
    last = pl.col("sequence") == pl.col("sequence").max()
    assert made(index, recipes.cityscapes_motion(), weights=last).plan()["sequence"].n_unique() == 1
    with pytest.raises(ValueError, match="co3d does not draw by weight"):
        made(index, recipes.co3d(shuffle=True), split="all", weights=pl.lit(1))
    with pytest.raises(ValueError, match="gives each item once"):
        made(index, recipes.imagenet_eval(), weights=pl.lit(1))


@pytest.mark.parametrize(
    "recipe", [recipes.ostrack(), recipes.siam_rcnn(), recipes.tamos(), recipes.detection()], ids=repr
)
def test_faulty_weights_and_an_empty_choice_are_counted(index, recipe):
    faulty = LOSS.replace({100.0: None, 200.0: float("nan"), 700.0: -1.0, 6.0: float("inf")})
    with pytest.raises(FramedexError, match="have 2 null or NaN and 1 negative and 1 infinite, as in a of davis"):
        made(index, recipe, weights=faulty, exclude="dog-3", datasets=["davis", "lasot"])
    with pytest.raises(FramedexError, match=r"(?s)davis has no .*[1-9]\d* removed: `weights` is 0"):
        made(index, recipe, weights=LOSS.fill_null(0) > 50)


def test_a_null_is_a_fault_only_where_the_recipe_could_draw_it(index):
    made(index, weights=LOSS)
    with pytest.raises(FramedexError, match="1 null or NaN, as in dog-3 of lasot"):
        made(index, recipes.siam_rcnn(), weights=LOSS)


@pytest.mark.parametrize(
    ("weights", "error", "words"),
    [
        ({"lasot": 1}, TypeError, "datasets="),
        (pl.col("los"), FramedexError, "It can use: .*loss"),
        (pl.col("x1"), FramedexError, "weights failed"),
        (pl.col("category"), FramedexError, "must be a number"),
        (LOSS.head(2), FramedexError, "weights failed"),
        (pl.col("loss", "num_boxes"), FramedexError, "weights failed"),
    ],
)
def test_mistaken_weights_are_explained(index, weights, error, words):
    with pytest.raises(error, match=words):
        made(index, weights=weights)


def test_the_scale_of_the_weights_does_not_matter(index):
    for recipe in (recipes.siam_rcnn(), recipes.detection()):
        plain = made(index, recipe, 200, weights=LOSS.fill_null(1)).plan()
        for factor in (2.0**-1000, 2.0**1014):
            assert made(index, recipe, 200, weights=LOSS.fill_null(1) * factor).plan().equals(plain)


def test_a_state_notices_other_weights_but_no_other_column_and_replays(index):
    by_category = pl.col("category").replace_strict({"cat": 3.0}, default=1.0, return_dtype=pl.Float64)
    batches = made(index, weights=LOSS.sqrt().fill_null(strategy="max") * by_category / pl.len().over("category"))
    state = json.loads(json.dumps(batches.state_dict()))
    assert restored(index, state)[0].plan().equals(batches.plan())
    state = made(index, weights=LOSS).state_dict()
    more = indexer.add_columns(index, LOSSES.select(*TRACK, other=LOSS + 1))
    made(more, weights=pl.col("other") - 1).load_state_dict(state)
    for weights in (None, pl.col("other")):
        with pytest.raises(FramedexError, match="`weights` gives other values"):
            made(more, weights=weights).load_state_dict(state)
    older = made(index).state_dict()
    del older["settings"]["track_weights"], older["generation"]
    made(more).load_state_dict(older)
    with pytest.raises(FramedexError, match="`weights` gives other values"):
        made(more, weights=LOSS).load_state_dict(older)
    with pytest.raises(FramedexError, match="`weights` gives other values"):
        made(index, weights=LOSS > 0).load_state_dict(made(index, weights=LOSS < 700).state_dict())
