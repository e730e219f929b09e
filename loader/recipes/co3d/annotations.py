"""What the tables say about the chosen CO3D frames, held so that a worker needs no Polars."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.parts import Catalog, FramedexError, decode_point_cloud
from loader.recipes.co3d.filters import name_seed
from loader.recipes.co3d.sampler import Listing

_CACHED_CLOUDS, _CACHED_POINTS = 8, 2**23
_PATH_COLUMNS = ["depth_path", "depth_mask_path"]
_FRAME_COLUMNS = ["timestamp", "frame_type", "depth_scale", *_PATH_COLUMNS]
_SEQUENCE_COLUMNS = ["dataset", "sequence", "camera_quality_score", "point_cloud_path", "point_cloud_quality_score"]
_STORE_COLUMNS = ["number", "path", "mask_path", "width", "height"]
_CAMERA_COLUMNS = ["fx", "fy", "cx", "cy", "rotation", "translation"]


class Frame(NamedTuple):
    """What is annotated for the frame at a `row` of the table `frames`. Paths are as the dataset gives them."""

    row: int
    number: int
    path: str
    mask_path: str | None
    width: int
    height: int
    timestamp: float
    frame_type: str | None
    depth_scale: float
    depth_path: str | None
    depth_mask_path: str | None

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


class Annotations:
    """Looks up frames' annotations and cameras by their rows, and sequences' by their numbers."""

    def __init__(self, catalog: Catalog, listing: Listing, load_depths: bool) -> None:
        rows, _, self._subsets = catalog.shared(listing)
        self._prefers_annotation = listing.order.frames is not None
        self._rows, self._store = np.unique(rows), catalog.frames
        self._frames = _columns(pa.Table.from_batches(list(self._frame_pieces(catalog, load_depths))))
        self._cameras, self._has_camera = np.zeros((len(self._rows), 16), np.float32), np.zeros(len(self._rows), bool)
        self._read_cameras(catalog)
        categories = catalog.table("sequences").select("category").collect()
        sequences = catalog.table("co3d_sequences").select(_SEQUENCE_COLUMNS).collect()
        self._sequences = _columns(sequences.hstack(categories).to_arrow())
        pa.default_memory_pool().release_unused()

    def frames(self, rows: np.ndarray) -> list[Frame]:
        places = np.searchsorted(self._rows, rows)
        timestamps, scales, annotated, *halves = (column[places] for column in self._frames.values())
        paths = (
            [name and folder + name for folder, name in zip(folders, names, strict=True)]
            for folders, names in (halves[:2], halves[2:])
        )
        types = [
            own if code < 0 or (self._prefers_annotation and own) else self._subsets.names[code]
            for own, code in zip(annotated, self._subsets.code[rows].tolist(), strict=True)
        ]
        return [
            Frame(*[row, *self._store.table.values(row, *_STORE_COLUMNS), *others])
            for row, *others in zip(rows.tolist(), timestamps, types, scales, *paths, strict=True)
        ]

    def cameras(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (n, 16) with fx, fy, cx, cy, the rotation and the translation, and (n,) whether each is known."""
        places = np.searchsorted(self._rows, rows)
        return self._cameras[places], self._has_camera[places]

    def sequences(self, numbers: np.ndarray) -> dict[str, list[Any]]:
        return {name: column[numbers] for name, column in self._sequences.items()}

    def _frame_pieces(self, catalog: Catalog, load_depths: bool) -> Iterator[pa.RecordBatch]:
        start = 0
        for dataset in catalog.datasets:
            for piece in catalog.pieces("co3d_frames", dataset, _FRAME_COLUMNS):
                low, high = np.searchsorted(self._rows, (start, start + len(piece)))
                chosen = piece.take(self._rows[low:high] - start)
                if load_depths:
                    _refuse_exr(dataset, chosen["depth_path"])
                yield _compact(chosen)
                start += len(piece)

    def _read_cameras(self, catalog: Catalog) -> None:
        sequences = catalog.sequences
        for number, dataset in enumerate(catalog.datasets):
            own = np.flatnonzero(sequences.dataset == number)
            names = pa.array(sequences.name.slice(own[0], len(own)).to_pylist(), pa.string())
            for piece in catalog.pieces("cameras", dataset, ["sequence", "frame", *_CAMERA_COLUMNS]):
                sequence = own[pc.index_in(piece["sequence"], names).to_numpy()]
                rows = sequences.first_row[sequence] + piece["frame"].to_numpy()
                place = np.searchsorted(self._rows, rows).clip(max=len(self._rows) - 1)
                chosen = self._rows[place] == rows
                columns = [piece[name].to_numpy() for name in _CAMERA_COLUMNS[:4]]
                columns += [piece[name].flatten().to_numpy().reshape(len(piece), -1) for name in _CAMERA_COLUMNS[4:]]
                self._cameras[place[chosen]], self._has_camera[place[chosen]] = np.column_stack(columns)[chosen], True


class _Column:
    """A column from which a batch's few rows are taken. Arrow's `take` and its scalars hold the GIL far longer.

    Text is kept as codes into its distinct values. A null is None there, and NaN among numbers.
    """

    def __init__(self, column: pa.ChunkedArray) -> None:
        values, self._texts = column.combine_chunks(), None
        if not pa.types.is_floating(values.type):
            encoded = values.dictionary_encode()
            values, self._texts = encoded.indices.fill_null(-1), np.array([*encoded.dictionary.to_pylist(), None])
        self._values = values.to_numpy(zero_copy_only=False)

    def __getitem__(self, rows: np.ndarray) -> list[Any]:
        return (self._values[rows] if self._texts is None else self._texts[self._values[rows]]).tolist()


def _columns(table: pa.Table) -> dict[str, _Column]:
    return {name: _Column(table[name]) for name in table.column_names}


def _refuse_exr(dataset: str, paths: pa.Array) -> None:
    """Refuse before the first batch. OpenCV's wheels cannot be relied on to decode EXR, and CO3D itself has none."""
    if len(found := paths.filter(pc.ends_with(paths, ".exr", ignore_case=True))):
        raise FramedexError(
            f"{dataset} has depth in EXR, which framedex cannot read, such as {found[0]}. Pass load_depths=False, "
            "or convert it to 16-bit PNGs of half floats, name those in the annotations and build the index again."
        )


def _compact(piece: pa.RecordBatch) -> pa.RecordBatch:
    """Cut each path into its folder and its name, which both repeat and so take a fifth of the memory."""
    columns = {"timestamp": piece["timestamp"], "depth_scale": piece["depth_scale"].fill_null(0)}
    columns["frame_type"] = piece["frame_type"].dictionary_encode()
    for name in _PATH_COLUMNS:
        halves = pc.extract_regex(piece[name], r"(?s)^(?P<folder>.*/)?(?P<name>[^/]*)$").flatten()
        columns |= {f"{name} {at}": half.dictionary_encode() for at, half in enumerate(halves)}
    return pa.record_batch(columns)


class PointClouds:
    """The latest sequences' clouds. A sequence always gives the same `max_points` of its points."""

    def __init__(self, catalog: Catalog, max_points: int, seed: int) -> None:
        self._catalog, self._max_points, self._seed = catalog, max_points, seed
        self.of = lru_cache(max(_CACHED_POINTS // (max_points or _CACHED_POINTS), _CACHED_CLOUDS))(self._read)

    def __reduce__(self) -> tuple[type, tuple[Catalog, int, int]]:
        return PointClouds, (self._catalog, self._max_points, self._seed)

    def _read(self, sequence: str, first_row: int, path: str | None) -> np.ndarray:
        if path is None:
            return np.zeros((0, 6), np.float32)
        cloud = decode_point_cloud(*self._catalog.frames.file(first_row, path))
        if not 0 < self._max_points < len(cloud):
            return cloud
        random = np.random.default_rng([name_seed(sequence), self._seed % 2**64])
        return cloud[random.choice(len(cloud), self._max_points, replace=False)]
