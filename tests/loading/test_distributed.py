"""Two real ranks under torchrun. Run as a program, this file is their training script."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed
from torch.nn.parallel import DistributedDataParallel

import indexer
import loader
from tests.batches import assert_same, by_sample

SAMPLES, BATCH_SIZE, STEPS, SAVED_AFTER = 23, 2, 5, 2

pytestmark = pytest.mark.xdist_group("torchrun")


def make(index, batch_size):
    recipe = loader.recipes.siam_rcnn(short_edge=(96, 160), max_size=224)
    return loader.Loader(index, recipe, batch_size=batch_size, samples=SAMPLES, seed=3, workers=1)


def train(index_path, folder):
    batches = make(indexer.open(index_path), BATCH_SIZE)
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/group", rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"])
    )
    model, seen, states = DistributedDataParallel(torch.nn.Linear(3, 1)), [], []
    for batch in batches:
        model(batch["target_images"].float().mean(dim=(-2, -1))).sum().backward()  # It waits for the other rank.
        seen.append(batch)
        states.append(batches.state_dict())
    result = {"length": len(batches), "batches": seen, "state": states[SAVED_AFTER - 1]}
    torch.save(result, Path(folder) / f"{torch.distributed.get_rank()}.pt")
    torch.distributed.destroy_process_group()


def run_ranks(index, folder):
    # The ranks meet through files, because torch's TCP store listens on every interface.
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/rendezvous"]
    launch = ["--nproc-per-node=2", "--local-addr=127.0.0.1", *meeting]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    finished = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, "-m", __name__, index.path, folder],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert finished.returncode == 0, finished.stderr
    return [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in range(2)]


@pytest.fixture(scope="module")
def ranks(index, tmp_path_factory):
    return run_ranks(index, tmp_path_factory.mktemp("ranks"))


def test_ranks_come_from_a_process_group_made_after_the_loader(ranks):
    assert [rank["batches"][0]["sample"].tolist() for rank in ranks] == [[0, 1], [2, 3]]


def test_every_rank_gets_the_same_number_of_batches(ranks):
    assert [(rank["length"], len(rank["batches"])) for rank in ranks] == [(STEPS, STEPS)] * 2


def test_together_the_ranks_get_the_samples_of_one_process(ranks, index):
    together = by_sample(batch for rank in ranks for batch in rank["batches"])
    assert_same(together, by_sample(make(index, 2 * BATCH_SIZE)))


def test_a_state_saved_by_a_rank_resumes_under_one_process(ranks, index):
    assert ranks[0]["state"] == ranks[1]["state"]
    resumed = make(index, 2 * BATCH_SIZE)
    resumed.load_state_dict(ranks[0]["state"])
    assert_same(by_sample(resumed), by_sample(batch for rank in ranks for batch in rank["batches"][SAVED_AFTER:]))


if __name__ == "__main__":
    train(*sys.argv[1:])
