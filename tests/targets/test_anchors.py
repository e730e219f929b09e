import json
from collections import Counter
from math import comb
from pathlib import Path

import numpy as np
import pytest
import torch

from loader import AnchorGrid, anchor_targets
from tests.targets import anchor_reference as reference

ORIGINAL = json.loads((Path(__file__).parents[1] / "data" / "anchors.json").read_text())
GRIDS = [
    {"strides": (4, 8, 16), "sizes": ((16,), (32,), (64,)), "ratios": (0.5, 1, 2), "max_size": 128},
    {"strides": (8,), "sizes": ((8, 24, 56),), "ratios": (0.3, 1), "max_size": 100},
    {"strides": (6, 10), "sizes": ((3, 18), (45,)), "ratios": (1, 3), "max_size": 111},
]
SMALL = AnchorGrid(**GRIDS[0])
BOXES = torch.tensor([[[10, 20, 44, 50.5]], [[60, 8, 120, 70]], [[30.25, 30, 47, 45]]])
SIZES = torch.tensor([[96, 128], [80, 125], [64, 50]])


def flat(targets):
    labels, boxes = targets.dense()
    return torch.cat([x.flatten(1) for x in labels], 1), torch.cat([x.flatten(1, 3) for x in boxes], 1)


def assert_same(left, right, rows=slice(None)):
    for field in ("index", "labels", "boxes"):
        assert torch.equal(getattr(left, field)[rows], getattr(right, field).cpu())


def assert_is_sample(targets, image, labels, boxes, slots=256, foreground_slots=128):
    foreground = min(int((labels == 1).sum()), foreground_slots)
    background = min(int((labels == 0).sum()), slots - foreground)
    used = foreground + background
    index = targets.index[image, :used]
    assert targets.labels[image].tolist() == [1] * foreground + [0] * background + [-1] * (slots - used)
    assert len(index.unique()) == used
    assert torch.equal(targets.labels[image, :used], labels[index])
    assert torch.equal(targets.boxes[image, :used], boxes[index])
    assert not targets.boxes[image, used:].any()


@pytest.mark.parametrize("case", ORIGINAL, ids=lambda case: f"{case['anchors']} {case['name']}")
def test_matches_the_original(case):
    inputs = torch.tensor([case["boxes"]]), torch.tensor([[case["height"], case["width"]]])
    options = {
        "anchors": case["anchors"],
        "is_crowd": torch.tensor([case["is_crowd"]]),
        "crowd_overlap": case.get("crowd_overlap"),
    }
    everything = anchor_targets(*inputs, per_image=None, **options)
    labels, boxes = everything.dense()
    foreground = [
        [level, y, x, anchor, case["boxes"].index(boxes[level][0, y, x, anchor].tolist())]
        for level, field in enumerate(labels)
        for y, x, anchor in (field[0] == 1).nonzero().tolist()
    ]
    assert foreground == case["foreground"]
    assert [int((field == 0).sum()) for field in labels] == case["background_per_level"]
    all_labels, all_boxes = (
        torch.cat([x.flatten() for x in labels]),
        torch.cat([x.view(-1, 4) for x in boxes]),
    )
    assert_is_sample(anchor_targets(*inputs, **options), 0, all_labels, all_boxes)


def random_batch(rng, images, count):
    corner = rng.uniform(-15, 100, (images, 1, 2)) + rng.normal(0, 12, (images, count, 2))
    sides = np.exp(rng.uniform(1, 4.5, (images, count, 1)) + rng.normal(0, 0.4, (images, count, 2)))
    step = rng.choice([1e-6, 0.5, 4], (images, 1, 1))  # coarse coordinates provoke ties
    boxes = (np.concatenate([corner, corner + sides], 2) / step).round() * step
    boxes[rng.random((images, count)) < 0.15] = 0
    sizes = rng.integers(60, 170, (images, 2))  # some exceed max_size
    sizes[0] = rng.integers(1, 40, 2)
    return boxes.astype(np.float32), rng.random((images, count)) < 0.2, sizes


@pytest.mark.parametrize("seed", range(60))
def test_matches_the_obvious_implementation(seed):
    rng = np.random.default_rng(seed)
    grid = GRIDS[seed % 3]
    boxes, is_crowd, sizes = random_batch(rng, 6, rng.choice([0, 1, 1, 1, 2, 4, 7]))
    background_iou, foreground_iou = [(0.3, 0.7), (0.5, 0.5), (0.05, 0.25), (0.4, 1)][seed % 4]
    rules = {
        "foreground_iou": foreground_iou,
        "background_iou": background_iou,
        "crowd_overlap": [None, None, None, 0, 0.5][seed % 5],
    }
    inputs = torch.from_numpy(boxes), torch.from_numpy(sizes)
    options = {"anchors": AnchorGrid(**grid), "is_crowd": torch.from_numpy(is_crowd), **rules}
    labels, matched = flat(anchor_targets(*inputs, per_image=None, **options))
    sample = anchor_targets(*inputs, per_image=50, foreground_share=0.25, seed=seed, **options)

    anchors = reference.all_anchors(**grid)
    for i in range(len(boxes)):
        expected_labels, expected_boxes = reference.label(anchors, boxes[i], is_crowd[i], sizes[i], **rules)
        np.testing.assert_array_equal(labels[i], expected_labels)
        np.testing.assert_array_equal(matched[i], expected_boxes)
        assert_is_sample(sample, i, labels[i], matched[i], 50, 12)


def test_best_anchor_of_a_speck_is_foreground_only_when_near_another_box():
    grid = AnchorGrid(strides=(10,), sizes=(10,), ratios=(1,), max_size=20)
    speck, exact, wide = [14, 4, 15, 5], [0, 0, 10, 10], [0, 0, 17, 10]
    boxes = torch.tensor([[speck, exact], [speck, wide]])
    labels, matched = flat(anchor_targets(boxes, torch.full((2, 2), 20), anchors=grid))
    assert labels.tolist() == [[1, 0, 0, 0], [1, 1, 0, 0]]
    assert matched[1, 1].tolist() == wide


@pytest.mark.parametrize(("cells", "kept"), [(7, 3), (7, 6), (12, 2), (10, 9)])
@pytest.mark.parametrize("label", [0, 1])
def test_every_subset_is_equally_likely(cells, kept, label):
    draws = 6000
    grid = AnchorGrid(strides=(8,), sizes=(8,), ratios=(1,), max_size=8 * cells)
    box = torch.tensor([0, 0, 8 * cells, 8]) * label  # all anchors tie for best, or there is no box
    targets = anchor_targets(
        box.expand(draws, 1, 4),
        torch.tensor([8, 8 * cells]).expand(draws, 2),
        anchors=grid,
        per_image=kept,
        seed=torch.arange(draws),
        background_iou=0.01,
        foreground_share=1,
    )
    assert (targets.labels == label).all()
    counts = np.array(list(Counter(map(frozenset, targets.index.tolist())).values()))
    assert len(counts) == comb(cells, kept)
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < len(counts) + 5 * (2 * len(counts)) ** 0.5


def test_anchors_left_by_a_crowd_are_kept_equally_often():
    draws = 1500
    boxes, size = torch.tensor([[[30, 28, 62, 60], [0, 0, 64, 40]]]), torch.tensor([[64, 64]])
    options = {"anchors": SMALL, "crowd_overlap": 0.6, "foreground_iou": 0.4}
    is_crowd = torch.tensor([[False, True]])
    labels = flat(anchor_targets(boxes, size, is_crowd=is_crowd, per_image=None, **options))[0][0]
    targets = anchor_targets(
        boxes.expand(draws, 2, 4),
        size.expand(draws, 2),
        is_crowd=is_crowd.expand(draws, 2),
        per_image=32,
        foreground_share=1 / 16,
        seed=torch.arange(draws) << 40,
        **options,
    )
    counts = targets.index.flatten().bincount(minlength=len(labels))
    for label, kept in ((1, 2), (0, 30)):
        chance = kept / int((labels == label).sum())
        assert chance < 1
        assert (counts[labels == label] - draws * chance).abs().max() < 4.5 * (draws * chance) ** 0.5


def test_an_image_does_not_depend_on_its_batch_or_padding():
    batch = anchor_targets(BOXES, SIZES, anchors=SMALL, seed=5)
    for i in range(len(BOXES)):
        padded = torch.cat([BOXES[i : i + 1], torch.zeros(1, i, 4)], 1)
        assert_same(batch, anchor_targets(padded, SIZES[i : i + 1], anchors=SMALL, seed=5), slice(i, i + 1))


def test_boxes_without_a_finite_area_are_padding():
    broken = torch.tensor([[50, 50, 10, 10], [0, 0, torch.inf, 30], [torch.nan, 0, 30, 30]]).expand(3, 3, 4)
    with_broken = anchor_targets(torch.cat([broken, BOXES], 1), SIZES, anchors=SMALL)
    assert_same(with_broken, anchor_targets(BOXES, SIZES, anchors=SMALL))


def test_a_box_that_ends_at_negative_zero_overlaps_nothing():
    grid = AnchorGrid(strides=(10,), sizes=(10,), ratios=(1,), max_size=20)
    targets = anchor_targets(torch.tensor([[[0, -10, 10, -0.0]]]), torch.tensor([[20, 20]]), anchors=grid)
    assert flat(targets)[0].tolist() == [[0, 0, 0, 0]]


def test_each_image_follows_its_own_seed():
    seeds = [-(2**63), 2**63 - 1, 7]
    batch = anchor_targets(BOXES, SIZES, anchors=SMALL, seed=torch.tensor(seeds))
    for i, seed in enumerate(seeds):
        alone = BOXES[i : i + 1], SIZES[i : i + 1]
        assert_same(batch, anchor_targets(*alone, anchors=SMALL, seed=seed), slice(i, i + 1))
        assert not torch.equal(batch.index[i], anchor_targets(*alone, anchors=SMALL, seed=seed + 1).index[0])


def test_images_that_share_a_seed_do_not_share_their_background():
    specks = torch.tensor([[[5, 5, 7, 7]], [[9, 5, 11, 7]]])
    first, second = anchor_targets(specks, torch.full((2, 2), 800)).index.tolist()
    assert len(set(first) & set(second)) < 10


@pytest.mark.parametrize("size", [(96, 128), (50, 37)])
def test_dense_with_a_size_is_a_corner_of_the_fields_even_in_used_memory(size):
    targets = anchor_targets(BOXES, SIZES, anchors=SMALL)
    handed_out = []

    def used_memory(shape, dtype):
        handed_out.append(torch.full(shape, 9, dtype=dtype))
        return handed_out[-1]

    parts = targets.dense(size=size, empty=used_memory)
    for whole_fields, part_fields in zip(targets.dense(), parts, strict=True):
        for stride, whole, part in zip(SMALL.strides, whole_fields, part_fields, strict=True):
            assert torch.equal(part, whole[:, : -(-size[0] // stride), : -(-size[1] // stride)])
            assert any(part is tensor for tensor in handed_out)


def test_dense_beyond_the_fields_is_ignored():
    targets = anchor_targets(BOXES, SIZES + 100, anchors=SMALL)
    for whole, larger in zip(targets.dense()[0], targets.dense(size=(256, 256))[0], strict=True):
        cells = whole.shape[1]
        assert torch.equal(larger, torch.nn.functional.pad(whole, (0, 0, 0, cells, 0, cells), value=-1))


@pytest.mark.parametrize("per_image", [256, None])
@pytest.mark.parametrize(("count", "crowd_overlap"), [(0, None), (1, None), (3, 0.7)])
def test_reads_no_value_back(count, crowd_overlap, per_image):
    targets = anchor_targets(
        torch.empty(2, count, 4, device="meta"),
        torch.empty(2, 2, device="meta"),
        anchors=SMALL,
        is_crowd=torch.empty(2, count, dtype=torch.bool, device="meta"),
        crowd_overlap=crowd_overlap,
        per_image=per_image,
    )
    labels, boxes = targets.dense()
    assert targets.boxes.shape == (2, per_image or SMALL.num_anchors, 4)
    assert [x.dtype for x in (targets.index, targets.labels, targets.boxes)] == [
        torch.int64,
        torch.int8,
        torch.float32,
    ]
    assert (labels[0].shape, boxes[2].shape, boxes[2].device.type) == (
        (2, 32, 32, 3),
        (2, 8, 8, 3, 4),
        "meta",
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("count", "crowd_overlap"), [(1, None), (5, 0.5)])
def test_cuda_equals_cpu(count, crowd_overlap):
    boxes, is_crowd, sizes = map(torch.from_numpy, random_batch(np.random.default_rng(0), 16, count))
    on_cpu, on_gpu = (
        anchor_targets(
            boxes.to(device) * 6,
            sizes.to(device) * 6,
            is_crowd=is_crowd.to(device),
            crowd_overlap=crowd_overlap,
        )
        for device in ("cpu", "cuda")
    )
    assert_same(on_cpu, on_gpu)
    for expected, actual in zip(flat(on_cpu), flat(on_gpu), strict=True):
        assert torch.equal(expected, actual.cpu())


def test_named_grid():
    fpn = AnchorGrid.named("fpn")
    assert fpn.num_anchors == 451_143
    assert fpn.boxes(torch.arange(3)).tolist() == [[-22, -10, 26, 14], [-14, -14, 18, 18], [-10, -22, 14, 26]]
    assert fpn == AnchorGrid(strides=[4, 8, 16, 32, 64], sizes=[[32], 64, 128, 256, 512])


@pytest.mark.parametrize("options", GRIDS)
def test_boxes_of_flat_indices(options):
    grid = AnchorGrid(**options)
    np.testing.assert_array_equal(grid.boxes(torch.arange(grid.num_anchors)), reference.all_anchors(**options))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"strides": ()}, "strides must be positive integers"),
        ({"strides": (4, 8, 16.5)}, "strides must be positive integers"),
        ({"sizes": (16, 32)}, "expected 3, got 2"),
        ({"sizes": (16, 32, -1)}, "sizes must be positive"),
        ({"ratios": (1000,)}, "rounds to none at stride 4"),
        ({"max_size": 0}, "max_size must be positive"),
    ],
)
def test_rejects_wrong_grids(change, message):
    with pytest.raises(ValueError, match=message):
        AnchorGrid(**GRIDS[0] | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": BOXES[0]}, r"\(B, N, 4\), got \(1, 4\)"),
        ({"sizes": SIZES[:2]}, r"sizes .* \(3, 2\) .* got \(2, 2\)"),
        ({"is_crowd": torch.zeros(3)}, r"is_crowd .* \(3, 1\) .* got \(3,\)"),
        ({"seed": torch.arange(2)}, r"seed .* \(3,\) .* got \(2,\)"),
        ({"seed": torch.zeros(3)}, "int64 tensor, got torch.float32"),
        ({"anchors": "c5"}, "fpn.*c4.*got 'c5'"),
        ({"per_image": 0}, "per_image .* got 0"),
        ({"background_iou": 0.8}, "got 0.8 and 0.7"),
        ({"foreground_share": 2}, "foreground_share .* got 2"),
        ({"crowd_overlap": -1}, "crowd_overlap .* got -1"),
    ],
)
def test_rejects_wrong_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        anchor_targets(**{"boxes": BOXES, "sizes": SIZES} | change)
