"""Whole videos, frame by frame and with one object's boxes, for testing a tracker."""

from collections.abc import Iterator
from contextlib import closing
from functools import cached_property

import numpy as np

from indexer import FramedexError, Index
from indexer.building.freshness import require_current_labels
from indexer.schema import Slot
from loader.arguments import Names
from loader.choose.catalog import Catalog
from loader.choose.selection import Choice, Exclude, Split, select
from loader.running.threads import ahead, each_before_exit

_READERS = 4


class TrackedSequence:
    """All N frames of a video, with the boxes of one object. Get them from `loader.sequences`.

    Iterating yields the frames in order, as uint8 (H, W, 3) in RGB, and reads ahead on threads. `sequence[i]` reads
    one. A missing or damaged frame raises `indexer.UnreadableFile` when its turn comes.

    Attributes:
        name: The sequence's name, followed by `_<track>` if it has several tracks.
        dataset, sequence, track: The keys of the track in the tables.
        category: The object's category, or None.
        index: The index that it is from.
    """

    def __init__(self, catalog: Catalog, track: int) -> None:
        videos, video = catalog.sequences, catalog.tracks.sequence[track]
        self._catalog, self._track, self.index = catalog, track, catalog.index
        self._rows = range(videos.first_row[video], videos.first_row[video] + videos.num_frames[video])
        self.dataset: str = catalog.datasets[videos.dataset[video]]
        self.sequence: str = videos.name[video].as_py()
        self.track = int(catalog.tracks.id[track])
        self.category: str | None = catalog.tracks.category[track].as_py()
        is_alone = videos.track_stop[video] - videos.track_start[video] == 1
        self.name = self.sequence if is_alone else f"{self.sequence}_{self.track}"

    @cached_property
    def boxes(self) -> np.ndarray:
        """The object's boxes, float32 (N, 4) as x1, y1, x2, y2 in pixels, and NaN where it has no valid one."""
        boxes = self._catalog.boxes(np.array(self._track), np.arange(len(self)))
        boxes[~self._flagged(Slot.VALID)] = np.nan
        return boxes

    @cached_property
    def visible(self) -> np.ndarray:
        """Whether the object is visible in each frame, bool (N,). It is false wherever the box is unknown."""
        return self._flagged(Slot.VISIBLE)

    @property
    def paths(self) -> list[str]:
        """The absolute path of each frame's original, which for a video file's frame is `<video>#<number>`.

        A frame in a zip or a video, or only in a pack, has no file there.
        """
        return [self._catalog.frames.path(row) for row in self._rows]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, frame: int) -> np.ndarray:
        if not -len(self) <= frame < len(self):
            raise IndexError(f"{self.name} has no frame {frame}: it has frames 0 to {len(self) - 1}")
        return self._catalog.frames.pixels(self._rows[frame])

    def __iter__(self) -> Iterator[np.ndarray]:
        readers = 1 if self._catalog.frames.is_decoded_from_video(self._rows[0]) else _READERS
        with closing(each_before_exit(ahead(self.__getitem__, range(len(self)), readers, waits=True))) as reads:
            yield from (future.result() for _, future in reads)

    def __repr__(self) -> str:
        return f"<TrackedSequence {self.name} of {self.dataset}: {len(self)} frames>"

    def _flagged(self, flag: Slot) -> np.ndarray:
        tracks, track, flagged = self._catalog.tracks, self._track, np.zeros(len(self), bool)
        slots = np.arange(tracks.slot_start[track], tracks.slot_stop[track])
        flagged[tracks.frame(np.array(track), slots)] = self._catalog.slots.take("flags", slots).to_numpy() & flag
        return flagged


def sequences(
    index: Index, *, datasets: Names | None = None, split: Split = None, exclude: Exclude = None
) -> list[TrackedSequence]:
    """Return one `TrackedSequence` for each track of the chosen data, in the tables' order. It reads no image.

    The arguments are those of `Loader`, and `split` defaults to val, or else test, or else all, in each dataset.
    A dataset whose annotations have changed since its build is refused, unless the index is a snapshot.
    """
    if not isinstance(index, Index):
        raise TypeError(f"expected an index, as from indexer.open(path), got {index!r}")
    catalog = Catalog(index, select(index, Choice(datasets, split, exclude), training=False))
    require_current_labels(index, catalog.datasets)
    chosen = np.flatnonzero(catalog.sequences.chosen[catalog.tracks.sequence])
    found = [TrackedSequence(catalog, track) for track in chosen.tolist()]
    if empty := sorted(set(catalog.datasets) - {each.dataset for each in found}):
        raise FramedexError(
            f"The chosen sequences of {', '.join(empty)} have no track. Choose other datasets, or another split."
        )
    return found
