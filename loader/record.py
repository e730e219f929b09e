"""The one record of arrays that travels through the stages: choose, place, read, paint and device."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import DTypeLike

from _framedex import Frames
from indexer.media import fetching
from loader.batches import Batch, Memory, stack
from loader.choose.catalog import Catalog
from loader.draws import Draws
from loader.place.windows import Windows

NONE = -1  # It stands for no track or no frame.


@dataclass(eq=False, repr=False)
class Record:
    """Holds n samples of K frames each, the references first. Each stage reads it and adds to it.

    A sampler fills in the first six attributes. The loader adds the others, and then calls the recipe's parts.

    Attributes:
        references: How many of the K frames are references. The others are targets.
        sequence: Each frame's sequence, (n, K), as a position in `catalog.sequences`.
        track: The object that each frame is about, (n, K), as a position in `catalog.tracks`, or -1.
        frame: Each frame's position in its sequence, (n, K), or -1 for padding.
        extras: Further arrays (n, ...) that later stages need. Users do not get them.
        batch: What users get so far, as arrays (n, ...) and lists of n.
        catalog: The chosen data.
        draws: The samples' numbers, and their only source of chance.
        boxes: The track's box in each frame, float32 (n, K, 4), and NaN where it has no valid one.
        sizes: Each frame's height and width, (n, K, 2), and zeros for padding.
        upright: Whether frames are turned by their EXIF orientation when they are read.
    """

    references: int
    sequence: np.ndarray
    track: np.ndarray
    frame: np.ndarray
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    batch: Batch = field(default_factory=dict)
    catalog: Catalog = field(init=False)
    draws: Draws = field(init=False)
    boxes: np.ndarray = field(init=False)
    sizes: np.ndarray = field(init=False)
    upright: bool = field(init=False)
    memory: Memory = field(init=False)

    @classmethod
    def of_tracks(cls, catalog: Catalog, track: np.ndarray, references: np.ndarray, targets: np.ndarray) -> Self:
        """Return samples that each follow one `track` (n,) through the frames (n, R) and (n, T)."""
        frame = np.concatenate([references, targets], axis=1)
        track = np.broadcast_to(track[:, None], frame.shape)
        return cls(references.shape[1], catalog.tracks.sequence[track], track, frame)

    @classmethod
    def of_rows(cls, catalog: Catalog, rows: np.ndarray) -> Self:
        """Return samples of the frames at `rows` (n, K) of the `frames` table. All are targets, and have no track."""
        sequence = catalog.sequences.owning(rows)
        return cls(0, sequence, np.full(rows.shape, NONE), rows - catalog.sequences.first_row[sequence])

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, samples: slice) -> Self:
        part = copy.copy(self)
        vars(part).pop("frames", None)
        for name, values in vars(self).items():
            if isinstance(values, dict):
                setattr(part, name, {key: own[samples] for key, own in values.items()})
            elif isinstance(values, np.ndarray | Draws | Windows):
                setattr(part, name, values[samples])
        return part

    @property
    def roles(self) -> dict[str, slice]:
        """Maps "reference" and "target" to their slices of the K frames. A role without frames is left out."""
        roles = {"reference": slice(0, self.references), "target": slice(self.references, self.frame.shape[1])}
        return {role: own for role, own in roles.items() if own.stop > own.start}

    @cached_property
    def windows(self) -> Windows:
        """Which part of each frame goes where in the output. Each step of `place` replaces them."""
        raise TypeError("the recipe's place needs a step that makes windows first, such as WholeFrames()")

    @property
    def windows_by_role(self) -> dict[str, slice]:
        """Maps "reference" and "target" to their slices of the windows. A role without any is left out."""
        first_target, count = int(np.searchsorted(self.windows.shown, self.references)), len(self.windows.shown)
        roles = {"reference": slice(0, first_target), "target": slice(first_target, count)}
        return {role: own for role, own in roles.items() if own.stop > own.start}

    @cached_property
    def rows(self) -> np.ndarray:
        """Each frame's row in the `frames` table, (n, K), or -1 for padding."""
        return np.where(self.frame == NONE, NONE, self.catalog.sequences.first_row[self.sequence] + self.frame)

    @cached_property
    def files(self) -> np.ndarray:
        """Where each frame is stored, (n, K). Looking up many at once spares the painting threads."""
        return self.catalog.frames.files(self.rows)

    @cached_property
    def frames(self) -> Frames:
        """The open frames. They are read on first use, so only a paint step should ask."""
        files, read = self.files.ravel().tolist(), self.catalog.frames.reader(self.rows, self.upright)
        return Frames(self.rows, files, fetching.with_fetched(read, self.rows, files))

    @cached_property
    def files_ahead(self) -> np.ndarray:
        """For each sample, a dict from a row and a path to the `File` that is being read ahead. It may be empty."""
        return np.empty(0, object)

    def read(self, row: int, path: str) -> tuple[bytes, str]:
        """Return the bytes and the absolute path of a file that the dataset of a frame's `row` names, such as a mask.

        It is read ahead if the paint step has a method `files(record)` that yields its sample, row and path.
        """
        file = next((own.pop((row, path)) for own in self.files_ahead if (row, path) in own), None)
        return self.catalog.frames.file(row, path, file and (fetching.take(file) or file.take()))

    def by_role(self, reference: Any, target: Any) -> np.ndarray:
        """Return (K, ...) with the first value for each reference and the second for each target."""
        counts = self.references, self.frame.shape[1] - self.references
        return np.repeat(np.array([reference, target]), counts, axis=0)

    def split(self, name: str, values: np.ndarray) -> Batch:
        """Return each role's part of `values` (n, K, ...) under the key `<role>_<name>`."""
        return {f"{role}_{name}": values[:, own].copy() for role, own in self.roles.items()}

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """Return an array for a paint step to fill. Its memory is reused, and pinned if the device is a GPU."""
        return self.memory.array(shape, dtype)

    def stack(
        self, arrays: Sequence[np.ndarray], shape: Sequence[int] | None = None, dtype: DTypeLike | None = None
    ) -> Any:
        """Stack arrays in such memory, each padded with zeros to `shape`, or else to the largest."""
        return stack(arrays, self.memory, shape, dtype)

    def describe(self) -> pl.DataFrame:
        """Return one row per frame, with names in place of the catalog's numbers."""
        catalog, shown = self.catalog, self.frame != NONE
        sample, place = np.nonzero(shown)
        sequence, track, is_target = self.sequence[shown], self.track[shown], place >= self.references
        columns = {
            "sample": self.draws.samples[sample],
            "role": pa.array(["reference", "target"]).take(is_target.astype(np.int8)),
            "slot": place - self.references * is_target,
            "dataset": pa.array(catalog.datasets).take(catalog.sequences.dataset[sequence]),
            "sequence": catalog.sequences.name.take(sequence),
            "track": pa.array(catalog.tracks.id).take(pa.array(track, mask=track == NONE)),
            "frame": self.frame[shown].astype(np.int32),
            "number": catalog.frames.table.take("number", self.rows[shown]),
            "path": catalog.frames.table.take("path", self.rows[shown]),
        }
        return pl.DataFrame(pa.table(columns))
