"""Datasets for the recipes that need more than boxes: masks, KeepTrack's candidates and Cityscapes' labels."""

import json
import os
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import indexer
from benchmarks.data import FRAME_SIZE, Workspace, swept_boxes

_STREET_SIZE = (2048, 1024)
_VIDEOS, _FRAMES, _OBJECTS = 10, 60, 4
_STREETS, _CARS = 8, 20
# Scores and cells that give the states H, K, J and G.
_CANDIDATES = [
    [(0.5, 11, 13), (0.1, 4, 18)],
    [(0.5, 4, 18), (0.3, 12, 11)],
    [(0.5, 4, 18), (0.3, 15, 12)],
    [(0.2, 11, 11), (0.1, 4, 18)],
]


def masked_videos(workspace: Workspace) -> indexer.Index:
    """DAVIS's layout, with ellipses as objects."""
    root, random = workspace.folder / "masked", np.random.default_rng(0)
    for video in range(0 if root.exists() else _VIDEOS):
        images, masks = (root / kind / "480p" / f"video-{video}" for kind in ("JPEGImages", "Annotations"))
        images.mkdir(parents=True)
        masks.mkdir(parents=True)
        tracks = [swept_boxes(_FRAMES, random) for _ in range(_OBJECTS)]
        for frame, boxes in enumerate(zip(*tracks, strict=True)):
            os.link(workspace.frames[frame % len(workspace.frames)], images / f"{frame:05d}.jpg")
            mask = Image.fromarray(_ellipses(np.zeros(FRAME_SIZE[::-1], np.uint8), np.array(boxes), first_id=1))
            mask.putpalette(random.bytes(768))
            mask.save(masks / f"{frame:05d}.png")
    (root / "ImageSets/2017").mkdir(parents=True, exist_ok=True)
    (root / "ImageSets/2017/train.txt").write_text("".join(f"video-{video}\n" for video in range(_VIDEOS)))
    return workspace.index(root)


def with_candidates(workspace: Workspace) -> indexer.Index:
    """Short videos, with a search area of six times the target's size in every frame."""
    videos, path = workspace.videos(10, 200), workspace.folder / "candidates.index"
    if path.exists():
        return indexer.open(path)
    random, entries = np.random.default_rng(0), {}
    for folder in sorted((videos / "thing").iterdir()):
        corners, sizes = np.hsplit(np.loadtxt(folder / "groundtruth.txt", delimiter=","), 2)
        sides = 6 * np.sqrt(sizes.prod(axis=1, keepdims=True))
        found = np.array(_CANDIDATES)[random.choice(len(_CANDIDATES), len(sides), p=[0.7, 0.1, 0.1, 0.1])]
        entries[folder.name] = {
            "index": list(range(len(sides))),
            "search_area_box": np.hstack([corners + (sizes - sides) / 2, sides, sides]).tolist(),
            "target_anno_coord": [[11, 11]] * len(sides),
            "target_candidate_scores": found[..., 0].tolist(),
            "target_candidate_coords": found[..., 1:].tolist(),
        }
    (file := workspace.folder / "candidates.json").write_text(json.dumps(entries))
    return indexer.build(path, [videos, f"candidates:{file}"])


def streets(workspace: Workspace) -> indexer.Index:
    """Cityscapes' layout at its size, with two frames, instances and slightly noisy disparity per snippet."""
    root, random = workspace.folder / "streets", np.random.default_rng(0)
    for street in range(0 if root.exists() else _STREETS):
        for number in (19, 20):
            photograph = cv2.imread(str(workspace.frames[(street + number) % len(workspace.frames)]))
            package = "leftImg8bit" if number == 19 else "leftImg8bit_sequence"
            cv2.imwrite(_street_file(root, package, street, number, ".png"), cv2.resize(photograph, _STREET_SIZE))
        boxes = np.concatenate([swept_boxes(1, random) for _ in range(_CARS)])
        ids = _ellipses(np.full(_STREET_SIZE[::-1], 7, np.uint16), boxes, first_id=26000)
        cv2.imwrite(_street_file(root, "gtFine", street, 19, "_instanceIds.png"), ids)
        disparity = np.linspace(300, 20000, len(ids))[:, None] + random.normal(0, 8, ids.shape)
        cv2.imwrite(_street_file(root, "disparity", street, 19, ".png"), disparity.astype(np.uint16))
        extrinsic = {"baseline": 0.21, "pitch": 0.04, "roll": 0, "yaw": 0, "x": 1.7, "y": 0.1, "z": 1.2}
        camera = {"extrinsic": extrinsic, "intrinsic": {"fx": 2262, "fy": 2265, "u0": 1097, "v0": 513}}
        Path(_street_file(root, "camera", street, 19, ".json")).write_text(json.dumps(camera))
    return workspace.index(root)


def _street_file(root: Path, package: str, street: int, number: int, ending: str) -> str:
    (folder := root / package / "train/ulm").mkdir(parents=True, exist_ok=True)
    return f"{folder}/ulm_{street:06d}_{number:06d}_{package.removesuffix('_sequence')}{ending}"


def _ellipses(ids: np.ndarray, boxes: np.ndarray, first_id: int) -> np.ndarray:
    for value, (x, y, width, height) in enumerate(boxes.tolist(), first_id):
        cv2.ellipse(ids, ((x + width / 2, y + height / 2), (width, height), 0), value, cv2.FILLED)
    return ids
