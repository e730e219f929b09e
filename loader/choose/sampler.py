"""What a sampler is, and what those that draw tracks share."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from loader.choose.catalog import Catalog
from loader.choose.chances import track_chances
from loader.choose.lottery import Lottery
from loader.draws import Draws
from loader.record import NONE, Record


class Sampler(ABC):
    """Chooses each sample's frames. A subclass holds its options, and never reads a file or keeps a position.

    Attributes:
        length: The samples in one pass, or None if the sampler only ever draws at random.
        batch_bounds: For a sampler that dictates its batches: the first sample number of each, and then `length`.
    """

    length: int | None = None
    batch_bounds: np.ndarray | None = None

    @abstractmethod
    def prepare(self, catalog: Catalog) -> None:
        """Work out what may be drawn, and raise if nothing can. Each loader calls this once, on a copy of its own."""

    @abstractmethod
    def __call__(self, draws: Draws) -> Record:
        """Return the frames of the samples that `draws` stands for. Each sample may depend only on its own draws."""


class Mixture:
    """Draws a dataset by weight, and then one of its `items`, which are tracks or sequences, by its chance."""

    def __init__(
        self,
        catalog: Catalog,
        items: np.ndarray,
        sequence: np.ndarray,
        worth: np.ndarray | None,
        chances: np.ndarray | None = None,
    ) -> None:
        """`items` rise, and each lies in its `sequence`. Their `chances` come from `chances.py`, or are equal.

        Without weights from the user, a dataset weighs the `worth` of its chosen sequences; None makes all equal.
        """
        sequences, datasets = catalog.sequences, len(catalog.datasets)
        weights = catalog.weights
        if weights is None:
            weights = np.ones(datasets) if worth is None else np.bincount(sequences.dataset, worth * sequences.chosen)
        self._items, self._lottery = items, Lottery(chances)
        self._starts = np.searchsorted(sequences.dataset[sequence], np.arange(datasets + 1))
        self._thresholds = np.cumsum(weights)[:-1] / weights.sum()

    @classmethod
    def of_tracks(cls, catalog: Catalog, tracks: np.ndarray, worth: np.ndarray | None) -> Self:
        return cls(catalog, tracks, catalog.tracks.sequence[tracks], worth, track_chances(catalog, tracks))

    def draw(self, draws: Draws) -> np.ndarray:
        dataset = np.searchsorted(self._thresholds, draws.uniform("dataset"), side="right")
        start = self._starts[dataset]
        return self._items[self._lottery.among(start, self._starts[dataset + 1] - start, draws.uniform("item"))]


def still_frames(catalog: Catalog) -> np.ndarray:
    """Return for each sequence the frame that stands for it as a still, or NONE for a video.

    A snippet is its annotated frame. A test video has one box too, but must not be trained on.
    """
    sequences, tracks = catalog.sequences, catalog.tracks
    frames = np.where(sequences.is_video, NONE, 0)
    in_snippet = np.array([facts.is_snippet for facts in catalog.facts])[sequences.dataset[tracks.sequence]]
    frames[tracks.sequence[in_snippet]] = tracks.first_frame[in_snippet]
    return frames
