"""Deciding whether two sequences are the same footage. A false pair costs training data, so doubt means no.

A few frames that both have give the ways in which the two could line up in time. One of those must hold over most of
the stretch that they would then share, and the same things must move in both.
"""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from indexer.matching.candidates import NEAR, distances
from indexer.matching.sampling import STRIDE, Sample, Viewer, runs
from indexer.matching.views import View, differ, likeness, shared_change
from indexer.media.frame_store import FrameStore

_PROBES, _LEAST_MATCHING_SHARE = 7, 0.55
_MOST_NEAR_MISSES = 1
_LEAST_SHARED_FRAMES = 8
_LEAST_SHARED_CHANGE = 0.75
_OTHER_RATES_TRIED = 4
_HELD_FRAMES = 4  # A picture that stays for this long may be a title card.


class Match(NamedTuple):
    """The `rows` (n, 2) of frames that were found to be the same, about how many `frames` are, and their likeness."""

    rows: np.ndarray
    frames: int
    score: float


class _Twin(NamedTuple):
    """A place in each sequence that shows the same picture."""

    place: int
    other_place: int
    score: float

    def swapped(self) -> "_Twin":
        return _Twin(self.other_place, self.place, self.score)


def confirm(store: FrameStore, pairs: list[tuple[Sample, Sample]]) -> tuple[list[Match | None], dict[int, str]]:
    """Return a match or None for each pair, and the faults, as `Viewer` has them."""
    viewer = Viewer(store)
    return [_Comparison(_Reel(viewer, one), _Reel(viewer, other)).match() for one, other in pairs], viewer.faults


class _Reel:
    """One sequence's frames, read on demand."""

    def __init__(self, viewer: Viewer, sample: Sample) -> None:
        self._viewer, self.sample, self.length = viewer, sample, len(sample.rows)

    def view(self, place: int) -> View | None:
        return self._viewer.view(self.sample.rows[place]) if 0 <= place < self.length else None

    def __getitem__(self, place: int) -> View:
        """Return a view that is known to exist."""
        view = self.view(place)
        assert view is not None
        return view

    def find(self, wanted: View, place: int, steps: int = STRIDE) -> tuple[int, float]:
        """Walk from a place while the frames grow more like `wanted`. Return the last place, and its likeness."""

        def distance(place: int) -> float:
            view = self.view(place)
            return np.inf if view is None else view.distance(wanted)

        for _ in range(steps):
            if (nearest := min((place, place - 1, place + 1), key=distance)) == place:
                break
            place = nearest
        return place, likeness(wanted, self[place]) if distance(place) < NEAR else 0

    def probes(self, first: int, last: int, unlike: int) -> list[int]:
        """Return evenly spread places from `first` to `last`, and the sampled one least like the place `unlike`.

        In a quiet scene, that one is where something happens.
        """
        spread = {first + (2 * part + 1) * (last - first + 1) // (2 * _PROBES) for part in range(_PROBES)}
        inside = (first <= self.sample.places) & (self.sample.places <= last)
        apart = np.linalg.norm(self.sample.signatures[inside] - self[unlike].signature, axis=1)
        return sorted({*spread, *self.sample.places[inside][apart.argsort()[-1:]].tolist()})

    def shows_only(self, place: int) -> bool:
        """Return whether the whole sequence is the picture at this place."""
        others = map(self.view, self.probes(0, self.length - 1, place))
        return not any(differ(self[place], view) for view in others if view)

    def holds(self, place: int) -> bool:
        around = (self.view(place + step) for step in (-_HELD_FRAMES, _HELD_FRAMES))
        return any(not differ(self[place], view) for view in around if view)


class _Comparison:
    def __init__(self, ours: _Reel, theirs: _Reel) -> None:
        self._ours, self._theirs = ours, theirs

    def match(self) -> Match | None:
        swapped = _Comparison(self._theirs, self._ours)
        seeds = sorted({*self._seeds(), *(seed.swapped() for seed in swapped._seeds())}, key=lambda each: -each.score)
        for seed, rate in _alignments(seeds):
            # Every frame of the sequence with the lower frame rate is in the other, but not the reverse.
            if rate >= 1 and (match := self._along(seed, rate)):
                return match
            if rate < 1 and (match := swapped._along(seed.swapped(), 1 / rate)):
                return match._replace(rows=match.rows[:, ::-1])
        return self._match_of(seeds[:1], 1) if seeds and self._is_one_picture(seeds[0]) else None

    def _seeds(self) -> Iterator[_Twin]:
        """Yield for each of our runs the frame that is most like one of theirs, if it is the same picture."""
        ours, theirs = self._ours.sample, self._theirs.sample
        for run in runs(self._ours.length):
            if len(own := np.flatnonzero((run.start <= ours.places) & (ours.places < run.stop))):
                apart = distances(ours.signatures[own], theirs.signatures)
                one, other = np.unravel_index(apart.argmin(), apart.shape)
                place, other_place = int(ours.places[own[one]]), int(theirs.places[other])
                view = self._ours.view(place) if apart[one, other] < NEAR else None
                if view and (twin := _Twin(place, *self._theirs.find(view, other_place))).score:
                    yield twin

    def _along(self, seed: _Twin, rate: float) -> Match | None:
        """Try the alignment through `seed` at which `rate` of their frames pass for each of ours."""
        ends = (seed.place + (end - seed.other_place) / rate for end in (0, self._theirs.length - 1))
        first, last = (round(min(max(end, 0), self._ours.length - 1)) for end in ends)
        if last - first + 1 < min(_LEAST_SHARED_FRAMES, self._ours.length, self._theirs.length):
            return None
        places, twins, misses, near_misses = self._ours.probes(first, last, seed.place), [], 0, 0
        for place in places:
            expected = round(seed.other_place + (place - seed.place) * rate)
            if (view := self._ours.view(place)) is None or (theirs := self._theirs.view(expected)) is None:
                continue
            if (twin := _Twin(place, *self._theirs.find(view, expected, math.ceil(rate)))).score:
                twins.append(twin)
                continue
            # Another picture may be a title. The same scene with something else in it is another recording.
            misses, near_misses = misses + 1, near_misses + (view.distance(theirs) < NEAR)
            if near_misses > _MOST_NEAR_MISSES or misses > (1 - _LEAST_MATCHING_SHARE) * len(places):
                return None
        share = len(twins) / max(len(twins) + misses, 1)
        if share < _LEAST_MATCHING_SHARE or not self._move_alike(twins, is_whole=not misses):
            return None
        return self._match_of(twins, round(share * (last - first + 1)))

    def _move_alike(self, twins: list[_Twin], is_whole: bool) -> bool:
        changes, before = [], twins[0]
        for twin in twins[1:]:  # Slow motion adds up until it shows.
            ours = self._ours[before.place], self._ours[twin.place]
            theirs = self._theirs[before.other_place], self._theirs[twin.other_place]
            if (change := shared_change(ours, theirs)) is not None:
                changes.append(change)
                before = twin
        # A part needs more proof. It may be two titles, or two walkers whose paths cross before a fixed camera.
        return len(changes) >= (1 if is_whole else 3) and bool(np.percentile(changes, 25) >= _LEAST_SHARED_CHANGE)

    def _is_one_picture(self, seed: _Twin) -> bool:
        """Return whether one sequence is just this picture, and the other is too, or shows it in passing."""
        sides = (self._ours, seed.place), (self._theirs, seed.other_place)
        if not all(reel[place].has_detail() for reel, place in sides):
            return False
        moving = [(reel, place) for reel, place in sides if not reel.shows_only(place)]
        return len(moving) < len(sides) and not any(reel.holds(place) for reel, place in moving)

    def _match_of(self, twins: list[_Twin], frames: int) -> Match:
        rows = [(self._ours.sample.rows[each.place], self._theirs.sample.rows[each.other_place]) for each in twins]
        return Match(np.array(rows), frames, float(np.mean([each.score for each in twins])))


def _alignments(seeds: list[_Twin]) -> Iterator[tuple[_Twin, float]]:
    """Yield a seed and a ratio of frame rates: first 1, and then those that join two seeds, the farthest first."""
    yield from ((seed, 1) for seed in {seed.other_place - seed.place: seed for seed in seeds}.values())
    joined = [
        (other.place - one.place, one, (other.other_place - one.other_place) / (other.place - one.place))
        for one, other in combinations(sorted(seeds), 2)
        if other.place > one.place
    ]
    others = [(seed, rate) for _, seed, rate in sorted(joined, reverse=True) if 1 / STRIDE < rate < STRIDE]
    yield from [(seed, rate) for seed, rate in others if rate != 1][:_OTHER_RATES_TRIED]
