"""Which frames of a sequence are looked at, so that a trimmed copy and its original have some of them in common.

Every 17th frame is taken, and a run of 17 at the start, in the middle and at the end. The footage that two sequences
share begins with the start of one and ends with the end of one, and such a run holds one of the other's 17th frames,
however fast the scene moves. Since 17 is prime, that is also true of a copy that kept only every second or third frame.
"""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from indexer.errors import UnreadableFile
from indexer.matching.views import SIGNATURE_LENGTH, View
from indexer.media.frame_store import FrameStore

STRIDE = 17
_VIEWS_HELD = 256


class Sample(NamedTuple):
    """What is known of a sequence before it is compared.

    Attributes:
        rows: The `FrameStore` rows of its `timeline`. A *place* is a position in these.
        places: The sampled places (n,) that could be read and are not blank, in rising order.
        signatures: Their signatures, as float16 (n, SIGNATURE_LENGTH).
    """

    rows: np.ndarray
    places: np.ndarray
    signatures: np.ndarray


class Viewer:
    """Reads frames as views, and holds the latest. `faults` has the row and the message of each unreadable one."""

    def __init__(self, store: FrameStore) -> None:
        self._store, self._views, self.faults = store, OrderedDict[int, View | None](), dict[int, str]()

    def view(self, row: int) -> View | None:
        """Return None for a frame that is blank or cannot be read."""
        if row not in self._views:
            if len(self._views) == _VIEWS_HELD:
                self._views.popitem(last=False)
            self._views[row] = self._read(int(row))
        return self._views[row]

    def _read(self, row: int) -> View | None:
        try:
            return View.of(self._store.picture_of_any_size(row))
        except UnreadableFile as fault:
            self.faults[row] = str(fault)
            return None


def timeline(on_disk: np.ndarray) -> np.ndarray:
    """Return the rows to sample, given those on disk. Lost frames keep their places, unless most frames are lost."""
    is_dense = len(on_disk) and on_disk[-1] - on_disk[0] < 2 * len(on_disk)
    return np.arange(on_disk[0], on_disk[-1] + 1) if is_dense else on_disk


def _runs(length: int) -> list[range]:
    """Return the runs of places that are read in full. The middle one serves where the ends are titles or fades."""
    last = max(length - STRIDE, 0)
    return [range(start, min(start + STRIDE, length)) for start in sorted({0, last // 2, last})]


def take_samples(store: FrameStore, sequences: list[np.ndarray]) -> tuple[list[Sample], dict[int, str]]:
    """Sample the sequences with these rows. Also return the faults, as `Viewer` has them."""
    viewer, samples = Viewer(store), []
    for rows in sequences:
        places = sorted(set(range(0, len(rows), STRIDE)).union(*_runs(len(rows))))
        seen = {place: view.signature for place in places if (view := viewer.view(rows[place]))}
        signatures = np.array(list(seen.values()), np.float16).reshape(-1, SIGNATURE_LENGTH)
        samples.append(Sample(rows, np.array(list(seen), int), signatures))
    return samples, viewer.faults
