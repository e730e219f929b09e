"""Targets that do not show the object, for a head that tells whether it is there."""

from dataclasses import dataclass

import numpy as np

from indexer import FramedexError
from indexer.schema import Slot
from loader.arguments import check_share
from loader.choose.catalog import LOOSEN, Catalog
from loader.choose.sampler import Sampler
from loader.choose.tracks import NearFrames
from loader.choose.visible import VisibleFrames
from loader.draws import Draws
from loader.record import Record

_TRIES = 8


@dataclass
class WithAbsences(Sampler):
    """Replaces the targets of a share `p_absent` of the samples with frames that do not show the object.

    They are frames of its track that are annotated as not visible. For a track without any, they show an object of
    another sequence. The batch gains `is_positive` (n, T), and the extra `is_hidden` (n, K) marks the first kind.
    """

    frames: NearFrames
    p_absent: float

    def __post_init__(self) -> None:
        check_share(p_absent=self.p_absent)

    def prepare(self, catalog: Catalog) -> None:
        self._catalog, self._frames = catalog, catalog.prepared(self.frames)
        self._hidden = VisibleFrames.of_tracks(catalog, catalog.hidden())
        self._boxed = VisibleFrames.of_tracks(catalog, catalog.drawable(Slot.VALID))
        eligible = self._frames.eligible
        first, last = catalog.tracks.sequence[eligible[[0, -1]]]
        if first == last and (lacking := (self._hidden.every(eligible).size == 0).sum()):
            raise FramedexError(
                f"p_absent needs frames without the object, but {catalog.sequences.name[first]} is the only usable "
                f"sequence, and {lacking} of its {len(eligible)} tracks are never marked as not visible. {LOOSEN}"
            )

    def __call__(self, draws: Draws) -> Record:
        record = self._frames(draws)
        track, frame, first = record.track.copy(), record.frame.copy(), record.references
        own, targets = record.track[:, 0], frame.shape[1] - first
        is_absent = draws.uniform("absent") < self.p_absent
        hides = self._hidden.every(own).size > 0
        owner = np.where(hides, own, self._elsewhere(draws, own))
        for rows, source in ((is_absent & hides, self._hidden), (is_absent & ~hides, self._boxed)):
            track[rows, first:] = owner[rows, None]
            frame[rows, first:] = source.pick(draws[rows], "absence", owner[rows], source.every(owner[rows]), targets)
        extras = {"is_hidden": (is_absent & hides)[:, None] & record.by_role(False, True)}
        batch = {"is_positive": np.repeat(~is_absent[:, None], targets, axis=1)}
        return Record(first, self._catalog.tracks.sequence[track], track, frame, extras, batch)

    def _elsewhere(self, draws: Draws, track: np.ndarray) -> np.ndarray:
        """Return a track of another sequence for each. If all draws miss, the first or the last track is one."""
        tries = [self._frames.mixture.draw(draws.fork(f"elsewhere {number}")) for number in range(_TRIES)]
        others = np.stack(np.broadcast_arrays(*tries, *self._frames.eligible[[0, -1]]))
        sequence = self._catalog.tracks.sequence
        return others[(sequence[others] != sequence[track]).argmax(axis=0), np.arange(len(track))]
