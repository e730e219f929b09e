"""The program inside a recording. It needs only torch and NumPy."""

import argparse
import io
import math
import pickle
import sys
from zipfile import ZipFile

import torch

from framedex.bench.comparing import compare, usable_device
from indexer import FramedexError

STEPS, BATCHES = "steps.pickle", "batches.pt"


def main(recording: str) -> None:
    """Compare and time the batches of the recording at this path, and exit with 1 on a mismatch."""
    parser = argparse.ArgumentParser(description="Compare a device with the CPU on batches that framedex recorded.")
    parser.add_argument("--device", default="cuda", metavar="NAME", help="The device to check; cuda by default.")
    parser.add_argument("--seconds", type=float, default=3, metavar="S", help="How long to time each side.")
    arguments = parser.parse_args()
    if not 0 < arguments.seconds < math.inf:
        parser.error(f"--seconds needs a time above 0, not {arguments.seconds}")
    with ZipFile(recording) as archive:
        name, steps = pickle.loads(archive.read(STEPS))
        batches = torch.load(io.BytesIO(archive.read(BATCHES)), weights_only=True)
    try:
        comparison = compare(steps, batches, usable_device(arguments.device), arguments.seconds)
    except FramedexError as error:
        sys.exit(f"Error: {error}")
    print(f"{name} in batches of {len(batches[0]['sample'])}, with torch {torch.__version__}\n")
    print(*comparison.lines(), sep="\n")
    sys.exit(1 if comparison.mismatches else 0)
