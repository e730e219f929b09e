"""From an annotation's `segmentation` to its mask."""

import math
from typing import Any

from pycocotools import mask as coco

from indexer import limits
from indexer.media.rle import Rle, from_segmentation


def mask_of(segmentation: Any, width: int, height: int) -> Rle:
    """Return what `from_segmentation` does. Its checks cost more than rasterising, so plain polygons skip them."""
    if not (0 < width * height <= limits.PIXELS_PER_IMAGE and _are_plain_polygons(segmentation)):
        return from_segmentation(segmentation, width, height)
    pieces = coco.frPyObjects(segmentation, height, width)
    return Rle(width, height, (pieces[0] if len(pieces) == 1 else coco.merge(pieces))["counts"].decode())


def _are_plain_polygons(segmentation: Any) -> bool:
    """Return whether these are polygons of three or more points, whose outline is surely within the limit."""
    if type(segmentation) is not list or not segmentation:
        return False
    longest = 0.0
    for polygon in segmentation:
        if type(polygon) is not list or len(polygon) < 6 or len(polygon) % 2 or type(polygon[0]) is bool:
            return False
        try:  # An outline is at most twice the sum of its n coordinates' sizes, and that at most sqrt(n) norms.
            longest += 2 * math.sqrt(len(polygon)) * math.hypot(*polygon)
        except (OverflowError, TypeError):
            return False
    return longest <= limits.PIXELS_PER_OUTLINE  # NaN fails this too.
