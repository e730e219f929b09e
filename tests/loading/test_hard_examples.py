import numpy as np
import polars as pl
import pytest
import torch
from torch.utils.data import DataLoader

import indexer
import loader
from loader import recipes
from tests.batches import assert_same, by_sample
from tests.datasets import RED, write_davis, write_lasot, write_text

CATS = [f"cat-{number}" for number in range(1, 13)]
OBJECTS = {1: (2, 2, 12, 12), 2: (30, 20, 12, 12)}
TRACK = ["dataset", "sequence", "track"]


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hard")
    lasot = write_lasot(folder / "lasot", dict.fromkeys(CATS, 20), test=["cat-2"])
    return lasot, write_davis(folder / "davis", {"a": [OBJECTS] * 20, "b": [OBJECTS] * 20})


@pytest.fixture(scope="module")
def mined(roots, tmp_path_factory):
    """Tracks lie on a line, 100 apart, and a track's frames run along a second axis."""
    folder = tmp_path_factory.mktemp("mined")
    index = indexer.build(folder / "index", roots)
    place = pl.struct(TRACK).rle_id().cast(pl.Float32) * 100
    rows = index.boxes.select(*TRACK, "frame", embedding=pl.concat_list(place, pl.col("frame").cast(pl.Float32)))
    rows.collect().write_parquet(folder / "embeddings.parquet")
    return indexer.mine(index, embeddings=folder / "embeddings.parquet", per_track="all")


@pytest.fixture(scope="module")
def with_features(roots, tmp_path_factory):
    return indexer.mine(indexer.build(tmp_path_factory.mktemp("features") / "index", roots), per_track=4, features=True)


def hard(**options):
    return recipes.siam_rcnn(short_edge=48, hard_examples=True, hard_crop_size=8, **options)


def examples(index, recipe, samples=26, **options):
    """Per sample: the reference's row of the plan, and the rows of `items` for its negatives and positives."""
    batches = loader.Loader(index, recipe, batch_size=samples // 2, samples=samples, **options)
    items = index.table("items").collect()
    references = batches.plan().filter(role="reference").iter_rows(named=True)
    for reference, sample in zip(references, by_sample(batches).values(), strict=True):
        found = (sample[f"hard_{kind}_items"][sample[f"hard_{kind}_valid"]] for kind in ("negative", "positive"))
        yield reference, *(items[numbers.tolist()] for numbers in found)


def test_negatives_are_other_tracks_once_each_and_positives_the_own(mined):
    for reference, negatives, positives in examples(mined, hard(hard_positives=7)):
        own = tuple(reference[key] for key in TRACK)
        tracks = negatives.select(TRACK).rows()
        assert len(tracks) == len(set(tracks) - {own}) == 14  # All 16 but the own and the test video.
        assert "cat-2" not in negatives["sequence"]
        assert (set(positives.select(TRACK).rows()), positives["frame"].n_unique()) == ({own}, 7)
        assert (negatives["frame"] - reference["frame"]).abs().max() <= 2


def test_negatives_are_a_uniform_choice_among_the_nearest_allowed_tracks(mined):
    recipe = hard(hard_negatives=1, hard_positives=0, nearest_tracks=4)
    drawn = examples(mined, recipe, 1100, datasets="lasot")
    counts = pl.concat(negatives for reference, negatives, _ in drawn if reference["sequence"] == "cat-1")["sequence"]
    assert set(counts) == {"cat-3", "cat-4", "cat-5", "cat-6"}
    assert counts.value_counts()["count"].min() > 12


def test_hard_examples_obey_where(mined):
    for _, negatives, positives in examples(mined, hard(), where=(pl.col("frame") % 9 == 0) & (pl.col("track") != 2)):
        assert (len(negatives), len(positives)) == (12, 3)
        assert set(pl.concat([negatives, positives])["frame"]) <= {0, 9, 18}


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({"exclude_own_video": True}, {"davis": 13, "lasot": 14}),
        ({"exclude_own_dataset": True}, {"davis": 11, "lasot": 4}),
        ({"exclude_own_dataset": ["davis"]}, {"davis": 11, "lasot": 14}),
    ],
)
def test_the_own_video_or_dataset_can_be_left_out(mined, options, counts):
    found = {(reference["dataset"], len(negatives)) for reference, negatives, _ in examples(mined, hard(**options))}
    assert found == set(counts.items())


def test_without_features_the_examples_are_crops(mined):
    batch = loader.Loader(mined, hard(), datasets="lasot").sample(0)
    images, valid = batch["hard_negative_images"][0], batch["hard_negative_valid"][0]
    assert (images.shape, batch["hard_positive_images"].shape[1]) == ((100, 3, 8, 8), 30)
    assert (images[valid][..., 1:-1, 1:-1].movedim(1, 3) - torch.tensor(RED)).abs().max() < 15
    assert (images[valid][:, 0] > images[valid][:, 2]).all()  # The outermost pixels blend with the background.
    assert not images[~valid].any()


def test_features_come_with_their_boxes_and_are_repeatable(with_features):
    samples = loader.Samples(with_features, hard(), samples=4)
    stock = by_sample(samples.to_device(each) for each in DataLoader(samples, batch_size=2, collate_fn=samples.collate))
    (batch,) = loader.Loader(with_features, hard(), batch_size=4, samples=4)
    assert_same(by_sample([batch]), stock)

    stored = np.load(with_features.generation / "mining/features.npy")
    assert batch["hard_negative_features"].shape == (4, 100, *stored.shape[1:])
    assert np.array_equal(batch["hard_negative_features"][1, :14], stored[batch["hard_negative_items"][1, :14]])
    assert not batch["hard_negative_features"][:, 14:].any()
    original = loader.compat.siam_rcnn(batch)[0]
    boxes, jittered = original["hard_positive_gt_boxes"][:, None], original["hard_positive_jitter_boxes"]
    shared = (boxes[..., 2:].minimum(jittered[..., 2:]) - boxes[..., :2].maximum(jittered[..., :2])).prod(-1)
    areas = sum((each[..., 2:] - each[..., :2]).prod(-1) for each in (boxes, jittered))
    assert original["hard_positive_ious"].shape == (4, 3)
    torch.testing.assert_close(original["hard_positive_ious"], shared / (areas - shared))


@pytest.mark.parametrize("make", [recipes.dimp, recipes.ostrack, recipes.kys, recipes.tamos])
def test_crop_recipes_replace_a_share_of_targets(mined, make):
    recipe = make(negatives=0.3, targets=3, reference_size=16, target_size=16, feature_size=4)
    batches = loader.Loader(mined, recipe, batch_size=400, samples=400)
    plan, (batch,) = batches.plan(), batches
    first = plan.filter(role="reference", slot=0).select("sample", own=pl.struct(TRACK))
    targets = plan.filter(role="target").join(first, on="sample", maintain_order="left")
    is_own = targets.select(pl.struct(TRACK) == pl.col("own")).to_series().to_numpy()
    is_positive = batch["is_positive"][targets["sample"].to_list(), targets["slot"].to_list()].numpy()
    assert (~is_positive).mean() == pytest.approx(0.3, abs=0.04)
    assert not (is_own & ~is_positive).any()
    assert make is recipes.tamos or is_own[is_positive].all()  # There, a target may follow another object.
    assert "cat-2" not in plan["sequence"]
    assert not batch["target_maps"][~batch["is_positive"]].any()


def test_a_missing_or_stale_mining_says_what_to_run(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 2, "cat-2": 2, "cat-3": 2}, test=["cat-3"])
    with pytest.raises(indexer.FramedexError, match=r"not been mined.*framedex mine"):
        loader.Loader(indexer.build(tmp_path / "index", root), hard())
    index = indexer.mine(tmp_path / "index", splits="train")
    with pytest.raises(indexer.FramedexError, match=r"No mined item of lasot.*framedex mine"):
        loader.Loader(index, hard(), split="test")
    write_text(root / "cat/cat-1/groundtruth.txt", "1,1,9,9\n2,2,9,9\n")
    with pytest.raises(indexer.FramedexError, match=r"stale.*framedex mine"):
        loader.Loader(indexer.build(tmp_path / "index", root), hard())


def test_resuming_refuses_another_mining(roots, tmp_path):
    index = indexer.mine(indexer.build(tmp_path / "index", roots), per_track=2)
    state = loader.Loader(index, hard()).state_dict()
    with pytest.raises(indexer.FramedexError, match="mined again"):
        loader.Loader(indexer.mine(index, per_track=3), hard()).load_state_dict(state)
