"""The frames and configurations of STARK, MixFormer, SeqTrack and ODTrack.

`later_trackers.json` has histograms of 20,000 draws from each original's sampler. In its sequences, # is a visible
frame, . an occluded one with a box, and x one without a box.
"""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace as Fields

import numpy as np
import polars as pl
import pytest
import torch

import indexer
import loader
from loader import compat, parts, recipes
from tests.datasets import box_lines, moving_boxes, write_image, write_lasot, write_text
from tests.loading.test_frame_choice import plan, write_coco
from tests.loading.test_trainers import ostrack_config
from tests.readers.test_tnl2k_vasttrack_nfs import write_described

ORIGINALS = json.loads((Path(__file__).parents[1] / "data/later_trackers.json").read_text())
SEQUENCES = ORIGINALS["sequences"]
HAS_OBJECT = {"rule": "trident_pro", "references": 2, "p_absent": 0.5}


def write_marked(root, sequences):
    write_lasot(root, sequences)
    for name, marks in sequences.items():
        boxes = [
            (0, 0, 0, 0) if mark == "x" else box for mark, box in zip(marks, moving_boxes(len(marks)), strict=True)
        ]
        write_text(root / "cat" / name / "groundtruth.txt", box_lines(boxes))
    return root


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("later")
    write_described(folder / "tnl2k/TNL2K_train_subset/walk", boxes=box_lines(moving_boxes(20)))
    write_image(folder / "imagenet/train/n01/a.jpg")
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in (1, 2)]
    coco = write_coco(folder / "coco", images, [{"image_id": 1}] * 30 + [{"image_id": 2}])
    sources = [write_marked(folder / "lasot", SEQUENCES), coco, folder / "tnl2k", f"imagenet:{folder / 'imagenet'}"]
    return indexer.build(folder / "index", sources, workers=1)


def drawn(index, recipe, samples=2000, datasets="lasot", **options):
    """Return the sequences and the frames, each (samples, K)."""
    rows = plan(index, recipe, samples, datasets=datasets, **options)
    return [rows[column].to_numpy().reshape(samples, -1) for column in ("sequence", "frame")]


def marks_of(sequences, frames):
    return np.vectorize(lambda name, frame: SEQUENCES[name][frame])(sequences, frames)


def distance(values, lowest, counts):
    """Return the Kolmogorov-Smirnov distance to a histogram."""
    ours = np.searchsorted(np.sort(values), lowest + np.arange(len(counts) + 1)) / len(values)
    return np.abs(ours - np.cumsum([0, *counts]) / sum(counts)).max()


@pytest.mark.parametrize("case", ORIGINALS["cases"], ids=lambda case: case["original"])
def test_frames_are_drawn_as_in_the_original(index, case):
    sequences, frames = drawn(index, recipes.ostrack(**case["options"]), 20_000)
    is_own, is_visible = sequences[:, 0] == sequences[:, -1], marks_of(sequences[:, -1], frames[:, -1]) == "#"
    shown = frames[is_own & is_visible]
    ours = {f"gap {k}": gap for k, gap in enumerate(-np.diff(shown).T)}
    ours |= {"gap first to last": shown[:, 0] - shown[:, -1], "last frame": shown[:, -1]}
    ours["hidden frame"] = frames[is_own & ~is_visible, -1]
    distances = {name: distance(ours[name], **theirs) for name, theirs in case["histograms"].items()}
    assert max(distances.values()) < 0.05, distances


@pytest.mark.parametrize(("rule", "allowed"), [("trident", "#"), ("stark", "#."), ("trident_pro", "#.")])
def test_a_tridents_further_references_lie_beside_the_target(index, rule, allowed):
    sequences, frames = drawn(index, recipes.ostrack(rule=rule, references=3, max_gap=[1, 9]))
    marks, (first, *further, target) = marks_of(sequences, frames), frames.T
    assert (set(marks[:, [0, 3]].flat), set(marks[:, 1:3].flat)) == ({"#"}, set(allowed))
    for gap, frame in zip((1, 9), further, strict=True):
        assert set(np.where(first >= target, frame - target, target - 1 - frame)) == set(range(gap))


def test_a_trident_ends_on_a_track_with_hardly_any_boxes(tmp_path):
    index = indexer.build(tmp_path / "index", write_marked(tmp_path / "data", {"cat-1": ("#" + "x" * 19) * 9}))
    _, frames = drawn(index, recipes.ostrack(rule="trident_pro", references=3, max_gap=30))
    assert not (frames % 20).any()
    assert (frames[:, 0] < frames[:, -1]).mean() == pytest.approx(4 / 9, abs=0.05)


@pytest.mark.parametrize("options", [HAS_OBJECT, {"rule": "order", "targets": 2, "p_absent": 0.3}])
def test_a_sample_does_not_depend_on_those_planned_with_it(index, options):
    few, many = (plan(index, recipes.ostrack(**options), count, datasets=["lasot", "coco"]) for count in (7, 1500))
    assert few.equals(many.filter(pl.col("sample") < 7))


def test_a_target_is_positive_exactly_when_it_shows_the_object(index):
    still = {
        "target_size": 16,
        "reference_size": 8,
        "target_shift": 0,
        "target_scale": 0,
        "p_flip": 0,
        "p_crop_flip": 0,
    }
    recipe, columns = recipes.ostrack(**HAS_OBJECT, **still), ["sequence", "frame"]
    (batch,) = loader.Loader(index, recipe, samples=600, batch_size=600, datasets="lasot", columns=columns)
    own, other = (np.array(batch[f"{role}_sequence"])[:, 0] for role in ("reference", "target"))
    marks, is_positive = marks_of(other, batch["target_frame"][:, 0].numpy()), batch["is_positive"][:, 0].numpy()
    assert np.array_equal(is_positive, (own == other) & (marks == "#"))
    assert np.array_equal(own != other, ~is_positive & (own == "cat-3"))
    assert is_positive.mean() == pytest.approx(0.5, abs=0.06)
    assert "x" not in marks[own != other]

    is_hidden = (own == other) & ~is_positive
    assert set(marks[is_hidden]) == {".", "x"}
    half = torch.tensor([8, 6]) / 48**0.5 * 2  # An eighth of 64 x 48, in a window of 4 times its side.
    assert torch.allclose(batch["target_boxes"][is_hidden, 0], torch.cat([8 - half, 8 + half]), atol=1e-3)
    assert not batch["target_padding"][is_hidden].any()


def test_a_stills_negative_is_never_in_the_same_image(index):
    sequences, _ = drawn(index, recipes.ostrack(p_absent=1), datasets="coco")
    assert (sequences[:, 0] != sequences[:, 1]).all()


def test_frames_that_the_filter_drops_are_no_negatives(index):
    sequences, frames = drawn(index, recipes.ostrack(p_absent=1), where=pl.col("frame") < 25)
    assert frames.max() < 25
    assert ((sequences[:, 0] != sequences[:, 1]) | (marks_of(sequences, frames)[:, 1] != "#")).all()


def test_negatives_that_cannot_be_had_are_refused_when_the_loader_is_made(index):
    with pytest.raises(indexer.FramedexError, match="walk is the only usable sequence, and 1 of its 1 tracks"):
        loader.Loader(index, recipes.ostrack(p_absent=0.5), samples=1, datasets="tnl2k")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": "trident"}, "needs references=2 or more"),
        ({"rule": "stark", "references": 2, "targets": 2}, "and targets=1"),
        ({"rule": "trident", "references": 2, "max_gap": [5, 9]}, "one gap for each reference after the first, so 1"),
        ({"rule": "trident", "references": 2, "max_gap": [0]}, "max_gap must be a whole number"),
        ({"max_gap": [200]}, "max_gap must be a whole number"),
        ({"rule": "order", "p_reverse": 0.5}, "p_reverse has no effect"),
        ({"p_absent": 2}, "p_absent must be from 0 to 1"),
        ({"p_absent": 0.5, "masks": True}, "cannot be combined with masks"),
        ({"p_absent": 0.5, "negatives": 0.5}, "cannot be combined with negatives"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        recipes.ostrack(**options)


def loaders(index, references, targets=1, *, data=(), train=(), script="own", names=("LASOT",), **options):
    cfg, settings = ostrack_config(names, [1] * len(names)), Fields(script_name=script)
    cfg.DATA.VAL, cfg.DATA.TEMPLATE.NUMBER, cfg.DATA.SEARCH.NUMBER = cfg.DATA.TRAIN, references, targets
    vars(cfg.DATA).update(data)
    vars(cfg.TRAIN).update(train)
    made = compat.ostrack_loaders(index, cfg, settings, **options)
    assert (settings.num_template, settings.num_search) == (references, targets)
    return made


@pytest.mark.parametrize(
    ("options", "has_label"),
    [
        ({"tracker": "stark_st1"}, False),
        ({"tracker": "stark_st2"}, True),
        ({"script": "stark_st2_plus"}, True),
        ({"tracker": "stark_st2", "train": {"TRAIN_CLS": False}}, False),
        ({"tracker": "mixformer_vit_online", "train": {"TRAIN_SCORE": True}}, True),
    ],
)
def test_the_has_object_stage_gets_its_label(index, options, has_label):
    trident = {"SAMPLER_MODE": "trident_pro", "MAX_SAMPLE_INTERVAL": [200]}
    for batches in loaders(index, 2, data=trident, batch_size=16, **options):
        data = next(iter(batches))
        assert (data["template_att"].shape, data["search_att"].shape) == ((2, 16, 16, 16), (1, 16, 32, 32))
        assert ("label" in data) == has_label
        if has_label:
            assert (data["label"].shape, data["label"].dtype) == ((1, 16), torch.float32)
            assert data["label"].unique().tolist() == [0, 1]


def test_odtrack_is_known_by_its_script_and_gets_sorted_frames(index):
    for script, is_sorted in (("odtrack", True), ("ostrack", False)):
        frames = loaders(index, 3, 2, script=script)[0].plan()["frame"].to_numpy().reshape(-1, 5)
        assert (np.diff(frames) >= 0).all() == is_sorted


def test_seqtrack_gets_one_loader_with_its_order_and_its_boxes(index):
    batches = loaders(index, 2, tracker="seqtrack", data={"VAL": None})
    (plain, _) = loaders(index, 2, data={"SAMPLER_MODE": "order"})
    for name, size in (("template_anno", 16), ("search_anno", 32)):
        pixels = next(iter(plain))[name] * size - torch.tensor([0.5, 0.5, 0, 0])
        torch.testing.assert_close(next(iter(batches))[name], pixels / (size - 1))


def test_an_unknown_tracker_is_refused(index):
    with pytest.raises(ValueError, match="no tracker 'stark'; there are: ostrack, stark_s, "):
        loaders(index, 1, tracker="stark")


def test_the_dataset_names_of_mixformer_and_seqtrack(index):
    assert compat.mix(index, ["TNL2k", "IMAGENET1K"])["split"] == {"tnl2k": ["train"], "imagenet": ["train"]}
    with pytest.warns(UserWarning, match="IMAGENET1K is left out"):
        batches = loaders(index, 1, tracker="seqtrack", names=["IMAGENET1K", "TNL2k"])
    assert set(batches.plan()["sequence"]) == {"walk"}


@pytest.mark.parametrize("sampler", [parts.AnyPair(), parts.NearFrames(rule="interval", references=2, targets=3)])
def test_any_sampler_of_tracks_can_be_put_in_order(index, sampler):
    (names, plain), (same, ordered) = (
        drawn(index, parts.cropped("own", own)) for own in (sampler, parts.InOrder(sampler))
    )
    assert np.array_equal(names, same)
    assert np.array_equal(ordered, np.sort(plain))
    assert not np.array_equal(ordered, plain)


def test_frames_with_flags_of_their_own_are_not_sorted_away_from_them(index):
    recipe = recipes.kys(targets=3)
    with pytest.raises(ValueError, match="InOrder cannot sort the frames of Clips"):
        drawn(index, replace(recipe, choose=parts.InOrder(recipe.choose)))


def test_a_sequences_sentence_comes_through_columns(index):
    options = {"samples": 16, "datasets": ["lasot", "tnl2k"], "columns": ["description"]}
    recipe = recipes.ostrack(reference_size=8, target_size=8)
    samples = loader.Samples(index, recipe, **options)
    (loaded,) = loader.Loader(index, recipe, batch_size=16, **options)
    for batch in (loaded, samples.to_device(samples.collate([samples[number] for number in range(16)]))):
        found = {
            (name, *sentences) for name, sentences in zip(batch["dataset"], batch["target_description"], strict=True)
        }
        assert found == {("lasot", None), ("tnl2k", "the café's cat")}
