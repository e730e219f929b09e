"""Write the index of the current format version, and what it must go on giving: `python -m tests.data.format.write`.

Once a version is released, its folder must never be written again.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import indexer
from indexer.schema import FORMAT_VERSION
from indexer.store.checksums import discard, seal
from tests.cityscapes.copies import write_cityscapes, write_png
from tests.datasets import write_image, write_lasot, write_text
from tests.readers.samples import SAMPLES
from tests.readers.test_candidates import entry
from tests.test_format import first_batch, outline, state_after_a_batch

PLAIN = {f"{role}_{name}": 0 for role in ("reference", "target") for name in ("shift", "scale")}
PLAIN |= {"p_flip": 0, "p_grey": 0, "rotation": 0, "zoom": 0, "brightness": 0, "exact": False}


def load(recipe, datasets, options, steady_recipe=None, **steady_options):
    """The state is saved with `options`. The batch is recorded with the steady ones as well."""
    steady = {"recipe": steady_recipe or recipe, "options": steady_options}
    return {"recipe": recipe, "options": options, "datasets": datasets, "steady": steady}


HARD = {"short_edge": 96, "hard_examples": True, "hard_negatives": 2, "hard_positives": 2}
LOADS = [
    load("dimp", "lasot", {"references": 2, "targets": 1, "min_frames": 8}, **PLAIN, crop="edge"),
    load("lwl", "coco", {}, **PLAIN),
    load("tamos", "cityscapes", {}, "atom", **PLAIN),
    load("keeptrack", "lasot", {"size": 112}, p_self_sup=0),
    load("cityscapes_motion", "cityscapes", {"training": False}),
    load("co3d", "co3d", {"image_height": 32, "image_width": 32}),
    load("siam_rcnn", "lasot", HARD, p_blur=0, p_grey=0),
]


def write_sources(data):
    lasot = write_lasot(data / "lasot", {"cat-1": "####.#####", "dog-1": 9, "dog-2": 3}, test=["dog-2"])
    (lasot / "dog/dog-2/img/00000003.jpg").unlink()
    candidates = write_text(data / "candidates.json", json.dumps({"cat-1": entry(" HHK HGJ")}))
    for name in ("coco", "co3d"):
        SAMPLES[name][0](data / name)
    write_co3d_pictures(data / "co3d/cup/s")
    write_cityscapes(data / "cityscapes", [19, 50])
    return [lasot, f"candidates:{candidates}", data / "coco", data / "co3d", data / "cityscapes"]


def write_co3d_pictures(folder):
    mask = np.zeros((48, 64), np.uint8)
    mask[6:22, 8:28] = 255
    write_image(folder / "images/1.jpg", box=(8, 6, 20, 16))
    write_png(folder / "masks/1.png", mask)
    write_png(folder / "depth_masks/1.png", mask)
    write_png(folder / "depths/1.png", (mask / 100).astype(np.float16).view(np.uint16))
    header = "ply\nformat ascii 1.0\nelement vertex 5\n" + "".join(f"property float {axis}\n" for axis in "xyz")
    write_text(folder / "pointcloud.ply", header + "end_header\n" + "0 0 1\n" * 5)


def write_index(path, data):
    indexer.build(path, write_sources(data), workers=1)
    losses = {"dataset": "lasot", "sequence": ["cat-1", "dog-1"], "track": 0, "frame": 2, "loss": [0.5, 2.0]}
    indexer.add_columns(path, pl.DataFrame(losses))
    indexer.check(path, update=True, workers=1)
    indexer.mine(path, per_track=2)
    indexer.pack(path, workers=1)
    indexer.build(path, prune=True)
    generation = (path / "current").resolve()
    for file in list(generation.glob("manifest.*")):
        text = file.read_text().replace(str(data), "/data")
        discard(generation, file)
        file.write_text(text)
    seal(generation)
    for entry_path in sorted(path.rglob("*"), reverse=True):  # Leave only what Git keeps.
        if entry_path.name.endswith(".lock"):
            entry_path.unlink()
        elif entry_path.is_dir() and not entry_path.is_symlink() and not any(entry_path.iterdir()):
            entry_path.rmdir()


def expectations(index):
    names = (*index.table_names(), "items", "embeddings", "neighbours")
    box = index.items.select("dataset", "sequence", "track", "frame").collect().row(-1)
    return {
        "tables": {name: index.table(name).collect().to_dict(as_series=False) for name in names},
        "neighbours": {"of": box, "tracks": index.neighbours(*box, k=3).select("sequence", "track").rows()},
        "loads": [load | {"batch": outline(first_batch(index, load))} for load in LOADS],
    }


def main():
    folder = Path(__file__).parent / f"v{FORMAT_VERSION}"
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as data:
        write_index(folder / "index", Path(data).resolve())
    write_text(folder / "expected.json", json.dumps(expectations(indexer.open(folder / "index"))) + "\n")
    states = [state_after_a_batch(indexer.open(folder / "index"), load) for load in LOADS]
    write_text(folder / "states.json", json.dumps(states) + "\n")


if __name__ == "__main__":
    main()
