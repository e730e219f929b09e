"""A user's file. The client's child calls these functions, and the tests call them for the loader's own batches."""

import ctypes
import os
import signal
import time
from pathlib import Path

import numpy as np
import torch

import indexer
from loader import Loader, compat, recipes


def pairs(index, normalize=False, **options):
    recipe = recipes.ostrack(reference_size=32, target_size=64, normalize=normalize)
    return Loader(indexer.open(index), recipe, **{"batch_size": 2, "samples": 12, "workers": 1} | options)


def ostrack(index, cfg, settings):
    return compat.ostrack_loaders(index, cfg, settings)[0]


def dimp(index, settings):
    return compat.pytracking_loaders(index, settings, "dimp", train=["LASOT"], val=[], samples=8)[0]


def sized(index, settings):
    return pairs(index, batch_size=settings.batch_size, samples=settings.samples)


def odd_values(batch):
    return {
        "narrow": batch["target_boxes"].to(torch.bfloat16),
        "nested": [{0: batch["sample"][0]}, (batch["sample"][:0], None, "café", float("inf"))],
        "strided": batch["target_images"][..., ::2],
        "large": torch.arange(2**20),  # It takes several fillings of a pipe.
        "names": np.array(["a", "bc"]),
    }


def odd(index):
    return pairs(index), odd_values


def noisy(index):
    def convert(batch):
        print("from Python")
        libc = ctypes.CDLL(None)
        libc.puts(b"from C")
        libc.fflush(None)
        return batch

    return pairs(index), convert


def failing(index, how):
    """The third batch fails."""

    def convert(batch):
        if batch["sample"][0] != 4:
            return batch
        if how == "raise":
            raise KeyError("no third batch")
        if how == "unsendable":
            return {1, 2}
        if how == "exit":
            os._exit(3)
        if os.fork() == 0:  # It keeps the pipes open until the test removes this file.
            while Path(how).exists():
                time.sleep(0.05)
            os._exit(0)
        return os.kill(os.getpid(), signal.SIGKILL)

    return pairs(index), convert


def stuck():
    print("stuck")
    time.sleep(120)


def two(index):
    return pairs(index), pairs(index)
