"""The batch and the loader that MOTIP's `train.py` expects."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from indexer import FramedexError, Index
from loader import recipes
from loader.batches import Batch
from loader.compat.trainers import IndexOrPath, opened
from loader.loading import Loader
from loader.recipe import Recipe

_OPTIONS = {
    "AUG_MAX_SHIFT_RATIO": "still_shift",
    "AUG_RANDOM_RESIZE": "crop_edges",
    "AUG_RESIZE_SCALES": "short_edges",
    "AUG_MAX_SIZE": "max_size",
    "AUG_OVERFLOW_BBOX": "overflow",
    "AUG_BRIGHTNESS": "brightness",
    "AUG_CONTRAST": "contrast",
    "AUG_SATURATION": "saturation",
    "NUM_ID_VOCABULARY": "vocabulary",
    "AUG_NUM_GROUPS": "groups",
    "AUG_TRAJECTORY_OCCLUSION_PROB": "p_occlusion",
    "AUG_TRAJECTORY_SWITCH_PROB": "p_switch",
}
_UNSUPPORTED = {
    "LENGTH_PER_ITERATION": "shorten the epoch with samples=",
    "DATASET_WEIGHTS": "give datasets={name: share of the samples}",
    "AUG_COLOR_JITTER_V2": 'change the colours with recipe={"transform": ...}',
    "SIZE_DIVISIBILITY": "pad the images in the loop",
}


@dataclass
class NestedTensor:
    """Images (B, T, 3, H, W) with a mask (B, T, H, W) that is true on padding. MOTIP's loop makes its own from it."""

    tensors: Tensor
    mask: Tensor

    def decompose(self) -> tuple[Tensor, Tensor]:
        return self.tensors, self.mask

    def to(self, device: str | torch.device, non_blocking: bool = False) -> "NestedTensor":
        return NestedTensor(*(each.to(device, non_blocking=non_blocking) for each in self.decompose()))


def motip(batch: Batch) -> Batch:
    """Return `images`, `annotations[b][t]` and `metas[b][t]`, from a batch of `recipes.motip`. Other keys stay.

    A `bbox` is cx, cy, w, h as shares of the unpadded image, and `visibility` is always 1.
    """
    if "unknown_slots" not in batch or batch["target_images"].dtype != torch.uint8:
        raise ValueError("MOTIP's loop normalises the images itself, and needs recipes.motip() without normalize")
    rest = dict(batch)
    valid, boxes = rest.pop("target_valid"), rest.pop("target_boxes")
    low, high = (boxes / rest.pop("target_sizes")[:, :, None, [1, 0, 1, 0]]).chunk(2, dim=-1)
    by_slot = {
        "bbox": torch.cat([(low + high) / 2, high - low], dim=-1),
        "category": rest.pop("object_classes")[:, None].expand_as(valid),
        "id": rest.pop("object_ids")[:, None].expand_as(valid).long(),
        "visibility": valid.float(),
    }
    counts, (samples, frames, _) = valid.sum(dim=-1).flatten().tolist(), valid.shape
    by_frame = {key: values[valid].split(counts) for key, values in by_slot.items()}
    by_frame |= {
        key: values.movedim(2, 1).flatten(0, 1)[:, :, None] for key, values in _identities(rest, valid).items()
    }
    annotations = [dict(zip(by_frame, values, strict=True)) for values in zip(*by_frame.values(), strict=True)]
    return {
        "images": NestedTensor(rest.pop("target_images"), rest.pop("target_padding")),
        "annotations": [annotations[start : start + frames] for start in range(0, samples * frames, frames)],
        "metas": [[{"sample": each, "is_begin": not t} for t in range(frames)] for each in batch["sample"].tolist()],
    } | rest


def _identities(rest: Batch, valid: Tensor) -> dict[str, Tensor]:
    """Take the labels out of the batch, and return MOTIP's eight (B, G, T, M), less the columns that no clip uses."""
    used = int((rest["trajectory_id_labels"] >= 0).sum(dim=-1).max())
    rows = valid.cumsum(dim=-1)[:, None] - 1  # Each slot's place among its frame's boxes.
    result: dict[str, Tensor] = {}
    for kind in ("trajectory", "unknown"):
        labels, masks, slots = (rest.pop(f"{kind}_{name}")[..., :used] for name in ("id_labels", "id_masks", "slots"))
        result |= {
            f"{kind}_id_labels": labels,
            f"{kind}_id_masks": masks,
            f"{kind}_ann_idxs": rows.take_along_dim(slots.clamp(min=0), dim=-1).where(slots >= 0, -1),
            f"{kind}_times": torch.arange(valid.shape[1], device=valid.device)[:, None].expand_as(slots),
        }
    return result


def motip_loader(
    index: IndexOrPath, config: Mapping[str, Any], *, recipe: Mapping[str, Any] | None = None, **options: Any
) -> Loader:
    """Return a loader for MOTIP's `config`, in place of its `DataLoader`. Its `sampler` replaces `NaiveSampler`.

    `DATASETS` are the index's names in any letter case, unless `datasets` is given. With `NUM_CLASSES: 1`, every
    object is of class 0. Batches go to the current GPU if there is one, so make the `Accelerator` first. `recipe` has
    further options of `recipes.motip`, and `options` are the loader's.
    """
    for key, remedy in _UNSUPPORTED.items():
        if config.get(key):
            raise ValueError(f"{key} is not supported. Remove it, and {remedy}.")
    index = opened(index)
    options = {
        "batch_size": config["BATCH_SIZE"],
        "workers": config["NUM_WORKERS"],
        "seed": config["SEED"],
        "device": "cuda" if torch.cuda.is_available() else "cpu",
        **({} if "datasets" in options else _data(index, config)),
    } | options
    return _MotipLoader(index, _recipe(config, recipe or {}), config["NUM_CLASSES"], **options)


class _MotipLoader(Loader):
    def __init__(self, index: Index, recipe: Recipe, classes: int, **options: Any) -> None:
        super().__init__(index, recipe, **options)
        self.sampler = SimpleNamespace(prepare_for_epoch=self.set_epoch, set_epoch=self.set_epoch)
        self._has_one_class = classes == 1
        if 1 < classes < len(self.classes or ()):
            raise FramedexError(
                f"NUM_CLASSES is {classes}, but the index has {len(self.classes or ())} categories. "
                'Raise it, or name the model\'s classes with recipe={"classes": [...]}.'
            )

    @property
    def batch_sampler(self) -> Any:
        sampler = super().batch_sampler
        sampler.batch_size = self.batch_size
        return sampler

    def __iter__(self) -> Iterator[Batch]:
        for batch in super().__iter__():
            yield motip(batch | {"object_classes": 0 * batch["object_classes"]} if self._has_one_class else batch)


def _recipe(config: Mapping[str, Any], given: Mapping[str, Any]) -> Recipe:
    if len(config["SAMPLE_LENGTHS"]) > 1:
        raise ValueError("SAMPLE_LENGTHS must have one length. For a schedule, make a loader for each of its steps.")
    vocabulary = config["NUM_ID_VOCABULARY"]
    chosen = {ours: config[theirs] for theirs, ours in _OPTIONS.items()} | {
        "frames": config["SAMPLE_LENGTHS"][0],
        "stride": (1, config["SAMPLE_INTERVALS"][0]),
        "crop_sides": (config["AUG_RANDOM_CROP_MIN"], config["AUG_RANDOM_CROP_MAX"]),
        "hue": 360 * config["AUG_HUE"],
        "max_ids": min(config.get("NUM_TRAINING_IDS", vocabulary), vocabulary),
    }
    # A configuration has every key, also those that have no effect with its other values.
    switches = {name: value for name, value in {**chosen, **given}.items() if name in ("frames", "p_crop", "p_jitter")}
    unused = recipes.motip(**switches).unused
    return recipes.motip(**{name: value for name, value in chosen.items() if name not in unused} | dict(given))


def _data(index: Index, config: Mapping[str, Any]) -> dict[str, Any]:
    names = {name.lower(): name for name in index.datasets}
    splits: dict[str, list[str]] = {}
    for name, split in zip(config["DATASETS"], config["DATASET_SPLITS"], strict=True):
        if name.lower() not in names:
            raise FramedexError(
                f"{index.path} has no dataset {name}, only {', '.join(index.datasets)}. "
                "Change DATASETS, or choose with datasets= and split=."
            )
        splits.setdefault(name if name in index.datasets else names[name.lower()], []).append(split)
    return {"datasets": list(splits), "split": splits}
