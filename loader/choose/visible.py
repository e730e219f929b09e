"""Visible frames in a range, counted and drawn at a cost that does not grow with the video."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from loader.choose.catalog import Catalog
from loader.choose.slot_set import SlotSet
from loader.draws import Draws

_SLOTS_AT_ONCE = 1 << 16
GAP_STEP = 5
NEVER = 1 << 48  # The gap needed by a base that cannot succeed.

# From owners and the ranks of their bases to the least gap at which each succeeds.
NeededGap = Callable[[np.ndarray, np.ndarray], np.ndarray]

_PLAIN_TRIES = 4
_CERTAIN = 40.0  # A hazard beyond any exponential draw made from 53 bits.
_UNIT = 2.0**32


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
        """Return (n, count) independent uniform draws. An empty range gives `low`."""
        return self.low[:, None] + draws.below(purpose, self.size[:, None], count)

    def spread(self) -> tuple[np.ndarray, np.ndarray]:
        """List every integer of every range, in order. Return each one's row, and the integers."""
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
        """Return the frames of each sequence in which any of its tracks is visible."""
        start, length = catalog.sequences.first_row, catalog.sequences.num_frames
        return cls(SlotSet(object_counts(catalog, slots) > 0), start, start + length, np.zeros_like(length))

    def every(self, owner: np.ndarray) -> Span:
        return Span(self.members.rank(self.start[owner]), self.members.rank(self.stop[owner]))

    def between(self, owner: np.ndarray, start: np.ndarray | int, stop: np.ndarray | int) -> Span:
        """Return the ranks of the visible frames in [start, stop), which may reach outside the video."""
        return Span(self.rank(owner, start), self.rank(owner, stop))

    def rank(self, owner: np.ndarray, frame: np.ndarray | int) -> np.ndarray:
        """Return the rank of the first visible frame from `frame` on, or one past the owner's last."""
        start = self.start[owner]
        return self.members.rank(np.clip(start + frame - self.first_frame[owner], start, self.stop[owner]))

    def frame(self, owner: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """Return the frame with each rank. One that is not the owner's gives some number, for the caller to discard."""
        return self.members.select(rank) - self.start[owner] + self.first_frame[owner]

    def shows(self, owner: np.ndarray, frame: np.ndarray) -> np.ndarray:
        return self.between(owner, frame, frame + 1).size > 0

    def pick(self, draws: Draws, purpose: str, owner: np.ndarray, ranks: Span, count: int) -> np.ndarray:
        """Return (n, count) frames, drawn independently among `ranks`."""
        return self.frame(owner[:, None], ranks.draw(draws, purpose, count))


def object_counts(catalog: Catalog, slots: SlotSet, worth: np.ndarray | None = None) -> np.ndarray:
    """Return how many of the `slots` lie in each row of `frames`. With `worth`, each counts as its track's entry."""
    tracks = catalog.tracks
    slot_to_row = catalog.sequences.first_row[tracks.sequence] + tracks.first_frame - tracks.slot_start
    counts = np.zeros(len(catalog.frames.table), np.int32 if worth is None else float)
    for low in range(0, len(catalog.slots), _SLOTS_AT_ONCE):
        slot = np.arange(low, min(low + _SLOTS_AT_ONCE, len(catalog.slots)))
        owners = slice(tracks.owning(slot[0]), tracks.owning(slot[-1]) + 1)
        lengths = np.diff(np.minimum(tracks.slot_stop[owners], slot[-1] + 1), prepend=low)
        is_member = slots.holds(slot)
        each = np.int32(1) if worth is None else np.repeat(worth[owners], lengths)[is_member]
        np.add.at(counts, (slot + np.repeat(slot_to_row[owners], lengths))[is_member], each)
    return counts


def first_success(
    draws: Draws, owner: np.ndarray, bases: Span, needed: NeededGap, gap: np.ndarray | int, step: np.ndarray | int
) -> tuple[np.ndarray, np.ndarray]:
    """Draw a base frame, and while it fails, widen the gap and draw again. Return the base's rank and the gap.

    Which gap a base needs is known beforehand, so a long run of failures can be drawn in one step.
    `bases` and `step` must follow from the owner alone, and every owner needs a base that can succeed.
    """
    gaps, steps = np.full(len(draws), gap, np.int64), np.full(len(draws), step, np.int64)
    rank, left = np.empty(len(draws), np.int64), np.arange(len(draws))
    for attempt in range(_PLAIN_TRIES):
        rank[left] = bases.take(left).draw(draws[left], f"base {attempt}", 1)[:, 0]
        left = left[needed(owner[left], rank[left]) > gaps[left]]
        if not len(left):
            return rank, gaps
        gaps[left] += steps[left]
    rank[left], failures = _skip_failures(draws[left], owner[left], bases.take(left), needed, gaps[left], steps[left])
    gaps[left] += failures * steps[left]
    return rank, gaps


def _skip_failures(
    draws: Draws, owner: np.ndarray, bases: Span, needed: NeededGap, gap: np.ndarray, step: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rank that succeeds, and the number of tries that fail before it.

    While j of B bases are open, a try fails with probability 1 - j / B, a hazard of -log(1 - j / B). Success
    comes where the hazards add up to an exponential draw, with any of the bases open by then.
    """
    _, first, case = np.unique(np.stack([owner, gap], axis=1), axis=0, return_index=True, return_inverse=True)
    sizes = bases.size[first]
    starts = np.cumsum(sizes) - sizes
    group, rank = bases.take(first).spread()
    sample = first[group]
    opens = np.maximum(-((gap[sample] - needed(owner[sample], rank)) // step[sample]), 0)
    order = np.lexsort((opens, group))
    rank, opens = rank[order], opens[order]

    open_bases = np.arange(len(rank)) - starts[group] + 1
    all_open = open_bases == sizes[group]
    hazard = np.where(all_open, _CERTAIN, -np.log1p(-open_bases / (sizes[group] + all_open)))
    tries = np.where(all_open, 1, np.diff(opens, append=0))
    # Sums of integers are exact, so the other samples' cases cannot change a sample's rounding.
    totals = np.concatenate([[0], np.cumsum((np.minimum(hazard * tries, _CERTAIN) * _UNIT).astype(np.int64))])

    reached = totals[starts[case]] + (-np.log1p(-draws.uniform("failures")) * _UNIT).astype(np.int64)
    entry = np.searchsorted(totals, reached, side="right") - 1
    failures = opens[entry] + ((reached - totals[entry]) / _UNIT / hazard[entry]).astype(np.int64)
    return rank[starts[case] + draws.below("last base", open_bases[entry])], failures
