"""Every object in a sample's frames, in slots: their boxes, classes and masks."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import polars as pl

from indexer import FramedexError
from indexer.schema import Slot
from loader.arguments import check_flag, check_whole
from loader.batches import Batch
from loader.choose.catalog import Catalog
from loader.choose.slot_set import SlotSet
from loader.choose.visible import Span
from loader.draws import hashed
from loader.paint.masks import Masks
from loader.place.windows import corners_of, intersection
from loader.record import NONE, Record

Classes = str | Sequence[str | None]


class Slots(NamedTuple):
    """The objects of n samples of K frames, in N slots each.

    Attributes:
        tracks: Each slot's position in `catalog.tracks`, (n, N), or -1 for an empty slot.
        boxes: The boxes as annotated, float32 (n, K, N, 4), and NaN where an object is not present.
        left_out: How many of each sample's objects have no slot, (n,).
    """

    tracks: np.ndarray
    boxes: np.ndarray
    left_out: np.ndarray


@dataclass(kw_only=True)
class Objects:
    """Paints the objects that are present in a sample's frames and pass `where`. A slot is one object in all frames.

    The frames must be targets of one sequence, with one window each. It adds `target_boxes` (n, T, N, 4),
    `target_valid` (n, T, N), `object_ids` and `object_classes` (n, N), and `objects_left_out` (n,). An object is not
    valid where a window shows none of its box, which is then zeros. The device step `mark_empty_slots` goes with it.

    Attributes:
        max_objects: N, the number of slots. A uniform choice of the objects fills them, and the others are counted in
            `objects_left_out`. By default all objects are kept, and N is the most that a sample of the batch has.
        masks: Add `target_masks`, uint8 (n, T, N, H, W). They have the size of any images painted before. In a turned
            window, a clipped box is then that of its mask.
        classes: The categories in the order of their numbers. By default they are all of the index's, sorted. A name
            that no object has holds a place, and may be repeated.
        from_first: Only the objects of the first frame get slots.
        clip: Cut the boxes to what their windows show.
        crowds: Give slots to crowds too, and add `target_is_crowd` (n, T, N). A crowd has a box, but is not valid. An
            object that is marked to be ignored counts as one. Its class is -1 if `classes` lacks its category.
    """

    max_objects: int | None = None
    masks: bool = False
    classes: Classes | None = None
    from_first: bool = False
    clip: bool = True
    crowds: bool = False

    def __post_init__(self) -> None:
        check_whole(1, max_objects=1 if self.max_objects is None else self.max_objects)
        check_flag(masks=self.masks, from_first=self.from_first, clip=self.clip, crowds=self.crowds)
        if isinstance(self.classes, Mapping | Set):
            raise TypeError(f"classes must be a list, in the order of their numbers, got {self.classes!r}")

    def prepare(self, catalog: Catalog) -> None:
        tracks = catalog.tracks
        self._present = self._slotted = catalog.drawable(Slot.PRESENT)
        if self.crowds:
            self._slotted = self._present | catalog.drawable(Slot.VALID | Slot.CROWD) | _ignored(catalog)
        self._classes = _class_numbers(
            catalog, self.classes, self._present.count(tracks.slot_start, tracks.slot_stop) > 0
        )
        if self.masks:
            self._masks = Masks(catalog)

    def slots(self, record: Record) -> Slots:
        """Return the samples' objects. It needs no file, so a place step may ask too."""
        catalog, frames, sequence = record.catalog, record.frame, record.sequence[:, 0]
        tracks, sequences = catalog.tracks, catalog.sequences
        row, track = Span(sequences.track_start[sequence], sequences.track_stop[sequence]).spread()
        start, stop = tracks.slot(track, frames.min(axis=1)[row]), tracks.slot(track, frames.max(axis=1)[row] + 1)
        row, track = row[stop > start], track[stop > start]  # Most tracks of a long video lie elsewhere in it.
        own = track[:, None], frames[row]
        is_present = tracks.reaches(*own) & self._slotted.holds(tracks.slot(*own))
        counts = np.bincount(row[is_present.any(axis=1)], minlength=len(record))

        kept = np.flatnonzero(is_present[:, 0] if self.from_first else is_present.any(axis=1))
        if self.max_objects is not None:
            kept = kept[np.lexsort((hashed(record.draws.bits("objects")[row[kept]], track[kept]), row[kept]))]
            kept = np.sort(kept[_places(row[kept]) < self.max_objects])
        row, track, is_present, slot = row[kept], track[kept], is_present[kept], _places(row[kept])
        slotted = np.full((len(record), self.max_objects or slot.max(initial=0) + 1), NONE)
        boxes = np.full((*frames.shape, slotted.shape[1], 4), np.nan, np.float32)
        slotted[row, slot] = track
        boxes[row, :, slot] = catalog.boxes(np.where(is_present, track[:, None], NONE), frames[row])
        return Slots(slotted, boxes, counts - np.bincount(row, minlength=len(record)))

    def files(self, record: Record) -> Iterator[tuple[int, int, str]]:
        if self.masks:
            yield from self._masks.files(record, record.frame != NONE)

    def __call__(self, record: Record) -> Batch:
        windows, (tracks, boxes, left_out) = record.windows, self.slots(record)
        region = intersection(corners_of(record.sizes), np.asarray(windows.clip))
        inside = intersection(boxes, region[:, :, None])
        shown = intersection(windows.move(inside), corners_of(windows.sizes)[:, :, None]).astype(np.float32)
        is_shown = _has_area(inside) & _has_area(shown)
        labels = {
            "target_boxes": np.where(is_shown[..., None], shown if self.clip else windows.move(boxes), 0).astype("f4"),
            "target_valid": is_shown,
            "object_ids": _of_tracks(record.catalog.tracks.id, tracks),
            "object_classes": _of_tracks(self._classes, tracks),
            "objects_left_out": left_out,
        }
        if self.crowds:
            is_crowd, (sample, place, slot) = is_shown.copy(), np.nonzero(is_shown)
            slots = record.catalog.tracks.slot(tracks[sample, slot], record.frame[sample, place])
            is_crowd[is_shown] = ~self._present.holds(slots)
            labels |= {"target_valid": is_shown & ~is_crowd, "target_is_crowd": is_crowd}
        if self.masks:
            labels["target_masks"] = self._painted(record, np.where(is_shown, tracks[:, None], NONE), labels)
        return labels

    def _painted(self, record: Record, tracks: np.ndarray, labels: Batch) -> np.ndarray:
        """Return the masks of `tracks` (n, T, N), and fit the clipped boxes of turned windows to them.

        The box around a turned box is too large, and may show where its object does not.
        """
        boxes, is_valid, images = labels["target_boxes"], labels["target_valid"], record.batch.get("target_images")
        size = record.windows.sizes.max(axis=(0, 1), initial=1).tolist() if images is None else images.shape[-2:]
        masks = record.empty((*tracks.shape, *size), np.uint8)
        self._masks.paint(record, tracks, [masks.reshape(len(record), -1, *size)], may_lack=~is_valid)
        is_turned = record.windows.maps[..., (0, 1), (1, 0)].any(axis=-1, keepdims=True)
        for at in map(tuple, np.argwhere(is_valid & is_turned & self.clip).tolist()):
            x, y, width, height = cv2.boundingRect(masks[at])
            boxes[at], is_valid[at] = (x, y, x + width, y + height), width > 0
        return masks


def mark_empty_slots(batch: Batch) -> Batch:
    """A device step that sets `object_ids` and `object_classes` to -1 for the slots that have a box in no frame.

    Until then they hold 0, as does the padding that joining samples adds.
    """
    is_empty = ~(batch["target_valid"] | batch.get("target_is_crowd", False)).any(dim=1)
    return {key: batch[key].masked_fill(is_empty, NONE) for key in ("object_ids", "object_classes")}


def _ignored(catalog: Catalog) -> SlotSet:
    """Return the slots of the tracks that have boxes but are never present, as are distractors and ignored regions."""
    start, stop = catalog.tracks.slot_start, catalog.tracks.slot_stop
    is_ignored = catalog.flagged(Slot.PRESENT).count(start, stop) == 0
    return SlotSet(catalog.drawable(Slot.VALID).flags(len(catalog.slots)) & is_ignored.repeat(stop - start))


def _has_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])


def _of_tracks(values: np.ndarray, tracks: np.ndarray) -> np.ndarray:
    """Return the value of each slot's track, and 0 for an empty slot. The data may have no track at all."""
    result = np.zeros(tracks.shape, np.int64)
    result[tracks != NONE] = values[tracks[tracks != NONE]]
    return result


def _places(row: np.ndarray) -> np.ndarray:
    """Return each entry's position among those of its row. `row` rises."""
    return np.arange(len(row)) - np.searchsorted(row, row)


def _class_numbers(catalog: Catalog, classes: Classes | None, is_used: np.ndarray) -> np.ndarray:
    """Return each track's class, and note their names in the catalog. No category is a class too, the last."""
    known = catalog.index.tracks.select(pl.col("category").unique().sort(nulls_last=True)).collect().to_series()
    given = known if classes is None else [classes] if isinstance(classes, str) else classes
    catalog.classes = names = [None if name is None else str(name) for name in given]
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name in known]:
        raise ValueError(f"classes must name each class once, but repeats {repeated[0]!r}")
    categories = pl.Series(catalog.tracks.category, dtype=pl.String)
    by_name = {name: number for number, name in enumerate(names)}
    numbers = categories.replace_strict(by_name, default=NONE, return_dtype=pl.Int64).to_numpy()
    if len(unknown := categories.filter(is_used & (numbers == NONE))):
        raise FramedexError(
            f"{len(unknown)} objects have a category that classes does not name, such as {unknown[0]!r}. Add those, "
            'or leave the objects out with where=pl.col("category").is_in(classes).'
        )
    catalog.further_settings["labels"] = hashlib.sha256(numbers[is_used].tobytes()).hexdigest()[:32]
    return numbers
