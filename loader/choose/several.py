"""The sampler of frames with all their objects."""

from dataclasses import dataclass

import numpy as np

from indexer import FramedexError
from indexer.schema import Slot
from loader.arguments import check_whole, whole_pair
from loader.choose.catalog import Catalog
from loader.choose.chances import sequence_chances
from loader.choose.sampler import Mixture, Sampler, still_frames
from loader.choose.visible import GAP_STEP, NEVER, Span, VisibleFrames, first_success
from loader.draws import Draws, hashed
from loader.record import NONE, Record

_SAMPLES_AT_ONCE = 1024  # Work is per object, and a crowded sequence has a thousand.
_ROUNDS = 1000


@dataclass(kw_only=True)
class SeveralObjects(Sampler):
    """Draws frames of one sequence, where every target shows an object that a reference shows.

    It adds `object_ids` (n, M), and `reference_valid` and `target_valid` (n, frames, M), to the batch. `Boxes` then
    gives every object's box. The objects are those that a reference shows, or a uniform choice of M of them, in slots
    that are drawn at random. Each frame's `track` is one that the frame shows too.

    Attributes:
        max_gap: The distance in frames that a draw starts from, for single-object and for multi-object data.
        use_gap: Start the targets' range three quarters of that later.
        max_objects: M, the number of slots for objects.
    """

    references: int = 1
    targets: int = 1
    max_gap: int | tuple[int, int] = (200, 100)
    use_gap: bool = False
    max_objects: int = 10

    def __post_init__(self) -> None:
        check_whole(1, references=self.references, targets=self.targets, max_objects=self.max_objects)
        self._gaps = whole_pair("max_gap", self.max_gap)

    def prepare(self, catalog: Catalog) -> None:
        self._catalog = catalog
        sequences = self._sequences = catalog.sequences
        self._still_frame = still_frames(catalog)
        crowded = sequences.dataset[sequences.track_stop - sequences.track_start > 1]
        single, multiple = self._gaps
        gap, stride = np.where(np.isin(sequences.dataset, crowded), multiple, single), _strides(catalog)
        self._gap, self._step = gap // stride, np.maximum(GAP_STEP // stride, 1)
        self._lead = 1 + self.use_gap * (3 * gap // 4 // stride)  # From the base to the first possible target.

        slots = catalog.drawable(Slot.VISIBLE)
        self._objects = VisibleFrames.of_tracks(catalog, slots)
        self._frames = VisibleFrames.of_sequences(catalog, slots)
        eligible = catalog.eligible_tracks(Slot.VISIBLE, slots, self._faults(catalog.tracks.sequence))
        usable = np.flatnonzero(np.bincount(catalog.tracks.sequence[eligible]))
        self._mixture = Mixture(catalog, usable, usable, sequences.chosen, sequence_chances(catalog, usable))

    def _faults(self, sequence_of_track: np.ndarray) -> dict[str, np.ndarray]:
        track = np.flatnonzero(self._still_frame[sequence_of_track] == NONE)
        sequence, too_few = sequence_of_track[track], 2 * (self.references + self.targets)
        shown, bases = self._frames.every(sequence), self._bases(sequence)
        # The earliest base whose references can show the object leaves the most room for a target.
        appears = self._frames.rank(sequence, self._objects.frame(track, self._objects.every(track).low))
        base = np.maximum.reduce([bases.low, appears, shown.low + (self.references > 1)])
        later = self._later(track, self._frames.frame(sequence, base) + self._lead[sequence])
        few, no_pair = np.zeros((2, len(sequence_of_track)), bool)
        few[track], no_pair[track] = shown.size <= too_few, (base >= bases.high) | (later.size == 0)
        leads = " or ".join(map(str, np.unique(self._lead[sequence])))
        return {
            f"not more than {too_few} frames with any object, which is 2 x (references + targets)": few,
            f"never visible in a reference and again {leads} or more frames after a base frame "
            f"outside the video's first {self.references - 1} and last {self.targets} frames": no_pair,
        }

    def __call__(self, draws: Draws) -> Record:
        starts = range(0, max(len(draws), 1), _SAMPLES_AT_ONCE)
        parts = [self._choose(draws[start : start + _SAMPLES_AT_ONCE]) for start in starts]
        sequence, frames, followed, objects, visible = map(np.concatenate, zip(*parts, strict=True))
        record = Record(self.references, np.broadcast_to(sequence[:, None], frames.shape), followed, frames)
        record.extras["objects"] = np.where(visible, objects[:, None], NONE)
        record.batch["object_ids"] = np.where(objects == NONE, NONE, self._catalog.tracks.id[objects])
        record.batch |= record.split("valid", visible)
        return record

    def _choose(self, draws: Draws) -> tuple[np.ndarray, ...]:
        sequence, frames = self._choose_frames(draws)
        shown = self._shown(sequence, frames)
        return sequence, frames, *_choose_objects(draws, *shown, self.references, self.max_objects)

    def _choose_frames(self, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        sequence = self._mixture.draw(draws)
        frames = np.zeros((len(draws), self.references + self.targets), np.int64)
        gap, left = self._gap[sequence], np.arange(len(draws))
        for turn in range(_ROUNDS):
            still_frame = self._still_frame[sequence[left]]
            is_still = still_frame != NONE
            frames[left[is_still]], left = still_frame[is_still, None], left[~is_still]
            if not len(left):
                return sequence, frames
            own, tried = draws[left].fork(f"round {turn}"), sequence[left]
            frames[left], gap[left], found = self._try(own, tried, gap[left])
            # A sequence is given up once the added gap exceeds its length, but never before the gap spans it.
            length, step = self._sequences.num_frames[tried], self._step[tried]
            given_up = gap[left] > length + np.maximum(self._gap[tried], step - 1)
            sequence[left[given_up]] = self._mixture.draw(own[given_up])
            gap[left] = np.where(given_up, self._gap[sequence[left]], gap[left] + step)
            left = left[given_up | ~found]
        raise FramedexError(
            f"{_ROUNDS} tries found no target that shares an object with its references, last in "
            f"{self._sequences.name[sequence[left[0]]]}. Objects there are seen too rarely: use fewer references, "
            "a smaller max_gap with use_gap, or other data."
        )

    def _try(self, draws: Draws, sequence: np.ndarray, gap: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the frames and the gap of one try, and whether a target was found for its references."""
        rank, gap = first_success(draws, sequence, self._bases(sequence), self._needed_gap, gap, self._step[sequence])
        base = self._frames.frame(sequence, rank)
        earlier = self._frames.between(sequence, base - gap, base)
        others = self._frames.pick(draws, "references", sequence, earlier, self.references - 1)
        references = np.column_stack([base, others])
        window = Span(base + self._lead[sequence], base + gap)
        targets, found = self._pick_targets(draws, sequence, references, window)
        return np.column_stack([references, targets]), gap, found

    def _pick_targets(
        self, draws: Draws, sequence: np.ndarray, references: np.ndarray, window: Span
    ) -> tuple[np.ndarray, np.ndarray]:
        row, track, _ = self._shown(sequence, references)
        of_any, of_each = self._frames.between(sequence, *window), self._objects.between(track, *window.take(row))
        targets = self._frames.pick(draws, "targets", sequence, of_any, self.targets)
        most = np.zeros(len(draws), np.int64)
        np.maximum.at(most, row, of_each.size)

        # Usually one object is in all of the window's visible frames. Only otherwise are the frames listed.
        partial = (most > 0) & (most < of_any.size)
        listed = np.flatnonzero(partial[row])
        entry, rank = of_each.take(listed).spread()
        keys = np.unique(row[listed[entry]] << 32 | self._objects.frame(track[listed[entry]], rank))
        rows = np.flatnonzero(partial)
        shared = Span(np.searchsorted(keys, rows << 32), np.searchsorted(keys, (rows + 1) << 32))
        targets[rows] = keys[shared.draw(draws[rows], "targets", self.targets)] & 0xFFFFFFFF
        return targets, most > 0

    def _needed_gap(self, sequence: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """Return the least gap at which some choice of references shares an object with a target."""
        base = self._frames.frame(sequence, rank)
        row, track = self._tracks(sequence).spread()
        seen = self._objects.between(track, base[row] if self.references == 1 else 0, base[row] + 1)
        later = self._later(track, (base + self._lead[sequence])[row])
        both = np.flatnonzero((seen.size > 0) & (later.size > 0))
        row, track = row[both], track[both]
        behind = base[row] - self._objects.frame(track, seen.high[both] - 1)
        ahead = self._objects.frame(track, later.low[both]) - base[row] + 1
        needed = np.full(len(base), NEVER)
        np.minimum.at(needed, row, np.maximum(behind, ahead))
        if self.references == 1:
            return needed
        is_first = rank == self._frames.every(sequence).low
        return np.maximum(needed, np.where(is_first, NEVER, base - self._frames.frame(sequence, rank - 1)))

    def _shown(self, sequence: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """List the objects in the samples' frames (n, K). Return each one's sample, its track, and where it shows."""
        row, track = self._tracks(sequence).spread()
        visible = self._objects.shows(track[:, None], frames[row])
        shown = visible.any(axis=1)
        return row[shown], track[shown], visible[shown]

    def _bases(self, sequence: np.ndarray) -> Span:
        stop = self._sequences.num_frames[sequence] - self.targets
        return self._frames.between(sequence, self.references - 1, stop)

    def _later(self, track: np.ndarray, start: np.ndarray) -> Span:
        return self._objects.between(track, start, NEVER)

    def _tracks(self, sequence: np.ndarray) -> Span:
        return Span(self._sequences.track_start[sequence], self._sequences.track_stop[sequence])


def _strides(catalog: Catalog) -> np.ndarray:
    """Return for each sequence the frames of the video from one stored frame to the next."""
    sequences = catalog.sequences
    strides = np.ones(len(sequences.dataset), np.int64)
    is_subsampled = np.array([facts.is_subsampled for facts in catalog.facts])[sequences.dataset]
    videos = np.flatnonzero(is_subsampled & (sequences.num_frames > 1))
    first, steps = sequences.first_row[videos], sequences.num_frames[videos] - 1
    video, row = Span(first, first + steps).spread()
    if len(row):
        step = np.subtract(*(catalog.frames.table.take("number", rows).to_numpy() for rows in (row + 1, row)))
        # The median, so that a few frames left out or put in change nothing.
        strides[videos] = np.maximum(step[np.lexsort((step, video))][np.cumsum(steps) - steps // 2 - 1], 1)
    return strides


def _choose_objects(
    draws: Draws, row: np.ndarray, track: np.ndarray, visible: np.ndarray, references: int, max_objects: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each frame's track (n, K), the objects (n, M) and where those are visible (n, K, M).

    The input lists objects: each one's sample `row` (rising), its `track`, and the frames where it is `visible`.
    """
    in_references = visible[:, :references].any(axis=1)
    row, track, visible = row[in_references], track[in_references], visible[in_references]
    starts, frames = np.searchsorted(row, np.arange(len(draws))), visible.shape[1]
    by_lot = np.lexsort((hashed(draws.bits("kept")[row], track), row))
    track, visible, place = track[by_lot], visible[by_lot], np.arange(len(row)) - starts[row]
    kept = place < max_objects

    lots = hashed(draws.bits("followed", frames)[row], track[:, None])
    followed = np.stack([np.lexsort((lots[:, k], ~kept, ~visible[:, k], row))[starts] for k in range(frames)], axis=1)
    slots = draws.bits("slots", max_objects).argsort(axis=1)[row[kept], place[kept]]
    objects = np.full((len(draws), max_objects), NONE)
    object_visible = np.zeros((len(draws), frames, max_objects), bool)
    objects[row[kept], slots], object_visible[row[kept], :, slots] = track[kept], visible[kept]
    return track[followed], objects, object_visible
