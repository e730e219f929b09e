"""Visible frames in a range, counted and drawn at a cost that does not grow with the video."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from loader.catalog import Catalog
from loader.draws import Draws
from loader.slot_set import SlotSet

_SLOTS_AT_ONCE = 1 << 16


class Span(NamedTuple):
    """One range of integers per sample, from `low` up to but without `high`."""

    low: np.ndarray
    high: np.ndarray

    @property
    def size(self) -> np.ndarray:
        return np.maximum(self.high - self.low, 0)

    def take(self, rows: np.ndarray) -> "Span":
        return Span(self.low[rows], self.high[rows])

    def draw(self, draws: Draws, purpose: str, count: int) -> np.ndarray:
        """(n, count) independent uniform draws. An empty range gives `low`."""
        return self.low[:, None] + draws.below(purpose, self.size[:, None], count)

    def spread(self) -> tuple[np.ndarray, np.ndarray]:
        """Every integer of every range, in order, as (its range's row, the integer)."""
        size = self.size
        row = np.repeat(np.arange(len(size)), size)
        return row, np.arange(len(row)) + (self.low - np.cumsum(size) + size)[row]


@dataclass(frozen=True)
class VisibleFrames:
    """The visible frames of each owner, a track or a sequence. An owner's have consecutive ranks, in time order."""

    members: SlotSet
    start: np.ndarray
    stop: np.ndarray
    first_frame: np.ndarray  # the one at `start`

    @classmethod
    def of_tracks(cls, catalog: Catalog, slots: SlotSet) -> Self:
        return cls(slots, catalog.tracks.slot_start, catalog.tracks.slot_stop, catalog.tracks.first_frame)

    @classmethod
    def of_sequences(cls, catalog: Catalog, slots: SlotSet) -> Self:
        """A sequence's frame is visible when any of its tracks is."""
        sequences, tracks = catalog.sequences, catalog.tracks
        slot_to_row = sequences.first_row[tracks.sequence] + tracks.first_frame - tracks.slot_start
        shown = np.zeros(len(catalog.frames.table), bool)
        for low in range(0, len(catalog.slots), _SLOTS_AT_ONCE):
            slot = np.arange(low, min(low + _SLOTS_AT_ONCE, len(catalog.slots)))
            owners = slice(tracks.owning(slot[0]), tracks.owning(slot[-1]) + 1)
            lengths = np.diff(np.minimum(tracks.slot_stop[owners], slot[-1] + 1), prepend=low)
            shown[(slot + np.repeat(slot_to_row[owners], lengths))[slots.holds(slot)]] = True
        start = sequences.first_row
        return cls(SlotSet(shown), start, start + sequences.num_frames, np.zeros_like(sequences.num_frames))

    def every(self, owner: np.ndarray) -> Span:
        return Span(self.members.rank(self.start[owner]), self.members.rank(self.stop[owner]))

    def between(self, owner: np.ndarray, start: np.ndarray | int, stop: np.ndarray | int) -> Span:
        """The ranks of the visible frames in [start, stop), which may reach outside the video."""
        return Span(self.rank(owner, start), self.rank(owner, stop))

    def rank(self, owner: np.ndarray, frame: np.ndarray | int) -> np.ndarray:
        """The rank of the first visible frame from `frame` on, or one past the owner's last."""
        start = self.start[owner]
        return self.members.rank(np.clip(start + frame - self.first_frame[owner], start, self.stop[owner]))

    def frame(self, owner: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """A rank that is not the owner's gives some number, for the caller to discard."""
        return self.members.select(rank) - self.start[owner] + self.first_frame[owner]

    def shows(self, owner: np.ndarray, frame: np.ndarray) -> np.ndarray:
        return self.between(owner, frame, frame + 1).size > 0

    def pick(self, draws: Draws, purpose: str, owner: np.ndarray, ranks: Span, count: int) -> np.ndarray:
        """(n, count) frames, drawn independently among `ranks`."""
        return self.frame(owner[:, None], ranks.draw(draws, purpose, count))
