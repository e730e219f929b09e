"""Measure framedex on this machine. docs/performance.md has the method and the current figures."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import (
    bucket,
    building,
    client,
    co3d,
    decoders,
    duplicates,
    embedders,
    mining,
    peers,
    recipes,
    scale,
    shapes,
    slow_disk,
    threads,
    video,
)
from benchmarks.data import Workspace
from framedex.bench.measuring import decode_seconds
from indexer.synthetic import write_demo

BENCHMARKS = {
    each.__name__: each
    for each in (
        recipes.tracking,
        peers.peers,
        slow_disk.slow_disk,
        bucket.bucket,
        video.video,
        recipes.weights,
        recipes.anchors,
        recipes.labels,
        recipes.others,
        recipes.hard_examples,
        co3d.co3d,
        client.client,
        decoders.decoders,
        threads.threads,
        threads.other_threads,
        building.build,
        shapes.shapes,
        building.pack,
        scale.scale,
        mining.mining,
        mining.mining_shapes,
        mining.mining_million,
        embedders.embedders,
        duplicates.duplicates,
    )
}

_REAL_DATA = Path(os.environ.get("FRAMEDEX_REAL_DATA", Path(__file__).parents[2] / "shared/real"))
_CAR_SHADOW = _REAL_DATA / "davis/davis2016-car-shadow/JPEGImages/480p/car-shadow"
_COCO_SAMPLE = _REAL_DATA / "coco/tiny-coco-val2017"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; by default all")
    parser.add_argument("--photographs", type=Path, help="a folder of JPEGs; the docs use DAVIS's car-shadow")
    parser.add_argument("--coco", type=Path, default=_COCO_SAMPLE, metavar="ROOT", help="a COCO root, for `embedders`")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the generated data here, for the next run")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {min(unknown)!r}")

    benchmarks = BENCHMARKS | {"embedders": partial(embedders.embedders, coco=arguments.coco)}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        workspace = Workspace(folder, arguments.photographs or _default_photographs(Path(scratch)))
        print(f"one decode of 1280 x 720: {decode_seconds(workspace.frames) * 1e3:.2f} ms")
        for name in arguments.names or BENCHMARKS:
            for figure in benchmarks[name](workspace):
                print(f"{figure.name:<56}{float(f'{figure.value:.3g}'):>10g} {figure.unit}", flush=True)


def _default_photographs(scratch: Path) -> Path:
    if _CAR_SHADOW.is_dir():
        return _CAR_SHADOW
    print("Using the demo's frames. They decode faster than photographs, so costs in decodes come out higher.")
    write_demo(scratch / "demo")
    return min((scratch / "demo").rglob("img"))


if __name__ == "__main__":
    main()
