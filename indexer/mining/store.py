"""Opening the files of a mining, after checking that it still fits the tables."""

import json
import shlex
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from indexer.errors import FramedexError
from indexer.mining.forest import DIMENSION, METRIC, Forest
from indexer.mining.original import MINED_FORMATS
from indexer.mining.record import FOLDER, Record, read_record, record_path, stamps_path
from indexer.schema import TABLES
from indexer.store.checksums import CheckedFile, DamagedIndex, damaged, is_expected, verified
from indexer.store.format_1 import verify_neighbours
from indexer.store.mapped import MappedArray
from indexer.tables import Tables

TRACK = ["dataset", "sequence", "track"]
KEY = [*TRACK, "frame"]
BOX = ["x1", "y1", "x2", "y2"]
KEY_TYPES = pl.Schema(pa.schema([TABLES["boxes"].field(name) for name in KEY]))

FOREST = "index.ann"

_FEATURES = ("features", "jitter_boxes", "ious")


def mined_table_path(generation: Path, table: str) -> Path:
    return generation / table / "mined.parquet"


def mining_command(index: Tables, flags: list[str], datasets: list[str]) -> str:
    kept = [name for name in datasets if name in index.manifest]
    chosen = ["--datasets", *kept] if 0 < len(kept) < len(index.datasets) else []
    return shlex.join(["framedex", "mine", str(index.path), *flags, *chosen])


def is_mined(index: Tables) -> bool:
    """Return whether the index has a mining, even a stale or a damaged one."""
    return (index.generation / FOLDER).is_dir() or is_expected(index.generation, record_path(index.generation))


class Mined:
    """An index's mining, checked against the tables of `datasets` (by default, all that were mined).

    Each array is a `MappedArray` with one row per item, and it pickles as its paths.

    - `embeddings` is (N, 128), and `boxes` (N, 4).
    - `neighbours` (N, W) holds item numbers, and `distances` (N, W) how far they are. Each (dataset, split) has a
      block of columns with its nearest other tracks, nearest first and each by its nearest item. Padding is -1, at
      distance infinity, and may end any block.
    - `features` is float16 (N, 3, C, h, w), `jitter_boxes` (N, 3, 4) and `ious` (N, 3); or all three are None.
    """

    def __init__(self, index: Tables, datasets: Iterable[str] | None = None) -> None:
        self._generation, self._command = index.generation, mining_command(index, [], index.datasets)
        if not is_mined(index):
            raise FramedexError(f"{index.path} has not been mined. Run `{self._command}`.")
        if known := read_record(self._generation):
            self._command = mining_command(index, known.flags, list(known.digests))
        self.record = self._read_record()
        digests, is_imported = self.record.digests, "--import" in self.record.flags
        names = list(digests if datasets is None else datasets)
        absent = [name for name in names if name not in digests]
        if is_imported:  # Siam R-CNN trains on the formats that it does not mine, without hard examples.
            absent = [name for name in absent if index.manifest[name].format in MINED_FORMATS]
        self._command = mining_command(index, self.record.flags, [*digests, *absent])
        if absent:
            otherwise = " If the imported files lack it, leave it out of `datasets`." * is_imported
            raise FramedexError(f"The mining leaves out {', '.join(absent)}. Run `{self._command}`.{otherwise}")
        if changed := self.record.changed(index, names):
            causes = (f"{name} {'has changed' if name in index.manifest else 'was removed'}" for name in changed)
            raise FramedexError(f"The mining is stale: {' and '.join(causes)} since. Run `{self._command}`.")
        for path in (stamps_path(self._generation, name) for name in names):
            if is_expected(self._generation, path):  # With damaged ones, a change to a frame would go unnoticed.
                self._verified(path)
        self._map_arrays()

    def items(self) -> pl.DataFrame:
        """Return each item's dataset, sequence, track, frame and `item`, its row number.

        A track's items are together, in frame order.
        """
        return self.scan("items").select(*KEY, "item").collect()

    def scan(self, table: str) -> pl.LazyFrame:
        """Return the table `items` or `embeddings`."""
        path = self._verified(mined_table_path(self._generation, table))
        return pl.scan_parquet(path, glob=False, hive_partitioning=False)

    def forest(self) -> Forest:
        path = self._verified(self._generation / FOLDER / FOREST)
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
        path = self._verified(record_path(self._generation))
        try:
            record = Record(**json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise self._damaged(path, str(error)) from None
        if (record.metric, record.dimension) != (METRIC, DIMENSION):
            raise self._damaged(path, f"it is {record.metric} in {record.dimension} dimensions")
        return record

    def _map_arrays(self) -> None:
        self.embeddings, self.boxes = self._map("embeddings"), self._map("boxes")
        self.neighbours, self.distances = self._map("neighbours"), self._map("distances")
        self.features, self.jitter_boxes, self.ious = (
            self._map(name) if self.record.has_features else None for name in _FEATURES
        )
        if not self.neighbours.file.is_sealed:
            verify_neighbours(self.neighbours)

    def _map(self, name: str) -> MappedArray:
        return _map(self._generation, name, self.record.count, self._command)

    def _verified(self, path: Path) -> Path:
        return verified(self._generation, path, self._command)

    def _damaged(self, path: Path, cause: str) -> DamagedIndex:
        return damaged(self._generation, path, f"cannot be used ({cause})", self._command)


def reusable(generation: Path, record: Record) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Return what mining again can keep, if the record names an `embedder`: those items whose rows are undamaged.

    That is their numbers, their `sources`, and the arrays of all items: `raw`, and then any three of the features.
    """
    try:
        names = ("sources", "raw", *(_FEATURES if record.has_features else ()))
        sources, *arrays = mapped = [_map(generation, name, record.count) for name in names]
    except DamagedIndex:
        return np.empty(0, int), np.empty(0, np.uint64), []
    items = np.flatnonzero(np.all([each.sound_rows() for each in mapped], axis=0))
    return items, sources[items], [each.unverified for each in arrays]


def _map(generation: Path, name: str, count: int, command: str | None = None) -> MappedArray:
    array = MappedArray(CheckedFile(generation, generation / FOLDER / f"{name}.npy", command))
    if array.shape[:1] != (count,):
        raise array.file.error(f"cannot be used (it has the shape {array.shape} for {count:,} items)")
    return array
