"""Loaders from OSTrack's YAML configuration."""

from collections.abc import Mapping
from typing import Any

from loader import recipes
from loader.compat import mixes, trackers
from loader.compat.trainers import UNAUGMENTED, IndexOrPath, TrainerLoader, device_of, opened
from loader.loading import Loader
from loader.recipe import Recipe


def ostrack_loaders(
    index: IndexOrPath,
    cfg: Any,
    settings: Any,
    *,
    names: Mapping[str, str] | None = None,
    recipe: Mapping[str, Any] | None = None,
    **options: Any,
) -> tuple[Loader, Loader]:
    """Return the training and the validation loader, in place of OSTrack's `build_dataloaders(cfg, settings)`.

    `names` is as for `mix`. `recipe` has further options of `recipes.ostrack`, and `options` are both loaders'.
    """
    index, data = opened(index), cfg.DATA
    if getattr(cfg.TRAIN, "TRAIN_CLS", False):
        raise ValueError("TRAIN.TRAIN_CLS is not supported, since the recipe gives no labels for a has-object head")
    settings.num_template, settings.num_search = (getattr(part, "NUMBER", 1) for part in (data.TEMPLATE, data.SEARCH))
    chosen = {
        "references": settings.num_template,
        "targets": settings.num_search,
        "rule": getattr(data, "SAMPLER_MODE", "causal"),
        "max_gap": data.MAX_SAMPLE_INTERVAL,
        "normalize": (data.MEAN, data.STD),
        "equal_weights": False,
    }
    for role, part in (("reference", data.TEMPLATE), ("target", data.SEARCH)):
        framing = {"size": part.SIZE, "factor": part.FACTOR, "shift": part.CENTER_JITTER, "scale": part.SCALE_JITTER}
        chosen |= {f"{role}_{name}": value for name, value in framing.items()}
    chosen |= recipe or {}
    options = {
        "batch_size": cfg.TRAIN.BATCH_SIZE,
        "workers": cfg.TRAIN.NUM_WORKER,
        "device": device_of(settings),
    } | options

    def loader(name: str, part: Any, recipe: Recipe, interval: int) -> Loader:
        datasets, ratios = part.DATASETS_NAME, part.DATASETS_RATIO
        if ratios is not None and len(ratios) != len(set(datasets)):
            raise ValueError(f"DATASETS_RATIO {ratios} must have one weight for each of {datasets}, named once")
        data = mixes.mix(index, datasets if ratios is None else dict(zip(datasets, ratios, strict=True)), names)
        own = {"samples": part.SAMPLE_PER_EPOCH, **data} | options
        return TrainerLoader(index, recipe, trackers.ostrack, name, interval, **own)

    return (
        loader("train", data.TRAIN, recipes.ostrack(**chosen), 1),
        loader("val", data.VAL, recipes.ostrack(**chosen | UNAUGMENTED), cfg.TRAIN.VAL_EPOCH_INTERVAL),
    )
