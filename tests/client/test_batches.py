"""The client gives what the loader would give in the same process."""

import json
import os
import subprocess
import sys
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler

from tests.client import making
from tests.loading.test_trainers import ostrack_config, settings_of, train
from tests.torchrun import run_two_ranks


def plain(value):
    """Data that is equal only if the types, shapes and values are."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return type(value), value.dtype, value.shape, value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value


def as_arrays(batch):
    return {key: value.numpy() if torch.is_tensor(value) else value for key, value in batch.items()}


def test_batches_are_arrays_that_later_ones_leave_alone(batches_of, index):
    batches, own = batches_of("pairs", columns=["path"]), making.pairs(index, columns=["path"])
    found = [*batches, *batches]
    assert plain(found) == plain([as_arrays(batch) for batch in (*own, *own)])
    assert found[0]["target_images"].flags.writeable
    assert (len(batches), batches.batch_size) == (6, 2)
    batches.batch_size = 4
    assert [len(batch["sample"]) for batch in batches] == [4] * len(batches) == [4] * 3


def test_any_nesting_and_type_of_tensors_arrives(batches_of, index):
    found = next(iter(batches_of("odd", tensors="torch")))
    expected = making.odd_values(next(iter(making.pairs(index))))
    assert found.pop("large").equal(expected.pop("large"))
    assert plain(found) == plain(expected)
    assert found.to("meta")["narrow"].is_meta


def test_the_state_counts_only_the_batches_handed_over(batches_of, index):
    def story(batches):
        told = []

        def take(count):
            for batch in islice(batches, count):
                told.append((batch["target_boxes"].tolist(), batches.state_dict()))
            told.append((batches.epoch, batches.state_dict()))

        for count in (1, 3, 5, 6, None):  # A peek, two loops left early, one left at its last batch, and a whole one.
            take(count)
        batches.sampler.set_epoch(7)
        take(2)
        batches.load_state_dict(told[-1][1])
        take(None)
        for number, _ in enumerate(batches):
            if number == 2:
                batches.set_epoch(3, fixed=True)
        take(None)
        take(2)
        return told

    assert story(batches_of("pairs")) == story(making.pairs(index))


class AttributeDict(dict):
    """OSTrack's configuration is a dict whose keys are also its attributes."""

    def __init__(self, fields):
        super().__init__(vars(fields))
        vars(self).update(self)


def test_ostracks_trainer_finds_what_it_reads(batches_of, index):
    cfg = ostrack_config(["LASOT"], [1])
    cfg.DATA.TRAIN.SAMPLE_PER_EPOCH, cfg.DATA.VAL.DATASETS_NAME = 12, ["LASOT"]
    batches = batches_of("ostrack", tensors="torch", cfg=AttributeDict(cfg), settings=SimpleNamespace())
    read = batches.name, batches.training, batches.epoch_interval, batches.stack_dim, batches.dataset.samples_per_epoch
    assert read == ("train", True, 1, 1, 12)
    assert isinstance(batches.sampler, DistributedSampler)
    assert train(batches, [3, 4], True) == train(making.ostrack(index, cfg, SimpleNamespace()), [3, 4], True)
    assert next(iter(batches))["search_images"].view(-1, 3, 32, 32).shape[0] == 4


def test_the_epoch_that_pytracking_writes_into_a_batch_reaches_the_loader(batches_of, index):
    batches, own = batches_of("dimp", tensors="torch", settings=settings_of()), making.dimp(index, settings_of())
    assert train(batches, [3, 4], False) == train(own, [3, 4], False)
    assert batches.epoch == 5


RANK = """
import json, sys, torch.distributed
from framedex_client import Batches
batches = Batches(sys.argv[1], index=sys.argv[2])
alone = len(batches)
torch.distributed.init_process_group("gloo")
seen = [alone, len(batches), [batch["sample"].tolist() for batch in batches]]
with open(f"{sys.argv[3]}/{torch.distributed.get_rank()}.json", "w") as file:
    json.dump(seen, file)
torch.distributed.destroy_process_group()
"""


def test_each_rank_gets_its_own_batches(client, index, tmp_path, monkeypatch):
    (client.folder / "rank.py").write_text(RANK)
    monkeypatch.setenv("PYTHONPATH", f"{client.folder}:{Path(__file__).parents[2]}")
    run_two_ranks(tmp_path, "rank", f"{making.__file__}:pairs", index, tmp_path)
    seen = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    assert seen == [[6, 3, [[0, 1], [4, 5], [8, 9]]], [6, 3, [[2, 3], [6, 7], [10, 11]]]]


OLD = """
import json, sys
import numpy as np
from framedex_client import Batches
function, python, index, out = sys.argv[1:]
with Batches(function, python=python, index=index) as batches:
    loop = iter(batches)
    seen = [next(loop) for _ in range(3)]
    state = json.dumps(batches.state_dict())
with Batches(function, python=python, index=index) as batches:
    batches.sampler.set_epoch(5)
    batches.load_state_dict(json.loads(state))
    seen += batches
np.savez(out, **{key: np.stack([batch[key] for batch in seen]) for key in seen[0]})
"""


def test_an_old_python_gets_the_same_batches_and_resumes(client, index, tmp_path):
    if not (old := os.environ.get("FRAMEDEX_OLD_PYTHON")):
        pytest.skip("set FRAMEDEX_OLD_PYTHON to a Python 3.7 that has NumPy")
    python = tmp_path / "python"  # The client gives another interpreter no PYTHONPATH, and this checkout may need it.
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{Path(__file__).parents[2]}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    arguments = f"{making.__file__}:pairs", python, index, tmp_path / "seen.npz"
    subprocess.run([old, "-E", "-c", OLD, *arguments], cwd=client.folder, check=True, timeout=300)
    own = list(making.pairs(index))
    with np.load(tmp_path / "seen.npz") as seen:
        assert plain(dict(seen)) == plain({key: np.stack([batch[key] for batch in own]) for key in own[0]})


def test_ranks_without_a_group_are_warned(batches_of, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.warns(UserWarning, match="every rank gets the same batches"):
        next(iter(batches_of("pairs")))


def test_an_argument_arrives_whole_or_is_refused(batches_of):
    class Settings:
        batch_size, samples = 3, 1

    settings = Settings()
    settings.samples = 15
    assert len(batches_of("sized", settings=settings)) == 5
    with pytest.raises(TypeError, match="pass a NumPy array"):
        batches_of("sized", settings=torch.ones(2))
