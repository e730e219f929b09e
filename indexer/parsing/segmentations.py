"""One object's masks through a video, from a JSON list with a COCO `segmentation` or null for each frame."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from indexer.files import Files
from indexer.media.rle import Rle, extents, from_segmentation


class ObjectMasks(NamedTuple):
    """The n masks that have pixels. `rows` (n, 6) has each one's frame position, pixel count and box."""

    rows: np.ndarray
    masks: list[Rle]
    damaged: list[int]  # the positions of those that could not be read


def read_segmentations(
    files: Files, path: str, label: str, segmentations: Mapping[int, Any], size: tuple[int, int]
) -> ObjectMasks:
    """Read segmentations by frame position, all of one width and height. `label` names the object in a problem."""
    faults: dict[int, str] = {}
    try:
        masks = {at: from_segmentation(each, *size, check_string=False) for at, each in segmentations.items()}
        rows = _rows(masks)
    except ValueError:  # Going one by one is slower, and finds those at fault.
        masks = {}
        for position, segmentation in segmentations.items():
            try:
                masks[position] = from_segmentation(segmentation, *size)
            except ValueError as error:
                faults[position] = str(error)
        rows = _rows(masks)
    if faults:
        cause = f"{len(faults):,} masks of {label} are left out, from frame {min(faults)} on: {faults[min(faults)]}"
        files.report("bad_mask", f"{cause}; correct the file or fetch it again", path)
    rows = rows[rows[:, 1] > 0]
    return ObjectMasks(rows, [masks[position] for position in rows[:, 0].tolist()], list(faults))


def _rows(masks: dict[int, Rle]) -> np.ndarray:
    if not masks:
        return np.empty((0, 6), np.int64)
    boxes, pixels = extents(list(masks.values()))
    return np.column_stack([list(masks), pixels, boxes])
