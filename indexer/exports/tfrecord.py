"""Cityscapes as shards of `tf.train.Example` records."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import polars as pl

from indexer.building.freshness import require_current_labels
from indexer.errors import FramedexError
from indexer.exports.cityscapes_features import Features, Frame
from indexer.exports.tensorflow_formats import encode_example, label_map_text, read_label_map, write_record
from indexer.index import FIRST_ROW, Index
from indexer.media.frame_store import FrameStore
from indexer.outputs import EXPORTED, require_writable
from indexer.parallel import map_in_order, worker_count
from indexer.parsing.cityscapes import CLASS_NUMBERS
from indexer.progress import progress_bar
from indexer.snippets import DEFAULT_OFFSET, IMAGE, PARTS, annotated_frames
from indexer.splits import members_of, split_names

_SPLIT_OF = {"train": "train", "val": "val", "test": "test", "mini": "val"}
_MINI_RECORDS = 100
_LABEL_MAP, _SHARDS = "label_map.pbtxt", "?????-of-?????.record"
_SIGNATURE = f"# {EXPORTED}\n"  # It heads the label map, and speaks for the shards beside it too.


def export_tfrecord(
    index: Index,
    out: str | Path,
    subset: str,
    *,
    label_map: str | Path | None = None,
    per_shard: int = 100,
    motion: bool = False,
    dataset: str | None = None,
    force: bool = False,
    workers: int | None = None,
    progress: bool = False,
) -> dict[Path, int]:
    """Write train, val, test or mini to `out/cityscapes_<subset>/`, and return each shard's number of records.

    The shards replace those of an earlier export, and only once all are complete. `force` replaces another program's.
    """
    if subset not in _SPLIT_OF:
        raise ValueError(f"subset must be one of {', '.join(_SPLIT_OF)}, not {subset!r}")
    if per_shard < 1:
        raise ValueError(f"per_shard must be at least 1, not {per_shard}")
    dataset, workers = _chosen_dataset(index, dataset), worker_count(workers)
    require_current_labels(index, [dataset])
    class_ids = CLASS_NUMBERS if label_map is None else read_label_map(Path(label_map))
    frames = _frames(index, dataset, _SPLIT_OF[subset])
    unneeded = {"instances"} if subset == "test" else set()
    _require(frames, [name for name in (PARTS if motion else ["instances"]) if name not in unneeded])
    features = Features(FrameStore(index, [dataset]), class_ids, motion)
    folder = Path(out).absolute() / f"cityscapes_{subset}"
    try:
        _require_writable(folder, index, force)
        return _write(folder, _shards(frames.to_dicts(), subset, per_shard), features, workers, progress)
    except OSError as error:
        raise FramedexError(f"{folder}: cannot write here ({error.strerror}). Mend that, or go elsewhere.") from None


def _require_writable(folder: Path, index: Index, force: bool) -> None:
    is_unsigned = not (folder / _LABEL_MAP).exists()
    for path in (folder / _LABEL_MAP, *(folder.glob(_SHARDS) if is_unsigned else ())):
        require_writable(path, index, force)


def _chosen_dataset(index: Index, dataset: str | None) -> str:
    names = [name for name, entry in index.manifest.items() if entry.format == "cityscapes"]
    if not names:
        raise FramedexError(f"{index.path} has no Cityscapes. Add it with `framedex build INDEX cityscapes:PATH`.")
    if dataset is None and len(names) == 1:
        return names[0]
    if dataset is None or dataset not in names:
        raise FramedexError(f"Choose the Cityscapes dataset to export with --dataset, from: {', '.join(names)}.")
    return dataset


def _frames(index: Index, dataset: str, split: str) -> pl.DataFrame:
    """Return the split's annotated frames, by city and name."""
    sequences = index.table("sequences", dataset).select("sequence", first_row=FIRST_ROW).collect()
    with_instances = index.table("boxes", dataset).filter(~pl.col("is_crowd")).select("sequence").collect()["sequence"]
    chosen = members_of(index, {dataset: [split]}, training=True)[dataset].sequences
    frames = annotated_frames(index, dataset, DEFAULT_OFFSET).join(sequences.filter(chosen), on="sequence")
    if frames.is_empty():
        known = ", ".join(split_names(index, dataset)) or "none"
        raise FramedexError(f"{dataset} has no frame in {split}. Its splits are: {known}.")
    return frames.sort("city", "sequence").with_columns(
        source_id=pl.format("{}_{}", "city", pl.int_range(pl.len()).over("city")),
        has_instances=pl.col("sequence").is_in(with_instances.implode()),
    )


def _require(frames: pl.DataFrame, parts: Iterable[str]) -> None:
    faults = [
        f"{len(lacking)} of {len(frames)} frames have no {name}, such as {lacking['sequence'][0]}: "
        f"download {part.downloads(lacking)}."
        for name, part in {"image": IMAGE, **{name: PARTS[name] for name in parts}}.items()
        if len(lacking := frames.filter(~part.is_there))
    ]
    if faults:
        raise FramedexError("\n".join([*faults, "Then build the dataset again. Its `problems` name damaged files."]))


def _shards(frames: list[Frame], subset: str, per_shard: int) -> list[list[Frame]]:
    is_for_training = subset in ("train", "mini")
    if is_for_training:
        Random(0).shuffle(frames)
    written = [place for place, frame in enumerate(frames) if frame["has_instances"]]
    if subset == "mini" and len(written) >= _MINI_RECORDS:
        frames = frames[: written[_MINI_RECORDS - 1] + 1]
    shards = [frames[start : start + per_shard] for start in range(0, len(frames), per_shard)]
    return [[frame for frame in shard if frame["has_instances"] or not is_for_training] for shard in shards]


def _write(
    folder: Path, shards: list[list[Frame]], features: Features, workers: int, progress: bool
) -> dict[Path, int]:
    paths = [folder / f"{number:05d}-of-{len(shards) - 1:05d}.record" for number in range(len(shards))]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (
        TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as staging,
        progress_bar(folder.name, sum(map(len, shards)), progress) as advance,
    ):
        drafts = {path: Path(staging, f"{path.stem}.partial") for path in (folder / _LABEL_MAP, *paths)}
        drafts[folder / _LABEL_MAP].write_text(_SIGNATURE + label_map_text(features.class_ids), encoding="utf-8")
        tasks = [(drafts[path], shard) for path, shard in zip(paths, shards, strict=True)]
        for count in map_in_order(partial(_write_shard, features), tasks, workers):
            advance(count)
        folder.mkdir(exist_ok=True)
        for earlier in folder.glob(_SHARDS):
            earlier.unlink()
        for path, draft in drafts.items():
            draft.replace(path)
    return dict(zip(paths, map(len, shards), strict=True))


def _write_shard(features: Features, task: tuple[Path, list[Frame]]) -> int:
    path, frames = task
    with path.open("wb") as file:
        for frame in frames:
            write_record(file, encode_example(features.of(frame)))
        file.flush()
        os.fsync(file.fileno())
    return len(frames)
