"""The datasets that published trackers train on, by their originals' names, and where those are in an index."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from indexer import FramedexError, Index
from indexer.splits import split_names

Mix = Mapping[str, float] | Iterable[str]


class _Portion(NamedTuple):
    """Some `splits` of a dataset. A list that only a tracker's repository has is in that `list_file` there."""

    format: str
    splits: tuple[str, ...] = ()
    list_file: str | None = None


def _chunks(count: int) -> _Portion:
    return _Portion("trackingnet", tuple(f"TRAIN_{number}" for number in range(count)))


_PORTIONS = {
    "LASOT": _Portion("lasot"),
    "LASOT_train_train": _Portion("lasot", ("train-train",), "lasot_train_train_split.txt"),
    "LASOT_train_val": _Portion("lasot", ("train-val",), "lasot_train_val_split.txt"),
    "GOT10K_train_full": _Portion("got10k", ("train",)),
    "GOT10K_official_val": _Portion("got10k", ("val",)),
    "GOT10K_vottrain": _Portion("got10k", ("vottrain",), "got10k_vot_train_split.txt"),
    "GOT10K_votval": _Portion("got10k", ("votval",), "got10k_vot_val_split.txt"),
    "TRACKINGNET": _Portion("trackingnet", ("train",)),
    "TRACKINGNET_0_3": _chunks(4),
    "TRACKINGNET_0_4": _chunks(5),
    "COCO14": _Portion("coco", ("instances_train2014",)),
    "COCO17": _Portion("coco", ("instances_train2017",)),
    "TAO": _Portion("coco", ("train",)),
    "VID": _Portion("imagenet-vid", ("train",)),
    "VID_mot_train": _Portion("imagenet-vid", ("mot-train",), "imagenetvid_mot_train_split.txt"),
    "VID_mot_val": _Portion("imagenet-vid", ("mot-val",), "imagenetvid_mot_val_split.txt"),
    "YTVOS_jjtrain": _Portion("youtube-vos", ("jjtrain",), "youtubevos_jjtrain.txt"),
    "YTVOS_jjvalid": _Portion("youtube-vos", ("jjvalid",), "youtubevos_jjvalid.txt"),
    "DAVIS17": _Portion("davis", ("2017/train",)),
    "TNL2k": _Portion("tnl2k", ("train",)),
    "IMAGENET1K": _Portion("imagenet", ("train",)),
}
_PYTRACKING = {"LASOT": 1, "GOT10K_vottrain": 1, "TRACKINGNET_0_3": 1, "COCO14": 1}
_OSTRACK = {"LASOT": 1, "GOT10K_vottrain": 1, "TRACKINGNET": 1, "COCO17": 1}

MIXES: dict[str, Mapping[str, float]] = {
    "atom": _PYTRACKING,
    "dimp": _PYTRACKING | {"LASOT": 0.25},
    "prdimp": _PYTRACKING | {"LASOT": 0.25},
    "super_dimp": _PYTRACKING,
    "kys": {"LASOT": 0.25, "GOT10K_vottrain": 0.3, "TRACKINGNET_0_4": 0.3},
    "lwl": {"YTVOS_jjtrain": 6, "DAVIS17": 1},
    "tamos": _PYTRACKING | {"TAO": 1, "YTVOS_jjtrain": 1, "VID_mot_train": 1},
    "keeptrack": {"LASOT_train_train": 1},
    **dict.fromkeys(("ostrack", "stark", "mixformer", "seqtrack", "odtrack"), _OSTRACK),
}


def mix(index: Index, datasets: str | Mix, names: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Return a loader's `datasets` and `split` for a mix, as in `Loader(index, recipe, **mix(index, "dimp"))`.

    `datasets` is a tracker's name, or the originals' names of datasets, with or without weights. Each is looked for by
    its format and its lists. `names` maps any of them to the index's own name, where several datasets would fit.
    """
    datasets = [datasets] if isinstance(datasets, str) and datasets in _PORTIONS else datasets
    if unknown := (names or {}).keys() - _PORTIONS.keys():
        raise ValueError(f"names has {min(unknown)!r}, which is none of: {', '.join(_PORTIONS)}")
    if isinstance(datasets, str) and datasets not in MIXES:
        raise ValueError(f"there is no mix {datasets!r}; there are: {', '.join(MIXES)}")
    wanted = MIXES[datasets] if isinstance(datasets, str) else datasets
    found: dict[str, str] = {}
    for name in wanted:
        if isinstance(wanted, Mapping) and wanted[name] == 0:
            continue
        if (dataset := _find(index, name, (names or {}).get(name))) in found:
            raise FramedexError(f"{found[dataset]} and {name} are both in {dataset}, which has one weight. Keep one.")
        found[dataset] = name
    return {
        "datasets": {own: wanted[name] for own, name in found.items()} if isinstance(wanted, Mapping) else list(found),
        "split": {own: list(_PORTIONS[name].splits) for own, name in found.items() if _PORTIONS[name].splits},
    }


def _find(index: Index, name: str, given: str | None) -> str:
    if name not in _PORTIONS:
        raise ValueError(f"there is no dataset name {name!r}; there are: {', '.join(_PORTIONS)}")
    format, splits, list_file = _PORTIONS[name]
    candidates = [given] if given else [own for own in index.datasets if index.manifest[own].format == format]
    if name == "TAO" and not given:  # It shares its format with COCO's stills.
        candidates = [
            own for own in candidates if len(index.table("sequences", own).filter("is_video").head(1).collect())
        ]
    if not candidates:
        raise FramedexError(f"{index.path} has no dataset for {name}. Build one as {format}:PATH, or leave {name} out.")
    fitting = [own for own in candidates if set(splits) <= set(split_names(index, own))]
    if len(fitting) > 1:
        raise FramedexError(f"{name} could be {' or '.join(fitting)}. Choose with names={{{name!r}: {fitting[0]!r}}}.")
    if fitting:
        return fitting[0]
    lacking = ", ".join(split for split in splits if split not in split_names(index, candidates[0]))
    remedy = f"Build it with those, or leave {name} out"
    if list_file:
        source = f"{candidates[0]}={format}:{index.roots[candidates[0]]}"
        command = ["framedex", "build", str(index.path), source, "--list", f"{lacking}=data_specs/{list_file}"]
        remedy = f"Add it from the tracker's own folder data_specs: {shlex.join(command)}"
    raise FramedexError(f"{name} needs {lacking} of {candidates[0]}, which {index.path} lacks. {remedy}")
