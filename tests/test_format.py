"""Indexes that earlier versions wrote must open and load as they did. `data/format/write.py` adds the current one."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import indexer
import loader
from indexer.schema import FORMAT_VERSION

FOLDER = Path(__file__).parent / "data/format"
VALUES_KEPT = 48
PIXEL_TOLERANCE = 0.01  # of the largest value, since decoders and resizing differ a little between releases


def loader_of(index, load, batch_size):
    recipe = getattr(loader.recipes, load["recipe"])(**load["options"])
    return loader.Loader(
        index, recipe, datasets=load["datasets"], split="all", samples=2, batch_size=batch_size, seed=1
    )


def first_batch(index, load):
    """Without augmentation or drawn order, since a release may draw those anew."""
    steady = load | load["steady"] | {"options": load["options"] | load["steady"]["options"]}
    batch = next(iter(loader_of(index, steady, batch_size=2)))
    is_drawn = re.compile(r"hard_.*(?<!_valid)|target_proposal.*|slot_.*").fullmatch
    return {key: value for key, value in batch.items() if not is_drawn(key)}


def state_after_a_batch(index, load):
    batches = loader_of(index, load, batch_size=1)
    batches.set_epoch(3)
    next(iter(batches))
    return batches.state_dict()


def outline(value):
    """A batch as JSON. A large tensor becomes the means of its parts."""
    if isinstance(value, dict):
        return {key: outline(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [outline(each) for each in value]
    if not isinstance(value, torch.Tensor):
        return value
    flat, kind = value.double().flatten().numpy(), f"{value.dtype} {list(value.shape)}"
    if len(flat) <= VALUES_KEPT:
        return {"tensor": kind, "values": flat.round(5).tolist()}
    return {"tensor": kind, "means": [round(part.mean(), 5) for part in np.array_split(flat, VALUES_KEPT)]}


def assert_holds(found, recorded, place):
    """Later versions may add keys."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            if key in ("values", "means"):
                tolerance = PIXEL_TOLERANCE * np.abs(np.nan_to_num(value)).max() if key == "means" else 1e-3
                np.testing.assert_allclose(found[key], value, rtol=0, atol=tolerance, err_msg=place)
            else:
                assert_holds(found[key], value, f"{place}.{key}")
    elif isinstance(recorded, list):
        for pair in zip(found, recorded, strict=True):
            assert_holds(*pair, place)
    else:
        assert found == recorded, place


def state(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="v{}".format)
def stored(request):
    folder = FOLDER / f"v{request.param}"
    before = state(folder)
    yield indexer.open(folder / "index"), json.loads((folder / "expected.json").read_text())
    assert state(folder) == before, "reading wrote into the index"


def test_every_table_holds_its_recorded_rows(stored):
    index, expected = stored
    for name, columns in expected["tables"].items():
        table = index.table(name).collect()
        for column, values in columns.items():
            assert json.dumps(table[column].to_list()) == json.dumps(values), (name, column)  # As text, for NaN.


def test_recipes_give_their_recorded_batches_without_the_datasets(stored):
    index, expected = stored
    for load in expected["loads"]:
        assert_holds(outline(first_batch(index, load)), load["batch"], load["recipe"])


def test_saved_states_keep_their_position(stored):
    index, expected = stored
    states = json.loads((index.path.parent / "states.json").read_text())
    for load, saved in zip(expected["loads"], states, strict=True):
        batches = loader_of(index, load, batch_size=1)
        with warnings.catch_warnings(record=True, action="always") as caught:
            batches.load_state_dict(saved)
        assert len(caught) == ("version" not in saved)
        assert [batches.state_dict()[key] for key in ("epoch", "position")] == [saved["epoch"], saved["position"]]


def test_the_forest_gives_its_recorded_neighbours(stored):
    index, expected = stored
    found = index.neighbours(*expected["neighbours"]["of"], k=3).select("sequence", "track")
    assert list(map(list, found.rows())) == expected["neighbours"]["tracks"]
