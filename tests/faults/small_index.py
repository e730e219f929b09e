"""A built, mined and packed index, and everything that it gives."""

import numpy as np

import indexer
import loader
from tests.batches import by_sample
from tests.datasets import write_lasot
from tests.jpegs import jpeg_of


def write_full_index(folder, frames=5):
    root = write_lasot(folder / "lasot", dict.fromkeys(["cat-1", "cat-2", "dog-1"], frames))
    for seed, path in enumerate(sorted(root.glob("*/*/img/*.jpg"))):
        path.write_bytes(jpeg_of((64, 48), seed))
    indexer.build(folder / "index", root, workers=1)
    indexer.mine(folder / "index", per_track="all", workers=1)
    return indexer.pack(folder / "index", workers=1).path


def batches_of(path, samples=16):
    recipe = loader.recipes.ostrack(reference_size=16, target_size=32, min_frames=1, negatives=0.5)
    return by_sample(loader.Loader(indexer.open(path), recipe, samples=samples, batch_size=samples, workers=0))


def flip(path, random):
    """Flip one bit of a file, without touching any hard link to it."""
    data = np.fromfile(path, np.uint8)
    data[random.integers(len(data))] ^= 1 << random.integers(8, dtype=np.uint8)
    path.unlink()
    data.tofile(path)
