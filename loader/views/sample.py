"""One planned sample, as a view sees it."""

from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np

from indexer import UnreadableFile
from indexer.media.mask_store import MaskStore
from indexer.media.pictures import Picture
from loader.catalog import Catalog
from loader.memory import Scratch
from loader.plan import Plan

Box = tuple[float, float, float, float]


class Sample:
    """Its frames have places 0 to K - 1, the references first.

    `random` is seeded by the sample's own key. Views use plain floats, which for a handful of numbers are far
    quicker than arrays and so hold the GIL for less time.
    """

    def __init__(self, catalog: Catalog, plan: Plan, row: int, key: int, scratch: Scratch) -> None:
        self.catalog, self.scratch, self.random = catalog, scratch, Random(key)
        self.sequences: list[int] = plan.sequence[row].tolist()
        self.tracks: list[int] = plan.track[row].tolist()
        self.frames: list[int] = plan.frame[row].tolist()
        self.extras = {name: values[row] for name, values in plan.extras.items()}
        self.roles = {"reference": range(plan.references), "target": range(plan.references, len(self.frames))}
        self._pictures: dict[int, Picture] = {}

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def frame_row(self, place: int) -> int:
        return int(self.catalog.sequences.first_row[self.sequences[place]]) + self.frames[place]

    def picture(self, place: int) -> Picture:
        """Places that show the same frame get the same object."""
        row = self.frame_row(place)
        if row not in self._pictures:
            self._pictures[row] = self.catalog.frames.picture(row)
        return self._pictures[row]

    def box(self, place: int, track: int | None = None) -> Box:
        """The box of the place's track, or of another in that frame, as annotated."""
        x1, y1, x2, y2 = self.catalog.slots.values(self._slot(place, track), "box")[0]
        return x1, y1, x2, y2

    def mask(self, place: int) -> np.ndarray:
        """The track's pixels in that frame: (height, width) uint8 of 0 and 1."""
        picture, track_id = self.picture(place), int(self.catalog.tracks.id[self.tracks[place]])
        size = picture.width, picture.height
        mask = self.catalog.shared(mask_store).mask(self.frame_row(place), self._slot(place), track_id, size)
        if mask is None:
            raise UnreadableFile(picture.path, "missing_file", f"object {track_id} has no mask here; add one")
        return mask

    def _slot(self, place: int, track: int | None = None) -> int:
        tracks, track = self.catalog.tracks, self.tracks[place] if track is None else track
        return int(tracks.slot_start[track]) + self.frames[place] - int(tracks.first_frame[track])

    def dataset_name(self, place: int) -> str:
        return self.catalog.datasets[self.catalog.sequences.dataset[self.sequences[place]]]

    def sequence_name(self, place: int) -> str:
        return self.catalog.sequences.name[self.sequences[place]].as_py()

    def category(self, place: int) -> str | None:
        return self.catalog.tracks.category[self.tracks[place]].as_py()


# Values are a Canvas, an array, a number or a string. Keys that start with _ are for the recipe's steps alone.
View = Callable[[Sample], dict[str, Any]]


def mask_store(catalog: Catalog) -> MaskStore:
    return MaskStore(catalog.index, catalog.datasets, catalog.frames)


def as_boxes(boxes: list[Box]) -> np.ndarray:
    return np.array(boxes, np.float32).reshape(-1, 4)
