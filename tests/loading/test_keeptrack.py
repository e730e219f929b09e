import json
import pickle

import numpy as np
import polars as pl
import pytest
import torch

import indexer
import loader
from indexer import FramedexError
from loader.compat.keeptrack import keeptrack_keys
from loader.recipes import keeptrack
from tests.datasets import BLUE, moving_boxes, write_got10k, write_lasot, write_text
from tests.readers.test_candidates import EXAMPLES, entry

PATTERNS = {"cat-1": " HHHK HGJ", "dog-1": " HHK J", "dog-2": " HH"}


@pytest.fixture(scope="module")
def attached(tmp_path_factory):
    """Frame 2 of dog-1 is missing from the disk, dog-2 is held out, and only `lasot` and `copy` have candidates."""
    folder = tmp_path_factory.mktemp("keeptrack")
    root = write_lasot(folder / "lasot", dict.fromkeys(PATTERNS, 10), test=["dog-2"])
    (root / "dog/dog-1/img/00000003.jpg").unlink()
    file = write_text(folder / "found.json", json.dumps({name: entry(marks) for name, marks in PATTERNS.items()}))
    got = write_got10k(folder / "got", {"GOT-10k_Train_000001": 3})
    sources = [got, root, f"copy=lasot:{root}", f"lasot=candidates:{file}", f"copy=candidates:{file}"]
    return indexer.build(folder / "index", sources, workers=1)


def shares(index, recipe, *columns, **options):
    """How often each reference is drawn, with the target's distance from it as `step`."""
    plan = loader.Loader(index, recipe, batch_size=1, samples=40_000, **options).plan()
    pairs = plan.filter(role="reference").with_columns(step=plan.filter(role="target")["frame"] - pl.col("frame"))
    counts = pairs.group_by(columns or ("sequence", "frame", "step")).len().rows()
    return pytest.approx({row[:-1]: row[-1] / len(pairs) for row in counts}, abs=0.008)


def test_modes_and_states_come_by_their_weights_and_rows_uniformly(attached):
    expected = {("cat-1", frame, 0): 0.05 for frame in (1, 2, 3, 6)} | {("dog-1", 1, 0): 0.05}
    expected |= dict.fromkeys([("cat-1", 4, 0), ("dog-1", 3, 0), ("cat-1", 8, 0), ("dog-1", 5, 0)], 0.0625)
    expected |= {("cat-1", frame, 1): weight / 2.4 for frame, weight in {1: 0.5, 2: 0.5, 3: 0.1, 6: 0.1}.items()}
    assert expected == shares(attached, keeptrack())


def test_states_without_weights_count_by_their_rows(attached):
    recipe = keeptrack(p_self_sup=1, frame_states=["G", "K"])
    assert dict.fromkeys([("cat-1", 4, 0), ("cat-1", 7, 0), ("dog-1", 3, 0)], 1 / 3) == shares(attached, recipe)


def test_the_choice_of_data_holds_for_both_frames(attached):
    pairs = keeptrack(p_self_sup=0, subseq_states=None)
    assert shares(attached, pairs, datasets="lasot", split="test") == {("dog-2", 1, 1): 1}
    assert shares(attached, pairs, where=pl.col("frame") != 3) == {("cat-1", 1, 1): 0.5, ("cat-1", 6, 1): 0.5}
    assert shares(attached, pairs, "dataset", datasets={"lasot": 3, "copy": 1}) == {("lasot",): 0.75, ("copy",): 0.25}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"datasets": "got10k"}, "no candidates in got10k"),
        ({"datasets": {"got10k": 1, "lasot": 1}}, "no candidates in got10k"),
        ({"datasets": "lasot", "split": "test"}, "K or J of lasot: all 4 are outside the split"),
        ({"where": pl.col("dataset") != "copy"}, "Every frame with candidates in copy"),
    ],
)
def test_an_empty_choice_fails_at_once(attached, options, words):
    with pytest.raises(FramedexError, match=words):
        loader.Loader(attached, keeptrack(), batch_size=1, samples=1, **options)


@pytest.mark.parametrize(
    "options", [{"frame_states": ["HH"]}, {"subseq_states": {"HH": 0}}, {"p_self_sup": 2}, {"max_candidates": 0}]
)
def test_wrong_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        keeptrack(**options)


def test_a_batch_holds_the_stored_candidates_and_crops_that_match_its_boxes(attached):
    (batch,) = loader.Loader(attached, keeptrack(size=112, brightness=0, normalize=False), batch_size=48, samples=48)
    assert batch["candidate_coords"].shape == (48, 2, 3, 2)
    assert set(batch["supervision"]) == {"self_sup", "partial_sup"}
    for row, (sequence, frames) in enumerate(zip(batch["sequence"], batch["frames"].tolist(), strict=True)):
        marks = [PATTERNS[sequence][frame] for frame in frames]
        assert batch["state"][row] == ("".join(marks) if batch["supervision"][row] == "partial_sup" else marks[0])
        for place, role in enumerate(("reference", "target")):
            found = torch.cat(
                [batch["candidate_scores"][row, place, :, None], batch["candidate_coords"][row, place]], 1
            )
            valid = batch["candidate_valid"][row, place]
            np.testing.assert_allclose(found[valid], EXAMPLES[marks[place]], rtol=1e-6)
            assert not found[~valid].any()
            ys, xs = np.nonzero(batch[f"{role}_images"][row, 0, 0].numpy() > 125)
            painted = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
            np.testing.assert_allclose(batch[f"{role}_boxes"][row, 0], painted, atol=1)
    top = batch["reference_images"][:, 0, :, 0, -1]  # Every search area starts above its frame.
    assert (top - torch.tensor(BLUE)).abs().max() <= 3


def test_the_second_view_of_one_frame_is_moved_and_lit_anew(attached):
    (batch,) = loader.Loader(
        attached, keeptrack(size=16, area_jitter=0.03, normalize=False), batch_size=2000, samples=2000
    )
    is_one_frame = batch["frames"][:, 0] == batch["frames"][:, 1]
    shown, true = batch["target_boxes"][:, 0], batch["frame_boxes"][:, 1]
    sides = 16 * (true[:, 2:] - true[:, :2]) / (shown[:, 2:] - shown[:, :2])
    changes = torch.cat([true[:, :2] - shown[:, :2] * sides / 16, sides], dim=1)
    changes -= torch.cat([batch["search_areas"][:, 1, :2], torch.tensor([[56, 44]] * 2000)], dim=1)
    assert [own.round().unique().tolist() for own in changes[is_one_frame].T] == [[-2, -1, 0, 1]] * 4
    assert changes[~is_one_frame].abs().max() < 1e-3
    factors = batch["target_images"][:, 0, 1, 0, -1] / BLUE[1]
    assert [factors[is_one_frame].min(), factors[is_one_frame].max()] == pytest.approx([0.5, 1.5], abs=0.08)
    assert factors[~is_one_frame] == pytest.approx(1, abs=0.08)


def test_the_originals_keys(attached):
    (batch,) = loader.Loader(attached, keeptrack(p_self_sup=0, max_candidates=1), batch_size=3, samples=3)
    data = keeptrack_keys(batch)
    assert (data["img"].shape, data["img"].dtype) == ((2, 3, 3, 352, 352), torch.float32)
    assert data["target_candidate_scores"][0].tolist() == [[0.25]] * 3
    assert (data["sup_mode"], data["seq_name"]) == (["partial_sup"] * 3, ["cat-1"] * 3)
    following = (data["base_frame_id"] + 1).tolist()
    assert data["search_area_box"][1].tolist() == [[frame - 6, -4, 56, 44] for frame in following]
    assert data["bbox"][1].tolist() == [list(moving_boxes(10)[frame]) for frame in following]


def test_samples_survive_pickling(attached):
    samples = loader.Samples(attached, keeptrack(size=32), samples=4)
    copy = pickle.loads(pickle.dumps(samples))
    assert torch.equal(copy[3]["target_images"], samples[3]["target_images"])
