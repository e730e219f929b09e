"""Deciding whether two sequences are the same footage. A false pair costs training data, so doubt means no.

A few frames that both have give the ways in which the two could line up in time. One of those must hold over most of
the stretch that they would then share, and the same things must move in both.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from indexer.matching.candidates import NEAR, distances
from indexer.matching.sampling import STRIDE, Sample, Viewer
from indexer.matching.views import View, differ, difference, likeness, move_alike
from indexer.media.frame_store import FrameStore

_PROBES, _LEAST_MATCHING_SHARE = 7, 0.55
_LEAST_PARTS, _LONGEST_PART = 3, 256
_MOST_CONFLICTS = 1
_LEAST_SHARED_FRAMES = 8
_LEAST_CHANGES = 3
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

        @cache
        def error(place: int) -> float:
            view = self.view(place)
            return difference(wanted, view) if view and view.distance(wanted) < NEAR else np.inf

        for _ in range(steps):
            if (nearest := min((place, place - 1, place + 1), key=error)) == place:
                break
            place = nearest
        return place, likeness(wanted, self[place]) if error(place) < np.inf else 0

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

    def passes(self, place: int, still: View) -> bool:
        """Return whether things move before and after this place, and the still shows them as they are at it."""
        around = (self.view(place + step) for step in (-_HELD_FRAMES, _HELD_FRAMES))
        return all(move_alike([view, self[place]], [view, still]) for view in around if view)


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
        """Yield for each part of our sample the frame that is most like one of theirs, if it is the same picture."""
        ours, theirs = self._ours.sample, self._theirs.sample
        count = len(ours.places)
        for part in np.array_split(np.arange(count), min(_LEAST_PARTS + count // _LONGEST_PART, count)):
            apart = distances(ours.signatures[part], theirs.signatures)
            # A frame that is near to all of theirs, as in a quiet scene, says little about the time.
            doubts = np.square(apart) / apart.mean(axis=1, keepdims=True).clip(np.finfo(np.float16).eps)
            one, other = np.unravel_index(doubts.argmin(), apart.shape)
            place, other_place = int(ours.places[part[one]]), int(theirs.places[other])
            view = self._ours.view(place) if apart[one, other] < NEAR else None
            if view and (twin := _Twin(place, *self._theirs.find(view, other_place))).score:
                yield twin

    def _along(self, seed: _Twin, rate: float) -> Match | None:
        """Try the alignment through `seed` at which `rate` of their frames pass for each of ours."""
        ends = (seed.place + (end - seed.other_place) / rate for end in (0, self._theirs.length - 1))
        first, last = (round(min(max(end, 0), self._ours.length - 1)) for end in ends)
        if (length := last - first + 1) < min(_LEAST_SHARED_FRAMES, self._ours.length, self._theirs.length):
            return None
        places, twins, misses = self._ours.probes(first, last, seed.place), list[_Twin](), dict[int, bool]()
        for place in places:
            expected = round(seed.other_place + (place - seed.place) * rate)
            if (view := self._ours.view(place)) is None or (other := self._theirs.view(expected)) is None:
                continue
            if (twin := _Twin(place, *self._theirs.find(view, expected, math.ceil(rate)))).score:
                twins.append(twin)
            else:
                misses[place] = view.distance(other) < NEAR
            # Another picture before or after what they share may be a title. Any other miss suggests another recording.
            shared = range(twins[0].place, twins[-1].place) if twins else ()
            conflicts = sum(is_same_scene or at in shared for at, is_same_scene in misses.items())
            if conflicts > _MOST_CONFLICTS or len(misses) > (1 - _LEAST_MATCHING_SHARE) * len(places):
                return None
        ours, theirs = [self._ours[each.place] for each in twins], [self._theirs[each.other_place] for each in twins]
        share = len(twins) / max(len(twins) + len(misses), 1)
        # A partial match needs more proof, since it may be just an opening and a closing title.
        if share < _LEAST_MATCHING_SHARE or (misses and sum(map(differ, ours, ours[1:])) < _LEAST_CHANGES):
            return None
        # So does another rate, since any two objects that follow one line can be lined up at some rate.
        return self._match_of(twins, round(share * length)) if move_alike(ours, theirs, exactly=rate != 1) else None

    def _is_one_picture(self, seed: _Twin) -> bool:
        """Return whether both sequences are just this picture, or one is a still and the other shows it in passing."""
        sides = (self._ours, seed.place), (self._theirs, seed.other_place)
        (short, place), (long, other_place) = sorted(sides, key=lambda side: side[0].length)
        if not (short[place].has_detail() and long[other_place].has_detail() and short.shows_only(place)):
            return False
        return long.shows_only(other_place) or (short.length <= _HELD_FRAMES and long.passes(other_place, short[place]))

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
