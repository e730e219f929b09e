"""Another sampler's frames in order of time."""

from dataclasses import dataclass

import numpy as np

from loader.choose.catalog import Catalog
from loader.choose.sampler import Sampler
from loader.draws import Draws
from loader.record import Record


@dataclass
class InOrder(Sampler):
    """Sorts the frames that a `sampler` draws from one track, so that the earliest become the references."""

    sampler: Sampler

    def prepare(self, catalog: Catalog) -> None:
        self._sampler = catalog.prepared(self.sampler)
        self.length, self.batch_bounds = self._sampler.length, self._sampler.batch_bounds
        example = self._sampler(Draws.of(0, 0, np.arange(1)))
        if attached := example.extras | example.batch:
            raise ValueError(
                f"InOrder cannot sort the frames of {type(self.sampler).__name__}, which would part them from their "
                f"{', '.join(attached)}. Give it a sampler such as NearFrames, OwnFrames or AnyPair."
            )

    def __call__(self, draws: Draws) -> Record:
        record = self._sampler(draws)
        order = np.argsort(record.frame, axis=1, kind="stable")
        sequence, track, frame = (
            np.take_along_axis(own, order, 1) for own in (record.sequence, record.track, record.frame)
        )
        return Record(record.references, sequence, track, frame)
