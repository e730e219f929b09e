"""The sampler of clips that run through occlusions."""

from dataclasses import dataclass, replace

import numpy as np

from indexer.schema import Slot
from loader.arguments import check_share, check_whole
from loader.choose.catalog import Catalog
from loader.choose.sampler import Mixture, Sampler
from loader.choose.slot_set import SlotSet
from loader.choose.visible import GAP_STEP, Span, VisibleFrames, first_success
from loader.draws import Draws
from loader.record import NONE, Record

_CLEAR_RATIO = 0.9
_NEAR, _FAR = 5, 20  # How many frames a clip begins before an occlusion, and ends after it.


@dataclass(kw_only=True)
class Clips(Sampler):
    """Draws a few visible references, and then a run of targets in which the object may be hidden.

    It adds `target_is_frame`, `target_valid`, `target_visible` and `target_visible_ratio`, each (n, T), to the batch.

    Attributes:
        max_gap: How many frames before the clip the references may lie, unless none there is visible.
        min_frames: The length that a video needs.
        occlusions: A clip spans its track's first occlusion, if it has one.
        min_fraction: The least share of any other clip that is frames, and not padding past the video's end.
    """

    references: int = 3
    targets: int = 50
    max_gap: int = 30
    min_frames: int = 20
    min_fraction: float = 0.5
    occlusions: bool = True

    def __post_init__(self) -> None:
        check_whole(
            1, references=self.references, targets=self.targets, max_gap=self.max_gap, min_frames=self.min_frames
        )
        check_share(min_fraction=self.min_fraction)

    def prepare(self, catalog: Catalog) -> None:
        self._catalog, self._min_targets, min_frames = catalog, int(self.targets * self.min_fraction), self.min_frames
        sequences, sequence, slots = catalog.sequences, catalog.tracks.sequence, catalog.drawable(Slot.VISIBLE)
        self._visible = VisibleFrames.of_tracks(catalog, slots)
        faults = {
            "a still image, where a clip needs a video": ~sequences.is_video[sequence],
            f"the video has fewer than {min_frames} frames (min_frames)": sequences.num_frames[sequence] < min_frames,
        }
        eligible = catalog.eligible_tracks(Slot.VISIBLE, slots, faults)
        self._tracks = Mixture.of_tracks(catalog, eligible, None)
        none = np.full(len(sequence), NONE)
        self._occlusions = _first_occlusions(catalog) if self.occlusions else Span(none, none)

    def __call__(self, draws: Draws) -> Record:
        track = self._tracks.draw(draws)
        num_frames = self._catalog.sequences.num_frames[self._catalog.tracks.sequence[track]]
        occlusion = self._occlusions.take(track)
        occluded = occlusion.low != NONE
        bases = self._visible.between(
            track,
            np.where(occluded, occlusion.low - _FAR, 2 * self.references),
            np.where(occluded, occlusion.low - _NEAR, num_frames - self._min_targets),
        )
        base, references = self._base_and_references(draws, track, bases)
        across = self._across(draws, base, occlusion.high, num_frames - 1)
        targets = np.where(occluded[:, None], across, base[:, None] + np.arange(self.targets))
        labels = _target_labels(self._catalog, track, targets)
        targets[~labels["target_is_frame"]] = NONE
        return replace(Record.of_tracks(self._catalog, track, references, targets), batch=labels)

    def _base_and_references(self, draws: Draws, track: np.ndarray, bases: Span) -> tuple[np.ndarray, np.ndarray]:
        # Without a base, the original takes frame 0, seen or not. A reference needs a box: take the first visible.
        rank, gap = self._visible.every(track).low, np.full(len(draws), self.max_gap)
        rows = np.flatnonzero(bases.size)
        rank[rows], gap[rows] = first_success(
            draws[rows], track[rows], bases.take(rows), self._needed_gap, self.max_gap, GAP_STEP
        )
        base = self._visible.frame(track, rank)
        earlier = self._visible.between(track, base - gap - 1, base - 1)
        references = self._visible.pick(draws, "references", track, earlier, self.references)
        return base, np.where(earlier.size[:, None] > 0, references, base[:, None])

    def _needed_gap(self, track: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """Return the gap that reaches an earlier visible frame, or else passes the video's start."""
        base = self._visible.frame(track, rank)
        earlier = self._visible.between(track, 0, base - 1)
        return np.where(earlier.size > 0, base - 1 - self._visible.frame(track, earlier.high - 1), base)

    def _across(self, draws: Draws, base: np.ndarray, clear: np.ndarray, last: np.ndarray) -> np.ndarray:
        """Return (n, T) frames, spread evenly from about `base` to a little after the frame that is `clear` again."""
        end = np.clip(clear + _NEAR + draws.below("end", _FAR - _NEAR + 1), base, last)
        short = end - base < self.targets
        later = end + draws.below("later end", np.minimum(last, base + self.targets) - end + 1)
        end = np.where(short, later, end)
        start = np.where(short, np.maximum(end - self.targets + 1, 0), base)
        return start[:, None] + np.arange(self.targets) * (end - start)[:, None] // self.targets


def _first_occlusions(catalog: Catalog) -> Span:
    """Return each track's first occluded frame (or NONE), and the next clear one (or the video's length)."""
    is_clear = catalog.slots.holds(_is_clear, "visible_ratio", "flags")
    clear, occluded = (VisibleFrames.of_tracks(catalog, SlotSet(members)) for members in (is_clear, ~is_clear))
    sequence = catalog.tracks.sequence
    track, num_frames = np.arange(len(sequence)), catalog.sequences.num_frames[sequence]
    labelled = np.array([facts.has_occlusion_labels for facts in catalog.facts])[catalog.sequences.dataset[sequence]]
    hidden = occluded.every(track)
    start = np.where(labelled & (hidden.size > 0), occluded.frame(track, hidden.low), NONE)
    after = clear.between(track, start, num_frames)
    return Span(start, np.where(after.size > 0, clear.frame(track, after.low), num_frames))


def _is_clear(ratio: np.ndarray, flags: np.ndarray) -> np.ndarray:
    return (ratio >= _CLEAR_RATIO) | np.isnan(ratio) & (flags & np.uint8(Slot.VISIBLE) > 0)


def _target_labels(catalog: Catalog, track: np.ndarray, frames: np.ndarray) -> dict[str, np.ndarray]:
    """Return the flags of targets (n, T), which may lie past the video's end. One without a box has a ratio of 0."""
    tracks, sequences = catalog.tracks, catalog.sequences
    track = track[:, None]
    sequence = tracks.sequence[track]
    is_frame = frames < sequences.num_frames[sequence]
    rows = (sequences.first_row[sequence] + frames)[is_frame]
    is_frame[is_frame.copy()] = catalog.frames.table.take("exists", rows).to_numpy(zero_copy_only=False)

    slot = tracks.slot(track, frames)
    in_track = is_frame & tracks.reaches(track, frames)
    flags, ratio = np.zeros(frames.shape, np.uint8), np.zeros(frames.shape, np.float32)
    for column, values in (("flags", flags), ("visible_ratio", ratio)):
        values[in_track] = catalog.slots.take(column, slot[in_track]).to_numpy(zero_copy_only=False)
    return {
        "target_is_frame": is_frame,
        "target_valid": flags & Slot.VALID > 0,
        "target_visible": flags & Slot.VISIBLE > 0,
        "target_visible_ratio": np.nan_to_num(ratio, nan=1.0) * (flags & Slot.ANNOTATED > 0),
    }
