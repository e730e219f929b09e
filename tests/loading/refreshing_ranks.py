"""Run by `test_refresh.py` as two ranks. Each writes down what its loader did."""

import json
import os
import sys
from pathlib import Path

import polars as pl
import torch.distributed

import indexer
import loader
from loader import loading


def only(path, sequence):
    names = indexer.open(path).sequences.select("sequence").collect()
    return indexer.add_columns(path, names.with_columns(wanted=pl.col("sequence") == sequence))


def make(index, **settings):
    recipe = loader.recipes.ostrack(reference_size=16, target_size=16)
    return loader.Loader(index, recipe, samples=4, workers=0, weights=pl.col("wanted"), columns="sequence", **settings)


def drawn(batches):
    return sorted({batch["target_sequence"][0][0] for batch in batches})


def main(folder):
    rank, path = int(os.environ["RANK"]), folder / "index"
    torch.distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    batches = make(indexer.open(path))
    seen = [drawn(batches)]
    reopened = loading.reopened

    def while_others_publish(index, generation):
        """Rank 1 looks before cat-2 is published, and comes to open that generation when dog-1's is the newest."""
        if generation is not None:
            only(path, "dog-1")
            return reopened(index, generation)
        newest = reopened(index)
        torch.distributed.barrier()
        return newest

    if rank == 0:
        torch.distributed.barrier()
        only(path, "cat-2")
    else:
        loading.reopened = while_others_publish
    batches.refresh()
    loading.reopened = reopened
    seen.append(drawn(batches))

    loop = iter(batches)
    next(loop)
    if rank == 0:
        list(loop)
    try:
        batches.refresh()
    except indexer.FramedexError as error:
        seen.append(str(error))
    (folder / f"{rank}.json").write_text(json.dumps([*seen, batches.state_dict()["generation"]]))
    torch.distributed.barrier()  # torch 2.4 can hang if it ends a group that still holds the last call's tensors.
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
