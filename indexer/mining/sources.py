"""Which pixels each item's embedding comes from, so that mining again embeds only what is new or changed."""

import hashlib

import numpy as np
import polars as pl

from indexer.index import Index
from indexer.media.storage import Location
from indexer.media.video_names import FRAME_NAME
from indexer.mining.record import frame_stamps
from indexer.mining.store import BOX, KEY
from indexer.pool import Pool

UNKNOWN = 0


def item_sources(index: Index, items: pl.DataFrame, pool: Pool) -> tuple[np.ndarray, dict[str, pl.DataFrame]]:
    """Return a uint64 digest for each item, or UNKNOWN if its frame cannot be read, and each dataset's stamps."""
    key, stamps, parts = ["sequence", "frame"], {}, []
    for (dataset,), own in items.partition_by("dataset", as_dict=True).items():
        frames = index.table("frames", dataset).with_columns(FRAME_NAME).select(*key, *Location._fields)
        own = own.lazy().join(frames, on=key, how="left", maintain_order="left").collect()
        stamps[dataset] = frame_stamps(index, dataset, own.unique("path", maintain_order=True), pool)
        parts.append(own.join(stamps[dataset], "path", "left", maintain_order="left"))

    # The smallest box of a frame sets the scale at which it is decoded, and so affects the others' embeddings.
    x1, y1, x2, y2 = map(pl.col, BOX)
    smallest = pl.min_horizontal(x2 - x1, y2 - y1).min().over("dataset", *key)
    content = pl.coalesce("checksum", "modified_ns")
    texts = pl.concat(parts).select(pl.concat_str(*KEY, "size", content, smallest, *BOX, separator=" ")).to_series()
    return np.array([UNKNOWN if text is None else _digest(text) for text in texts], np.uint64), stamps


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
