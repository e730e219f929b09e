"""Which frames each sample shows: what a sampler returns and a view reads."""

from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np
import polars as pl
import pyarrow as pa

from loader.catalog import Catalog, Sequences
from loader.draws import Draws

NONE = -1


@dataclass(frozen=True)
class Plan:
    """n samples of K frames each, the `references` first and the targets after them.

    `sequence`, `track` and `frame` are (n, K), in the catalog's numbering. `track` is NONE where a frame is not
    about one object, and `frame` is NONE for padding. `extras` are further arrays (n, ...) for the view.
    """

    references: int
    sequence: np.ndarray
    track: np.ndarray
    frame: np.ndarray
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def along(cls, catalog: Catalog, track: np.ndarray, references: np.ndarray, targets: np.ndarray) -> Self:
        """Samples that follow one track each, through frames (n, R) and (n, T)."""
        frame = np.concatenate([references, targets], axis=1)
        track = np.broadcast_to(track[:, None], frame.shape)
        return cls(references.shape[1], catalog.tracks.sequence[track], track, frame)

    @classmethod
    def of_rows(cls, sequences: Sequences, rows: np.ndarray) -> Self:
        """Samples of the frames at `rows` (n, K), all of them targets and about no one object."""
        sequence = sequences.owning(rows)
        return cls(0, sequence, np.full(rows.shape, NONE), rows - sequences.first_row[sequence])

    def __getitem__(self, samples: slice) -> Self:
        extras = {name: values[samples] for name, values in self.extras.items()}
        return type(self)(self.references, self.sequence[samples], self.track[samples], self.frame[samples], extras)

    def frame_rows(self, sequences: Sequences) -> np.ndarray:
        """(n, K) int64, and NONE for padding."""
        return np.where(self.frame == NONE, NONE, sequences.first_row[self.sequence] + self.frame)

    def describe(self, catalog: Catalog, samples: np.ndarray) -> pl.DataFrame:
        """One row per frame, with names in place of the catalog's numbers."""
        row, place = np.nonzero(self.frame != NONE)
        sequence, track, frame = self.sequence[row, place], self.track[row, place], self.frame[row, place]
        frame_row = self.frame_rows(catalog.sequences)[row, place]
        is_target = place >= self.references
        columns = {
            "sample": samples[row],
            "role": pa.array(["reference", "target"]).take(is_target.astype(np.int8)),
            "slot": place - self.references * is_target,
            "dataset": pa.array(catalog.datasets).take(catalog.sequences.dataset[sequence]),
            "sequence": catalog.sequences.name.take(sequence),
            "track": pa.array(catalog.tracks.id).take(pa.array(track, mask=track == NONE)),
            "frame": frame.astype(np.int32),
            "number": catalog.frames.table.take("number", frame_row),
            "path": catalog.frames.table.take("path", frame_row),
        }
        return pl.DataFrame(pa.table(columns))


class Sampler(Protocol):
    """Made once from a catalog, where it fails if nothing can be drawn. It never reads a file.

    One that dictates its batches has `batch_bounds`: the first sample number of each, and then `length`.
    """

    @property
    def length(self) -> int | None:
        """The samples in one pass, or None if the sampler only ever draws at random."""

    def plan(self, draws: Draws) -> Plan: ...
