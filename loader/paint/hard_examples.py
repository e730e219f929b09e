"""Hard examples from the mining, as stored features or as crops."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from indexer.store.mapped import MappedArray
from loader.arguments import check_whole
from loader.batches import Batch, Kind, channels_first
from loader.choose.catalog import Catalog
from loader.choose.negatives import MinedItems, NegativeRule, check_mined
from loader.paint.painting import open_frames, paint
from loader.place.windows import Windows
from loader.record import NONE, Record


@dataclass
class HardExamples:
    """Adds hard examples for the first reference, padded with zeros to `negatives` and `positives`.

    They are the mining's stored features if it has any, and otherwise boxes stretched to squares of `crop_size` pixels.
    """

    KINDS: ClassVar[dict[str, Kind]] = {"hard_negative_images": "images", "hard_positive_images": "images"}

    negatives: int
    positives: int
    rule: NegativeRule
    crop_size: int

    def __post_init__(self) -> None:
        check_whole(0, hard_negatives=self.negatives, hard_positives=self.positives)
        check_whole(1, hard_crop_size=self.crop_size)

    def prepare(self, catalog: Catalog) -> None:
        check_mined(self.rule, catalog, self.negatives, self.positives)
        self._items = catalog.shared(MinedItems)
        self._items.note_in_state("mined_features", self._items.mined.features, self._items.mined.jitter_boxes)

    def __call__(self, record: Record) -> Batch:
        items, mined, keys = self._items, self._items.mined, (record.draws.bits("hard examples", 2) >> 1).tolist()
        references = list(zip(record.track[:, 0].tolist(), record.frame[:, 0].tolist(), keys, strict=True))
        negatives = [
            items.negatives(track, frame, self.negatives, self.rule, key[0]) for track, frame, key in references
        ]
        positives = [items.positives(track, self.positives, key[1]) for track, _, key in references]
        result = {}
        for kind, found, count in (("negative", negatives, self.negatives), ("positive", positives, self.positives)):
            result[f"hard_{kind}_valid"] = valid = np.arange(count) < np.array(list(map(len, found)))[:, None]
            result[f"hard_{kind}_items"] = np.where(valid, record.stack(found, (count,), np.int64), NONE)
            if mined.features is None:
                result[f"hard_{kind}_images"] = self._crops(record, found, count)
            else:
                result[f"hard_{kind}_features"] = _gathered(record, mined.features, found, count)
        for name, values in (("gt_boxes", mined.boxes), ("jitter_boxes", mined.jitter_boxes), ("ious", mined.ious)):
            if values is not None:
                result[f"hard_positive_{name}"] = _gathered(record, values, positives, self.positives)
        return result

    def _crops(self, record: Record, found: list[np.ndarray], count: int) -> np.ndarray:
        """Frames are opened one by one, since a sample has too many to hold at once."""
        out = record.empty((len(found), count, self.crop_size, self.crop_size, 3), np.uint8)
        for own, crops in zip(found, out[:, :, None], strict=True):
            crops[len(own) :] = 0
            rows = self._items.frame_rows(own).astype(np.int64)[:, None]
            windows = Windows.showing(self._items.mined.boxes[own, None], self.crop_size)
            for one in (slice(at, at + 1) for at in range(len(own))):
                paint(open_frames(record.catalog, rows[one]), windows[one], crops[one], exact=False)
        return channels_first(out)


def _gathered(record: Record, values: MappedArray, found: list[np.ndarray], count: int) -> np.ndarray:
    out = record.empty((len(found), count, *values.shape[1:]), values.dtype)
    values.verify(np.concatenate(found))
    for own, rows in zip(found, out, strict=True):
        np.take(values.unverified, own, axis=0, out=rows[: len(own)], mode="clip")  # The default would copy twice.
        rows[len(own) :].view(np.uint8).fill(0)
    return out
