"""KeepTrack's stored search areas, as square crops."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from loader.samplers.candidates import STATES
from loader.views.affine import Affine
from loader.views.painter import Painter
from loader.views.sample import Sample, as_boxes
from loader.views.windows import Window


@dataclass(frozen=True)
class SearchAreas:
    """`size` is the crop's side in pixels."""

    size: int
    exact: bool = False

    def __call__(self, sample: Sample) -> dict[str, Any]:
        is_pair = sample.frames[0] != sample.frames[1]
        boxes = [sample.box(0), sample.box(1)]
        result: dict[str, Any] = {
            **sample.extras,
            "state": STATES[sample.extras["state"]],
            "supervision": "partial_sup" if is_pair else "self_sup",
            "dataset": sample.dataset_name(0),
            "sequence": sample.sequence_name(0),
            "frames": np.array(sample.frames, np.int64),
            "frame_boxes": as_boxes(boxes),
        }
        first = self._window(sample, 0)
        windows = first, self._window(sample, 1) if is_pair else first
        painter = Painter(windows, sample.scratch, exact=self.exact)
        for role, window, box in zip(sample.roles, windows, boxes, strict=True):
            result[f"{role}_images"] = painter.images([window], (self.size, self.size))
            result[f"{role}_boxes"] = as_boxes([window.to_output.box(box)])
        return result

    def _window(self, sample: Sample, place: int) -> Window:
        to_output = Affine.onto_square(sample.extras["search_areas"][place].tolist(), self.size)
        return Window(sample.picture(place), to_output, self.size, self.size, zeros_outside=True)
