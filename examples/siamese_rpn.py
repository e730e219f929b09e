"""Train a small Siamese RPN tracker on an index, on the CPU. Run the same command again to resume."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import torch
import torch.distributed as distributed
from torch.nn.parallel import DistributedDataParallel

import indexer
import loader
from examples.tracker import REFERENCE_SIZE, TARGET_SIZE, Embedder, Tracker, iou, rpn_loss

pairs = partial(loader.recipes.ostrack, reference_size=REFERENCE_SIZE, target_size=TARGET_SIZE)
RECIPE = pairs()
NEGATIVES = 0.25
LEARNING_RATE, DECAY_PER_EPOCH = 2e-3, 0.8


def make_loaders(
    options: argparse.Namespace, recipe: loader.Recipe = RECIPE, generation: int | None = None
) -> tuple[loader.Loader, loader.Loader]:
    """Loaders of training pairs, and of the same pairs from val and test sequences every time."""
    index = indexer.open(options.index, generation=generation)
    datasets = options.datasets or index.datasets
    if unknown := set(datasets) - set(index.datasets):
        raise SystemExit(f"{options.index} has no dataset {min(unknown)}. It has: {', '.join(index.datasets)}.")
    held = index.sequences.filter(pl.col("split").is_in(["val", "test"])).select("dataset", "split").unique().collect()
    splits = {name: sorted(held.filter(dataset=name)["split"]) for name in datasets if name in held["dataset"]}
    if not splits:
        raise SystemExit(f"{options.index} has no val or test sequence. Build it with --list test=FILE.")
    shared: dict[str, Any] = {"batch_size": options.batch_size, "workers": options.workers}
    for_training = suiting(index, dict.fromkeys(datasets), "training")
    training = loader.Loader(index, recipe, samples=options.samples, seed=options.seed, datasets=for_training, **shared)
    shared |= {"datasets": suiting(index, splits, "evaluation"), "split": splits}
    held_out = loader.Loader(index, RECIPE, samples=options.held_out, fixed=True, rank=0, world_size=1, **shared)
    return training, held_out


def suiting(index: indexer.Index, splits: dict[str, Any], purpose: str) -> list[str]:
    """The datasets that have pairs in their split. A test set often has one box per video, and so has none."""
    datasets = []
    for dataset, split in splits.items():
        try:
            loader.Samples(index, RECIPE, samples=1, datasets=dataset, split=split)
            datasets.append(dataset)
        except indexer.FramedexError as error:
            print(f"Leaving {dataset} out of {purpose}: {error}", file=sys.stderr)
    if not datasets:
        raise SystemExit(f"No dataset has pairs for {purpose}.")
    return datasets


def train(model: Tracker, batches: loader.Loader, options: argparse.Namespace) -> Iterator[float]:
    """Go on from the checkpoint if there is one, and yield each epoch's mean loss on this rank."""
    checkpoint = options.checkpoint
    optimizer = torch.optim.AdamW(model.parameters())
    parts = {"model": model, "optimizer": optimizer, "loader": batches}
    if checkpoint.exists():
        restore(parts, checkpoint)
    network = DistributedDataParallel(model) if distributed.is_initialized() else model
    while batches.epoch < options.epochs:
        if options.negatives == "mine-again" and batches.epoch > 0 and batches.state_dict()["position"] == 0:
            if is_first_rank():
                indexer.mine(options.index, embedder=Embedder(model))
            batches.refresh()  # The other ranks wait here for the first.
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * DECAY_PER_EPOCH**batches.epoch
        losses = []
        for step, batch in enumerate(batches, 1):
            loss = rpn_loss(network(batch), batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            if step % options.save_every == 0:
                save(parts, checkpoint)
        save(parts, checkpoint)
        yield sum(losses) / len(losses)


def save(parts: dict[str, Any], checkpoint: Path) -> None:
    """Replace the checkpoint in one move, so that being killed never leaves half of one."""
    if not is_first_rank():
        return
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    unfinished = checkpoint.with_name(f"{checkpoint.name}.partial")
    with unfinished.open("wb") as file:
        torch.save({name: part.state_dict() for name, part in parts.items()}, file)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(checkpoint)


def restore(parts: dict[str, Any], checkpoint: Path) -> None:
    states = torch.load(checkpoint, weights_only=True)
    for name, part in parts.items():
        part.load_state_dict(states[name])


@torch.no_grad()
def mean_iou(model: Tracker, batches: loader.Loader, *, wrong_references: bool = False) -> float:
    """With `wrong_references`, each target gets its neighbour's, which shows how much the model uses them."""
    overlaps = []
    for batch in batches:
        if wrong_references:
            batch["reference_images"] = batch["reference_images"].roll(1, dims=0)
        overlaps.append(iou(model.locate(batch), batch["target_boxes"][:, 0]))
    return torch.cat(overlaps).mean().item()


@torch.no_grad()
def recognition(model: Tracker, batches: loader.Loader) -> float:
    """The share of targets that score higher with their own reference than with their neighbour's."""
    wins = []
    for batch in batches:
        swapped = batch | {"reference_images": batch["reference_images"].roll(1, dims=0)}
        wins.append(model.best(batch)[0] > model.best(swapped)[0])
    return torch.cat(wins).float().mean().item()


def prior_iou(batches: loader.Loader) -> float:
    """The mean IoU without looking: always a box of the mean size, at the centre."""
    boxes = torch.cat([batch["target_boxes"][:, 0] for batch in batches])
    half = (boxes[:, 2:] - boxes[:, :2]).mean(dim=0) / 2
    return iou(TARGET_SIZE / 2 + torch.cat([-half, half]), boxes).mean().item()


def is_first_rank() -> bool:
    return not distributed.is_initialized() or distributed.get_rank() == 0


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """The options that both training scripts have."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("index", type=Path, help="an index with val or test sequences")
    parser.add_argument("--datasets", nargs="+", metavar="NAME", help="those to use, if not all that have pairs")
    parser.add_argument("--epochs", type=int, default=10, help="epochs in all, counting those of a checkpoint")
    parser.add_argument("--samples", type=int, default=4096, help="pairs per epoch, over all ranks")
    parser.add_argument("--held-out", type=int, default=1024, help="pairs to evaluate on")
    parser.add_argument("--batch-size", type=int, default=16, help="pairs per step, on each rank")
    parser.add_argument("--workers", type=int, default=2, help="the loader's threads")
    parser.add_argument("--seed", type=int, default=0, help="for the first weights and the training pairs")
    parser.add_argument("--save-every", type=int, default=100, help="steps between checkpoints")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--checkpoint", type=Path, default="siamese_rpn.pt", help="the file to save and resume")
    parser.add_argument("--init-method", default="env://", help="how the ranks meet under torchrun")
    parser.add_argument(
        "--negatives",
        choices=["none", "mined", "mine-again"],
        default="none",
        help="train on look-alikes from the index's mining; mine-again replaces that mining between epochs",
    )
    options = parser.parse_args(arguments)
    recipe, generation = RECIPE if options.negatives == "none" else pairs(negatives=NEGATIVES), None
    if options.checkpoint.exists():  # The index may have been mined again since.
        generation = torch.load(options.checkpoint, weights_only=True)["loader"].get("generation")
    training, held_out = make_loaders(options, recipe, generation)
    if distributed.is_torchelastic_launched():
        rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        distributed.init_process_group("gloo", options.init_method, rank=rank, world_size=world_size)

    torch.manual_seed(options.seed)
    model = Tracker()
    if is_first_rank():
        print(f"held-out IoU of the centred mean box: {prior_iou(held_out):.3f}")
        print(f"held-out IoU before training: {mean_iou(model, held_out):.3f}")
    for loss in train(model, training, options):
        if is_first_rank():
            print(f"loss in epoch {training.epoch} of {options.epochs}: {loss:.3f}", flush=True)
    if is_first_rank():
        print(f"held-out IoU after training: {mean_iou(model, held_out):.3f}")
        print(f"held-out IoU with the wrong references: {mean_iou(model, held_out, wrong_references=True):.3f}")
        print(f"held-out targets that prefer their own reference: {recognition(model, held_out):.3f}")
    if distributed.is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
