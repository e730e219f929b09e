"""Writing a finished mining into a new generation."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from indexer.addresses import require_local
from indexer.errors import FramedexError
from indexer.index import Index, reopened
from indexer.mining.forest import DIMENSION, METRIC, grow_forest
from indexer.mining.record import FOLDER, MINED_COLUMNS, Record, read_record, write_record, write_stamps
from indexer.mining.store import BOX, FOREST, KEY, KEY_TYPES, mined_table_path
from indexer.store.checksums import discard
from indexer.store.generations import next_generation
from indexer.store.links import link_or_copy
from indexer.tables import Tables

_ROWS_PER_GROUP = 2**16


class Features(NamedTuple):
    """The features of three jittered boxes per item.

    `pooled` is float16 (N, 3, C, h, w), `boxes` (N, 3, 4) and `ious` (N, 3).
    """

    pooled: np.ndarray
    boxes: np.ndarray
    ious: np.ndarray


class Embedded(NamedTuple):
    """What lets a later mining keep these embeddings, and a build notice that their frames have changed.

    `embedder` stands for what the embedder computes. `sources` is uint64 (N,): each a digest of the pixels and boxes
    that an item's embedding came from. `stamps` are those of each dataset's frames.
    """

    embedder: str
    raw: np.ndarray
    sources: np.ndarray
    stamps: dict[str, pl.DataFrame]


def work_folder(index: Index) -> Path:
    """Return the folder of an unfinished mining."""
    return require_local(index.path) / "generations" / "mining"


def write_mining(
    index: Index,
    items: pl.DataFrame,
    embeddings: np.ndarray,
    neighbours: np.ndarray,
    distances: np.ndarray,
    features: Features | None,
    *,
    source: str,
    flags: Iterable[str],
    embedded: Embedded | None,
) -> Index:
    """Publish arrays shaped as `Mined` describes, in place of any earlier mining.

    `items` has dataset, sequence, track, frame, x1, y1, x2 and y2, with each track's rows together and in frame order.
    """
    digests = {name: index.digests(name).of(MINED_COLUMNS) for name in items["dataset"].unique().sort()}
    embedder = embedded.embedder if embedded else None
    record = Record(METRIC, DIMENSION, len(items), digests, features is not None, source, list(flags), embedder)
    arrays: dict[str, tuple[np.ndarray, type]] = {
        "embeddings": (embeddings, np.float32),
        "neighbours": (neighbours, np.int32),
        "distances": (distances, np.float32),
        "boxes": (items.select(BOX).to_numpy(order="c"), np.float32),
    }
    if features is not None:
        arrays["features"] = (features.pooled, np.float16)
        arrays["jitter_boxes"], arrays["ious"] = (features.boxes, np.float32), (features.ious, np.float32)
    if embedded is not None:
        arrays["raw"], arrays["sources"] = (embedded.raw, np.float32), (embedded.sources, np.uint64)

    with next_generation(index.path) as draft:
        if changed := record.changed(Tables.of_draft(draft), digests):
            raise FramedexError(f"{index.path}: {changed[0]} was built again during the mining. Mine it again.")
        for name in (FOLDER, "items", "embeddings"):
            discard(draft.folder, draft.folder / name)
            (draft.folder / name).mkdir()
        for name, (array, dtype) in arrays.items():
            _save(array.astype(dtype, copy=False), draft.folder / FOLDER / f"{name}.npy", work_folder(index))
        _write_tables(draft.folder, items, embeddings)
        grow_forest(np.asarray(embeddings), draft.folder / FOLDER / FOREST)
        for name, stamps in embedded.stamps.items() if embedded else ():
            write_stamps(draft.folder, name, stamps)
        write_record(draft.folder, record)
    return reopened(index)


def require_all_kept(index: Index, items: pl.DataFrame, force: bool) -> None:
    """Refuse to publish items that leave out a dataset which is mined now, since that mining would be lost."""
    record, covered = read_record(index.generation), set(items["dataset"].unique())
    dropped = [name for name in (record.digests if record else ()) if name in index.manifest and name not in covered]
    if dropped and not force:
        both = shlex.join(sorted({*dropped, *covered}))
        raise FramedexError(
            f"{index.path} has one mining, and this one would drop that of {', '.join(dropped)}. Mine them together, "
            f"with --datasets {both}, which embeds only what is new; or give --force to drop it."
        )


def _save(array: np.ndarray, path: Path, work: Path) -> None:
    """Save an array. One that is a whole file of the work folder is linked, since features may fill most of a disk."""
    mapped = Path(array.filename) if isinstance(array, np.memmap) and array.filename else None
    if mapped and mapped.parent == work.resolve() and np.load(mapped, mmap_mode="r").shape == array.shape:
        link_or_copy({path: mapped})
    else:
        np.save(path, array)


def _write_tables(generation: Path, items: pl.DataFrame, embeddings: np.ndarray) -> None:
    keys = items.select(KEY).cast(KEY_TYPES).with_columns(item=pl.int_range(pl.len(), dtype=pl.Int32))
    keys.hstack(items.select(BOX).cast(pl.Float32)).write_parquet(mined_table_path(generation, "items"))

    def rows(start: int) -> pa.Table:
        vectors = pl.Series("embedding", np.asarray(embeddings[start : start + _ROWS_PER_GROUP], np.float32))
        return keys.slice(start, _ROWS_PER_GROUP).with_columns(vectors).to_arrow()

    with pq.ParquetWriter(mined_table_path(generation, "embeddings"), rows(0).schema, use_dictionary=KEY) as writer:
        for start in range(0, len(keys), _ROWS_PER_GROUP):
            writer.write_table(rows(start))
