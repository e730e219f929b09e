"""How the search for duplicates grows with the sequences, and what it finds among generated ones."""

import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import polars as pl

import indexer
from benchmarks.data import Workspace
from benchmarks.measure import Figure

_WIDTH, _HEIGHT, _STEP = 160, 96, 5
_COPIED_EVERY = 10


def duplicates(workspace: Workspace) -> Iterator[Figure]:
    """Videos, whose cost is in reading them, and stills, where the search for candidates has its largest share."""
    for kind, length, counts in (("videos of 120 frames", 120, (50, 500)), ("stills", 1, (2000, 20_000))):
        seconds = []
        for count in counts:
            index = indexer.forget_duplicates(_index(workspace.folder / f"duplicates-{count}x{length}", count, length))
            start = time.process_time()
            pairs = indexer.duplicates(index, workers=1).select("sequence", "other_sequence").rows()
            seconds.append(time.process_time() - start)
            right = sum(other == f"{one}-copy" for one, other in pairs)
            yield Figure(f"duplicates among {count:,} {kind}", seconds[-1], "s of CPU")
            yield Figure("  planted copies found", 100 * right / (count // _COPIED_EVERY), "%")
            yield Figure("  false pairs", len(pairs) - right, "")
        yield Figure("  ten times the sequences take", seconds[1] / seconds[0], "times as long")


def _index(root: Path, count: int, length: int) -> indexer.Index:
    """Each sequence pans over a texture of its own. A copy is half the size, at quality 40, without the first third."""
    if (path := root.with_suffix(".index")).exists():
        return indexer.open(path)
    random, rows = np.random.default_rng(0), []
    for number in range(count):
        width = _WIDTH + _STEP * length
        coarse = random.integers(0, 256, (_HEIGHT // 12, width // 12, 3), np.uint8)
        scene = cv2.resize(coarse, (width, _HEIGHT), interpolation=cv2.INTER_CUBIC)
        frames = [scene[:, _STEP * at : _STEP * at + _WIDTH] for at in range(length)]
        rows += _write(root, str(number), frames, 90)
        if number % _COPIED_EVERY == 0:
            halves = [cv2.resize(frame, (_WIDTH // 2, _HEIGHT // 2)) for frame in frames[length // 3 :]]
            rows += _write(root, f"{number}-copy", halves, 40)
    table = pl.DataFrame(rows, ["sequence", "path"], orient="row").with_columns(x=1, y=1, w=8, h=8)
    table.write_parquet(root / "table.parquet")
    return indexer.build(path, f"table:{root / 'table.parquet'}")


def _write(root: Path, sequence: str, frames: list[np.ndarray], quality: int) -> list[tuple[str, str]]:
    (root / sequence).mkdir(parents=True, exist_ok=True)
    paths = [f"{sequence}/{at:04d}.jpg" for at in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        cv2.imwrite(str(root / path), frame, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return [(sequence, path) for path in paths]
