"""Samplers that draw a track, and then some of its visible frames."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from indexer.schema import Slot
from loader.arguments import check_share, check_whole
from loader.choose.catalog import Catalog
from loader.choose.sampler import Mixture, Sampler, still_frames
from loader.choose.visible import GAP_STEP, NEVER, Span, VisibleFrames, first_success
from loader.draws import Draws
from loader.record import NONE, Record


@dataclass(kw_only=True)
class NearFrames(Sampler):
    """Draws visible frames of one track near a base frame. A still image is its one frame repeated.

    Attributes:
        rule: With "causal", targets come after the references. "ordered" also sorts both in time. With "interval",
            all lie within the gap of the base frame, in any order.
        max_gap: The distance in frames that a draw starts from. It grows by 5 while the range holds no visible frame.
        min_frames: The length that a video needs.
        equal_weights: Without weights from the user, datasets weigh equally, and not by their numbers of tracks.
        p_reverse: The share of samples that run backwards in time.
    """

    rule: Literal["causal", "interval", "ordered"] = "causal"
    references: int = 1
    targets: int = 1
    max_gap: int = 50
    min_frames: int = 20
    equal_weights: bool = False
    p_reverse: float = 0.0

    def __post_init__(self) -> None:
        check_whole(
            1, references=self.references, targets=self.targets, max_gap=self.max_gap, min_frames=self.min_frames
        )
        check_share(p_reverse=self.p_reverse)
        if self.rule not in ("causal", "interval", "ordered"):
            raise ValueError(f'rule must be "causal", "interval" or "ordered", got {self.rule!r}')

    def prepare(self, catalog: Catalog) -> None:
        self._catalog, self._still_frame = catalog, still_frames(catalog)
        self._looks_back = self.references > 1 or self.rule == "ordered"
        sequences, slots = catalog.sequences, catalog.drawable(Slot.VISIBLE)
        self._visible = VisibleFrames.of_tracks(catalog, slots)
        eligible = catalog.eligible_tracks(Slot.VISIBLE, slots, self._faults(self.min_frames))
        worth = None if self.equal_weights else sequences.track_stop - sequences.track_start
        self._tracks = Mixture(catalog, eligible, catalog.tracks.sequence[eligible], worth)

    def _faults(self, min_frames: int) -> dict[str, np.ndarray]:
        is_video = self._still_frame[self._catalog.tracks.sequence] == NONE
        track, references, targets = np.flatnonzero(is_video), self.references, self.targets
        every, too_few = self._visible.every(track), 2 * (references + targets)
        faults = {
            f"the video has fewer than {min_frames} frames (min_frames)": self._num_frames(track) < min_frames,
            f"not more than {too_few} visible frames, which is 2 x (references + targets)": every.size <= too_few,
        }
        if self.rule != "interval" and self.p_reverse < 1:
            low, high = self._forward_bases(track)
            around = "before and after it" if self._looks_back else "after it"
            faults[
                f"no visible base frame with another {around}, "
                f"outside the video's first {references - 1} and last {targets} frames"
            ] = np.maximum(low, every.low + self._looks_back) >= np.minimum(high, every.high - 1)
        if self.p_reverse > 0:
            bases = self._backward_bases(track)
            faults[
                "no visible base frame with another 2 or more frames before it, "
                f"outside the video's first {targets + 1} and last {references + 1} frames (p_reverse)"
            ] = (bases.size == 0) | (self._backward_gap(track, bases.high - 1) == NEVER)
        for fault, of_videos in faults.items():
            faults[fault] = is_video.copy()
            faults[fault][track] = of_videos
        return faults

    def __call__(self, draws: Draws) -> Record:
        track = self._tracks.draw(draws)
        still_frame = self._still_frame[self._catalog.tracks.sequence[track]]
        is_video = still_frame == NONE
        backwards = draws.uniform("reverse") < self.p_reverse
        frames = np.repeat(still_frame[:, None], self.references + self.targets, axis=1)
        usual = self._interval if self.rule == "interval" else self._forward
        for rows, choose in ((is_video & ~backwards, usual), (is_video & backwards, self._backward)):
            if rows.any():
                frames[rows] = np.column_stack(choose(draws[rows], track[rows]))
        references, targets = np.split(frames, [self.references], axis=1)
        if self.rule == "ordered":
            direction = np.where(backwards, -1, 1)[:, None]
            references, targets = (np.sort(part * direction) * direction for part in (references, targets))
        return Record.of_tracks(self._catalog, track, references, targets)

    def _interval(self, draws: Draws, track: np.ndarray) -> list[np.ndarray]:
        base = self._visible.pick(draws, "base", track, self._visible.every(track), 1)[:, 0]
        near = self._visible.between(track, base - self.max_gap, base + self.max_gap)
        return self._frames(draws, track, base, near, near)

    def _forward(self, draws: Draws, track: np.ndarray) -> list[np.ndarray]:
        rank, gap = first_success(draws, track, self._forward_bases(track), self._forward_gap, self.max_gap, GAP_STEP)
        base = self._visible.frame(track, rank)
        before, after = self._visible.rank(track, base - gap), self._visible.rank(track, base + gap)
        return self._frames(draws, track, base, Span(before, rank), Span(rank + 1, after))

    def _backward(self, draws: Draws, track: np.ndarray) -> list[np.ndarray]:
        bases, visible = self._backward_bases(track), self._visible
        rank, gap = first_success(draws, track, bases, self._backward_gap, self.max_gap, GAP_STEP)
        base = visible.frame(track, rank)
        later, earlier = visible.between(track, base, base + gap), visible.between(track, 0, base - 1)
        return self._frames(draws, track, base, later, earlier)

    def _frames(
        self, draws: Draws, track: np.ndarray, base: np.ndarray, references: Span, targets: Span
    ) -> list[np.ndarray]:
        return [
            base,
            self._visible.pick(draws, "references", track, references, self.references - 1),
            self._visible.pick(draws, "targets", track, targets, self.targets),
        ]

    def _forward_bases(self, track: np.ndarray) -> Span:
        return self._visible.between(track, self.references - 1, self._num_frames(track) - self.targets)

    def _backward_bases(self, track: np.ndarray) -> Span:
        return self._visible.between(track, self.targets + 1, self._num_frames(track) - self.references - 1)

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


@dataclass
class OwnFrames(Sampler):
    """Draws a dataset by weight and one of its tracks, and lets your function choose among the track's frames.

    `choose(frames, random)` returns `references + targets` of the `frames`, the references first. `frames` are the
    rising positions at which the track is visible and may be drawn, at least `min_visible` of them. A still image is
    its one frame, repeated that often. `random` is the sample's own NumPy generator, and must be the only source of
    chance.
    """

    choose: Callable[[np.ndarray, np.random.Generator], ArrayLike]
    _: KW_ONLY
    references: int = 1
    targets: int = 1
    min_visible: int = 1

    def __post_init__(self) -> None:
        check_whole(1, references=self.references, targets=self.targets, min_visible=self.min_visible)

    def prepare(self, catalog: Catalog) -> None:
        self._catalog, self._count = catalog, self.references + self.targets
        sequences, tracks = catalog.sequences, catalog.tracks
        self._visible = catalog.drawable(Slot.VISIBLE)
        too_few = self._visible.count(tracks.slot_start, tracks.slot_stop) < self.min_visible
        too_few &= still_frames(catalog)[tracks.sequence] == NONE
        faults = {f"fewer than {self.min_visible} visible frames (min_visible)": too_few}
        eligible = catalog.eligible_tracks(Slot.VISIBLE, self._visible, faults)
        worth = sequences.track_stop - sequences.track_start
        self._tracks = Mixture(catalog, eligible, tracks.sequence[eligible], worth)

    def __call__(self, draws: Draws) -> Record:
        track, frames = self._tracks.draw(draws), np.empty((len(draws), self._count), np.int64)
        for row, key in enumerate(draws.bits("own choice").tolist()):
            frames[row] = self._frames(track[row], np.random.default_rng(key))
        return Record.of_tracks(self._catalog, track, *np.split(frames, [self.references], axis=1))

    def _frames(self, track: np.ndarray, random: np.random.Generator) -> np.ndarray:
        tracks = self._catalog.tracks
        slots = np.arange(tracks.slot_start[track], tracks.slot_stop[track])
        offered = tracks.frame(track, slots[self._visible.holds(slots)])
        chosen = np.asarray(
            self.choose(offered.repeat(self.min_visible if len(offered) < self.min_visible else 1), random)
        )
        if chosen.shape != (self._count,) or not (chosen[:, None] == offered).any(axis=1).all():
            sequence = self._catalog.sequences.name[tracks.sequence[track]]
            raise ValueError(
                f"choose must return {self._count} of the frames that it is given (references + targets), "
                f"but for track {tracks.id[track]} of {sequence} it returned {chosen.tolist()}"
            )
        return chosen
