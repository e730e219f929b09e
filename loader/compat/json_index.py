"""CO3D as a map-style dataset with the methods of PyTorch3D's `JsonIndexDataset`."""

import copy
import operator
import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import polars as pl
import torch
from torch.utils.data import Dataset, default_collate

from indexer import FramedexError, Index
from indexer.building.freshness import require_current_labels
from loader.arguments import as_names, warn
from loader.batches import Memory, as_tensors, sample_at
from loader.choose.catalog import Catalog
from loader.choose.selection import Choice, Datasets, Exclude, Split
from loader.compat.implicitron import FIELDS, pytorch3d
from loader.recipes.co3d import co3d, recipe_of
from loader.recipes.co3d.filters import frame_values
from loader.recipes.co3d.items import PaintItems
from loader.recipes.co3d.lists import Frames, entries_of
from loader.recipes.co3d.sampler import Listing
from loader.record import Record
from loader.running.stages import Stages

# `source` is the catalog and the paint step that load the `row`. They differ between frames only after a `join`.
_FRAME = np.dtype(
    [("row", np.int64), ("number", np.int64), ("timestamp", np.float64)]
    + [(name, object) for name in ("source", "sequence", "type", "annotated_type")]
)


class FrameFields(dict[str, Any]):
    """The arguments of PyTorch3D's `FrameData`, which are attributes too. One that is not loaded reads as None."""

    def __getattr__(self, name: str) -> Any:
        if name not in self and name not in FIELDS:
            raise AttributeError(f"a frame has no field {name!r}; it has: {', '.join(self)}")
        return self.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    @classmethod
    def collate(cls, items: Sequence[dict[str, Any]]) -> Self:
        """Join items of one size into a batch, in the form that `pytorch3d` gives."""
        batch = cls()
        for key in items[0]:
            values = [item[key] for item in items]
            if key == "camera":
                batch[key] = {name: torch.cat([each[name] for each in values]) for name in values[0]}
            elif key == "sequence_point_cloud":
                batch[key] = {name: [each[name][0] for each in values] for name in values[0]}
                batch["sequence_point_cloud_idx"] = torch.arange(len(items), device="cpu")
            else:
                batch[key] = values if isinstance(values[0], str | None) else default_collate(values)
        return batch


class JsonIndexDataset(Dataset[FrameFields]):
    """CO3D's frames by position, with the methods that PyTorch3D's samplers and data providers call.

    `options` are those of `recipes.co3d`, without `shuffle`, `views` and `transform`. The other arguments are the
    loader's. An item holds the arguments of `FrameData` for one frame, as keys and as attributes.

    Attributes:
        eval_batches: The evaluation batches as lists of positions, or None. It can be set.
        frame_data_type: The type of an item. Give its `collate` to a `DataLoader`.
    """

    frame_data_type = FrameFields

    def __init__(
        self,
        index: Index,
        *,
        datasets: Datasets = None,
        split: Split = None,
        exclude: Exclude = None,
        where: pl.Expr | None = None,
        **options: Any,
    ) -> None:
        if refused := options.keys() & {"shuffle", "views", "transform"}:
            raise TypeError(f"a dataset gives plain frames by position, so leave out {min(refused)}, or use a Loader")
        step = cast(tuple[PaintItems], co3d(**options).paint)[0]
        batched, filters, order = step.listing, step.listing.filters, step.listing.order
        step.listing = replace(batched, order=replace(order, eval_batches=False))
        unpainted = replace(recipe_of(step), paint=())
        catalog = Stages(index, unpainted, Choice(datasets, split, exclude, where), None, 0).catalog
        require_current_labels(index, catalog.datasets)
        self._hold(_frames_of(catalog, catalog.prepared(step)))
        self._categories = dict(catalog.table("sequences").select("sequence", "category").collect().iter_rows())
        self._is_filtered = (
            filters.remove_empty_masks
            or max(filters.limit_to, filters.limit_sequences_to, filters.n_frames_per_sequence) > 0
            or any(map(as_names, (filters.pick_sequence, filters.exclude_sequence, filters.limit_category_to)))
            or any(choice is not None for choice in (order.frames, split, exclude, where))
        )
        self.eval_batches = None if order.eval_batches is False else _batches_of(catalog, batched, self._frames["row"])

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: int) -> FrameFields:
        frame = self._frames[operator.index(index)]
        catalog, step = frame["source"]
        data = _load(catalog, step, frame["row"])
        whole = {key: data.pop(key) for key in ("camera", "sequence_point_cloud") if key in data}
        meta = sample_at(data.pop("meta"), 0)
        data.pop("sequence_point_cloud_idx", None)
        return FrameFields(sample_at(data, 0) | whole | {"meta": meta, "frame_type": frame["type"]})

    def is_filtered(self) -> bool:
        """Return whether an option other than `subsets` may have left frames out."""
        return self._is_filtered

    def get_eval_batches(self) -> list[list[int]] | None:
        """Return `eval_batches`, which can serve as a `DataLoader`'s `batch_sampler`."""
        return self.eval_batches

    def sequence_names(self) -> Iterable[str]:
        """Return the sequences' names, in the order of their first frames."""
        return self._positions.keys()

    def category_to_sequence_names(self) -> dict[str, list[str]]:
        """Return each category's sequences, in the order of the sequence files."""
        names: dict[str, list[str]] = {}
        for name, category in self._present_categories():
            names.setdefault(category, []).append(name)
        return names

    def get_frame_numbers_and_timestamps(
        self, idxs: Sequence[int], subset_filter: Collection[str] | None = None
    ) -> list[tuple[int, float]]:
        """Return the number and the time in seconds of the frames at `idxs` whose type is in `subset_filter`."""
        return self._frames[self._of_types(idxs, subset_filter)][["number", "timestamp"]].tolist()

    def sequence_frames_in_order(
        self, seq_name: str, subset_filter: Collection[str] | None = None
    ) -> Iterator[tuple[float, int, int]]:
        """Yield (time in seconds, frame number, position), sorted, for a sequence's frames of these types."""
        positions = self._of_types(self._positions.get(seq_name, ()), subset_filter)
        frames = self._frames[positions]
        yield from sorted(zip(frames["timestamp"].tolist(), frames["number"].tolist(), positions, strict=True))

    def sequence_indices_in_order(self, seq_name: str, subset_filter: Collection[str] | None = None) -> Iterator[int]:
        """Yield only the positions that `sequence_frames_in_order` gives."""
        return (position for _, _, position in self.sequence_frames_in_order(seq_name, subset_filter))

    def seq_frame_index_to_dataset_index(
        self,
        seq_frame_index: Iterable[Frames],
        allow_missing_indices: bool = False,
        remove_missing_indices: bool = False,
        suppress_missing_index_warning: bool = True,
    ) -> list[list[Any]]:
        """Turn batches of (sequence, frame number[, path]) into batches of positions.

        A missing frame raises `IndexError`. With `allow_missing_indices` it gives None, and with
        `remove_missing_indices` too it is dropped, as is a batch that ends up empty. A wrong path always raises.
        """

        def find(sequence: str, number: int, path: str | None) -> int | None:
            own = self._positions.get(sequence, np.zeros(0, int))
            if len(found := own[self._frames["number"][own] == number]):
                _check_path(self._frames[found[-1]], path)
                return int(found[-1])
            fault = f"Frame {number} of {sequence} is not in the dataset."
            if not allow_missing_indices:
                raise IndexError(f"{fault} Loosen the filters, or take it off the list.")
            if not suppress_missing_index_warning:
                warn(fault)
            return None

        batches = [[find(*entry) for entry in entries_of(batch)] for batch in seq_frame_index]
        if remove_missing_indices:
            kept: list[list[Any]] = [[position for position in batch if position is not None] for batch in batches]
            return [batch for batch in kept if batch]
        return batches

    def subset_from_frame_index(self, frame_index: Frames, allow_missing_indices: bool = True) -> Self:
        """Return a dataset of these frames in this order, with their annotated types and no evaluation batches.

        A missing frame is left out if that is allowed and this dataset `is_filtered`. Otherwise it raises `IndexError`.
        """
        [found] = self.seq_frame_index_to_dataset_index([frame_index], self._is_filtered and allow_missing_indices)
        frames, subset = self._frames[[position for position in found if position is not None]], copy.copy(self)
        frames["type"] = np.where(frames["annotated_type"], frames["annotated_type"], frames["type"])
        subset._hold(frames)
        subset.eval_batches = None
        return subset

    def join(self, other_datasets: Iterable["JsonIndexDataset"]) -> None:
        """Append other datasets' frames and evaluation batches. Each frame keeps the options of its own dataset."""
        joined = [self, *other_datasets]
        if not all(isinstance(each, JsonIndexDataset) for each in joined):
            raise ValueError("only datasets from loader.compat.JsonIndexDataset can be joined")
        if len({each.eval_batches is None for each in joined}) > 1:
            raise ValueError("only some of the datasets have eval_batches; give them to all, or to none")
        if self.eval_batches is not None:
            starts = np.cumsum([0, *map(len, joined)]).tolist()
            self.eval_batches = [
                [start + position % len(each) for position in batch]
                for each, start in zip(joined, starts, strict=False)
                for batch in each.eval_batches or ()
            ]
        self._categories = {name: kind for each in joined for name, kind in each._present_categories()}
        self._is_filtered = any(each.is_filtered() for each in joined)
        self._hold(np.concatenate([each._frames for each in joined]))

    def get_all_train_cameras(self) -> dict[str, torch.Tensor]:
        """Return the arguments of `PerspectiveCameras` for the frames whose subset or annotated type ends in "known".

        Only masks are decoded.
        """
        cameras = []
        for (catalog, step), row, *types in self._frames[["source", "row", "type", "annotated_type"]].tolist():
            if any(name and name.endswith("known") for name in types):
                cameras.append({"camera": _load(catalog, step.cameras_only(), row)["camera"]})
        if not cameras:
            raise FramedexError('No frame of this dataset has a type that ends in "known". Choose other subsets.')
        return FrameFields.collate(cameras)["camera"]

    def _hold(self, frames: np.ndarray) -> None:
        """Make these the dataset's frames, and note each sequence's positions among them."""
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(frames["sequence"]):
            positions.setdefault(name, []).append(position)
        self._frames, self._positions = frames, {name: np.array(own) for name, own in positions.items()}

    def _present_categories(self) -> list[tuple[str, str]]:
        return [(name, category) for name, category in self._categories.items() if name in self._positions]

    def _of_types(self, positions: Iterable[int], types: Collection[str] | None) -> list[int]:
        return [int(each) for each in positions if types is None or self._frames["type"][each] in types]


def _frames_of(catalog: Catalog, step: PaintItems) -> np.ndarray:
    """Return the step's frames as records of `_FRAME`. Equal texts are one object, so a frame takes 56 bytes."""
    rows, _, subsets = catalog.shared(step.listing)
    frames = np.zeros(len(rows), _FRAME)
    frames["source"].fill((catalog, step))
    frames["row"], frames["number"] = rows, catalog.frames.table.take("number", rows)
    frames["timestamp"] = frame_values(catalog, pl.col("timestamp"))[rows]
    frames["sequence"] = np.array(catalog.sequences.name.to_pylist(), object)[catalog.sequences.owning(rows)]
    types = catalog.table("co3d_frames").select("frame_type").collect().to_series().gather(rows).to_arrow()
    encoded = types.dictionary_encode(null_encoding="encode")
    frames["annotated_type"] = annotated = np.array(encoded.dictionary.to_pylist(), object)[encoded.indices]
    listed = np.array([*subsets.names, None], object)[subsets.code[rows]]
    preferred, other = (listed, annotated) if step.listing.order.frames is None else (annotated, listed)
    frames["type"] = np.where(preferred, preferred, other)
    return frames


def _batches_of(catalog: Catalog, listing: Listing, chosen: np.ndarray) -> list[list[int]]:
    """Return the listing's evaluation batches as positions among the `chosen` rows."""
    rows, batch = listing.batches(catalog, chosen)
    by_row = np.argsort(chosen)
    positions = by_row[np.searchsorted(chosen, rows, sorter=by_row)]
    return [each.tolist() for each in np.split(positions, np.flatnonzero(np.diff(batch)) + 1)]


def _load(catalog: Catalog, step: PaintItems, row: int) -> dict[str, Any]:
    """Return the arguments of `FrameData` for a batch of one frame."""
    record = Record.of_rows(catalog, np.array([[row]]))
    record.catalog, record.memory, record.upright = catalog, Memory(), False
    return pytorch3d(as_tensors(step(record)))


def _check_path(frame: np.void, listed: str | None) -> None:
    [path] = frame["source"][0].frames.table.values(int(frame["row"]), "path")
    # Where a category is the root, the index's paths lack the first folder that lists give.
    if listed is not None and path not in (normal := posixpath.normpath(listed), normal.partition("/")[2]):
        name = f"Frame {frame['number']} of {frame['sequence']}"
        raise FramedexError(f"{name} is {path}, but the list says {listed}. Correct the list.")
