"""A mining's files in a generation: publishing them, and mapping them again."""

import json
import shlex
import shutil
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from indexer.errors import FramedexError
from indexer.index import Index
from indexer.mining.forest import DIMENSION, METRIC, Forest, grow_forest
from indexer.roots import reopened
from indexer.schema import TABLES
from indexer.store.generations import link_or_copy, next_generation

TRACK = ["dataset", "sequence", "track"]
KEY = [*TRACK, "frame"]
BOX = ["x1", "y1", "x2", "y2"]
KEY_TYPES = pl.Schema(pa.schema([TABLES["boxes"].field(name) for name in KEY]))

_ARRAYS, _RECORD, _FOREST = "mining", "mining.json", "index.ann"
_ROWS_PER_GROUP = 2**16


class Features(NamedTuple):
    """Three jittered boxes per item: `pooled` float16 (N, 3, C, h, w), `boxes` (N, 3, 4) and `ious` (N, 3)."""

    pooled: np.ndarray
    boxes: np.ndarray
    ious: np.ndarray


@dataclass(frozen=True)
class Record:
    """`mining.json`. Annoy checks nothing about its file, so this does.

    `source` says what made the embeddings, and `flags` are those of `framedex mine` that would make them again.
    """

    metric: str
    dimension: int
    count: int
    digests: dict[str, str]
    has_features: bool
    source: str
    flags: list[str]


def work_folder(index: Index) -> Path:
    """Where an unfinished mining lies."""
    return index.path / "generations" / "mining"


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
) -> Index:
    """Publish arrays shaped as `Mined` describes, in place of any earlier mining.

    `items` has dataset, sequence, track, frame, x1, y1, x2 and y2, with each track's rows together and in frame order.
    """
    digests = {name: index.manifest[name].digest for name in items["dataset"].unique().sort()}
    record = Record(METRIC, embeddings.shape[1], len(items), digests, features is not None, source, list(flags))
    arrays: dict[str, tuple[np.ndarray, type]] = {
        "embeddings": (embeddings, np.float32),
        "neighbours": (neighbours, np.int32),
        "distances": (distances, np.float32),
        "boxes": (items.select(BOX).to_numpy(order="c"), np.float32),
    }
    if features is not None:
        arrays["features"] = (features.pooled, np.float16)
        arrays["jitter_boxes"], arrays["ious"] = (features.boxes, np.float32), (features.ious, np.float32)

    with next_generation(index.path) as draft:
        if changed := _changed(digests, draft.datasets, digests):
            raise FramedexError(f"{index.path}: {changed[0]} was built again during the mining. Mine it again.")
        for name in (_ARRAYS, "items", "embeddings"):
            shutil.rmtree(draft.folder / name, ignore_errors=True)
            (draft.folder / name).mkdir()
        for name, (array, dtype) in arrays.items():
            _save(array.astype(dtype, copy=False), draft.folder / _ARRAYS / f"{name}.npy", work_folder(index))
        _write_tables(draft.folder, items, embeddings)
        grow_forest(embeddings, draft.folder / _ARRAYS / _FOREST)
        (draft.folder / _ARRAYS / _RECORD).write_text(json.dumps(asdict(record), indent=2) + "\n")
    return reopened(index)


def _save(array: np.ndarray, path: Path, work: Path) -> None:
    """A whole file of the work folder is linked, since features may fill most of a disk."""
    mapped = Path(array.filename) if isinstance(array, np.memmap) and array.filename else None
    if mapped and mapped.parent == work.resolve() and np.load(mapped, mmap_mode="r").shape == array.shape:
        link_or_copy(str(mapped), str(path))
    else:
        np.save(path, array)


def _table_path(generation: Path, table: str) -> Path:
    return generation / table / "mined.parquet"


def _write_tables(generation: Path, items: pl.DataFrame, embeddings: np.ndarray) -> None:
    keys = items.select(KEY).cast(KEY_TYPES).with_columns(item=pl.int_range(pl.len(), dtype=pl.Int32))
    keys.hstack(items.select(BOX).cast(pl.Float32)).write_parquet(_table_path(generation, "items"))

    def rows(start: int) -> pa.Table:
        vectors = pl.Series("embedding", np.asarray(embeddings[start : start + _ROWS_PER_GROUP], np.float32))
        return keys.slice(start, _ROWS_PER_GROUP).with_columns(vectors).to_arrow()

    with pq.ParquetWriter(_table_path(generation, "embeddings"), rows(0).schema, use_dictionary=KEY) as writer:
        for start in range(0, len(keys), _ROWS_PER_GROUP):
            writer.write_table(rows(start))


def _changed(digests: dict[str, str], manifest: dict[str, Any], names: Iterable[str]) -> list[str]:
    return [name for name in names if name not in manifest or manifest[name].digest != digests[name]]


def _command(index: Index, flags: list[str], datasets: list[str]) -> str:
    kept = [name for name in datasets if name in index.manifest]
    chosen = ["--datasets", *kept] if 0 < len(kept) < len(index.datasets) else []
    return shlex.join(["framedex", "mine", str(index.path), *flags, *chosen])


class Mined:
    """An index's mining, checked against the tables of `datasets` (by default, all that were mined).

    The arrays are read-only memory maps with one row per item, and it pickles as its paths.

    - `embeddings` is (N, 128), and `boxes` (N, 4).
    - `neighbours` (N, W) holds item numbers, and `distances` (N, W) how far they are. Each (dataset, split) has a
      block of columns with its nearest other tracks, nearest first and each by its nearest item. Padding is -1, at
      distance infinity, and may end any block.
    - `features` is float16 (N, 3, C, h, w), `jitter_boxes` (N, 3, 4) and `ious` (N, 3); or all three are None.
    """

    def __init__(self, index: Index, datasets: Iterable[str] | None = None) -> None:
        self._generation, self._command = index.generation, _command(index, [], index.datasets)
        if not (self._generation / _ARRAYS).is_dir():
            raise FramedexError(f"{index.path} has not been mined. Run `{self._command}`.")
        self.record = self._read_record()
        digests = self.record.digests
        names = list(digests if datasets is None else datasets)
        absent = [name for name in names if name not in digests]
        self._command = _command(index, self.record.flags, [*digests, *absent])
        if absent:
            raise FramedexError(f"The mining leaves out {', '.join(absent)}. Run `{self._command}`.")
        if changed := _changed(digests, index.manifest, names):
            causes = (f"{name} {'has changed' if name in index.manifest else 'was removed'}" for name in changed)
            raise FramedexError(f"The mining is stale: {' and '.join(causes)} since. Run `{self._command}`.")
        self._map_arrays()

    def items(self) -> pl.DataFrame:
        """dataset, sequence, track, frame and item, the row number. A track's items are together, in frame order."""
        return self.scan("items").select(*KEY, "item").collect()

    def scan(self, table: str) -> pl.LazyFrame:
        """The table `items` or `embeddings`."""
        path = _table_path(self._generation, table)
        if not path.is_file():
            raise self._damaged(path, "it is missing")
        return pl.scan_parquet(path, glob=False, hive_partitioning=False)

    def forest(self) -> Forest:
        path = self._generation / _ARRAYS / _FOREST
        try:
            return Forest(path, self.embeddings)
        except (OSError, ValueError) as error:
            raise self._damaged(path, str(error)) from None

    def __getstate__(self) -> tuple[Path, str, Record]:
        return self._generation, self._command, self.record

    def __setstate__(self, state: tuple[Path, str, Record]) -> None:
        self._generation, self._command, self.record = state
        self._map_arrays()

    def _read_record(self) -> Record:
        path = self._generation / _ARRAYS / _RECORD
        try:
            record = Record(**json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise self._damaged(path, str(error)) from None
        if (record.metric, record.dimension) != (METRIC, DIMENSION):
            raise self._damaged(path, f"it is {record.metric} in {record.dimension} dimensions")
        return record

    def _map_arrays(self) -> None:
        self.embeddings, self.boxes = self._map("embeddings"), self._map("boxes")
        self.neighbours, self.distances = self._map("neighbours"), self._map("distances")
        self.features, self.jitter_boxes, self.ious = (
            self._map(name) if self.record.has_features else None for name in ("features", "jitter_boxes", "ious")
        )

    def _map(self, name: str) -> np.ndarray:
        path = self._generation / _ARRAYS / f"{name}.npy"
        try:
            array = np.load(path, mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise self._damaged(path, str(error)) from None
        if len(array) != self.record.count:
            raise self._damaged(path, f"it has {len(array):,} rows for {self.record.count:,} items")
        return array

    def _damaged(self, path: Path, cause: str) -> FramedexError:
        return FramedexError(f"{path}: this file of the mining cannot be used ({cause}). Run `{self._command}`.")
