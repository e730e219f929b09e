"""What the tables say about the chosen CO3D frames, held so that a worker needs no Polars."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from indexer.media.frame_store import FrameStore
from indexer.parsing.geometry import decode_point_cloud
from indexer.store.writer import table_path
from loader.catalog import Catalog
from loader.samplers.co3d import Listing
from loader.samplers.co3d_choice import name_seed

_ROWS_PER_READ = 2**11  # Small pieces, so that frames which are not chosen never pile up.
_CACHED_CLOUDS, _CACHED_POINTS = 8, 2**23
_PATH_COLUMNS = ["depth_path", "depth_mask_path"]
_FRAME_COLUMNS = ["timestamp", "frame_type", "depth_scale", *_PATH_COLUMNS]
_CAMERA_COLUMNS = ["fx", "fy", "cx", "cy", "rotation", "translation"]


class Records:
    def __init__(self, catalog: Catalog, listing: Listing) -> None:
        rows, _, self._subsets = catalog.shared(listing)
        self._prefers_annotation = listing.frames is not None
        self._rows, self._store = np.unique(rows), catalog.frames
        self._frames = pa.Table.from_batches(list(self._frame_pieces(catalog)))
        self._cameras, self._has_camera = np.zeros((len(self._rows), 16), np.float32), np.zeros(len(self._rows), bool)
        self._read_cameras(catalog)
        categories = catalog.table("sequences").select("category").collect()
        self._sequences = catalog.table("co3d_sequences").collect().hstack(categories).to_arrow()
        pa.default_memory_pool().release_unused()

    def frame(self, row: int) -> dict[str, Any]:
        names = ("number", "path", "mask_path", "width", "height")
        record = dict(zip(names, self._store.table.values(row, *names), strict=True))
        record |= self._frames.slice(np.searchsorted(self._rows, row), 1).to_pylist()[0]
        record |= {name: record[name] and "/".join(record[name]) for name in _PATH_COLUMNS}
        code = self._subsets.code[row]
        if code >= 0 and not (self._prefers_annotation and record["frame_type"]):
            record["frame_type"] = self._subsets.names[code]
        return record

    def camera(self, row: int) -> np.ndarray | None:
        """(16,): fx, fy, cx, cy, the rotation and the translation."""
        place = np.searchsorted(self._rows, row)
        return self._cameras[place] if self._has_camera[place] else None

    def sequence(self, number: int) -> dict[str, Any]:
        return self._sequences.slice(number, 1).to_pylist()[0]

    def _frame_pieces(self, catalog: Catalog) -> Iterator[pa.RecordBatch]:
        start = 0
        for dataset in catalog.datasets:
            for piece in _pieces(catalog, "co3d_frames", dataset, _FRAME_COLUMNS):
                low, high = np.searchsorted(self._rows, (start, start + len(piece)))
                yield _compact(piece.take(self._rows[low:high] - start))
                start += len(piece)

    def _read_cameras(self, catalog: Catalog) -> None:
        sequences = catalog.sequences
        for number, dataset in enumerate(catalog.datasets):
            own = np.flatnonzero(sequences.dataset == number)
            names = pa.array(sequences.name.slice(own[0], len(own)).to_pylist(), pa.string())
            for piece in _pieces(catalog, "cameras", dataset, ["sequence", "frame", *_CAMERA_COLUMNS]):
                sequence = own[pc.index_in(piece["sequence"], names).to_numpy()]
                rows = sequences.first_row[sequence] + piece["frame"].to_numpy()
                place = np.searchsorted(self._rows, rows).clip(max=len(self._rows) - 1)
                chosen = self._rows[place] == rows
                columns = [piece[name].to_numpy() for name in _CAMERA_COLUMNS[:4]]
                columns += [piece[name].flatten().to_numpy().reshape(len(piece), -1) for name in _CAMERA_COLUMNS[4:]]
                self._cameras[place[chosen]], self._has_camera[place[chosen]] = np.column_stack(columns)[chosen], True


def _pieces(catalog: Catalog, table: str, dataset: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
    path = table_path(catalog.index.generation, table, dataset)
    with pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        yield from file.iter_batches(_ROWS_PER_READ, columns=columns, use_threads=False)


def _compact(piece: pa.RecordBatch) -> pa.RecordBatch:
    """Each path as [folder, name], which both repeat and so take a fifth of the memory."""
    columns = dict(zip(piece.column_names, piece.columns, strict=True))
    columns["frame_type"] = columns["frame_type"].dictionary_encode()
    for name in _PATH_COLUMNS:
        parts = pc.split_pattern(columns[name], "/", max_splits=1, reverse=True)
        columns[name] = pa.ListArray.from_arrays(parts.offsets, parts.values.dictionary_encode(), mask=parts.is_null())
    return pa.record_batch(columns)


class PointClouds:
    """The latest sequences' clouds. A sequence always gives the same `max_points` of its points."""

    def __init__(self, frames: FrameStore, max_points: int, seed: int) -> None:
        self._frames, self._max_points, self._seed = frames, max_points, seed
        self.of = lru_cache(max(_CACHED_POINTS // (max_points or _CACHED_POINTS), _CACHED_CLOUDS))(self._read)

    def __reduce__(self) -> tuple[type, tuple[FrameStore, int, int]]:
        return PointClouds, (self._frames, self._max_points, self._seed)

    def _read(self, sequence: str, first_row: int, path: str | None) -> np.ndarray:
        if path is None:
            return np.zeros((0, 6), np.float32)
        cloud = decode_point_cloud(*self._frames.file(first_row, path))
        if not 0 < self._max_points < len(cloud):
            return cloud
        random = np.random.default_rng([name_seed(sequence), self._seed % 2**64])
        return cloud[random.choice(len(cloud), self._max_points, replace=False)]


@dataclass(frozen=True, eq=False)
class Sources:
    """Makes what the view reads from, for `catalog.shared`."""

    listing: Listing
    max_points: int

    def __call__(self, catalog: Catalog) -> tuple[Records, PointClouds]:
        return Records(catalog, self.listing), PointClouds(catalog.frames, self.max_points, self.listing.filters.seed)

    def prepare(self, catalog: Catalog) -> None:
        catalog.shared(self)
