"""A user's own function chooses the frames, and everything around it is as in the other samplers."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from indexer.schema import Slot
from loader.catalog import Catalog
from loader.draws import Draws
from loader.plan import Plan
from loader.samplers.mixture import Mixture

Choose = Callable[[np.ndarray, np.random.Generator], ArrayLike]


class OwnChoice:
    """A dataset by weight, one of its eligible tracks, and then what `choose` takes of its visible frames."""

    length = None

    def __init__(self, catalog: Catalog, choose: Choose, references: int, targets: int, min_visible: int) -> None:
        self._catalog, self._choose, self._references, self._count = catalog, choose, references, references + targets
        sequences, tracks = catalog.sequences, catalog.tracks
        self._visible = catalog.drawable(Slot.VISIBLE)
        too_few = self._visible.count(tracks.slot_start, tracks.slot_stop) < min_visible
        faults = {f"fewer than {min_visible} visible frames (min_visible)": too_few}
        eligible = catalog.eligible_tracks(Slot.VISIBLE, self._visible, faults)
        self._tracks = Mixture(
            catalog, eligible, tracks.sequence[eligible], sequences.track_stop - sequences.track_start
        )

    def plan(self, draws: Draws) -> Plan:
        track, frames = self._tracks.draw(draws), np.empty((len(draws), self._count), np.int64)
        for row, key in enumerate(draws.bits("own choice").tolist()):
            frames[row] = self._frames(track[row], np.random.default_rng(key))
        return Plan.along(self._catalog, track, *np.split(frames, [self._references], axis=1))

    def _frames(self, track: np.ndarray, random: np.random.Generator) -> np.ndarray:
        tracks = self._catalog.tracks
        slots = np.arange(tracks.slot_start[track], tracks.slot_stop[track])
        offered = tracks.frame(track, slots[self._visible.holds(slots)])
        chosen = np.asarray(self._choose(offered.copy(), random))
        if chosen.shape != (self._count,) or not (chosen[:, None] == offered).any(axis=1).all():
            sequence = self._catalog.sequences.name[tracks.sequence[track]]
            raise ValueError(
                f"choose must return {self._count} of the frames that it is given (references + targets), "
                f"but for track {tracks.id[track]} of {sequence} it returned {chosen.tolist()}"
            )
        return chosen
