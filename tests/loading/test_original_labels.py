"""The labels are those of pytracking. `labels.json` has what its processing gave for the same boxes and candidates."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import indexer
import loader
from loader import recipes
from loader.compat import pytracking
from tests.datasets import write_lasot, write_text

RECORDED = json.loads((Path(__file__).parents[1] / "data/labels.json").read_text())
TINY = {"reference_size": 8, "target_size": 8}


def batch_of(index, recipe, samples, **options):
    (batch,) = loader.Loader(index, recipe, batch_size=samples, samples=samples, **{"datasets": "lasot"} | options)
    return batch


def with_box(index, name, box, samples, **options):
    x, y, w, h = box

    def replace_box(sample):
        return sample | {"target_boxes": torch.tensor([x, y, x + w, y + h]).float().expand_as(sample["target_boxes"])}

    batch = batch_of(index, getattr(recipes, name)(transform=replace_box, **options), samples)
    return batch, pytracking(batch)


def outline(values):
    """Return the sum, the greatest, the least, and a sum whose weights tell the cells apart."""
    values = values.double().flatten()
    return [values.sum(), values.max(), values.min(), (values * torch.cos(torch.arange(len(values)) * 0.7)).sum()]


@pytest.mark.parametrize("case", RECORDED["maps"], ids=lambda case: f"{case['recipe']}-{case['box']}")
def test_maps_have_the_originals_values(index, case):
    batch, theirs = with_box(index, case["recipe"], case["box"], 1)
    for key, expected in case["keys"].items():
        found = theirs[key][0, 0]
        if case["recipe"] == "tamos":
            is_valid = batch["target_valid"][0, 0]
            assert not found[~is_valid].any()
            found = found[is_valid]
        assert outline(found) == pytest.approx(expected, rel=1e-4, abs=2e-4), key


@pytest.mark.parametrize("case", RECORDED["proposals"], ids=lambda case: f"{case['recipe']}-{case['box']}")
def test_proposals_are_distributed_as_the_originals(index, case):
    _, theirs = with_box(index, case["recipe"], case["box"], 600, **TINY)
    found, shares = theirs | dict(zip("xywh", theirs["test_proposals"].unbind(-1), strict=True)), np.linspace(0, 1, 21)
    for key, quantiles in case["quantiles"].items():
        values, quantiles = np.sort(found[key], axis=None), np.array(quantiles)
        below, above = (np.searchsorted(values, quantiles + slack) / len(values) for slack in (-1e-4, 1e-4))
        assert max((below - shares).max(), (shares - above).max()) < 0.025, key


def test_a_proposals_iou_is_that_with_its_box(index):
    batch = batch_of(index, recipes.atom(min_iou=0.6, reference_size=8), 50)
    boxes, proposals = batch["target_boxes"][:, :, None], batch["target_proposals"]
    shared = torch.minimum(boxes[..., 2:], proposals[..., 2:]) - torch.maximum(boxes[..., :2], proposals[..., :2])
    areas = sum((each[..., 2:] - each[..., :2]).prod(-1) for each in (boxes, proposals))
    torch.testing.assert_close(batch["target_proposal_ious"], shared.prod(-1) / (areas - shared.prod(-1)))
    assert 0.6 < batch["target_proposal_ious"].min() < 0.62


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (recipes.atom, {"test_proposals": (1, 2, 16, 4), "proposal_iou": (1, 2, 16)}),
        (recipes.dimp, {"test_proposals": (3, 2, 8, 4), "proposal_iou": (3, 2, 8), "train_label": (3, 2, 19, 19)}),
        (recipes.prdimp, {"gt_density": (3, 2, 128), "train_label_density": (3, 2, 19, 19)}),
        (recipes.super_dimp, {"proposal_density": (3, 2, 128), "test_label_density": (3, 2, 23, 23)}),
        (recipes.kys, {"train_label": (3, 2, 19, 19), "test_label": (50, 2, 19, 19)}),
        (recipes.tamos, {"train_ltrb_target": (1, 2, 10, 4, 24, 36), "test_sample_region_highres": (1, 2, 10, 48, 72)}),
    ],
)
def test_labels_are_made_on_the_meta_device_and_can_be_left_out(index, make, shapes):
    theirs = pytracking(batch_of(index, make(), 2, device="meta"))
    assert {key: (theirs[key].shape, theirs[key].dtype) for key in shapes} == {
        key: (shape, torch.float32) for key, shape in shapes.items()
    }
    assert not shapes.keys() & pytracking(batch_of(index, make(labels=False), 2, device="meta")).keys()


def test_a_hidden_target_has_no_label(tmp_path):
    index = indexer.build(tmp_path / "index", write_lasot(tmp_path / "lasot", {"cat-1": "#" * 22 + "...####"}))
    theirs = pytracking(batch_of(index, recipes.kys(targets=12, target_size=64, target_shift=1), 8))
    assert (theirs["test_label"].amax(dim=(2, 3)) > 0).equal(theirs["test_visible"])
    assert not theirs["test_visible"].all()


def test_a_transforms_own_labels_are_kept(index):
    recipe = recipes.dimp(**TINY, transform=lambda sample: sample | {"target_labels": 7})
    assert batch_of(index, recipe, 2)["target_labels"].tolist() == [7, 7]


def with_candidates(folder, views, area=(-6, -4, 56, 44), size=(64, 48), **options):
    """Return a loader of one frame with the first list of candidates, or of it and a frame with the second."""
    entry = {
        "index": [1, 2][: len(views)],
        "search_area_box": [area] * len(views),
        "target_anno_coord": [[11, 11]] * len(views),
        "target_candidate_scores": [[score for score, *_ in found] for found in views],
        "target_candidate_coords": [[cell for _, *cell in found] for found in views],
    }
    found = write_text(folder / "found.json", json.dumps({"cat-1": entry}))
    index = indexer.build(
        folder / "index", [write_lasot(folder / "lasot", {"cat-1": 4}, size=size), f"candidates:{found}"]
    )
    recipe = recipes.keeptrack(size=8, p_self_sup=2 - len(views), frame_states=None, subseq_states=None, **options)
    return lambda samples, **more: pytracking(batch_of(index, recipe, samples, **more))


@pytest.mark.parametrize("case", RECORDED["matching"], ids=lambda case: str(list(map(len, case["candidates"]))))
def test_keeptracks_task_is_distributed_as_the_originals(tmp_path, case):
    load = with_candidates(tmp_path, case["candidates"], case["area"], case["size"])
    theirs, on_meta = load(case["samples"]), load(1, device="meta")
    for key, expected in case["keys"].items():
        assert f"{theirs[key].dtype} {list(theirs[key].shape[2:])}" == expected["type"], key
        assert on_meta[key].shape == (1, 1, *theirs[key].shape[2:])
        values, deviation = theirs[key][0].double().flatten(1).numpy(), np.array(expected["deviation"])
        error = 4.5 * deviation * math.sqrt(2 / case["samples"]) + 2e-4
        assert (abs(values.mean(axis=0) - expected["mean"]) <= error).all(), key
        np.testing.assert_allclose(values.std(axis=0), deviation, rtol=0.15, atol=2e-3, err_msg=key)


RIVALS = [[0.9 - number / 10, 1, 3 * number] for number in range(6)]


def test_a_target_beyond_the_slots_takes_the_last(tmp_path):
    theirs = with_candidates(tmp_path, [[[0.95, 11, 11], *RIVALS], [*RIVALS, [0.1, 12, 11]]])(40)
    kept = theirs["candidate_valid1"][0, :, 4] == 1
    assert theirs["candidate_tsm_coords1"][0, kept, 4].unique(dim=0).tolist() == [[12, 11]]
    assert theirs["gt_assignment"][0].sum(dim=0).nonzero().tolist() == [[0, 4]]


def test_without_fakes_a_batch_of_one_has_just_the_real_candidates(tmp_path):
    theirs = with_candidates(tmp_path, [[[0.95, 11, 11], RIVALS[0]], [*RIVALS, [0.1, 12, 11]]], fakes=False)(1)
    assert theirs["gt_matches0"].tolist() == [[[6, -2]]]
    assert theirs["gt_matches1"].tolist() == [[[-2] * 6 + [0]]]
    assert theirs["gt_assignment"].shape == (1, 1, 2, 7)
    assert theirs["candidate_scores0"][0, 0].tolist() == pytest.approx([0.95, 0.9])
