"""The sampler of clips of annotated frames, for recipes that take every object of a frame."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from indexer.schema import Slot
from loader.arguments import check_flag, check_share, check_whole, pixel_range
from loader.choose.catalog import Catalog
from loader.choose.chances import frame_chances, sequence_chances
from loader.choose.frames import EligibleFrames, lacks_object
from loader.choose.masked import require_masks
from loader.choose.passes import shuffled_passes
from loader.choose.sampler import Sampler, still_frames
from loader.choose.slot_set import SlotSet
from loader.choose.visible import Span, object_counts
from loader.draws import Draws
from loader.record import NONE, Record


@dataclass(kw_only=True)
class AnnotatedClips(Sampler):
    """Draws `frames` annotated frames of one sequence in order, all as targets. A still is its one frame repeated.

    Frames that nobody annotated are stepped over. A clip never has a frame that is missing from the disk, or that
    `where` rules out by its own columns.

    Attributes:
        stride: The step from one frame to the next, counted in annotated frames, or a range to draw it from. It is
            lowered to the largest that fits the clip's start.
        p_reverse: The probability that a clip runs backwards in time.
        objects_in: Which frames of a clip must have an object: "any", its "first" or "every" one.
        most_objects: Leave out the clips in which a frame has more objects than this.
        masked: Leave out the clips in which an object has no mask, with a warning that counts such frames, and those
            in which `where` rejects an object that it keeps elsewhere.
        passes: Shuffled passes go over the "sequences", each with a uniform start, or over all "starts".
        repeats: How many passes make an epoch, unless the loader is given `samples`.
    """

    frames: int = 8
    stride: int | tuple[int, int] = 1
    p_reverse: float = 0
    objects_in: Literal["any", "first", "every"] = "any"
    most_objects: int | None = None
    masked: bool = False
    passes: Literal["sequences", "starts"] = "sequences"
    repeats: int = 1

    def __post_init__(self) -> None:
        check_whole(1, frames=self.frames, repeats=self.repeats)
        check_whole(1, most_objects=1 if self.most_objects is None else self.most_objects)
        check_share(p_reverse=self.p_reverse)
        check_flag(masked=self.masked)
        self._strides = pixel_range("stride", self.stride)
        if self.objects_in not in ("any", "first", "every"):
            raise ValueError(f'objects_in must be "any", "first" or "every", got {self.objects_in!r}')
        if self.passes not in ("sequences", "starts"):
            raise ValueError(f'passes must be "sequences" or "starts", got {self.passes!r}')

    def prepare(self, catalog: Catalog) -> None:
        self._catalog, sequences = catalog, catalog.sequences
        self._is_still = still_frames(catalog) != NONE
        present, eligible = catalog.drawable(Slot.PRESENT), EligibleFrames(catalog)
        counts = object_counts(catalog, present)
        annotated = eligible.require_annotated(counts > 0, needs_object=self.objects_in == "every")
        if self.most_objects is not None:
            eligible.require(counts <= self.most_objects, f"it has more than {self.most_objects} objects")
        if self.masked:
            require_masks(eligible, catalog, present)
        if self.masked and catalog.is_filtered:  # An empty mask would say that the object has gone.
            is_followed = present.count(catalog.tracks.slot_start, catalog.tracks.slot_stop) > 0
            followed = object_counts(catalog, catalog.flagged(Slot.PRESENT), worth=is_followed)
            eligible.require(followed == counts, "`where` rejects an object in it that it keeps in other frames")

        # From here on, frames are numbered by their rank among the annotated ones.
        self._annotated = SlotSet(annotated)
        self._ranks = Span(
            *map(self._annotated.rank, (sequences.first_row, sequences.first_row + sequences.num_frames))
        )
        usable, has_object = eligible.flags()[annotated], (counts > 0)[annotated]
        self._usable, self._has_object = SlotSet(usable), SlotSet(has_object)
        fits, forwards, backwards = self._possible_starts(usable, has_object)
        starts = forwards | backwards
        for passes, fault in (
            (fits, f"it starts no run of {self.frames} such frames at a stride of {self._strides[0]}"),
            (starts, lacks_object(catalog, "it" if self.objects_in == "first" else "its clip")),
        ):
            of_rows = annotated.copy()
            of_rows[annotated] = passes
            eligible.require(of_rows, fault)
        eligible.flags()
        # A saved state must notice frames that are newly labelled, or that `where` newly rules out.
        catalog.chosen_frames += np.packbits(np.concatenate([annotated, usable])).tobytes()

        self._forwards, self._backwards = SlotSet(forwards), SlotSet(backwards)
        counts = SlotSet(starts).count(*self._ranks)
        if self.passes == "starts":
            items, dataset = np.flatnonzero(starts), np.repeat(sequences.dataset, counts)
            chances = frame_chances(catalog, np.flatnonzero(annotated)[items])
        else:
            items, dataset = np.flatnonzero(counts), sequences.dataset[counts > 0]
            chances = sequence_chances(catalog, items)
        self._passes, self.length = shuffled_passes(items, dataset, catalog.weights, chances), len(items) * self.repeats

    def _possible_starts(self, usable: np.ndarray, has_object: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the frames that start a run at the least stride, and those whose run is a clip forwards and backwards.

        A start is a run's earliest frame in either direction, so `p_reverse` never changes which runs there are.
        """
        (low, high), step = self._ranks, self._strides[0]
        room, is_still = np.repeat(high - 1, high - low) - np.arange(len(usable)), np.repeat(self._is_still, high - low)
        fits, in_any, in_last = usable & (room >= (self.frames - 1) * step), has_object.copy(), has_object
        for place in range(1, self.frames):
            fits &= np.roll(usable, -place * step)
            in_any |= (in_last := np.roll(has_object, -place * step))
        fits = np.where(is_still, usable, fits)
        ends = (in_any, in_any) if self.objects_in == "any" else (has_object, in_last)
        forwards, backwards = (fits & np.where(is_still, has_object, each) for each in ends)
        return fits, forwards & (self.p_reverse < 1), backwards & (self.p_reverse > 0)

    def __call__(self, draws: Draws) -> Record:
        item = self._passes.draw(draws)
        sequence = np.searchsorted(self._ranks.high, item, side="right") if self.passes == "starts" else item
        own, moves = self._ranks.take(sequence), ~self._is_still[sequence]
        within = Span(item, item + 1) if self.passes == "starts" else own
        # As if a start and a direction were drawn until they made a clip.
        ahead = (1 - self.p_reverse) * self._forwards.count(*within)
        back = self.p_reverse * self._backwards.count(*within)
        is_reversed = draws.uniform("reverse") < back / (ahead + back)
        latest = _pick(draws, "start", self._backwards, within) + (self.frames - 1) * self._strides[0] * moves
        first = np.where(is_reversed, latest, _pick(draws, "start", self._forwards, within))
        step = np.where(is_reversed, -1, 1) * moves
        step *= self._fitting_stride(draws, first, step, own)
        return Record.of_rows(self._catalog, self._annotated.select(self._run(first, step)))

    def _fitting_stride(self, draws: Draws, start: np.ndarray, direction: np.ndarray, own: Span) -> np.ndarray:
        least, most = self._strides
        room = np.where(direction > 0, own.high - 1 - start, start - own.low) // max(self.frames - 1, 1)
        stride = np.minimum(least + draws.below("stride", most - least + 1), np.maximum(room, least))
        left = np.flatnonzero(stride > least)
        while len(left):  # It ends, since every start is sound at the least stride.
            ranks = self._run(start[left], direction[left] * stride[left])
            is_sound = self._usable.holds(ranks).all(axis=1) & self._has_object.holds(ranks).any(axis=1)
            left = left[~is_sound]
            stride[left] -= 1
            left = left[stride[left] > least]
        return stride

    def _run(self, start: np.ndarray, step: np.ndarray) -> np.ndarray:
        return start[:, None] + step[:, None] * np.arange(self.frames)


def _pick(draws: Draws, purpose: str, members: SlotSet, within: Span) -> np.ndarray:
    """Return a uniform member within each range. One without any gives some number, for the caller to discard."""
    return members.select(Span(*map(members.rank, within)).draw(draws, purpose, 1)[:, 0])
