"""Small inputs, and short ways to ask what a loader gives."""

import json
from pathlib import Path

import numpy as np
import polars as pl

import indexer
import loader
from tests.datasets import write_image, write_text

CO3D = Path(__file__).parents[1] / "data/co3d/dataset"
FORMAT_1 = Path(__file__).parents[1] / "data/format/v1"


def whole_frames():
    """Pairs at the frames' own size of 64 x 48, unchanged."""
    return loader.recipes.siam_rcnn(short_edge=48, max_size=64, p_blur=0, p_grey=0)


def drawn(index, recipe=None, **options):
    """The sequences that training draws."""
    return set(loader.Loader(index, recipe or whole_frames(), samples=200, **options).plan()["sequence"])


def epoch(index, recipe=None, **options):
    return list(
        loader.Loader(index, recipe or whole_frames(), **{"samples": 24, "batch_size": 4, "workers": 0, **options})
    )


def write_coco(root, file, names, size=(64, 48), stated=None):
    """One box in each image. `names` are paths from the root."""
    width, height = stated or size
    images = [{"id": id, "file_name": name, "width": width, "height": height} for id, name in enumerate(names)]
    boxes = [{"id": id, "image_id": id, "category_id": 1, "bbox": [8, 6, 20, 16]} for id in range(len(names))]
    for name in names:
        write_image(root / name, size, (8, 6, 20, 16))
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cat"}]}
    return write_text(root / f"annotations/{file}.json", json.dumps(content))


def write_table(folder, splits, frames=2):
    """A video for each {name: split}."""
    rows = [
        f"{name},{name}/{frame}.jpg,8,6,20,16,{split}\n" for name, split in splits.items() for frame in range(frames)
    ]
    for row in rows:
        write_image(folder / row.split(",")[1], box=(8, 6, 20, 16))
    return write_text(folder / "boxes.csv", "sequence,path,x,y,w,h,split\n" + "".join(rows))


def write_classes(root, paths):
    for path in paths:
        write_image(root / f"{path}.jpg")
    return root


def mine_by_place(index, place=lambda box: 0, **options):
    """Mine from embeddings that lie near `place(box)` on one axis."""
    boxes = index.boxes.filter("visible").select("dataset", "sequence", "track", "frame").collect()
    vectors = np.random.default_rng(0).random((len(boxes), 4))
    vectors[:, 0] += list(map(place, boxes.iter_rows(named=True)))
    boxes.with_columns(embedding=pl.Series(vectors)).write_parquet(index.path.with_name("embeddings.parquet"))
    return indexer.mine(index, embeddings=index.path.with_name("embeddings.parquet"), **options)


def pairs_of(plan):
    """Each target beside its sample's first reference, whose columns end in `_reference`."""
    return plan.filter(role="target").join(plan.filter(role="reference", slot=0), "sample", suffix="_reference")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
