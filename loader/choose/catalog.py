"""The chosen datasets as integer arrays: all that samplers know about the data.

Sequences, tracks, frames and slots are numbered on from one dataset to the next. A slot is one frame of one
track, and a track's slots run without gaps from its first frame to its last.
"""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from indexer import FramedexError, Index
from indexer.filtering import passing_boxes
from indexer.media.frame_store import FrameStore
from indexer.readers import facts_of
from indexer.schema import Slot
from indexer.store.mapped import MappedTable
from indexer.store.writer import array_path
from loader.choose.selection import Selection
from loader.choose.slot_set import SlotSet
from loader.choose.weights import Weights, evaluate

Part = TypeVar("Part")

NOT_CHOSEN = "outside the split, or excluded"
WEIGHTLESS = "`weights` is 0"
LOOSEN = "Loosen the choice, or leave the dataset out of `datasets`."

_ROWS_PER_READ = 2**11


@dataclass(frozen=True)
class Sequences:
    """One entry per sequence, chosen or not. Its tracks and slots are the ranges `start` to `stop`."""

    dataset: np.ndarray
    name: pa.Array
    chosen: np.ndarray
    is_video: np.ndarray
    num_frames: np.ndarray
    first_row: np.ndarray  # of its frames
    track_start: np.ndarray
    track_stop: np.ndarray
    slot_start: np.ndarray
    slot_stop: np.ndarray

    def owning(self, frame_row: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.first_row, frame_row, side="right") - 1


@dataclass(frozen=True)
class Tracks:
    sequence: np.ndarray
    id: np.ndarray
    category: pa.Array
    first_frame: np.ndarray
    slot_start: np.ndarray
    slot_stop: np.ndarray

    def slot(self, track: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """Return the slot of each frame. Frames outside the track give its nearer bound, so ranges come out cut."""
        start = self.slot_start[track]
        return np.clip(start + frame - self.first_frame[track], start, self.slot_stop[track])

    def reaches(self, track: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """Return whether each frame lies between the track's first box and its last."""
        offset = frame - self.first_frame[track]
        return (offset >= 0) & (offset < self.slot_stop[track] - self.slot_start[track])

    def frame(self, track: np.ndarray, slot: np.ndarray) -> np.ndarray:
        return slot - self.slot_start[track] + self.first_frame[track]

    def owning(self, slot: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.slot_stop, slot, side="right")


class TrackLosses(NamedTuple):
    """A dataset's number of tracks, and how many each condition removed of those that the earlier ones left."""

    tracks: int
    removed: dict[str, int]


class NoUsableTrack(FramedexError):
    """`losses` holds the counts that the message gives, by dataset."""

    losses: dict[str, TrackLosses]


class Catalog:
    """The chosen datasets as arrays. Parts get it in `prepare`, and later as `record.catalog`.

    `index`, `selection` and the methods that return tables are only for `prepare`: a forked worker must not run Polars.

    Attributes:
        datasets: The chosen datasets' names.
        weights: The user's share for each, or None. The loader's `weights` are `track_weights`.
        sequences, tracks: Arrays with one entry for each sequence, and for each track, of those datasets.
        frames: Reads a frame, or another file of its dataset, by the frame's row.
        further_settings: Digests of whatever else the samples depend on. A saved state records and checks them.
        classes: The category of each class number, once a part has numbered them.
    """

    def __init__(self, index: Index, selection: Selection) -> None:
        self.index, self.selection = index, selection
        self.chosen_frames = b""  # as bits, if the splits or `where` pick single frames
        self.further_settings: dict[str, str | int] = {}
        self.classes: list[str | None] | None = None
        self._shared: dict[Any, Any] = {}
        self._track_rule: tuple[Slot, Mapping[str, np.ndarray]] | None = None
        self.datasets = list(selection.sequences)
        self.facts = [facts_of(index.manifest[name].format) for name in self.datasets]
        self.weights = None if selection.weights is None else np.array(list(selection.weights.values()))
        self.frames = FrameStore(index, self.datasets)
        self.slots = MappedTable([array_path(index.generation, "slots", name) for name in self.datasets])
        self.sequences, self.tracks = _layout(self.table, selection)
        self.is_filtered = selection.choice.where is not None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("index", "selection")}

    def table(self, name: str) -> pl.LazyFrame:
        """Return a table's rows for these datasets, in their order."""
        return pl.concat([self.index.table(name, dataset) for dataset in self.datasets])

    def pieces(self, name: str, dataset: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield one dataset's table in small pieces, so that rows which are not needed never pile up."""
        with pq.ParquetFile(self.index.table_file(name, dataset), buffer_size=2**16, pre_buffer=False) as file:
            yield from file.iter_batches(_ROWS_PER_READ, columns=columns, use_threads=False)

    def prepared(self, part: Part) -> Part:
        """Return a copy of a recipe's part that has prepared for this data, or the part itself if it needs none."""
        if hasattr(part, "prepare"):
            part = copy.copy(part)
            part.prepare(self)
        return part

    def shared(self, make: Callable[["Catalog"], Part]) -> Part:
        """Return `make(self)`, which is made once for all the parts that ask in their `prepare`."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]

    def boxes(self, track: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """Return float32 (..., 4) as annotated, and NaN where the track is negative, or does not reach that frame."""
        track, frame = np.broadcast_arrays(track, frame)
        boxes, known = np.full((*track.shape, 4), np.nan, np.float32), track >= 0
        known[known] = self.tracks.reaches(track[known], frame[known])
        if known.any():
            slots = self.tracks.slot(track[known], frame[known])
            boxes[known] = self.slots.take("box", slots).flatten().to_numpy().reshape(-1, 4)
        return boxes

    def frame_sizes(self, rows: np.ndarray) -> np.ndarray:
        """Return heights and widths (..., 2) for rows of `frames`. They are 0 where unknown, or for a negative row."""
        sizes, known = np.zeros((*rows.shape, 2), np.int64), rows >= 0
        for axis, side in enumerate(("height", "width")):
            sizes[known, axis] = self.frames.table.take(side, rows[known]).fill_null(0).to_numpy()
        return sizes

    @cached_property
    def _passes_where(self) -> np.ndarray | None:
        """Whether each slot passes `where`, as bits. It is lazy, since a sampler may filter frames instead."""
        if (where := self.selection.choice.where) is None:
            return None
        passes = self._flagged(Slot.ANNOTATED)
        passes[passes] = np.concatenate([passing_boxes(self.index, name, where) for name in self.datasets])
        return np.packbits(passes)

    @cached_property
    def kept_tracks(self) -> np.ndarray:
        """Whether each track has a box that could be drawn, whatever its weight."""
        return self.drawable(Slot.PRESENT, weightless=True).count(self.tracks.slot_start, self.tracks.slot_stop) > 0

    @cached_property
    def track_weights(self) -> Weights | None:
        """The values of the loader's `weights`, unchecked. `chances.py` makes them into what a sampler needs."""
        if (weights := self.selection.choice.weights) is None:
            return None
        dataset = self.sequences.dataset[self.tracks.sequence]
        each = (
            evaluate(self.index, name, weights, chosen, self.kept_tracks[dataset == number])
            for number, (name, chosen) in enumerate(self.selection.sequences.items())
        )
        return Weights(*map(np.concatenate, zip(*each, strict=True)))

    @property
    def has_weight(self) -> np.ndarray:
        """False for the tracks that `weights` leaves out. A crowd is never drawn, and stays whatever its weight."""
        weights = self.track_weights
        return np.ones(len(self.tracks.id), bool) if weights is None else (weights.of_tracks != 0) | ~self.kept_tracks

    def choice_digest(self) -> str:
        """Return a digest of what the splits and the filter keep, however they were written."""
        digest = hashlib.sha256(self.sequences.chosen.tobytes())
        if self._passes_where is not None:
            digest.update(self._passes_where.data)
        if self.chosen_frames:
            digest = hashlib.sha256(digest.hexdigest()[:32].encode() + self.chosen_frames)
        return digest.hexdigest()[:32]

    def flagged(self, flag: Slot) -> SlotSet:
        """Return the slots with this flag that lie in the image and are no crowd, whatever was chosen or is on disk."""
        return SlotSet(self._flagged(flag | Slot.IN_IMAGE, without=Slot.CROWD))

    def drawable(self, flag: Slot, weightless: bool = False) -> SlotSet:
        """Return the slots that may be drawn: chosen, with this flag, on disk, in the image, and no crowd.

        Tracks of weight 0 have none, unless `weightless` asks for theirs too.
        """
        members = np.ones(len(self.slots), bool)
        for condition in self._conditions(flag, weightless).values():
            members &= condition()
        return SlotSet(members)

    def hidden(self) -> SlotSet:
        """Return the slots that are annotated as not visible, are on disk and pass `where`."""
        members = self._flagged(Slot.ANNOTATED | Slot.ON_DISK, without=Slot.VISIBLE | Slot.CROWD)
        if self._passes_where is not None:
            members &= np.unpackbits(self._passes_where, count=len(members)).view(bool)
        return SlotSet(members)

    def _conditions(self, flag: Slot, weightless: bool = False) -> dict[str, Callable[[], np.ndarray]]:
        sequences, packed = self.sequences, self._passes_where
        conditions = {
            NOT_CHOSEN: lambda: np.repeat(sequences.chosen, sequences.slot_stop - sequences.slot_start),
            f"no {str(flag.name).lower()} box": lambda: self._flagged(flag | Slot.IN_IMAGE, without=Slot.CROWD),
            "frames missing from the disk": lambda: self._flagged(Slot.ON_DISK),
        }
        if packed is not None:
            conditions["no box passes `where`"] = lambda: np.unpackbits(packed, count=len(self.slots)).view(bool)
        if not weightless and self.track_weights is not None:
            conditions[WEIGHTLESS] = lambda: self.has_weight.repeat(self.tracks.slot_stop - self.tracks.slot_start)
        return conditions

    def _flagged(self, flags: Slot, without: int = 0) -> np.ndarray:
        return self.slots.holds(lambda own: own & np.uint8(flags | without) == np.uint8(flags), "flags")

    def eligible_tracks(self, flag: Slot, drawable: SlotSet, failing: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the tracks that have a drawable slot and fail none of a rule's conditions, given as {fault: mask}.

        A dataset without any is an error that counts the tracks lost to each condition.
        """
        self._track_rule = flag, failing
        eligible = drawable.count(self.tracks.slot_start, self.tracks.slot_stop) > 0
        for fails in failing.values():
            eligible &= ~fails
        owners = self.tracks.sequence[eligible & self.has_weight]
        counts = np.bincount(self.sequences.dataset[owners], minlength=len(self.datasets))
        if not counts.all():
            empty, losses = [self.datasets[each] for each in np.flatnonzero(counts == 0)], self.track_losses()
            causes = [explain_empty(name, "track", *losses[name]) for name in empty]
            if not self.selection.training and any(self.selection.splits[name] is None for name in empty):
                causes.append("Evaluation takes val, or else test, unless split= names another.")
            error = NoUsableTrack("\n".join(causes))
            error.losses = {name: losses[name] for name in empty}
            raise error
        return np.flatnonzero(eligible)

    def track_losses(self) -> dict[str, TrackLosses]:
        """Return what `eligible_tracks` left out of each dataset, and why. It is empty if no tracks are drawn."""
        if self._track_rule is None:
            return {}
        flag, failing = self._track_rule
        members, faults = np.ones(len(self.slots), bool), {}
        for fault, condition in self._conditions(flag).items():
            members &= condition()
            faults[fault] = SlotSet(members).count(self.tracks.slot_start, self.tracks.slot_stop) == 0
        losses = {}
        for dataset, name in enumerate(self.datasets):
            own = self.sequences.dataset[self.tracks.sequence] == dataset
            losses[name] = TrackLosses(int(own.sum()), count_removed(own, {**faults, **failing}.items()))
        return losses


def _layout(table: Callable[[str], pl.LazyFrame], selection: Selection) -> tuple[Sequences, Tracks]:
    sequences = table("sequences").select("sequence", "is_video", "num_frames", "num_tracks").collect()
    tracks = table("tracks").select("track", "category", "first_frame", "last_frame").collect()
    first_frame = tracks["first_frame"].to_numpy()
    slot_bounds = _bounds(tracks["last_frame"].to_numpy() - first_frame + 1)
    track_bounds = _bounds(sequences["num_tracks"].to_numpy())
    sequence_slot_bounds = slot_bounds[track_bounds]
    sizes = [len(chosen) for chosen in selection.sequences.values()]
    return Sequences(
        dataset=np.repeat(np.arange(len(sizes), dtype=np.int32), sizes),
        name=sequences["sequence"].rechunk().to_arrow(),
        chosen=np.concatenate(list(selection.sequences.values())),
        is_video=sequences["is_video"].to_numpy(),
        num_frames=sequences["num_frames"].to_numpy(),
        first_row=_bounds(sequences["num_frames"].to_numpy())[:-1],
        track_start=track_bounds[:-1],
        track_stop=track_bounds[1:],
        slot_start=sequence_slot_bounds[:-1],
        slot_stop=sequence_slot_bounds[1:],
    ), Tracks(
        sequence=np.repeat(np.arange(len(sequences)), np.diff(track_bounds)),
        id=tracks["track"].to_numpy(),
        category=tracks["category"].rechunk().to_arrow(),
        first_frame=first_frame,
        slot_start=slot_bounds[:-1],
        slot_stop=slot_bounds[1:],
    )


def _bounds(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def count_removed(left: np.ndarray, faults: Iterable[tuple[str, np.ndarray]]) -> dict[str, int]:
    """Return how many of the items flagged `left` have each fault and none of the earlier ones."""
    removed = {}
    for fault, fails in faults:
        removed[fault] = int((left & fails).sum())
        left = left & ~fails
    return removed


def explain_empty(dataset: str, noun: str, total: int, removed: Mapping[str, int]) -> str:
    lines = [f"{dataset} has no {noun} that this recipe can use. Of its {total} {noun}s:"]
    lines += [f"  {count} removed: {fault}" for fault, count in removed.items()]
    lines.append(LOOSEN)
    if any("`where`" in fault for fault in removed):
        lines.append("A flag that a dataset does not record is null; write ~pl.col('occluded').fill_null(False).")
    return "\n".join(lines)
