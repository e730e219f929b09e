"""KYS's choice: a few visible references, then a run of targets in which the object may be hidden."""

from dataclasses import replace

import numpy as np

from indexer.schema import Slot
from loader.catalog import Catalog
from loader.draws import Draws
from loader.plan import NONE, Plan
from loader.samplers.mixture import Mixture
from loader.samplers.retries import GAP_STEP, first_success
from loader.samplers.visible import Span, VisibleFrames
from loader.slot_set import SlotSet

_CLEAR_RATIO = 0.9
_WITHOUT_OCCLUSION_LABELS = ("imagenet-vid", "trackingnet")
_NEAR, _FAR = 5, 20  # How many frames a clip begins before an occlusion, and ends after it.


class Clips:
    """With `occlusions`, a clip spans its track's first occlusion.

    Extras, each (n, T): `target_is_frame`, `target_valid`, `target_visible` and `target_visible_ratio`.
    """

    length = None

    def __init__(
        self,
        catalog: Catalog,
        *,
        references: int,
        targets: int,
        max_gap: int,
        min_frames: int,
        min_fraction: float,
        occlusions: bool,
    ) -> None:
        self._catalog, self._references, self._targets, self._max_gap = catalog, references, targets, max_gap
        self._min_targets = int(targets * min_fraction)
        sequences, sequence, slots = catalog.sequences, catalog.tracks.sequence, catalog.drawable(Slot.VISIBLE)
        self._visible = VisibleFrames.of_tracks(catalog, slots)
        faults = {
            "a still image, where a clip needs a video": ~sequences.is_video[sequence],
            f"the video has fewer than {min_frames} frames (min_frames)": sequences.num_frames[sequence] < min_frames,
        }
        eligible = catalog.eligible_tracks(Slot.VISIBLE, slots, faults)
        self._tracks = Mixture(catalog, eligible, sequence[eligible], None)
        none = np.full(len(sequence), NONE)
        self._occlusions = _first_occlusions(catalog) if occlusions else Span(none, none)

    def plan(self, draws: Draws) -> Plan:
        track = self._tracks.draw(draws)
        num_frames = self._catalog.sequences.num_frames[self._catalog.tracks.sequence[track]]
        occlusion = self._occlusions.take(track)
        occluded = occlusion.low != NONE
        bases = self._visible.between(
            track,
            np.where(occluded, occlusion.low - _FAR, 2 * self._references),
            np.where(occluded, occlusion.low - _NEAR, num_frames - self._min_targets),
        )
        base, references = self._base_and_references(draws, track, bases)
        across = self._across(draws, base, occlusion.high, num_frames - 1)
        targets = np.where(occluded[:, None], across, base[:, None] + np.arange(self._targets))
        extras = _target_labels(self._catalog, track, targets)
        targets[~extras["target_is_frame"]] = NONE
        return replace(Plan.along(self._catalog, track, references, targets), extras=extras)

    def _base_and_references(self, draws: Draws, track: np.ndarray, bases: Span) -> tuple[np.ndarray, np.ndarray]:
        # Without a base, the original takes frame 0, seen or not. A reference needs a box: take the first visible.
        rank, gap = self._visible.every(track).low, np.full(len(draws), self._max_gap)
        rows = np.flatnonzero(bases.size)
        rank[rows], gap[rows] = first_success(
            draws[rows], track[rows], bases.take(rows), self._needed_gap, self._max_gap, GAP_STEP
        )
        base = self._visible.frame(track, rank)
        earlier = self._visible.between(track, base - gap - 1, base - 1)
        references = self._visible.pick(draws, "references", track, earlier, self._references)
        return base, np.where(earlier.size[:, None] > 0, references, base[:, None])

    def _needed_gap(self, track: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """Enough to reach a visible frame, or else past the video's start."""
        base = self._visible.frame(track, rank)
        earlier = self._visible.between(track, 0, base - 1)
        return np.where(earlier.size > 0, base - 1 - self._visible.frame(track, earlier.high - 1), base)

    def _across(self, draws: Draws, base: np.ndarray, clear: np.ndarray, last: np.ndarray) -> np.ndarray:
        """(n, T) frames, evenly from about `base` to a little after the frame that is `clear` again."""
        end = np.clip(clear + _NEAR + draws.below("end", _FAR - _NEAR + 1), base, last)
        short = end - base < self._targets
        later = end + draws.below("later end", np.minimum(last, base + self._targets) - end + 1)
        end = np.where(short, later, end)
        start = np.where(short, np.maximum(end - self._targets + 1, 0), base)
        return start[:, None] + np.arange(self._targets) * (end - start)[:, None] // self._targets


def _first_occlusions(catalog: Catalog) -> Span:
    """For each track, from its first occluded frame (or NONE) to the next clear one (or the video's length)."""
    is_clear = catalog.slots.holds(_is_clear, "visible_ratio", "flags")
    clear, occluded = (VisibleFrames.of_tracks(catalog, SlotSet(members)) for members in (is_clear, ~is_clear))
    sequence = catalog.tracks.sequence
    track, num_frames = np.arange(len(sequence)), catalog.sequences.num_frames[sequence]
    labelled = ~np.isin(catalog.formats, _WITHOUT_OCCLUSION_LABELS)[catalog.sequences.dataset[sequence]]
    hidden = occluded.every(track)
    start = np.where(labelled & (hidden.size > 0), occluded.frame(track, hidden.low), NONE)
    after = clear.between(track, start, num_frames)
    return Span(start, np.where(after.size > 0, clear.frame(track, after.low), num_frames))


def _is_clear(ratio: np.ndarray, flags: np.ndarray) -> np.ndarray:
    return (ratio >= _CLEAR_RATIO) | np.isnan(ratio) & (flags & np.uint8(Slot.VISIBLE) > 0)


def _target_labels(catalog: Catalog, track: np.ndarray, frames: np.ndarray) -> dict[str, np.ndarray]:
    """Frames may lie past the video's end. Those without a row in `boxes` have a ratio of 0."""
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
