"""What a reader returns: sequences, with their frames and tracks."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from indexer import limits
from indexer.errors import UnreadableFile

if TYPE_CHECKING:
    from indexer.media.rle import Rle

# One value per box, or one for them all. NaN and None mean that the dataset does not say.
PerBox = ArrayLike | None


class BadSequence(UnreadableFile, ValueError):
    """Frames and tracks that do not make a sequence. No single file is at fault."""

    def __init__(self, cause: str) -> None:
        super().__init__("", "bad_sequence", f"the sequence is left out: {cause}; check its files")
        self.args = (cause,)

    def __str__(self) -> str:
        return self.args[0]


@dataclass
class Track:
    """One object's n boxes, (n, 4) as x1, y1, x2, y2 in pixels.

    `frames` holds each box's 0-based position in the sequence, rising, and defaults to 0 to n - 1.
    `absent` marks boxes that are not `present` however normal they look, and `obscured` those that are
    present but fail the dataset's rule for `visible`. `masks` has one entry per box, if the annotations hold any.
    `columns` are the user's own, as {name: one flag, number, text or None per box}.
    """

    boxes: np.ndarray
    frames: np.ndarray | None = None
    id: int = 0
    category: str | None = None
    absent: PerBox = None
    obscured: PerBox = None
    visible_ratio: PerBox = None
    occluded: PerBox = None
    out_of_view: PerBox = None
    truncated: PerBox = None
    is_crowd: PerBox = None
    masks: "list[Rle | None] | None" = None
    columns: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def positions(self) -> np.ndarray:
        return np.arange(len(self.boxes)) if self.frames is None else np.asarray(self.frames, np.int64)


PER_BOX = ("absent", "obscured", "visible_ratio", "occluded", "out_of_view", "truncated", "is_crowd")


@dataclass
class Frames:
    """A sequence's N frames in order. `paths` are relative to the dataset's root.

    `size` is (width, height), once or per frame, with 0 or None where unknown. `numbers` are the dataset's
    own frame numbers. `zip_spans` has no effect, as the build finds where in a zip the frames lie.
    `annotated` marks the frames that somebody labelled, even if they hold no object. By default those are the
    frames with a box or a mask file. A frame with a valid box always counts.
    """

    paths: list[str]
    exists: ArrayLike = True
    numbers: ArrayLike | None = None
    size: ArrayLike | None = None
    mask_paths: list[str | None] | None = None
    zip_spans: np.ndarray | None = None
    annotated: ArrayLike | None = None

    def __len__(self) -> int:
        return len(self.paths)


@dataclass
class Sequence:
    """A video or a still image.

    `split` is train, val, test or None, and `lists` are the dataset's own lists that name it. `rows` adds to
    further tables, as {table: {column: values}} without `dataset` and `sequence`.
    """

    name: str
    frames: Frames
    tracks: list[Track] = field(default_factory=list)
    category: str | None = None
    split: str | None = None
    lists: tuple[str, ...] = ()
    is_video: bool = True
    description: str | None = None
    label: int | None = None
    rows: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.tracks = sorted((track for track in self.tracks if len(track.boxes)), key=lambda track: track.id)
        _check_length(len(self.frames))
        if len({track.id for track in self.tracks}) < len(self.tracks):
            raise BadSequence("two of its tracks have the same id")
        tracked = sum(self._checked_span(track) for track in self.tracks)
        if max(len(self.frames), tracked) > limits.FRAMES_ON_TRUST:
            on_disk = int(np.broadcast_to(self.frames.exists, len(self.frames)).sum())
            check_extent(len(self.frames), tracked, on_disk + sum(len(track.boxes) for track in self.tracks))

    def _checked_span(self, track: Track) -> int:
        positions = track.positions
        if np.shape(track.boxes) != (len(positions), 4):
            raise BadSequence(f"track {track.id} has boxes of {np.shape(track.boxes)}, not ({len(positions)}, 4)")
        if misfits := [name for name, values in track.columns.items() if len(values) != len(positions)]:
            raise BadSequence(f"the column {misfits[0]!r} of track {track.id} does not have one value for each box")
        if positions[0] < 0 or positions[-1] >= len(self.frames):
            raise BadSequence(f"track {track.id} reaches outside the {len(self.frames)} frames")
        if len(positions) > 1 and (np.diff(positions) <= 0).any():
            raise BadSequence(f"track {track.id} repeats a frame or is out of order")
        return int(positions[-1] - positions[0]) + 1


def check_extent(frames: int, tracked: int, known: int) -> None:
    """Refuse a sequence that is too large, in itself or for the `known` boxes and images on disk that it has.

    `tracked` is the sum of its tracks' spans, in frames.
    """
    _check_length(frames)
    if tracked > limits.TRACKED_FRAMES_PER_SEQUENCE:
        raise BadSequence(f"its tracks span {tracked:,} frames, past {limits.TRACKED_FRAMES_PER_SEQUENCE:,}")
    if max(frames, tracked) > (most := limits.most_frames(known)):
        extent = f"it runs to frame {frames:,}" if frames > most else f"its tracks span {tracked:,} frames"
        raise BadSequence(f"{extent}, past the {most:,} that its {known:,} boxes and images allow")


def _check_length(frames: int) -> None:
    if not 0 < frames <= limits.FRAMES_PER_SEQUENCE:
        raise BadSequence(f"it has {frames:,} frames, not 1 to {limits.FRAMES_PER_SEQUENCE:,}")


def corners(xywh: np.ndarray) -> np.ndarray:
    """Convert boxes (n, 4) from x, y, w, h to x1, y1, x2, y2."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.concatenate([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]], axis=1)
