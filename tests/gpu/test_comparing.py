"""`bench --device`, against the stand-in."""

import json
import math

import pytest
import torch

from framedex.bench.comparing import compare, differences
from loader.targets.steps import DeviceSteps, Normalize
from tests.test_command import framedex  # noqa: F401

SMALL = ("--option", "short_edge=120", "--option", "normalize=True", "--batch-size", 2, "--seconds", 0.01)


@pytest.fixture
def bench(framedex, index, card):  # noqa: F811
    return lambda *arguments: framedex("bench", index.path, *SMALL, "--workers", 1, "--device", "cuda", *arguments)


def test_a_sound_device_matches(bench, card):
    outcome = bench()
    assert outcome.code == 0
    assert outcome.out.splitlines()[-1] == "MATCH: cuda:0 gives what the CPU gives, in every batch of 16."
    assert ["target_images", f"{16 * 2 * 3 * 128 * 160:,}", "0", "0"] in outcome.rows
    assert "ms a batch on cuda:0" in outcome.out
    assert card.faults == set()


def test_one_grey_level_in_one_pixel_is_a_mismatch(bench, monkeypatch):
    normalize = Normalize.__call__

    def faulty(step, batch):
        made = normalize(step, batch)
        if made["target_images"].is_cuda:
            made["target_images"][0, 0, 0, 0, 0] += 1 / 255 / max(step.std)
        return made

    monkeypatch.setattr(Normalize, "__call__", faulty)
    outcome = bench()
    assert outcome.code == 1
    assert outcome.out.splitlines()[-1].startswith("MISMATCH: cuda:0 and the CPU disagree on target_images. ")
    outcome = bench("--json")
    found = json.loads(outcome.out)["comparison"]
    assert (outcome.code, found["mismatches"]) == (1, ["target_images"])
    assert {each["key"]: each["differing"] for each in found["differences"] if each["differing"]} == {
        "target_images": 16
    }
    assert min(found["device_s"], found["cpu_s"]) > 0


def test_recorded_batches_go_up_from_pinned_memory_with_their_layout(card):
    images, strides = torch.randint(256, (2, 128, 128, 3), dtype=torch.uint8).movedim(-1, 1), set()
    steps = DeviceSteps([lambda batch: strides.add(batch["images"].stride()) or {}], {})
    found = compare(steps, [{"sample": torch.arange(2), "images": images}], torch.device("cuda"), 0)
    assert (found.mismatches, strides) == ([], {images.stride()})
    assert (card.pinned_uploads, card.pinned, card.faults) == (3, {}, set())


def with_ones(count):
    return (torch.arange(1000) < count).float()


@pytest.mark.parametrize(
    ("key", "expected", "actual", "is_mismatch"),
    [
        ("x", torch.tensor([0.0, 1000]), torch.tensor([9e-5, 1000.09]), False),
        ("x", torch.tensor([0.0, 1000]), torch.tensor([2e-4, 1000]), True),
        ("x", torch.tensor([0.0, 1000]), torch.tensor([0, 1000.2]), True),
        ("x", torch.tensor([math.nan, math.inf]), torch.tensor([math.nan, math.inf]), False),
        ("x", torch.tensor([1.0]), torch.tensor([math.nan]), True),
        ("x", torch.tensor([2**60]), torch.tensor([2**60 + 1]), True),
        ("x", torch.tensor([True]), torch.tensor([False]), True),
        ("x", torch.zeros(2), torch.zeros(1), True),
        ("x", torch.zeros(2), torch.zeros(2).double(), True),
        ("x", torch.zeros(0), torch.zeros(0), False),
        ("x", torch.zeros(2), None, True),
        ("x", [torch.zeros(2), torch.zeros(1)], [torch.zeros(2), torch.ones(1)], True),
        ("x", [torch.zeros(2)] * 2, [torch.zeros(2)], True),
        ("x", ["cat", None], ["cat", None], False),
        ("x", ["cat"], ["dog"], True),
        ("anchor_boxes", with_ones(0), with_ones(1), True),
        ("target_proposals", with_ones(0), with_ones(10), False),
        ("target_proposals", with_ones(0), with_ones(11), True),
        ("target_proposals", with_ones(0), (1 - with_ones(1)).log(), True),
    ],
)
def test_what_counts_as_a_mismatch(key, expected, actual, is_mismatch):
    _, (found,) = differences([({key: expected}, {} if actual is None else {key: actual})])
    assert found.is_mismatch == is_mismatch
