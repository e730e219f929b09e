"""Benchmark datasets: a few photographs, linked many times under generated annotations."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

import indexer

FRAME_SIZE, _FRAME_QUALITY = (1280, 720), 70
_STILL_SIZE, _STILL_QUALITY = (500, 375), 97


@dataclass
class Workspace:
    """Makes each dataset under `folder` on first use. `photographs` is a folder of JPEGs."""

    folder: Path
    photographs: Path

    def pictures(self, size: tuple[int, int], quality: int) -> list[Path]:
        """The photographs, saved again at (width, height)."""
        folder = self.folder / f"pictures-{size[0]}x{size[1]}"
        if not folder.exists():
            folder.mkdir(parents=True)
            for path in sorted(self.photographs.glob("*.jpg")):
                resized = cv2.resize(cv2.imread(str(path)), size, interpolation=cv2.INTER_CUBIC)
                cv2.imwrite(str(folder / path.name), resized, [cv2.IMWRITE_JPEG_QUALITY, quality])
        return sorted(folder.iterdir())

    @cached_property
    def frames(self) -> list[Path]:
        return self.pictures(FRAME_SIZE, _FRAME_QUALITY)

    def videos(self, sequences: int = 20, length: int = 2500) -> Path:
        """A LaSOT root whose sequences all show one folder of frames."""
        root = self.folder / f"videos-{sequences}x{length}"
        if root.exists():
            return root
        shared = root / ".frames"
        shared.mkdir(parents=True)
        for frame in range(length):
            os.link(self.frames[frame % len(self.frames)], shared / f"{frame + 1:08d}.jpg")
        random, names = np.random.default_rng(0), [f"thing-{number + 1}" for number in range(sequences)]
        for name in names:
            _write_sequence(root / "thing" / name, shared, length, random)
        (root / "training_set.txt").write_text("\n".join(names))
        return root

    @cached_property
    def stills(self) -> list[Path]:
        return self.pictures(_STILL_SIZE, _STILL_QUALITY)

    def classes(self) -> Path:
        """An ImageNet root of 2,000 images."""
        root = self.folder / "classes"
        for number in range(0 if root.exists() else 2000):
            folder = root / "train" / f"n{number % 10:08d}"
            folder.mkdir(parents=True, exist_ok=True)
            os.link(self.stills[number % len(self.stills)], folder / f"{folder.name}_{number}.JPEG")
        return root

    def index(self, root: Path) -> indexer.Index:
        path = root.with_name(f"{root.name}.index")
        return indexer.open(path) if path.exists() else indexer.build(path, root)

    def packed(self) -> indexer.Index:
        """Short videos, since a pack holds every frame, linked or not."""
        return indexer.pack(self.index(self.videos(length=200)))


def swept_boxes(length: int, random: np.random.Generator) -> np.ndarray:
    """(length, 4) as x, y, w, h: a target of 40 to 320 pixels that sweeps the frame."""
    size = (40 * 8 ** random.random() * np.array([1.2, 1 / 1.2])).astype(int)
    sweep = np.sin(np.arange(length)[:, None] / (90, 70) + random.uniform(0, 2 * np.pi, 2))
    corners = ((FRAME_SIZE - size) * (0.5 + 0.45 * sweep)).astype(int)
    return np.hstack([corners, np.broadcast_to(size, corners.shape)])


def _write_sequence(folder: Path, frames: Path, length: int, random: np.random.Generator) -> None:
    """Each flag is set in 2% of the frames."""
    folder.mkdir(parents=True)
    (folder / "img").symlink_to(frames)
    boxes = swept_boxes(length, random).tolist()
    (folder / "groundtruth.txt").write_text("".join(f"{x},{y},{w},{h}\n" for x, y, w, h in boxes))
    for flag in ("full_occlusion", "out_of_view"):
        (folder / f"{flag}.txt").write_text(",".join(map(str, random.binomial(1, 0.02, length).tolist())))
