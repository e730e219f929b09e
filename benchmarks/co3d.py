"""A CO3D dataset of the most common size, and making a loader over it."""

import gzip
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import indexer
import loader
from benchmarks.data import Workspace
from benchmarks.measure import Figure, private_megabytes

_WIDTH, _HEIGHT = 1066, 1896
_SEQUENCES, _FRAMES, _DISTINCT = 1000, 100, 8


def co3d(workspace: Workspace) -> Iterator[Figure]:
    index = co3d_index(workspace)
    command = [sys.executable, "-m", "benchmarks.co3d", index.path]  # A fresh process, so nothing is warm.
    seconds, megabytes = map(float, subprocess.check_output(command, cwd=Path(__file__).parents[1]).split())
    yield Figure("making a co3d loader over 100,000 frames", seconds, "s")
    yield Figure("its private memory", megabytes, "MB")


def co3d_index(workspace: Workspace) -> indexer.Index:
    """One category whose sequences all show one folder of files."""
    root = workspace.folder / "co3d"
    if root.exists():
        return workspace.index(root)
    category, random = root / "apple", np.random.default_rng(0)
    _write_files(category / ".files", workspace.pictures((_WIDTH, _HEIGHT), 90), random)
    names = [f"{number}_13051_23361" for number in range(_SEQUENCES)]
    for name in names:
        (category / name).symlink_to(".files")
    frames = [_record(name, number, random) for name in names for number in range(_FRAMES)]
    sequences = [{"sequence_name": name, "category": "apple"} for name in names]
    for kind, records in (("frame", frames), ("sequence", sequences)):
        (category / f"{kind}_annotations.jgz").write_bytes(gzip.compress(json.dumps(records).encode(), 1))
    entries = [[frame["sequence_name"], frame["frame_number"], frame["image"]["path"]] for frame in frames]
    (category / "set_lists").mkdir()
    (category / "set_lists/set_lists_all.json").write_text(json.dumps({"train": entries[::2], "test": entries[1::2]}))
    return workspace.index(root)


def _paths(number: int) -> list[str]:
    stem = f"frame{number + 1:06d}"
    return [f"images/{stem}.jpg", f"masks/{stem}.png", f"depths/{stem}.jpg.geometric.png", f"depth_masks/{stem}.png"]


def _write_files(folder: Path, photographs: list[Path], random: np.random.Generator) -> None:
    """A soft ellipse as the object, and slightly noisy depth over about half of the frame."""
    y, x = np.indices((_HEIGHT, _WIDTH), np.float32)
    for path in _paths(0):
        (folder / path).parent.mkdir(parents=True)
    for number in range(_DISTINCT):
        image, mask, depth, depth_mask = (folder / path for path in _paths(number))
        radius = np.hypot((x - 530) / (280 + 10 * number), (y - 950) / 420)
        distances = (8 + radius + random.normal(0, 0.01, radius.shape)) * (radius < 1.6)
        os.link(photographs[number % len(photographs)], image)
        cv2.imwrite(str(mask), (255 * np.clip((1 - radius) * 20, 0, 1)).astype(np.uint8))
        Image.fromarray(distances.astype(np.float16).view(np.uint16)).save(depth)
        Image.fromarray(radius < 1).save(depth_mask)
    for number in range(_DISTINCT, _FRAMES):
        for source, path in zip(_paths(number % _DISTINCT), _paths(number), strict=True):
            os.link(folder / source, folder / path)


def _record(name: str, number: int, random: np.random.Generator) -> dict:
    image, mask, depth, depth_mask = (f"apple/{name}/{path}" for path in _paths(number))
    *rotation, translation, intrinsics = random.random((5, 3)).round(7).tolist()
    return {
        "sequence_name": name,
        "frame_number": number,
        "frame_timestamp": number / 30,
        "image": {"path": image, "size": [_HEIGHT, _WIDTH]},
        "mask": {"path": mask, "mass": 4e5},
        "depth": {"path": depth, "scale_adjustment": 1.0, "mask_path": depth_mask},
        "viewpoint": {"R": rotation, "T": translation, "focal_length": intrinsics[:2], "principal_point": [0, 0]},
        "meta": {"frame_type": "train_known"},
    }


def _make_loader(path: str) -> None:
    before, start = private_megabytes(), time.perf_counter()
    batches = loader.Loader(indexer.open(path), loader.recipes.co3d())
    print(time.perf_counter() - start, private_megabytes() - before)
    assert len(batches) == _SEQUENCES * _FRAMES


if __name__ == "__main__":
    _make_loader(sys.argv[1])
