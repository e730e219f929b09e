"""The choice of ATOM, DiMP, OSTrack and LWL: visible frames of one track, near a base frame."""

from typing import Literal

import numpy as np

from indexer.schema import Slot
from loader.catalog import Catalog
from loader.draws import Draws
from loader.plan import NONE, Plan
from loader.samplers.mixture import Mixture
from loader.samplers.retries import GAP_STEP, NEVER, first_success
from loader.samplers.stills import still_frames
from loader.samplers.visible import Span, VisibleFrames

Rule = Literal["causal", "interval", "lwl"]


class TrackFrames:
    """A still image is its one frame repeated. `p_reverse` is the share of samples that run backwards in time."""

    length = None

    def __init__(
        self,
        catalog: Catalog,
        *,
        rule: Rule,
        references: int,
        targets: int,
        max_gap: int,
        min_frames: int,
        equal_weights: bool = False,
        p_reverse: float = 0.0,
    ) -> None:
        self._catalog, self._rule, self._max_gap, self._p_reverse = catalog, rule, max_gap, p_reverse
        self._references, self._targets = references, targets
        self._looks_back = references > 1 or rule == "lwl"
        self._still_frame = still_frames(catalog)
        sequences, slots = catalog.sequences, catalog.drawable(Slot.VISIBLE)
        self._visible = VisibleFrames.of_tracks(catalog, slots)
        eligible = catalog.eligible_tracks(Slot.VISIBLE, slots, self._faults(min_frames))
        worth = None if equal_weights else sequences.track_stop - sequences.track_start
        self._tracks = Mixture(catalog, eligible, catalog.tracks.sequence[eligible], worth)

    def _faults(self, min_frames: int) -> dict[str, np.ndarray]:
        is_video = self._still_frame[self._catalog.tracks.sequence] == NONE
        track, references, targets = np.flatnonzero(is_video), self._references, self._targets
        every, too_few = self._visible.every(track), 2 * (references + targets)
        faults = {
            f"the video has fewer than {min_frames} frames (min_frames)": self._num_frames(track) < min_frames,
            f"not more than {too_few} visible frames, which is 2 x (references + targets)": every.size <= too_few,
        }
        if self._rule != "interval" and self._p_reverse < 1:
            low, high = self._forward_bases(track)
            around = "before and after it" if self._looks_back else "after it"
            faults[
                f"no visible base frame with another {around}, "
                f"outside the video's first {references - 1} and last {targets} frames"
            ] = np.maximum(low, every.low + self._looks_back) >= np.minimum(high, every.high - 1)
        if self._p_reverse > 0:
            bases = self._backward_bases(track)
            faults[
                "no visible base frame with another 2 or more frames before it, "
                f"outside the video's first {targets + 1} and last {references + 1} frames (p_reverse)"
            ] = (bases.size == 0) | (self._backward_gap(track, bases.high - 1) == NEVER)
        for fault, of_videos in faults.items():
            faults[fault] = is_video.copy()
            faults[fault][track] = of_videos
        return faults

    def plan(self, draws: Draws) -> Plan:
        track = self._tracks.draw(draws)
        still_frame = self._still_frame[self._catalog.tracks.sequence[track]]
        is_video = still_frame == NONE
        backwards = draws.uniform("reverse") < self._p_reverse
        frames = np.repeat(still_frame[:, None], self._references + self._targets, axis=1)
        usual = self._interval if self._rule == "interval" else self._forward
        for rows, choose in ((is_video & ~backwards, usual), (is_video & backwards, self._backward)):
            if rows.any():
                frames[rows] = np.column_stack(choose(draws[rows], track[rows]))
        references, targets = np.split(frames, [self._references], axis=1)
        if self._rule == "lwl":
            direction = np.where(backwards, -1, 1)[:, None]
            references, targets = (np.sort(part * direction) * direction for part in (references, targets))
        return Plan.along(self._catalog, track, references, targets)

    def _interval(self, draws: Draws, track: np.ndarray) -> list[np.ndarray]:
        base = self._visible.pick(draws, "base", track, self._visible.every(track), 1)[:, 0]
        near = self._visible.between(track, base - self._max_gap, base + self._max_gap)
        return self._frames(draws, track, base, near, near)

    def _forward(self, draws: Draws, track: np.ndarray) -> list[np.ndarray]:
        rank, gap = first_success(draws, track, self._forward_bases(track), self._forward_gap, self._max_gap, GAP_STEP)
        base = self._visible.frame(track, rank)
        before, after = self._visible.rank(track, base - gap), self._visible.rank(track, base + gap)
        return self._frames(draws, track, base, Span(before, rank), Span(rank + 1, after))

    def _backward(self, draws: Draws, track: np.ndarray) -> list[np.ndarray]:
        bases, visible = self._backward_bases(track), self._visible
        rank, gap = first_success(draws, track, bases, self._backward_gap, self._max_gap, GAP_STEP)
        base = visible.frame(track, rank)
        later, earlier = visible.between(track, base, base + gap), visible.between(track, 0, base - 1)
        return self._frames(draws, track, base, later, earlier)

    def _frames(
        self, draws: Draws, track: np.ndarray, base: np.ndarray, references: Span, targets: Span
    ) -> list[np.ndarray]:
        return [
            base,
            self._visible.pick(draws, "references", track, references, self._references - 1),
            self._visible.pick(draws, "targets", track, targets, self._targets),
        ]

    def _forward_bases(self, track: np.ndarray) -> Span:
        return self._visible.between(track, self._references - 1, self._num_frames(track) - self._targets)

    def _backward_bases(self, track: np.ndarray) -> Span:
        return self._visible.between(track, self._targets + 1, self._num_frames(track) - self._references - 1)

    def _forward_gap(self, track: np.ndarray, rank: np.ndarray) -> np.ndarray:
        every = self._visible.every(track)
        previous, base, following = self._visible.frame(track, rank + np.array([[-1], [0], [1]]))
        ahead = np.where(rank + 1 < every.high, following - base + 1, NEVER)
        behind = np.where(rank > every.low, base - previous, NEVER)
        return np.maximum(ahead, behind) if self._looks_back else ahead

    def _backward_gap(self, track: np.ndarray, rank: np.ndarray) -> np.ndarray:
        earlier = self._visible.between(track, 0, self._visible.frame(track, rank) - 1)
        return np.where(earlier.size > 0, 0, NEVER)

    def _num_frames(self, track: np.ndarray) -> np.ndarray:
        return self._catalog.sequences.num_frames[self._catalog.tracks.sequence[track]]
