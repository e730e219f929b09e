"""What building costs for data that is not long videos: COCO, a table of stills, and short sequences."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.building import timed_build
from benchmarks.data import Workspace
from benchmarks.measure import Figure

_COCO_SIZE, _CATEGORIES, _CROWD_SHARE = (640, 480), 80, 0.012
_TINY_SIZE, _TINY_QUALITY = (128, 96), 70
_STILLS_PER_FOLDER = 1000
_SHORT = 10  # frames


def shapes(workspace: Workspace) -> Iterator[Figure]:
    few, many = (f"lasot:{workspace.videos(count, _SHORT)}" for count in (3000, 30_000))
    sources = {
        "COCO's size": f"coco:{coco(workspace, 118_000, 860_000)}",
        "a table of 1,000,000 stills": f"table:{table_of_stills(workspace, 1_000_000)}",
        "3,000 short sequences": few,
        "30,000 short sequences": many,
    }
    for name, source in sources.items():
        yield from timed_build(name, source, workspace.folder / "shapes.index")


def coco(workspace: Workspace, images: int, annotations: int) -> Path:
    """A root like COCO's train2017, whose annotations are in no order and mostly polygons."""
    root = workspace.folder / f"coco-{images}"
    if (file := root / "annotations/instances_train2017.json").exists():
        return root
    random, names = np.random.default_rng(0), [f"{number:012d}.jpg" for number in range(images)]
    _link(workspace.pictures(_COCO_SIZE, _TINY_QUALITY), root / "train2017", names)
    sections = {
        "images": (_image(number, name) for number, name in enumerate(names)),
        "annotations": (_annotation(number, int(random.integers(images)), random) for number in range(annotations)),
        "categories": ({"id": number, "name": f"class {number}"} for number in range(_CATEGORIES)),
    }
    file.parent.mkdir()
    with (unfinished := file.with_suffix(".part")).open("w") as text:
        text.write('{"info": {}')
        for name, records in sections.items():
            text.write(f',"{name}": [')
            text.writelines(
                "," * bool(at) + json.dumps(each, separators=(",", ": ")) for at, each in enumerate(records)
            )
            text.write("]")
        text.write("}")
    unfinished.rename(file)
    return root


def table_of_stills(workspace: Workspace, count: int) -> Path:
    """A CSV file with one box in each of `count` tiny pictures, so that reading the pictures costs little."""
    root = workspace.folder / f"stills-{count}"
    if (file := root / "boxes.csv").exists():
        return file
    paths = [f"images/{number // _STILLS_PER_FOLDER:04d}/{number:07d}.jpg" for number in range(count)]
    _link(workspace.pictures(_TINY_SIZE, _TINY_QUALITY), root, paths)
    random = np.random.default_rng(0)
    columns = {
        "sequence": [f"still-{number}" for number in range(count)],
        "path": paths,
        **dict(zip("xywh", random.integers(1, 48, (4, count)), strict=True)),
        "category": [f"class {number}" for number in random.integers(_CATEGORIES, size=count)],
        "split": random.choice(["train", "val"], count, p=[0.9, 0.1]),
    }
    pl.DataFrame(columns).write_csv(file)
    return file


def _link(pictures: list[Path], root: Path, paths: list[str]) -> None:
    """Make each path a hard link to a copy of a picture. File systems allow only so many links to one file."""
    for folder in {path.rpartition("/")[0] for path in paths}:
        (root / folder).mkdir(parents=True)
    originals = paths[: max(len(pictures), len(paths) // 1000)]
    for number, path in enumerate(originals):
        (root / path).write_bytes(pictures[number % len(pictures)].read_bytes())
    for number in range(len(originals), len(paths)):
        os.link(root / originals[number % len(originals)], root / paths[number])


def _image(number: int, name: str) -> dict[str, Any]:
    return {
        "license": 3,
        "file_name": name,
        "coco_url": f"http://images.example.org/train2017/{name}",
        "height": _COCO_SIZE[1],
        "width": _COCO_SIZE[0],
        "date_captured": "2013-11-14 11:18:45",
        "flickr_url": f"http://photographs.example.org/9/8186/8119368305_4e622c8349_{name}",
        "id": number,
    }


def _annotation(number: int, image: int, random: np.random.Generator) -> dict[str, Any]:
    """An object of 10 to 400 pixels. A larger one has more corners, about 24 on average."""
    size = 10 * 40 ** random.random() * random.uniform(0.6, 1, 2)
    corner, is_crowd = (_COCO_SIZE - size) * random.random(2), random.random() < _CROWD_SHARE
    pieces = 1 if random.random() < 0.9 else 2
    corners = int(6 + size.mean() * random.uniform(0.1, 0.3) / pieces)
    return {
        "segmentation": _runs(corner, size)
        if is_crowd
        else [_polygon(corner, size, corners, random) for _ in range(pieces)],
        "area": float(size.prod() / 2),
        "iscrowd": int(is_crowd),
        "image_id": image,
        "bbox": np.concatenate([corner, size]).round(2).tolist(),
        "category_id": int(random.integers(_CATEGORIES)),
        "id": number,
    }


def _polygon(corner: np.ndarray, size: np.ndarray, corners: int, random: np.random.Generator) -> list[float]:
    angles = np.sort(random.uniform(0, 2 * np.pi, corners))
    around = np.stack([np.cos(angles), np.sin(angles)], axis=1) * random.uniform(0.8, 1, (corners, 1))
    return (corner + size * (1 + around) / 2).round(2).ravel().tolist()


def _runs(corner: np.ndarray, size: np.ndarray) -> dict[str, Any]:
    """A crowd's uncompressed RLE, which fills its box."""
    (x, y), (width, height), (columns, rows) = corner.astype(int).tolist(), size.astype(int).tolist(), _COCO_SIZE
    counts = [x * rows + y, *[height, rows - height] * (width - 1), height]
    return {"counts": [*counts, columns * rows - sum(counts)], "size": [rows, columns]}
