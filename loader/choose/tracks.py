"""Samplers that draw a track, and then some of its visible frames."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from indexer.schema import Slot
from loader.arguments import check_share, check_whole
from loader.choose.catalog import Catalog
from loader.choose.sampler import Mixture, Sampler, still_frames
from loader.choose.trident import trident
from loader.choose.visible import GAP_STEP, NEVER, Span, VisibleFrames, first_success
from loader.draws import Draws
from loader.record import NONE, Record

Rule = Literal["causal", "ordered", "interval", "order", "trident", "trident_pro", "stark"]

_CAUSAL = ("causal", "ordered")
_TRIDENTS = ("trident", "trident_pro", "stark")


@dataclass(kw_only=True)
class NearFrames(Sampler):
    """Draws visible frames of one track near a base frame. A still image is its one frame repeated.

    Attributes:
        rule: With "causal", targets come after the references. "ordered" also sorts both in time. With "interval",
            all lie within the gap of the base frame, in any order. SeqTrack's "order" draws all within the gap of an
            unseen base frame, and sorts them forwards or backwards. In STARK's "trident", the first reference and the
            one target lie anywhere, and the other references within the gap of the target, on the first one's side.
            With "stark", those need only have a box. "trident_pro" also favours ranges where most frames have one.
        max_gap: The distance in frames that a draw starts from. A causal rule adds 5 while the range holds no visible
            frame. The three tridents also take a list, with a gap for each reference after the first.
        min_frames: The length that a video needs.
        equal_weights: Without weights from the user, datasets weigh equally, and not by their numbers of tracks.
        p_reverse: The share of samples that run backwards in time.
    """

    rule: Rule = "causal"
    references: int = 1
    targets: int = 1
    max_gap: int | Sequence[int] = 50
    min_frames: int = 20
    equal_weights: bool = False
    p_reverse: float = 0.0

    def __post_init__(self) -> None:
        check_whole(1, references=self.references, targets=self.targets, min_frames=self.min_frames)
        check_share(p_reverse=self.p_reverse)
        if self.rule not in get_args(Rule):
            raise ValueError(f"rule must be one of {get_args(Rule)}, got {self.rule!r}")
        if self.p_reverse and self.rule in ("order", *_TRIDENTS):
            raise ValueError(f"p_reverse has no effect with rule={self.rule!r}, which runs both ways, so leave it out")
        is_trident, further = self.rule in _TRIDENTS, self.references - 1
        if is_trident and (not further or self.targets > 1):
            raise ValueError(f"rule={self.rule!r} needs references=2 or more, and targets=1")
        gaps: Any = self.max_gap
        if not (is_trident and isinstance(gaps, list | tuple)):
            gaps = [gaps]
        elif len(gaps) != further:
            raise ValueError(f"max_gap needs one gap for each reference after the first, so {further}, got {gaps!r}")
        for gap in gaps:
            check_whole(1, max_gap=gap)
        self._gaps = np.array(gaps, np.int64)

    def prepare(self, catalog: Catalog) -> None:
        self._catalog, self._still_frame = catalog, still_frames(catalog)
        self._looks_back = self.references > 1 or self.rule == "ordered"
        sequences, slots = catalog.sequences, catalog.drawable(Slot.VISIBLE)
        self._visible = VisibleFrames.of_tracks(catalog, slots)
        needs_only_box = self.rule in ("trident_pro", "stark")
        self._usable = VisibleFrames.of_tracks(catalog, catalog.drawable(Slot.VALID) if needs_only_box else slots)
        self.eligible = catalog.eligible_tracks(Slot.VISIBLE, slots, self._faults(self.min_frames))
        worth = None if self.equal_weights else sequences.track_stop - sequences.track_start
        self.mixture = Mixture.of_tracks(catalog, self.eligible, worth)

    def _faults(self, min_frames: int) -> dict[str, np.ndarray]:
        is_video = self._still_frame[self._catalog.tracks.sequence] == NONE
        track, references, targets = np.flatnonzero(is_video), self.references, self.targets
        every, too_few = self._visible.every(track), 2 * (references + targets)
        faults = {
            f"the video has fewer than {min_frames} frames (min_frames)": self._num_frames(track) < min_frames,
            f"not more than {too_few} visible frames, which is 2 x (references + targets)": every.size <= too_few,
        }
        if self.rule in _CAUSAL and self.p_reverse < 1:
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
        track = self.mixture.draw(draws)
        still_frame = self._still_frame[self._catalog.tracks.sequence[track]]
        is_video = still_frame == NONE
        backwards = draws.uniform("reverse") < self.p_reverse
        frames = np.repeat(still_frame[:, None], self.references + self.targets, axis=1)
        rules = {"causal": self._forward, "ordered": self._forward, "interval": self._interval, "order": self._order}
        usual = rules.get(self.rule, self._trident)
        for rows, choose in ((is_video & ~backwards, usual), (is_video & backwards, self._backward)):
            if rows.any():
                frames[rows] = np.column_stack(choose(draws[rows], track[rows]))
        references, targets = np.split(frames, [self.references], axis=1)
        if self.rule == "ordered":
            direction = np.where(backwards, -1, 1)[:, None]
            references, targets = (np.sort(part * direction) * direction for part in (references, targets))
        return Record.of_tracks(self._catalog, track, references, targets)

    def _interval(self, draws: Draws, track: np.ndarray) -> list[np.ndarray]:
        base, near = self._around_base(draws, track)
        return self._frames(draws, track, base, near, near)

    def _order(self, draws: Draws, track: np.ndarray) -> list[np.ndarray]:
        _, near = self._around_base(draws, track)
        frames = np.sort(self._visible.pick(draws, "frames", track, near, self.references + self.targets))
        return [np.where(draws.uniform("direction", 1) < 0.5, frames[:, ::-1], frames)]

    def _around_base(self, draws: Draws, track: np.ndarray) -> tuple[np.ndarray, Span]:
        base = self._visible.pick(draws, "base", track, self._visible.every(track), 1)[:, 0]
        return base, self._visible.between(track, base - self._gaps, base + self._gaps)

    def _trident(self, draws: Draws, track: np.ndarray) -> list[np.ndarray]:
        num_frames = self._num_frames(track) if self.rule == "trident_pro" else None
        gaps = np.broadcast_to(self._gaps, self.references - 1)
        return trident(draws, track, self._visible, self._usable, gaps, num_frames)

    def _forward(self, draws: Draws, track: np.ndarray) -> list[np.ndarray]:
        rank, gap = first_success(draws, track, self._forward_bases(track), self._forward_gap, self._gaps, GAP_STEP)
        base = self._visible.frame(track, rank)
        before, after = self._visible.rank(track, base - gap), self._visible.rank(track, base + gap)
        return self._frames(draws, track, base, Span(before, rank), Span(rank + 1, after))

    def _backward(self, draws: Draws, track: np.ndarray) -> list[np.ndarray]:
        bases, visible = self._backward_bases(track), self._visible
        rank, gap = first_success(draws, track, bases, self._backward_gap, self._gaps, GAP_STEP)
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
        self._tracks = Mixture.of_tracks(catalog, eligible, worth)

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
