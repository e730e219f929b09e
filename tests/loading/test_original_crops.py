"""Boxes lie in the crops as they do in the originals'. `crops.json` has quantiles from the originals' own code."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import indexer
import loader
from loader import parts
from tests.datasets import write_davis

CASES = json.loads((Path(__file__).parents[1] / "data/crops.json").read_text())
SAMPLES = 3000
SLACK = 1  # in pixels, for the originals' rounding


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    indexes = {}
    for scene, case in {case["scene"]: case for case in CASES}.items():
        folder = tmp_path_factory.mktemp(scene)
        root = write_davis(folder / "davis", {scene: [{1: case["box"]}] * 30}, (case["width"], case["height"]))
        indexes[scene] = indexer.build(folder / "index", root)
    return indexes


def boxes_in_the_crops(index, recipe):
    """Return the references' and the targets' boxes (n, K, 4). No pixel is painted, which would take minutes."""
    steps = [step for step in recipe.paint if isinstance(step, parts.Boxes)]
    bare = loader.Recipe(recipe.name, recipe.choose, place=recipe.place, paint=steps)
    batches = list(loader.Loader(index, bare, batch_size=100, samples=SAMPLES, workers=0))
    batch = {key: torch.cat([each[key] for each in batches]) for key in batches[0]}
    whole = batch["target_is_frame"].all(dim=1) if "target_is_frame" in batch else slice(None)
    boxes = batch["reference_boxes"][whole], batch["target_boxes"][whole]
    return [(own.sum(dim=2) if "object_ids" in batch else own).numpy() for own in boxes]


def measures(references, targets):
    found = {}
    for role, boxes in (("reference", references), ("target", targets)):
        centres, sides = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
        found |= {f"{role}_x": centres[..., 0], f"{role}_y": centres[..., 1]}
        found |= {f"{role}_w": sides[..., 0], f"{role}_h": sides[..., 1]}
    across = found["target_x"]
    return found | {"pair": abs(found["reference_x"][:, 0] - across[:, 0]), "step": abs(np.diff(across))}


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['recipe']}-{case['scene']}")
def test_boxes_are_distributed_as_in_the_original(scenes, case):
    recipe = getattr(loader.recipes, case["recipe"])(**case["options"])
    references, targets = boxes_in_the_crops(scenes[case["scene"]], recipe)
    found, shares = measures(references, targets), np.linspace(0, 1, 101)
    allowed = 2.5 * math.sqrt(1 / len(targets) + 1 / case["samples"])
    for name, quantiles in case["quantiles"].items():
        values, quantiles = np.sort(found[name], axis=None), np.array(quantiles)
        below, above = (np.searchsorted(values, quantiles + slack) / len(values) for slack in (-SLACK, SLACK))
        assert max((below - shares).max(), (shares - above).max()) <= allowed, name
