"""framedex beside DALI's CPU pipeline, which runs if `nvidia-dali-cuda120` is installed. It needs no GPU."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import indexer
from benchmarks.data import Workspace
from benchmarks.measure import Figure, in_decodes
from benchmarks.recipes import sample_cost
from loader import recipes
from loader.choose.selection import Choice
from loader.parts import Normalize
from loader.running.stages import Stages

_BATCH_SIZE, _PAIRS, _STILLS = 8, 192, 768
_PIPELINE = {"batch_size": _BATCH_SIZE, "num_threads": 2, "device_id": None, "seed": 0}


def peers(workspace: Workspace) -> Iterator[Figure]:
    frames, stills = workspace.frames, workspace.stills
    loose, classes = workspace.index(workspace.videos()), workspace.index(workspace.classes())
    for name, recipe in (("ostrack", recipes.ostrack()), ("dimp without labels", recipes.dimp(labels=False))):
        for storage, index in (("loose", loose), ("packed", workspace.packed())):
            yield Figure(f"{name}, {storage}", sample_cost(frames, index, recipe, _PAIRS), "decodes per sample")
    cost = sample_cost(stills, classes, recipes.imagenet_train(normalize=False), _STILLS)
    yield Figure("imagenet_train, loose", cost, "decodes per sample")
    if not (find_spec("nvidia") and find_spec("nvidia.dali")):
        print("DALI is not installed, so it is left out.")
        return
    yield Figure("DALI, ostrack's pairs", _cost(frames, _pairs(loose), _PAIRS), "decodes per sample")
    yield Figure("DALI, ImageNet's crops", _cost(stills, _crops(workspace.classes()), _STILLS), "decodes per sample")


def _cost(pictures: list[Path], pipeline: Any, samples: int) -> float:
    return in_decodes(pictures, lambda: sum(len(pipeline.run()[0]) for _ in range(samples // _BATCH_SIZE)))


def _pairs(index: indexer.Index) -> Any:
    """DALI gets framedex's frames and windows for free, cut to the frame. It neither pads nor changes colours."""
    from nvidia.dali import fn, pipeline_def

    stages = Stages(index, recipes.ostrack(), Choice(), _PAIRS, seed=0)
    plan = stages.plan(0, np.arange(_PAIRS))
    corners = plan.windows.regions().round().clip(0, np.tile(plan.sizes[..., ::-1], 2)).astype(np.int32)
    mean, std = (255 * np.array(each) for each in (Normalize().mean, Normalize().std))

    def view(place: int) -> Any:
        files = fn.readers.file(files=[stages.catalog.frames.path(row) for row in plan.rows[:, place].tolist()])[0]
        start, end = corners[:, place, :2], corners[:, place, 2:]
        anchor, shape = (
            fn.external_source(list(each.reshape(-1, _BATCH_SIZE, 2).copy()), cycle=True)
            for each in (start, end - start)
        )
        window = fn.decoders.image_slice(files, anchor, shape, normalized_anchor=False, normalized_shape=False)
        resized = fn.resize(window, size=plan.windows.sizes[0, place].tolist(), antialias=False)
        return fn.crop_mirror_normalize(resized, mean=mean, std=std, mirror=fn.random.coin_flip())

    return pipeline_def(lambda: (view(0), view(1)), **_PIPELINE)()


def _crops(root: Path) -> Any:
    from nvidia.dali import fn, pipeline_def

    def crop() -> Any:
        window = fn.decoders.image_random_crop(fn.readers.file(file_root=str(root / "train"))[0])
        return fn.flip(fn.resize(window, size=(224, 224), antialias=False), horizontal=fn.random.coin_flip())

    return pipeline_def(crop, **_PIPELINE)()
