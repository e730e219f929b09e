"""The chosen datasets as integer arrays: all that samplers know about the data.

Sequences, tracks, frames and slots are numbered on from one dataset to the next. A slot is one frame of one
track, and a track's slots run without gaps from its first frame to its last.
"""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa

from indexer import FramedexError, Index
from indexer.media.frame_store import FrameStore
from indexer.schema import Slot
from indexer.store.mapped import MappedTable
from indexer.store.writer import array_path
from loader.filtering import passing_boxes
from loader.funnels import NOT_CHOSEN, count_removed, explain_empty
from loader.selection import Selection
from loader.slot_set import SlotSet

Part = TypeVar("Part")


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
        """The slot of each frame. Frames outside the track give its nearer bound, so ranges come out cut."""
        start = self.slot_start[track]
        return np.clip(start + frame - self.first_frame[track], start, self.slot_stop[track])

    def reaches(self, track: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """Whether each frame lies between the track's first box and its last."""
        offset = frame - self.first_frame[track]
        return (offset >= 0) & (offset < self.slot_stop[track] - self.slot_start[track])

    def frame(self, track: np.ndarray, slot: np.ndarray) -> np.ndarray:
        return slot - self.slot_start[track] + self.first_frame[track]

    def owning(self, slot: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.slot_stop, slot, side="right")


class Funnel(NamedTuple):
    """A dataset's number of tracks, and how many each condition removed of those that the earlier ones left."""

    tracks: int
    removed: dict[str, int]


class NoUsableTrack(FramedexError):
    """`funnels` holds the counts that the message gives, by dataset."""

    funnels: dict[str, Funnel]


class Catalog:
    def __init__(self, index: Index, selection: Selection, *, filters_boxes: bool = True) -> None:
        self.index, self.selection = index, selection  # Only for making a sampler. A forked worker must not run Polars.
        self.further_digests: dict[str, str] = {}  # of whatever else the samples come to depend on
        self._shared: dict[Any, Any] = {}
        self._track_rule: tuple[Slot, Mapping[str, np.ndarray]] | None = None
        self.datasets = list(selection.sequences)
        self.formats = [index.manifest[name].format for name in self.datasets]
        self.weights = None if selection.weights is None else np.array(list(selection.weights.values()))
        self.frames = FrameStore(index, self.datasets)
        self.slots = MappedTable([array_path(index.generation, "slots", name) for name in self.datasets])
        self.sequences, self.tracks = _layout(self.table, selection)
        where = selection.where if filters_boxes else None
        self._passes_where = None if where is None else self._evaluate(index, where)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("index", "selection")}

    def table(self, name: str) -> pl.LazyFrame:
        """A table's rows for these datasets, in their order. Only for making a sampler."""
        return pl.concat([self.index.table(name, dataset) for dataset in self.datasets])

    def shared(self, make: Callable[["Catalog"], Part]) -> Part:
        """`make(self)`, made once. A recipe's checks ask first, so that no worker ever has to make it."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]

    def boxes(self, track: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """float32 (..., 4) as annotated. NaN where the track is negative, or does not reach that frame."""
        track, frame = np.broadcast_arrays(track, frame)
        boxes, known = np.full((*track.shape, 4), np.nan, np.float32), track >= 0
        known[known] = self.tracks.reaches(track[known], frame[known])
        if known.any():
            slots = self.tracks.slot(track[known], frame[known])
            boxes[known] = self.slots.take("box", slots).flatten().to_numpy().reshape(-1, 4)
        return boxes

    def _evaluate(self, index: Index, where: pl.Expr) -> np.ndarray:
        by_box = np.concatenate([passing_boxes(index, name, where) for name in self.datasets])
        passes = self._flagged(Slot.ANNOTATED)
        passes[passes] = by_box
        return np.packbits(passes)

    @property
    def is_filtered(self) -> bool:
        return self._passes_where is not None

    @property
    def choice_digest(self) -> str:
        """Stands for what the splits and the filter keep, however they were written."""
        digest = hashlib.sha256(self.sequences.chosen.tobytes())
        if self._passes_where is not None:
            digest.update(self._passes_where.data)
        return digest.hexdigest()[:32]

    def drawable(self, flag: Slot) -> SlotSet:
        """The slots that may be drawn: chosen, with this flag, on disk, in the image, and no crowd."""
        members = np.ones(len(self.slots), bool)
        for condition in self._conditions(flag).values():
            members &= condition()
        return SlotSet(members)

    def _conditions(self, flag: Slot) -> dict[str, Callable[[], np.ndarray]]:
        sequences, packed = self.sequences, self._passes_where
        conditions = {
            NOT_CHOSEN: lambda: np.repeat(sequences.chosen, sequences.slot_stop - sequences.slot_start),
            f"no {str(flag.name).lower()} box": lambda: self._flagged(flag | Slot.IN_IMAGE, without=Slot.CROWD),
            "frames missing from the disk": lambda: self._flagged(Slot.ON_DISK),
        }
        if packed is not None:
            conditions["no box passes `where`"] = lambda: np.unpackbits(packed, count=len(self.slots)).view(bool)
        return conditions

    def _flagged(self, flags: Slot, without: int = 0) -> np.ndarray:
        return self.slots.holds(lambda own: own & np.uint8(flags | without) == np.uint8(flags), "flags")

    def eligible_tracks(self, flag: Slot, drawable: SlotSet, failing: Mapping[str, np.ndarray]) -> np.ndarray:
        """The tracks that have a drawable slot and fail none of a rule's conditions, given as {fault: mask}.

        A dataset without any is an error that counts the tracks lost to each condition.
        """
        self._track_rule = flag, failing
        eligible = drawable.count(self.tracks.slot_start, self.tracks.slot_stop) > 0
        for fails in failing.values():
            eligible &= ~fails
        counts = np.bincount(self.sequences.dataset[self.tracks.sequence[eligible]], minlength=len(self.datasets))
        if not counts.all():
            empty, funnels = [self.datasets[each] for each in np.flatnonzero(counts == 0)], self.track_funnels()
            error = NoUsableTrack("\n".join(explain_empty(name, "track", *funnels[name]) for name in empty))
            error.funnels = {name: funnels[name] for name in empty}
            raise error
        return np.flatnonzero(eligible)

    def track_funnels(self) -> dict[str, Funnel]:
        """What `eligible_tracks` left out of each dataset, and why. Empty if the sampler does not choose tracks."""
        if self._track_rule is None:
            return {}
        flag, failing = self._track_rule
        members, faults = np.ones(len(self.slots), bool), {}
        for fault, condition in self._conditions(flag).items():
            members &= condition()
            faults[fault] = SlotSet(members).count(self.tracks.slot_start, self.tracks.slot_stop) == 0
        funnels = {}
        for dataset, name in enumerate(self.datasets):
            own = self.sequences.dataset[self.tracks.sequence] == dataset
            funnels[name] = Funnel(int(own.sum()), count_removed(own, {**faults, **failing}.items()))
        return funnels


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
