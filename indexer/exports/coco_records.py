"""From rows of the index to the records of a COCO file."""

import os
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pycocotools import mask as coco

from indexer.addresses import ABSOLUTE, bucket_and_key, is_address, place_named
from indexer.exports.coco_rows import Batch
from indexer.index import Index
from indexer.media.frame_store import FrameStore
from indexer.media.mask_store import id_decoder
from indexer.media.rle import Rle
from indexer.parsing.masks import object_pixels

_NO_CATEGORY = "object"

Record = dict[str, Any]


class Records:
    """Turns rows into COCO's records. The keys `source_*` keep the index's own names."""

    def __init__(self, index: Index, datasets: list[str]) -> None:
        self._index = index
        self._store = cache(lambda name: FrameStore(index, [name]))  # Only mask files need a root or a pack.
        self.image_root = _shared_folder([each for name in datasets for each in _image_folders(index, name)])
        category = pl.col("category").fill_null(_NO_CATEGORY)
        names = index.tracks.filter(pl.col("dataset").is_in(datasets)).select(category.unique().sort()).collect()
        self.categories = {name: id for id, name in enumerate(names["category"], 1)}
        self._category_id = category.replace_strict(self.categories, default=None, return_dtype=pl.Int64)
        name = pl.col("sequence").str.strip_prefix(_prefix(self.image_root))  # A sequence may be named by its path.
        self._name = pl.format("{}/{}", "dataset", name) if len(datasets) > 1 else name

    def videos(self, batch: Batch) -> Iterable[Record]:
        sizes = batch.frames.group_by("sequence").agg(pl.col("width", "height").drop_nulls().first())
        rows = _joined(batch.sequences.filter("is_video"), sizes)
        source = {"source_dataset": "dataset", "source_split": "split"}
        return rows.select("id", "width", "height", name=self._name, **source).iter_rows(named=True)

    def tracks(self, batch: Batch) -> Iterable[Record]:
        rows = _joined(batch.tracks, _video_ids(batch)).drop_nulls("video_id")
        return rows.select("id", "video_id", category_id=self._category_id, source_track="track").iter_rows(named=True)

    def images(self, batch: Batch) -> Iterable[Record]:
        rows = _joined(_joined(batch.frames, _video_ids(batch)), batch.sequences.select("sequence", "split"))
        path, in_video = pl.col("path"), pl.col("video_id").is_not_null()
        own_root, shared_root = (_prefix(root) for root in (self._index.roots[batch.dataset], self.image_root))
        absolute = pl.when(path.str.contains(ABSOLUTE)).then(path).otherwise(pl.lit(own_root) + path)
        return rows.select(
            "id",
            "width",
            "height",
            "video_id",
            file_name=absolute.str.strip_prefix(shared_root),
            frame_id=pl.when(in_video).then("frame"),
            frame_index="number",
            annotated=pl.when(~pl.col("annotated")).then(False),
            name=pl.when(~in_video).then(self._name),
            source_dataset=pl.when(~in_video).then("dataset"),
            source_split=pl.when(~in_video).then("split"),
        ).iter_rows(named=True)

    def annotations(self, batch: Batch) -> Iterator[Record]:
        """Yield the batch's annotation records, frame by frame, so that each mask file is decoded once."""
        masks = self._index.table("masks", batch.dataset).drop("dataset")
        rows = batch.boxes.filter("valid")
        for other in (
            _video_ids(batch),
            batch.frames.select("sequence", "frame", "mask_path", image_id="id"),
            batch.tracks.select("sequence", "track", track_id="id", category_id=self._category_id),
            masks.filter(pl.col("sequence").is_in(batch.sequences["sequence"].implode())).collect(),
        ):
            rows = _joined(rows, other)
        rows = rows.sort("image_id", "id")
        records = rows.select(**_annotation_columns()).iter_rows(named=True)
        read = lru_cache(1)(self._read_mask)
        for record, (path, *stored) in zip(records, rows.select("mask_path", *Rle._fields).iter_rows(), strict=True):
            if stored[0] is not None:
                record |= _segmentation(Rle(*stored))
            elif path is not None:
                record |= _segmentation(_encoded(object_pixels(read(batch.dataset, path), record["source_track"])))
            yield record

    def _read_mask(self, dataset: str, path: str) -> np.ndarray:
        store = self._store(dataset)
        return id_decoder(self._index, dataset)(*store.file(0, path))


def _annotation_columns() -> dict[str, pl.Expr]:
    # In float64, x + w gives back exactly the stored x2.
    x1, y1, x2, y2 = (pl.col(name).cast(pl.Float64) for name in ("x1", "y1", "x2", "y2"))
    track_id, ratio = pl.when(pl.col("video_id").is_not_null()).then("track_id"), pl.col("visible_ratio")
    is_crowd = pl.col("is_crowd").fill_null(False)
    return {
        **{name: pl.col(name) for name in ("id", "image_id", "video_id", "category_id")},
        "track_id": track_id,
        "instance_id": track_id,
        "source_track": pl.col("track"),
        "bbox": pl.concat_list(x1, y1, x2 - x1, y2 - y1),
        "area": (x2 - x1) * (y2 - y1),
        # pycocotools overlooks `ignore`. Only as a crowd is a box neither a miss nor the cause of a false detection.
        "iscrowd": (is_crowd | ~pl.col("present")).cast(pl.Int8),
        "source_iscrowd": pl.when(~pl.col("present")).then(is_crowd.cast(pl.Int8)),
        "ignore": (~pl.col("present")).cast(pl.Int8),
        "obscured": pl.when(pl.col("present") & ~pl.col("visible")).then(True),
        "visibility": pl.when(ratio.is_finite()).then(ratio),
        **{name: pl.col(name) for name in ("occluded", "out_of_view", "truncated")},
    }


def _image_folders(index: Index, dataset: str) -> list[str]:
    """Return folders whose common start is that of the dataset's paths. Some readers store absolute paths."""
    path, root = pl.col("path"), str(index.roots[dataset])
    is_absolute = path.str.contains(ABSOLUTE)
    ends = {"first": path.filter(is_absolute).min(), "last": path.filter(is_absolute).max()}
    first, last, no_relative = index.table("frames", dataset).select(**ends, all=is_absolute.all()).collect().row(0)
    if first is None:
        return [root]
    return [first.rpartition("/")[0] or "/", last.rpartition("/")[0] or "/"] + [root] * (not no_relative)


def _shared_folder(folders: list[str]) -> Path:
    """Return the deepest folder that holds them all. If no one bucket does, it is /, so that addresses stay whole."""
    buckets = {bucket_and_key(each)[0] if is_address(each) else None for each in folders}
    return place_named(os.path.commonpath(folders)) if len(buckets) == 1 else Path("/")


def _prefix(folder: Path) -> str:
    return f"{folder}".rstrip("/") + "/"


def _video_ids(batch: Batch) -> pl.DataFrame:
    return batch.sequences.filter("is_video").select("sequence", video_id="id")


def _joined(rows: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    key = [name for name in ("sequence", "track", "frame") if name in other.columns]
    return rows.join(other, on=key, how="left", maintain_order="left")


def _encoded(pixels: np.ndarray) -> Rle:
    height, width = pixels.shape
    return Rle(width, height, coco.encode(np.asfortranarray(pixels, np.uint8))["counts"].decode())


def _segmentation(mask: Rle) -> Record:
    segmentation = {"size": [mask.height, mask.width], "counts": mask.counts}
    return {"segmentation": segmentation, "area": int(mask.runs()[1::2].sum())}
