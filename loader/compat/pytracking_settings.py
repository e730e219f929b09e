"""Loaders from the `settings` of one of pytracking's training files."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from loader import recipes
from loader.arguments import check_whole
from loader.compat import mixes, trackers
from loader.compat.mixes import Mix
from loader.compat.trainers import UNAUGMENTED, IndexOrPath, TrainerLoader, device_of, opened
from loader.loading import Loader
from loader.recipe import Recipe, UnusedOption

_SAME_MEANING = {
    "num_train_frames": "references",
    "num_test_frames": "targets",
    "test_sequence_length": "targets",
    "max_num_objects": "max_objects",
    "center_sampling_radius": "sample_radius",
}


def pytracking_loaders(
    index: IndexOrPath,
    settings: Any,
    tracker: str,
    *,
    train: Mix | None = None,
    val: Mix | None = None,
    samples: int | None = None,
    val_samples: int | None = None,
    names: Mapping[str, str] | None = None,
    recipe: Mapping[str, Any] | None = None,
    **options: Any,
) -> list[Loader]:
    """Return the list of loaders for pytracking's `LTRTrainer`: one for training, and then those for validation.

    `tracker` names the recipe and its published mix, and `settings` gives the batch size, the crops and the labels.
    `train` and `val` replace the datasets, as for `mix`, and an empty `val` leaves validation out. `samples` and
    `val_samples` replace the epochs' lengths. `recipe` has further options of the recipe, and `options` the loaders'.
    """
    index, (published_samples, validations) = opened(index), _published(tracker, settings.batch_size)
    make = getattr(recipes, tracker)
    offered = inspect.signature(make).parameters
    chosen = {name: value for name, value in _recipe_options(settings, tracker).items() if name in offered}
    check_whole(
        1, **{name: own for name, own in (("samples", samples), ("val_samples", val_samples)) if own is not None}
    )
    options = {
        "batch_size": settings.batch_size,
        "workers": settings.num_workers,
        "device": device_of(settings),
    } | options

    own = mixes.mix(index, tracker if train is None else train, names) | options
    own["samples"] = samples or getattr(settings, "train_samples_per_epoch", published_samples)
    loaders: list[Loader] = [
        TrainerLoader(index, _made(make, chosen, recipe or {}), trackers.pytracking, "train", **own)
    ]
    if val and tracker == "tamos":  # Its two validations differ in their datasets alone.
        validations = [validations[0]._replace(name="val")]
    for each in validations if val is None or val else ():
        own = mixes.mix(index, val or [each.dataset], names) | options
        own["samples"] = val_samples or getattr(settings, "val_samples_per_epoch", each.samples)
        own["batch_size"] = each.batch_size or own["batch_size"]
        interval = getattr(settings, "val_epoch_interval", each.epoch_interval)
        made = _made(make, chosen, {**(recipe or {}), **each.options})
        loaders.append(TrainerLoader(index, made, trackers.pytracking, each.name, interval, **own))
    return loaders


def _made(make: Callable[..., Recipe], from_settings: dict[str, Any], given: Mapping[str, Any]) -> Recipe:
    """Make the recipe, without those of the settings that the `given` options leave with no effect."""
    try:
        return make(**from_settings | dict(given))
    except UnusedOption as error:
        if error.option in given:
            raise
        return _made(make, {name: own for name, own in from_settings.items() if name != error.option}, given)


def _recipe_options(settings: Any, tracker: str) -> dict[str, Any]:
    """Return the options of any recipe that the settings speak of. Their sizes are (width, height)."""
    given = vars(settings)
    options = {ours: given[theirs] for theirs, ours in _SAME_MEANING.items() if theirs in given}
    size = settings.output_sz if isinstance(settings.output_sz, int) else tuple(settings.output_sz)[::-1]
    options |= {"size": size, "reference_size": size, "target_size": size}
    for role, theirs in (("reference", "train"), ("target", "test")):
        options[f"{role}_factor"] = settings.search_area_factor
        for ours, name in (("shift", "center_jitter"), ("scale", "scale_jitter")):
            is_kys = f"{name}_param" in given
            options[f"{role}_{ours}"] = (
                given[f"{name}_param"][f"{theirs}_factor"] if is_kys else given[f"{name}_factor"][theirs]
            )
    limits = given.get("center_jitter_param", {})
    if limits.get("train_limit_motion", False) or not limits.get("test_limit_motion", True):
        raise ValueError("KYS's settings must keep train_limit_motion off and test_limit_motion on")
    if "output_sigma_factor" in given:
        options["label_sigma"] = settings.output_sigma_factor / settings.search_area_factor
        options["label_stride"] = float(np.max(settings.output_sz) / np.max(settings.feature_sz))
        options["label_corners"] = settings.target_filter_sz % 2 == 0
    if (gap := given.get("max_gap")) is not None:
        options["max_gap"] = (gap["sot"], gap["mot"]) if isinstance(gap, dict) else gap
    if "crop_type" in given and tracker != "tamos":  # TaMOs's is never used.
        options |= _border(settings.crop_type, given.get("max_scale_change"))
    if tracker != "lwl":
        options["normalize"] = settings.normalize_mean, settings.normalize_std
    elif (tuple(settings.normalize_mean), tuple(settings.normalize_std)) != (trackers.LWL_MEAN, (1, 1, 1)):
        raise ValueError(f"LWL's settings must keep the mean {trackers.LWL_MEAN} and the deviation 1")
    return options


def _border(crop_type: str, max_scale_change: float | None) -> dict[str, Any]:
    if crop_type not in ("replicate", "inside_major"):
        raise ValueError(f'crop_type must be "replicate" or "inside_major", got {crop_type!r}')
    return (
        {"crop": "moved"}
        if crop_type == "replicate"
        else {"crop": "inside", "max_shrink": max_scale_change or math.inf}
    )


class _Validation(NamedTuple):
    """One of a settings file's validation loaders. Its `options` change the training recipe's."""

    name: str
    dataset: str
    samples: int
    options: Mapping[str, Any] = UNAUGMENTED
    epoch_interval: int = 5
    batch_size: int | None = None


def _published(tracker: str, batch_size: int) -> tuple[int, list[_Validation]]:
    """Return the samples of a training epoch, and the validations. Both are literals in pytracking's files."""

    def candidates(name: str, batches: int, own_batch_size: int | None, **options: Any) -> _Validation:
        return _Validation(name, "LASOT_train_val", batches * batch_size, options, 1, own_batch_size)

    published = {
        "atom": (1000 * batch_size, [_Validation("val", "GOT10K_votval", 500 * batch_size)]),
        "dimp": (26_000, [_Validation("val", "GOT10K_votval", 5000)]),
        "prdimp": (26_000, [_Validation("val", "GOT10K_votval", 5000)]),
        "super_dimp": (40_000, [_Validation("val", "GOT10K_votval", 10_000)]),
        "kys": (150 * batch_size, [_Validation("val", "GOT10K_votval", 1000)]),
        "lwl": (1000 * batch_size, [_Validation("val", "YTVOS_jjvalid", 100 * batch_size)]),
        "tamos": (
            40_000,
            [_Validation("val_sot", "GOT10K_votval", 10_000), _Validation("val_mot", "VID_mot_val", 10_000)],
        ),
        "keeptrack": (
            100 * batch_size,
            [
                candidates(
                    "val_self_sup", 10, None, p_self_sup=1, frame_states={"G": 0.2, "H": 0.4, "J": 0.2, "K": 0.2}
                ),
                candidates("val_HH", 5, 1, p_self_sup=0, subseq_states="HH", fakes=False),
                candidates("val_HK", 2, 1, p_self_sup=0, subseq_states="HK", fakes=False),
            ],
        ),
    }
    if tracker not in published:
        raise ValueError(f"there is no tracker {tracker!r} in pytracking; there are: {', '.join(published)}")
    return published[tracker]
