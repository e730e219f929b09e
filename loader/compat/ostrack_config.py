"""Loaders from the YAML configuration of OSTrack, STARK, MixFormer, SeqTrack or ODTrack."""

from collections.abc import Mapping
from typing import Any

from loader import recipes
from loader.arguments import warn
from loader.compat import mixes, trackers
from loader.compat.trainers import UNAUGMENTED, IndexOrPath, TrainerLoader, device_of, opened
from loader.loading import Loader
from loader.recipe import Recipe

_MIXFORMERS = [f"mixformer_{backbone}{stage}" for backbone in ("cvt", "vit", "convmae") for stage in ("", "_online")]
_TRACKERS = ("ostrack", "stark_s", "stark_st1", "stark_st2", "mixformer", *_MIXFORMERS, "seqtrack", "odtrack")


def ostrack_loaders(
    index: IndexOrPath,
    cfg: Any,
    settings: Any,
    *,
    tracker: str | None = None,
    names: Mapping[str, str] | None = None,
    recipe: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Return the training and the validation loader, in place of OSTrack's `build_dataloaders(cfg, settings)`.

    `tracker` is "ostrack", "stark_s", "stark_st1", "stark_st2", "mixformer", "seqtrack" or "odtrack", since the YAML
    does not say all. The default follows `settings.script_name`. SeqTrack gets only the training loader.
    `names` is as for `mix`. `recipe` has further options of `recipes.ostrack`, and `options` are both loaders'.
    """
    index, data = opened(index), cfg.DATA
    if tracker is None:  # A fork's script is mostly named after the one that it came from.
        tracker = max(filter(getattr(settings, "script_name", "").startswith, _TRACKERS), key=len, default="ostrack")
    if tracker not in _TRACKERS:
        raise ValueError(f"there is no tracker {tracker!r}; there are: {', '.join(_TRACKERS)}")
    chosen = {**_recipe_options(cfg, tracker), **(recipe or {})}
    settings.num_template, settings.num_search = chosen["references"], chosen["targets"]
    convert = trackers.seqtrack if tracker == "seqtrack" else trackers.ostrack
    options = {
        "batch_size": cfg.TRAIN.BATCH_SIZE,
        "workers": cfg.TRAIN.NUM_WORKER,
        "device": device_of(settings),
    } | options

    def loader(name: str, part: Any, recipe: Recipe, interval: int) -> Loader:
        own = {"samples": part.SAMPLE_PER_EPOCH, **mixes.mix(index, _datasets(part), names)} | options
        return TrainerLoader(index, recipe, convert, name, interval, **own)

    training = loader("train", data.TRAIN, recipes.ostrack(**chosen), 1)
    if tracker == "seqtrack":
        return training
    return training, loader("val", data.VAL, recipes.ostrack(**chosen | UNAUGMENTED), cfg.TRAIN.VAL_EPOCH_INTERVAL)


def _recipe_options(cfg: Any, tracker: str) -> dict[str, Any]:
    """The defaults here are those that a tracker's YAML files leave to its `config.py`."""
    data = cfg.DATA
    references, targets = (getattr(part, "NUMBER", 1) for part in (data.TEMPLATE, data.SEARCH))
    rule = getattr(data, "SAMPLER_MODE", "order" if tracker == "seqtrack" else "causal")
    has_object_stage = getattr(cfg.TRAIN, "TRAIN_CLS", tracker == "stark_st2") or getattr(
        cfg.TRAIN, "TRAIN_SCORE", False
    )
    options = {
        "references": references,
        "targets": targets,
        "rule": "ordered" if (tracker, rule) == ("odtrack", "causal") and references + targets > 2 else rule,
        "max_gap": data.MAX_SAMPLE_INTERVAL,
        "p_absent": 0.5 if has_object_stage else 0,
        "normalize": (data.MEAN, data.STD),
        "equal_weights": False,
    }
    for role, part in (("reference", data.TEMPLATE), ("target", data.SEARCH)):
        framing = {"size": part.SIZE, "factor": part.FACTOR, "shift": part.CENTER_JITTER, "scale": part.SCALE_JITTER}
        options |= {f"{role}_{name}": value for name, value in framing.items()}
    return options


def _datasets(part: Any) -> mixes.Mix:
    datasets, ratios = part.DATASETS_NAME, part.DATASETS_RATIO
    if ratios is not None and len(ratios) != len(set(datasets)):
        raise ValueError(f"DATASETS_RATIO {ratios} must have one weight for each of {datasets}, named once")
    kept = [name for name in datasets if name != "IMAGENET1K"]
    if len(kept) < len(datasets):
        warn("IMAGENET1K is left out, since it has no boxes. SeqTrack's own sampler also discards every draw of it.")
    return kept if ratios is None else {name: ratios[datasets.index(name)] for name in kept}
