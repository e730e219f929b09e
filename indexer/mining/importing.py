"""Publishing Siam R-CNN's precomputed hard examples as an index's mining."""

import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from rich.filesize import decimal

from indexer.errors import FramedexError, UnreadableFile
from indexer.index import Index
from indexer.mining.finishing import finish, identify
from indexer.mining.original import feature_path, map_embeddings, read_features, read_names
from indexer.mining.store import BOX, KEY, TRACK, Features
from indexer.mining.work import Work, resumable
from indexer.progress import progress_bar


def import_original(
    index: Index,
    folder: str | Path,
    *,
    per_track: int | None = None,
    datasets: Sequence[str] | None = None,
    split: str | None = None,
    features: bool = False,
    device: str = "cpu",
    progress: bool = False,
) -> Index:
    """Mine from a `folder` that holds `index_all` and, for `features`, each dataset's `det_feats_compressed`.

    `per_track` bounds a track's items, and None keeps all.
    """
    root = Path(folder).expanduser().absolute()
    names_path = root / "index_all" / "names.txt"
    if not names_path.exists():
        raise FramedexError(f"{names_path}: the file is missing. Import the folder that holds `index_all`.")
    names = read_names(names_path)
    vectors = map_embeddings(names_path.with_name("index.ann"), len(names))
    items = _choose(index, _match(index, names, names_path), datasets, split, names_path)
    if per_track is not None:
        items = _spread(items, per_track)
    embeddings = np.asarray(vectors[items["position"].to_numpy()])

    digest = hashlib.sha256(embeddings.data)
    digest.update(f"{identify(index, items)} {root} {features}".encode())
    with resumable(index, digest.hexdigest()) as work:
        copied, chosen = None, items.select(KEY)
        if features:  # The files' own true boxes are the ones that their jittered boxes and IoUs go with.
            copied, boxes = _copy_features(work, root, items["name"], progress)
            chosen = chosen.hstack(pl.DataFrame(np.array(boxes), schema=BOX, orient="row"))
        return finish(index, work, chosen, embeddings, copied, source=str(root), device=device, progress=progress)


def _match(index: Index, names: pl.DataFrame, path: Path) -> pl.DataFrame:
    """The boxes that `names` stand for, in the index's order. A dataset is known by its format, whatever its name."""
    formats = pl.LazyFrame({"dataset": index.datasets, "format": [each.format for each in index.manifest.values()]})
    frames = index.frames.select("dataset", "sequence", "frame", "number").join(formats, on="dataset")
    named = names.lazy().unique(["format", "sequence", "track", "number"], keep="first")
    located = named.join(frames, on=["format", "sequence", "number"]).select(*KEY, "position", "name")
    boxes = index.boxes.filter("valid", "present").select(KEY)
    matched = boxes.join(located, on=KEY, maintain_order="left").collect()

    lost = names.join(matched, on="position", how="anti", maintain_order="left")
    if matched.is_empty():
        raise FramedexError(
            f"{path}: none of its {len(names):,} names matches a box of {index.path}. "
            "Build GOT-10k, ImageNet VID, LaSOT or YouTube-VOS into the index first."
        )
    for (known_format,), part in lost.group_by("format", maintain_order=True):
        cause = f"repeat another or match no {known_format} box of the index" if known_format else "have no known form"
        example = f"{part['name'][0]!r} on line {part['position'][0] + 1}"
        print(f"{path}: left out {len(part):,} of {len(names):,} names that {cause}, first {example}.", file=sys.stderr)
    return matched


def _choose(
    index: Index, items: pl.DataFrame, datasets: Sequence[str] | None, split: str | None, path: Path
) -> pl.DataFrame:
    sequences = pl.concat([index.table("sequences", name) for name in datasets or index.datasets])
    if split is not None:
        sequences = sequences.filter(split=split)
    items = items.join(sequences.collect(), on=["dataset", "sequence"], how="semi", maintain_order="left")
    if items.is_empty():
        raise FramedexError(f"{path}: it names no box of the chosen datasets and split. Choose others.")
    if len(twice := items.filter(pl.col("position").is_duplicated())):  # A box would be its own nearest negative.
        both = " and ".join(twice.filter(position=twice["position"][0])["dataset"])
        raise FramedexError(f"{path}: {twice['name'][0]} is in {both}. Choose one with --datasets.")
    return items


def _spread(items: pl.DataFrame, most: int) -> pl.DataFrame:
    """At most `most` of each track's items, evenly spaced."""
    rank, count = pl.int_range(pl.len()).over(TRACK), pl.len().over(TRACK).cast(pl.Int64)
    return items.filter(rank * most % count < most)


def _copy_features(work: Work, root: Path, names: pl.Series, progress: bool) -> tuple[Features, np.ndarray]:
    """The items' features, and the true boxes that are stored with them."""
    count, first = len(names), read_features(root, names[0]).pooled
    print(f"The features of {count:,} items take {decimal(count * first.nbytes)}.", file=sys.stderr)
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
