"""The masks of the objects in a sample's slots."""

from collections.abc import Iterator

import cv2
import numpy as np

from _framedex import Painter
from indexer import UnreadableFile
from loader.batches import Batch
from loader.choose.catalog import Catalog
from loader.choose.masked import mask_store
from loader.record import NONE, Record


class ObjectMasks:
    """Reads and paints masks for `Objects`."""

    def __init__(self, catalog: Catalog) -> None:
        self._store = catalog.shared(mask_store)

    def files(self, record: Record) -> Iterator[tuple[int, int, str]]:
        sample, place = np.nonzero(record.frame != NONE)
        rows = record.rows[sample, place]
        named = zip(sample.tolist(), rows.tolist(), self._store.files(rows), strict=True)
        yield from dict.fromkeys((sample, row, path) for sample, row, path in named if path)

    def added_to(self, labels: Batch, record: Record, tracks: np.ndarray, fit_boxes: bool) -> Batch:
        """Return the `labels` of the slots' `tracks` (n, N) with their `target_masks`.

        The box around a turned box is too large, and may show where its object does not. `fit_boxes` replaces it with
        that of the mask.
        """
        boxes, is_valid = labels["target_boxes"], labels["target_valid"]
        masks = self._painted(record, tracks, is_valid, labels.get("target_is_crowd", np.zeros_like(is_valid)))
        is_turned = record.windows.maps[..., (0, 1), (1, 0)].any(axis=-1, keepdims=True)
        for at in map(tuple, np.argwhere(is_valid & is_turned).tolist() if fit_boxes else ()):
            x, y, width, height = cv2.boundingRect(masks[at])
            boxes[at], is_valid[at] = (x, y, x + width, y + height), width > 0
        return labels | {"target_masks": masks}

    def _painted(self, record: Record, tracks: np.ndarray, is_valid: np.ndarray, is_crowd: np.ndarray) -> np.ndarray:
        """Each slot gets a copy of its frame's window, and the painter asks for their masks in order."""
        (samples, frames, slots), windows, images = is_valid.shape, record.windows, record.batch.get("target_images")
        size = windows.sizes.max(axis=(0, 1), initial=1).tolist() if images is None else images.shape[-2:]
        out = record.empty((samples, frames * slots, *size), np.uint8)
        is_shown, places = is_valid | is_crowd, np.ndindex(samples, frames)
        masks = (mask for at in places for mask in self._read(record, at, tracks, is_shown[at], is_crowd[at]))
        is_wanted = is_shown.reshape(samples, -1).tolist()
        painter = Painter(record.frames, windows.repeated(slots))
        painter.masks([out], lambda sample, window: next(masks) if is_wanted[sample][window] else None)
        return out.reshape(samples, frames, slots, *size)

    def _read(
        self, record: Record, at: tuple[int, ...], tracks: np.ndarray, is_shown: np.ndarray, is_crowd: np.ndarray
    ) -> Iterator[np.ndarray | None]:
        """Yield the masks of the objects that one frame shows, at its size. Only a crowd may have none."""
        catalog, track, row = record.catalog, tracks[at[0], is_shown], int(record.rows[at])
        slots, ids = catalog.tracks.slot(track, record.frame[at]).tolist(), catalog.tracks.id[track].tolist()
        height, width = record.sizes[at].tolist()
        masks = self._store.masks(row, slots, ids, (width, height), record.read) if ids else ()
        for name, mask, may_lack in zip(ids, masks, is_crowd[is_shown].tolist(), strict=True):
            if mask is None and not may_lack:
                reason = f"object {name} has no mask here; add one"
                raise UnreadableFile(catalog.frames.path(row), "missing_file", reason)
            yield mask
