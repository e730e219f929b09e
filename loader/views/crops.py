"""What the pytracking family sees: a crop around the target in each frame, with its labels."""

import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Literal, NamedTuple

import numpy as np

from _framedex import Cropper, Frame, Windows
from indexer import FramedexError, UnreadableFile
from indexer.media.mask_store import MaskStore
from loader.batching import Values
from loader.catalog import Catalog
from loader.plan import NONE, Plan
from loader.views.group import Group, Size
from loader.views.whole_frames import padded_sizes

Outside = Literal["zeros", "edge", "inside"]

_PASSED_ON = ("reference_", "target_", "is_positive")

_cropper = lru_cache(Cropper)  # Not kept in the view, which has to pickle.


class Framing(NamedTuple):
    """A window with the aspect of `size` and `factor` squared times the jittered box's area.

    Each side of the box is multiplied by exp(normal * `scale`). Its centre then moves by up to half of `shift`
    (x, y) times the square root of the new area. With `outside="inside"`, a window that exceeds the picture on
    both axes shrinks until one fits, by at most `max_shrink` times, and is then moved inside.
    """

    size: Size
    factor: float
    shift: tuple[float, float]
    scale: float
    outside: Outside
    max_shrink: float


class Augmentation(NamedTuple):
    """`p_flip` and `p_grey` hold for a whole sample and the rest for each crop. `rotation` is in degrees."""

    p_flip: float = 0.0
    p_crop_flip: float = 0.0
    p_grey: float = 0.0
    rotation: float = 0.0
    brightness: float = 0.0


@dataclass(frozen=True)
class Crops:
    """`framings` are the references' and the targets'. Without them, frames come whole and unchanged.

    The sampler's extras that are named after a role pass into the batch. `<role>_valid` marks the frames that
    have a box; with `objects` and `object_visible`, boxes get an axis of objects.
    """

    framings: tuple[Framing, Framing] | None
    augmentation: Augmentation
    masks: bool
    exact: bool
    pad_to: Size | None

    def __call__(self, group: Group) -> Values:
        return self.with_windows(group)[0]

    def pixels(self, plan: Plan) -> int | None:
        """How many each sample has, if that is the same for all."""
        if self.framings is None:
            return None
        reference, target = (math.prod(framing.size) for framing in self.framings)
        return reference * plan.references + target * (plan.frame.shape[1] - plan.references)

    def with_windows(self, group: Group) -> tuple[Values, Windows]:
        order, extras, frames, boxes = group.order, group.order.plan.extras, group.open_frames(), _followed_boxes(group)
        if self.framings:
            cropper, sizes = _cropper(*self.framings, self.augmentation), [framing.size for framing in self.framings]
            windows = Windows.cropped(frames, cropper, boxes, order.plan.references, order.keys)
            further = {"padding": group.layers(sizes, np.bool_)}
            windows.paint_padding(further["padding"])
        else:
            windows = Windows.whole(frames)
            sizes, further = padded_sizes(group, windows.sizes(), self.pad_to), {"sizes": group.split(windows.sizes())}
        if self.masks:
            further["masks"] = group.layers(sizes, np.uint8)
            windows.paint_masks(further["masks"], partial(_mask, group, boxes))

        result: Values = {key: values.copy() for key, values in extras.items() if key.startswith(_PASSED_ON)}
        images = group.images(windows, sizes, self.exact)
        result |= group.named(images=images, boxes=group.split(windows.moved(boxes)), **further)
        if "objects" in extras:
            result |= _every_object(group, windows)
        return result | {"dataset": order.datasets, "category": order.categories}, windows


def check_masks(catalog: Catalog) -> None:
    if without := [name for name in catalog.datasets if not catalog.shared(_mask_store).has_masks(name)]:
        raise FramedexError(
            f"This recipe needs masks, and there are none in {', '.join(without)}. "
            "Choose other datasets, or make the recipe with masks=False."
        )


def _mask_store(catalog: Catalog) -> MaskStore:
    return MaskStore(catalog.index, catalog.datasets, catalog.frames)


def _mask(group: Group, boxes: np.ndarray, sample: int, place: int, frame: Frame) -> np.ndarray | None:
    """The followed track's pixels, (height, width) uint8 of 0 and 1, if it has a box there."""
    if np.isnan(boxes[sample, place, 0]):
        return None
    catalog, plan, row = group.catalog, group.order.plan, int(group.order.frame_rows[sample, place])
    track = plan.track[sample, place]
    slot, track_id = int(catalog.tracks.slot(track, plan.frame[sample, place])), int(catalog.tracks.id[track])
    mask = catalog.shared(_mask_store).mask(row, slot, track_id, (frame.width, frame.height))
    if mask is None:
        raise UnreadableFile(catalog.frames.path(row), "missing_file", f"object {track_id} has no mask here; add one")
    return mask


def _followed_boxes(group: Group) -> np.ndarray:
    """(samples, places, 4), and NaN where the sampler says that a target has no box."""
    boxes, valid = group.order.boxes, group.order.plan.extras.get("target_valid")
    if valid is not None:
        boxes = boxes.copy()
        boxes[:, group.roles["target"]][~valid] = np.nan
    return boxes


def _every_object(group: Group, windows: Windows) -> Values:
    extras, boxes = group.order.plan.extras, group.order.object_boxes
    objects, visible = extras["objects"], extras["object_visible"]
    return {
        "object_ids": np.where(objects == NONE, NONE, group.catalog.tracks.id[objects]),
        **group.named(boxes=group.split(windows.moved(boxes)), valid=group.split(visible)),
    }
