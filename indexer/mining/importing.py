"""Publishing Siam R-CNN's precomputed hard examples as an index's mining."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from rich.filesize import decimal

from indexer.errors import FramedexError, UnreadableFile
from indexer.index import Index
from indexer.mining.finishing import finish, identify
from indexer.mining.items import spread, usable_boxes
from indexer.mining.original import feature_path, map_embeddings, read_features, read_names
from indexer.mining.publishing import Features, require_all_kept
from indexer.mining.search import check_device
from indexer.mining.store import BOX, KEY
from indexer.mining.work import Work, resumable
from indexer.progress import progress_bar

_log = logging.getLogger("framedex")


def import_original(
    index: Index,
    folder: str | Path,
    *,
    datasets: Sequence[str] = (),
    split: str | None = None,
    where: str | None = None,
    per_track: int | None = None,
    features: bool = False,
    force: bool = False,
    device: str = "cpu",
    workers: int | None = None,
    progress: bool = False,
) -> Index:
    """Mine from a `folder` that holds `index_all` and, for `features`, each dataset's `det_feats_compressed`.

    `per_track` bounds a track's items, and None keeps all.
    """
    check_device(device)
    root = Path(folder).expanduser().absolute()
    names_path = root / "index_all" / "names.txt"
    if not names_path.exists():
        raise FramedexError(f"{names_path}: the file is missing. Import the folder that holds `index_all`.")
    names = read_names(names_path)
    vectors = map_embeddings(names_path.with_name("index.ann"), len(names))
    boxes = usable_boxes(index, sorted(set(datasets)) or index.datasets, [split] if split else [], where)
    items = _among(boxes, _match(index, names, names_path), names_path)
    items = spread(items.lazy(), per_track).collect()
    require_all_kept(index, items, force)
    embeddings = np.asarray(vectors[items["position"].to_numpy()])

    digest = hashlib.sha256(embeddings.data)
    digest.update(f"{identify(index, items)} {root} {features}".encode())
    with resumable(index, digest.hexdigest()) as work:
        copied = None
        if features:  # The files' own true boxes are the ones that their jittered boxes and IoUs go with.
            copied, true_boxes = _copy_features(work, root, items["name"], progress)
            items = items.with_columns(pl.DataFrame(np.array(true_boxes), schema=BOX, orient="row"))
        flags = ["--import", str(root), "--per-track", str(per_track or "all"), "--device", device]
        flags += (["--split", split] if split else []) + ["--features"] * features
        flags += ["--where", where] if where is not None else []
        return finish(
            index,
            work,
            items,
            embeddings,
            copied,
            source=str(root),
            flags=flags,
            device=device,
            workers=workers,
            progress=progress,
        )


def _match(index: Index, names: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Return the boxes that `names` stand for. A dataset is known by its format, whatever its name."""
    formats = pl.LazyFrame({"dataset": index.datasets, "format": [each.format for each in index.manifest.values()]})
    frames = index.frames.select("dataset", "sequence", "frame", "number").join(formats, on="dataset")
    named = names.lazy().unique(["format", "sequence", "track", "number"], keep="first")
    located = named.join(frames, on=["format", "sequence", "number"]).select(*KEY, "position", "name")
    matched = located.join(index.boxes.filter("valid", "present"), on=KEY, how="semi").collect()

    lost = names.join(matched, on="position", how="anti", maintain_order="left")
    if matched.is_empty():
        raise FramedexError(
            f"{path}: none of its {len(names):,} names matches a box of {index.path}. "
            "Build GOT-10k, ImageNet VID, LaSOT or YouTube-VOS into the index first."
        )
    for (known_format,), part in lost.group_by("format", maintain_order=True):
        cause = f"repeat another or match no {known_format} box of the index" if known_format else "have no known form"
        example = f"{part['name'][0]!r} on line {part['position'][0] + 1}"
        _log.warning("%s: left out %d of %d names that %s, first %s.", path, len(part), len(names), cause, example)
    return matched


def _among(boxes: pl.LazyFrame, matched: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Return the `boxes` that were matched, in their own order."""
    items = boxes.join(matched.lazy(), on=KEY, maintain_order="left").collect()
    if items.is_empty():
        raise FramedexError(f"{path}: it names no visible box of the chosen datasets and split. Choose others.")
    _log.info("%s of the names are visible boxes of the chosen datasets and split.", f"{len(items):,}")
    if len(twice := items.filter(pl.col("position").is_duplicated())):  # A box would be its own nearest negative.
        both = " and ".join(twice.filter(position=twice["position"][0])["dataset"])
        raise FramedexError(f"{path}: {twice['name'][0]} is in {both}. Choose one with --datasets.")
    return items


def _copy_features(work: Work, root: Path, names: pl.Series, progress: bool) -> tuple[Features, np.ndarray]:
    """Copy the items' features into the work folder, and return them with the true boxes that are stored with them."""
    count, first = len(names), read_features(root, names[0]).pooled
    _log.info("The features take %s: %s in float16.", decimal(count * first.nbytes), (count, *first.shape))
    arrays = work.arrays(
        "features",
        features=((count, *first.shape), np.float16),
        boxes=((count, 4), np.float32),
        jitter_boxes=((count, 3, 4), np.float32),
        ious=((count, 3), np.float32),
    )
    pooled, boxes, jitter_boxes, ious = arrays
    with progress_bar("features", count, progress) as advance:
        advance(done := work.done.get("features", 0))
        for item in range(done, count):
            stored = read_features(root, names[item])
            if stored.pooled.shape != first.shape:
                reason = f"its features are {stored.pooled.shape}, but the first item's {first.shape}; fetch it again"
                raise UnreadableFile(str(feature_path(root, names[item])), "damaged_file", reason)
            pooled[item], boxes[item], jitter_boxes[item], ious[item] = stored
            work.reach("features", item + 1)
            advance(1)
    return Features(pooled, jitter_boxes, ious), boxes
