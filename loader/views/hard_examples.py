"""Siam R-CNN's hard examples, as stored features or as crops."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from _framedex import Affine, Frames, Window, Windows
from loader.batching import Canvas, Values
from loader.samplers.hard_examples import MinedItems, NegativeRule
from loader.views.group import Group, View
from loader.views.sample import Sample


@dataclass(frozen=True)
class WithHardExamples:
    """Adds hard examples for the first reference, padded with zeros to `negatives` and `positives`."""

    view: View
    negatives: int
    positives: int
    rule: NegativeRule
    crop_size: int

    def __call__(self, group: Group) -> Values:
        return self.view(group) | group.each(self._examples)

    def _examples(self, sample: Sample) -> dict[str, Any]:
        result, items = dict[str, Any](), sample.catalog.shared(MinedItems)
        track, frame, mined = sample.tracks[0], sample.frames[0], items.mined
        negatives = items.negatives(track, frame, self.negatives, self.rule, sample.random.getrandbits(63))
        positives = items.positives(track, self.positives, sample.random.getrandbits(63))
        for kind, found, count in (("negative", negatives, self.negatives), ("positive", positives, self.positives)):
            result[f"hard_{kind}_items"] = np.concatenate([found, np.full(count - len(found), -1)])
            result[f"hard_{kind}_valid"] = np.arange(count) < len(found)
            if mined.features is None:
                result[f"hard_{kind}_images"] = self._crops(sample, items, found, count)
            else:
                result[f"hard_{kind}_features"] = _gathered(mined.features, found, count)
        for name, values in (("gt_boxes", mined.boxes), ("jitter_boxes", mined.jitter_boxes), ("ious", mined.ious)):
            if values is not None:
                result[f"hard_positive_{name}"] = _gathered(values, positives, self.positives)
        return result

    def _crops(self, sample: Sample, items: MinedItems, found: np.ndarray, count: int) -> Canvas:
        """Each box stretched to a square, as pooling would. Frames are read one by one, since there are many."""
        store, size = sample.catalog.frames, self.crop_size
        rows = items.frame_rows(found).astype(np.int64).reshape(-1, 1, 1)
        jobs = zip(rows, store.tiled_entries(rows), items.mined.boxes[found].tolist(), strict=True)

        def paint(out: np.ndarray) -> None:
            out[len(found) :] = 0
            for (row, entry, box), crop in zip(jobs, out, strict=False):
                (frame,) = Frames(row, entry, store.picture)[0]
                window = Window(frame, Affine.onto_square(box, size), size, size)
                Windows([[window]]).paint([crop[None, None]], exact=False)

        return Canvas((count, size, size, 3), paint, is_image=True)


def _gathered(values: np.ndarray, found: np.ndarray, count: int) -> Canvas:
    def paint(out: np.ndarray) -> None:
        np.take(values, found, axis=0, out=out[: len(found)], mode="clip")  # The default mode would copy twice.
        out[len(found) :].view(np.uint8).fill(0)

    return Canvas((count, *values.shape[1:]), paint, values.dtype)
