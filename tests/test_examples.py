import re
from contextlib import suppress

import pytest
import torch

import indexer
from examples import siamese_rpn
from examples.tracker import iou
from tests.datasets import write_got10k, write_lasot, write_text
from tests.torchrun import run_two_ranks

pytestmark = [
    pytest.mark.xdist_group("examples"),
    pytest.mark.filterwarnings("ignore::FutureWarning:pytorch_lightning"),
]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """The model is too small to gain from threads, and they crawl when other tests hold the cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    root = write_lasot(folder / "lasot", {"cat-1": 20, "cat-2": 20, "dog-1": 20}, test=["dog-1"])
    return indexer.build(folder / "index", root)


def arguments(index, **options):
    """Three steps an epoch, and three samples left over."""
    options = {"epochs": 2, "samples": 15, "held_out": 8, "batch_size": 4, "workers": 1} | options
    return [str(index.path), *(f"--{name.replace('_', '-')}={value}" for name, value in options.items())]


def trained(index, checkpoint, **options):
    siamese_rpn.main(arguments(index, checkpoint=checkpoint, **options))
    return torch.load(checkpoint, weights_only=True)


def figures(printed):
    return {name: float(value) for name, value in re.findall(r"(.+): ([\d.]+)\n", printed)}


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_iou():
    others = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2], [3, 3, 4, 4], [2, 2, 0, 0]])
    assert iou(others[0], others).tolist() == pytest.approx([1, 1 / 3, 0, 0])


def test_the_loss_falls_and_the_tracker_beats_the_prior(index, tmp_path, capsys):
    trained(index, tmp_path / "run.pt", epochs=3, samples=160, batch_size=8, held_out=32)
    shown = figures(capsys.readouterr().out)
    assert shown["loss in epoch 3 of 3"] < 0.7 * shown["loss in epoch 1 of 3"]
    untrained = max(shown["held-out IoU before training"], shown["held-out IoU of the centred mean box"])
    assert shown["held-out IoU after training"] > untrained + 0.25


@pytest.mark.parametrize(("saves", "position"), [(1, (0, 8)), (2, (1, 0)), (3, (1, 8))])
def test_a_run_killed_while_saving_resumes_to_the_same_bits(index, tmp_path, monkeypatch, saves, position):
    whole, save, chances = trained(index, tmp_path / "whole.pt"), torch.save, iter(range(saves))

    def save_or_die(states, file):
        if next(chances, None) is None:
            file.write(b"half a checkpoint")
            raise KeyboardInterrupt
        save(states, file)

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(torch, "save", save_or_die)
        trained(index, tmp_path / "run.pt", save_every=2)
    left = torch.load(tmp_path / "run.pt", weights_only=True)["loader"]
    assert (left["epoch"], left["position"]) == position

    monkeypatch.setattr(torch, "manual_seed", lambda _: None)  # Starting again would now give other weights.
    resumed = trained(index, tmp_path / "run.pt")
    assert_identical(resumed["model"], whole["model"])
    assert_identical(resumed["optimizer"]["state"], whole["optimizer"]["state"])


def test_a_run_that_mines_again_resumes_to_the_same_bits_though_the_mining_has_moved_on(index, tmp_path, monkeypatch):
    mined = indexer.mine(indexer.build(tmp_path / "index", index.roots["lasot"], workers=1), per_track=4, workers=1)
    save = siamese_rpn.save

    def also_keep_each(parts, checkpoint):
        save(parts, checkpoint)
        save(parts, tmp_path / f"{parts['loader'].epoch}-{parts['loader'].state_dict()['position']}.pt")

    monkeypatch.setattr(siamese_rpn, "save", also_keep_each)
    whole = trained(mined, tmp_path / "whole.pt", negatives="mine-again", save_every=2)
    resumed = trained(mined, tmp_path / "0-8.pt", negatives="mine-again")
    assert (whole["loader"]["generation"], resumed["loader"]["generation"]) == (3, 4)
    assert_identical(resumed["model"], whole["model"])


def test_two_ranks_train_as_one_process_does_and_one_process_goes_on_from_them(index, tmp_path):
    options = {"checkpoint": tmp_path / "ranks.pt", "init_method": f"file://{tmp_path}/group"}
    printed = run_two_ranks(tmp_path, "examples.siamese_rpn", *arguments(index, epochs=1, batch_size=2, **options))
    assert printed.count("after training") == 1
    for epochs in (1, 2):
        ranks, alone = (trained(index, tmp_path / name, epochs=epochs) for name in ("ranks.pt", "alone.pt"))
        assert ranks["loader"] == alone["loader"]
        # The optimiser's state averages every gradient so far; only the order of the sums differs.
        torch.testing.assert_close(ranks["optimizer"]["state"], alone["optimizer"]["state"], rtol=1e-2, atol=1e-4)


def test_an_index_without_held_out_sequences_is_refused(tmp_path):
    index = indexer.build(tmp_path / "index", write_lasot(tmp_path / "lasot", {"cat-1": 2}))
    with pytest.raises(SystemExit, match="no val or test sequence"):
        trained(index, tmp_path / "run.pt")


def test_a_dataset_without_pairs_is_left_out_and_datasets_picks_some(index, tmp_path, capsys):
    root = write_got10k(tmp_path / "got", {"GOT-10k_Test_000001": 24}, split="test")
    for labels in root.rglob("*.label"):
        labels.unlink()
    write_text(root / "test/GOT-10k_Test_000001/groundtruth.txt", "8,6,20,16\n")
    mixed = indexer.build(tmp_path / "index", [index.roots["lasot"], root, f"more=lasot:{index.roots['lasot']}"])
    assert trained(mixed, tmp_path / "all.pt", epochs=1)["loader"]["settings"]["datasets"] == ["lasot", "more"]
    assert "Leaving got10k out of evaluation" in capsys.readouterr().err
    assert trained(mixed, tmp_path / "one.pt", epochs=1, datasets="more")["loader"]["settings"]["datasets"] == ["more"]
    for name, reason in [("got10k", "No dataset has pairs for training"), ("coco", "no dataset coco")]:
        with pytest.raises(SystemExit, match=reason):
            trained(mixed, tmp_path / "none.pt", datasets=name)


def fit(index, folder, die_after=None, epochs=2):
    """Run the Lightning example. Returns the boxes of its training and validation batches, and its weights."""
    pytest.importorskip("pytorch_lightning")
    from examples.lightning_trainer import LightningTracker, main

    training, validation = [], []

    def record_or_die(_, batch, batch_idx):
        if len(training) == die_after:
            raise InterruptedError
        training.append(batch["target_boxes"])

    def record(_, batch, batch_idx):
        validation.append(batch["target_boxes"])

    with pytest.MonkeyPatch.context() as patch, suppress(InterruptedError):
        patch.setattr(LightningTracker, "on_train_batch_start", record_or_die)
        patch.setattr(LightningTracker, "on_validation_batch_start", record)
        main(arguments(index, checkpoints=folder, save_every=1, epochs=epochs))
    return training, validation, torch.load(folder / "latest.ckpt", weights_only=True)["state_dict"]


@pytest.fixture(scope="module")
def whole_fit(index, tmp_path_factory):
    return fit(index, tmp_path_factory.mktemp("whole"), epochs=3)


def test_under_lightning_epochs_differ_and_fixed_validation_repeats(whole_fit):
    training, validation, _ = whole_fit
    assert len(torch.cat(training).unique(dim=0)) == 3 * 3 * 4
    assert_identical(validation, validation[:2] * 4)  # Lightning also validates before it trains.


@pytest.mark.filterwarnings("ignore:Checkpoint directory")
@pytest.mark.parametrize(
    ("stop", "steps"),
    [({"die_after": 4}, 4), ({"die_after": 3}, 3), ({"epochs": 1}, 3)],
    ids=["within an epoch", "at its last batch", "after its end"],
)
def test_lightning_resumes_with_no_sample_repeated_or_skipped(index, whole_fit, tmp_path, stop, steps):
    whole, _, weights = whole_fit
    before, _, _ = fit(index, tmp_path, **stop)
    after, _, resumed_weights = fit(index, tmp_path, epochs=3)
    assert len(before) == steps
    assert_identical(before + after, whole)
    assert_identical(resumed_weights, weights)
