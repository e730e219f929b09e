"""The samplers of two frames of one track."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from indexer import FramedexError
from indexer.schema import Slot
from loader.arguments import as_names, check_whole
from loader.choose.catalog import Catalog
from loader.choose.chances import TracksInSequences
from loader.choose.passes import MixedPasses, Passes, shuffled_passes
from loader.choose.sampler import Mixture, Sampler
from loader.choose.visible import Span, VisibleFrames
from loader.draws import Draws
from loader.record import Record

_LOST_LABELS = ("bad_line", "missing_file", "damaged_file")


@dataclass
class AnyPair(Sampler):
    """Draws two present boxes of one track, at any distance, as Siam R-CNN does. Sequences come in shuffled passes."""

    def prepare(self, catalog: Catalog) -> None:
        self._catalog, tracks = catalog, catalog.tracks
        self._present = catalog.drawable(Slot.PRESENT, weightless=True)
        self._first_rank = self._present.rank(tracks.slot_start)
        self._counts = self._present.rank(tracks.slot_stop) - self._first_rank
        self._two_frames = np.array([facts.has_short_tracks for facts in catalog.facts])[
            catalog.sequences.dataset[tracks.sequence]
        ]
        too_short = {"only one frame, where this dataset's pairs need two": self._two_frames & (self._counts < 2)}
        eligible = catalog.eligible_tracks(Slot.PRESENT, self._present, too_short)

        # Boxes are counted over the eligible tracks alone, so that a draw among them cannot miss.
        usable = np.zeros_like(self._counts)
        usable[eligible] = self._counts[eligible]
        self._boxes_before = np.concatenate([[0], np.cumsum(usable)])
        self._weighted = TracksInSequences.of(catalog, eligible, usable[eligible])
        chances = self._weighted.of_sequences if self._weighted else None
        self._passes = _sequence_passes(catalog, np.unique(tracks.sequence[eligible]), chances)
        self.length = len(self._passes)

    def __call__(self, draws: Draws) -> Record:
        track, reference = self._reference(draws, self._passes.draw(draws))
        tracks, two_frames = self._catalog.tracks, self._two_frames[track]
        target = draws.below("target", self._counts[track] - two_frames)
        target += two_frames & (target >= reference)
        slots = self._present.select(self._first_rank[track, None] + np.stack([reference, target], axis=1))
        frames = tracks.frame(track[:, None], slots)
        return Record.of_tracks(self._catalog, track, frames[:, :1], frames[:, 1:])

    def _reference(self, draws: Draws, sequence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Draw one of each sequence's boxes. Return its track, and its rank among that track's."""
        if self._weighted:
            track = self._weighted.draw(draws, sequence)
            return track, draws.below("reference", self._counts[track])
        sequences = self._catalog.sequences
        low, high = (self._boxes_before[bound[sequence]] for bound in (sequences.track_start, sequences.track_stop))
        box = low + draws.below("reference", high - low)
        track = np.searchsorted(self._boxes_before, box, side="right") - 1
        return track, box - self._boxes_before[track]


def _sequence_passes(catalog: Catalog, sequences: np.ndarray, chances: np.ndarray | None) -> Passes | MixedPasses:
    dataset = catalog.sequences.dataset[sequences]
    if catalog.weights is not None:
        return shuffled_passes(sequences, dataset, catalog.weights, chances)
    factors = np.array([facts.repeats_others for facts in catalog.facts])
    repeats = np.ones_like(factors)
    for factor in np.unique(factors):
        repeats[(factors == 1) | (factors > factor)] *= factor
    times = repeats[dataset] // repeats.min()
    return Passes(sequences.repeat(times), chances=None if chances is None else chances.repeat(times))


@dataclass
class NearPair(Sampler):
    """Draws a present box of a uniform track, and another within `max_gap` frames either way, or else the same again.

    Each dataset fills its share of the epoch with shuffled passes over its sequences, so stills are drawn by image.
    Without weights from the user, the shares are equal.
    """

    max_gap: int = 100

    def __post_init__(self) -> None:
        check_whole(1, max_gap=self.max_gap)

    def prepare(self, catalog: Catalog) -> None:
        self._catalog, slots = catalog, catalog.drawable(Slot.PRESENT, weightless=True)
        self._present, self._tracks = (
            VisibleFrames.of_tracks(catalog, slots),
            catalog.eligible_tracks(Slot.PRESENT, slots, {}),
        )
        self._owners = catalog.tracks.sequence[self._tracks]
        sequences, weights = np.unique(self._owners), catalog.weights
        weights = np.ones(len(catalog.datasets)) if weights is None else weights
        self._weighted = TracksInSequences.of(catalog, self._tracks, np.ones(len(self._tracks)))
        chances = self._weighted.of_sequences if self._weighted else None
        self._passes = shuffled_passes(sequences, catalog.sequences.dataset[sequences], weights, chances)
        self._at_random = Mixture(catalog, sequences, sequences, None, chances)

    def __call__(self, draws: Draws, *, in_turn: bool = True) -> Record:
        """Without `in_turn`, the datasets and sequences are drawn at random, as a second try needs."""
        present, sequence = self._present, (self._passes if in_turn else self._at_random).draw(draws)
        if self._weighted:
            track = self._weighted.draw(draws, sequence)
        else:
            own = Span(*np.searchsorted(self._owners, [sequence, sequence + 1]))
            track = self._tracks[own.draw(draws, "track", 1)[:, 0]]
        reference = present.every(track).draw(draws, "reference", 1)[:, 0]
        frame = present.frame(track, reference)
        low, high = present.between(track, frame - self.max_gap, frame + self.max_gap + 1)
        target = low + draws.below("target", high - low - 1)
        target += (target >= reference) & (high - low > 1)
        return Record.of_tracks(self._catalog, track, frame[:, None], present.frame(track, target)[:, None])


@dataclass
class EvaluationPairs(Sampler):
    """Pairs each object's first frame with its later ones, short of the sequence's last, once and in order.

    The reference is the first box as annotated. The filter and missing files only take targets away. `objects` picks
    some, as `<sequence>__<object>`. The pairs are cut into `num_shards` parts, of which the last takes the remainder.
    """

    objects: Sequence[str] | None = None
    shard: int = 0
    num_shards: int = 1

    def __post_init__(self) -> None:
        check_whole(1, num_shards=self.num_shards)
        if self.shard not in range(self.num_shards):
            raise ValueError(f"shard must be from 0 to {self.num_shards - 1}, got {self.shard!r}")

    def prepare(self, catalog: Catalog) -> None:
        shard, num_shards = self.shard, self.num_shards
        self._catalog, tracks = catalog, catalog.tracks
        annotated, self._present = catalog.flagged(Slot.PRESENT), catalog.drawable(Slot.PRESENT)
        self._reference = annotated.select(annotated.rank(tracks.slot_start)).clip(
            tracks.slot_start, tracks.slot_stop - 1
        )
        self._first_rank = self._present.rank(self._reference + 1)
        last_frame = catalog.sequences.num_frames[tracks.sequence] - 1
        before_last = self._present.rank(tracks.slot(np.arange(len(last_frame)), last_frame))
        targets = np.maximum(before_last - self._first_rank, 0)
        no_target = {"no box between its first and the sequence's last frame": targets == 0}
        self._tracks = catalog.eligible_tracks(Slot.PRESENT, self._present, no_target)
        if self.objects is not None:
            self._tracks = _named_tracks(catalog, as_names(self.objects))
        self._require_references(self._tracks[targets[self._tracks] > 0])
        self._pairs_before = np.concatenate([[0], np.cumsum(targets[self._tracks])])
        total = int(self._pairs_before[-1])
        self._first_pair = shard * (total // num_shards)
        self.length = total - self._first_pair if shard == num_shards - 1 else total // num_shards

    def _require_references(self, track: np.ndarray) -> None:
        catalog, sequence = self._catalog, self._catalog.tracks.sequence[track]
        frame = catalog.tracks.frame(track, self._reference[track])
        rows, late = catalog.sequences.first_row[sequence] + frame, sequence[frame > 0]
        faults = catalog.table("problems").filter(pl.col("kind").is_in(_LOST_LABELS), severity="error")
        starting_late = catalog.table("sequences").select("dataset", "sequence").collect()[late].lazy()
        for fault in faults.join(starting_late, ["dataset", "sequence"], "semi").head(1).collect().rows(named=True):
            raise FramedexError(
                f"{fault['path']}: {fault['message']}. The reference of {fault['sequence']} may have been among the "
                "lost labels. Mend that and build again, or leave that sequence out with exclude=."
            )
        if len(lost := np.flatnonzero(~catalog.frames.table.take("exists", rows).to_numpy(zero_copy_only=False))):
            name = catalog.sequences.name[sequence[lost[0]]]
            raise FramedexError(
                f"{catalog.frames.path(int(rows[lost[0]]))}: this frame is missing or damaged, and it is the reference "
                f"of {name}. Restore it and build again, or leave that sequence out with exclude=."
            )

    def __call__(self, draws: Draws) -> Record:
        pair = self._first_pair + draws.samples
        entry = np.searchsorted(self._pairs_before, pair, side="right") - 1
        track = self._tracks[entry]
        target = self._present.select(self._first_rank[track] + pair - self._pairs_before[entry])
        frames = self._catalog.tracks.frame(track[:, None], np.stack([self._reference[track], target], axis=1))
        return Record.of_tracks(self._catalog, track, frames[:, :1], frames[:, 1:])


def _named_tracks(catalog: Catalog, objects: Sequence[str]) -> np.ndarray:
    tracks, names = catalog.tracks, catalog.sequences.name.to_pylist()
    by_name: dict[str, list[int]] = {}
    for track in np.flatnonzero(catalog.sequences.chosen[tracks.sequence]).tolist():
        by_name.setdefault(f"{names[tracks.sequence[track]]}__{tracks.id[track]}", []).append(track)
    if unknown := [name for name in objects if name not in by_name]:
        raise FramedexError(
            f"{len(unknown)} objects are not in the chosen datasets and splits, such as {unknown[0]!r}. "
            f"Name them as <sequence>__<object>, like {next(iter(by_name))!r}."
        )
    return np.array([track for name in objects for track in by_name[name]], np.int64)
